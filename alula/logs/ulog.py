"""PX4's ULog, through pyulog."""

import contextlib
import io
import math
import struct
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from alula.errors import AlulaError
from alula.logs.autopilots import (
    PX4_MOTOR_FUNCTIONS,
    Parameters,
    liveliest,
    offer_throttles,
    px4_motors,
    require_multirotor,
)
from alula.logs.onboard import keep_record
from alula.logs.records import Array, Event, FlightLog
from alula.logs.signals import CUT_SHORT, FLIP, FLIP_QUAT, RAD_S_PER_RPM, Collector

MAGIC = b"ULog\x01\x12\x35"
_HEADER_BYTES = 16
_WARNING = ord("4")  # and lower levels are worse
_XYZ = ("[0]", "[1]", "[2]")
# For each signal, the best first: topic, fields, and the factor into our frames. sensor_combined is not filtered.
_SOURCES = (
    ("gyro_b", "sensor_combined", [f"gyro_rad{axis}" for axis in _XYZ], FLIP),
    ("gyro_b", "vehicle_angular_velocity", [f"xyz{axis}" for axis in _XYZ], FLIP),
    ("accel_b", "sensor_combined", [f"accelerometer_m_s2{axis}" for axis in _XYZ], FLIP),
    ("accel_b", "vehicle_acceleration", [f"xyz{axis}" for axis in _XYZ], FLIP),
    ("quat_wxyz", "vehicle_attitude", [f"q[{index}]" for index in range(4)], FLIP_QUAT),
    ("pos_w", "vehicle_local_position", ["x", "y", "z"], FLIP),
    ("vel_w", "vehicle_local_position", ["vx", "vy", "vz"], FLIP),
    ("voltage_v", "battery_status", ["voltage_v"], 1.0),
)
_VALID = {"pos_w": "xy_valid", "vel_w": "v_xy_valid"}
_TOPICS = [source[1] for source in _SOURCES] + [
    "actuator_motors",
    "actuator_outputs",
    "alula_status",
    "esc_status",
    "vehicle_land_detected",
]

Topic = dict[str, Any]


class _Stream(io.BytesIO):
    """Where a damaged message claims to run past the end, pyulog steps back too far, and would meet it for ever."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._size, self._steps_from_end = len(data), Counter[int]()

    def seek(self, offset: int, whence: int = 0, /) -> int:
        if self.tell() >= self._size and offset < 0:
            self._steps_from_end[offset] += 1
            if self._steps_from_end[offset] > 20:
                raise EOFError("a message runs past the end")
        return super().seek(offset, whence)


def _ends_inside_a_message(data: bytes) -> bool:
    """pyulog stops there without saying so."""
    at = _HEADER_BYTES
    while at + 3 <= len(data):
        at += 3 + (data[at] | data[at + 1] << 8)
    return at != len(data)


def _time_s(topic: Topic, field: str = "") -> Array:
    """When the sample was taken, which for an IMU is the middle of the time that it averages."""
    sampled = topic.get("timestamp_sample")
    time_s = (sampled if sampled is not None and sampled.all() else topic["timestamp"]) * 1e-6
    sensor = field.split("_")[0]
    if (offset_us := topic.get(f"{sensor}_timestamp_relative")) is not None:
        time_s = np.where(offset_us == 2**31 - 1, np.nan, time_s + offset_us * 1e-6)
    if (span := topic.get(f"{sensor}_integral_dt")) is not None:
        time_s = time_s - np.median(span) * (0.5 if span.dtype.kind == "f" else 0.5e-6)  # seconds, in early versions
    return time_s


def _channels(topic: Topic, pattern: str) -> dict[int, Array]:
    return {index: topic[name].astype(float) for index in range(16) if (name := pattern.format(index)) in topic}


def _offer_motor_setpoints(log: Collector, topic: Topic, parameters: Parameters) -> None:
    used = [index for index, values in _channels(topic, "control[{}]").items() if np.isfinite(values).any()]
    count = int(parameters.get("CA_ROTOR_COUNT", 0)) or len(used)
    if not used or not 0 < count <= len(_channels(topic, "control[{}]")):
        return
    thrusts = np.nan_to_num(np.stack(list(_channels(topic, "control[{}]").values())[:count], axis=1)).clip(min=0)
    # The output driver inverts thrust = f * throttle**2 + (1 - f) * throttle. NaN stops a motor.
    factor = parameters.get("THR_MDL_FAC", 0)
    if 0 < factor <= 1:
        thrusts = (np.sqrt((1 - factor) ** 2 + 4 * factor * thrusts) - (1 - factor)) / (2 * factor)
    log.offer("commands", topic["timestamp"] * 1e-6, thrusts, "actuator_motors")


def _offer_rotor_speeds(log: Collector, topic: Topic) -> None:
    speeds, functions = _channels(topic, "esc[{}].esc_rpm"), _channels(topic, "esc[{}].actuator_function")
    esc_of = {values[-1]: esc for esc, values in functions.items()}
    count = log.signals["commands"].values.shape[1] if "commands" in log.signals else 0
    escs = [esc_of[function] for function in PX4_MOTOR_FUNCTIONS if function in esc_of] or list(speeds)
    rpm = [np.abs(speeds[esc]) for esc in escs[: count or None] if esc in speeds]
    if rpm and np.any(rpm):
        log.offer("rotor_speeds", _time_s(topic), np.stack(rpm, axis=1) * RAD_S_PER_RPM, "esc_status")


def _read_adapter(log: Collector, topic: Topic) -> None:
    names = ("role", "cause", "phase", "reason", *(f"goal_w{axis}" for axis in _XYZ), "goal_heading_rad")
    if all(name in topic for name in names):
        keep_record(log, _time_s(topic), np.stack([topic[name] for name in names], axis=1))


def read_ulog(path: Path, data: bytes) -> FlightLog:
    from pyulog import ULog
    from pyulog.core import ULogException

    try:
        with contextlib.redirect_stdout(io.StringIO()):  # it prints what it finds damaged
            ulog = ULog(_Stream(data), _TOPICS)
    except (ULogException, EOFError, ValueError, TypeError, LookupError, RecursionError, struct.error) as error:
        raise AlulaError(f"{path} starts as a PX4 log, but is too damaged, or too short, to read: {error}.") from None
    log = Collector(path)
    if ulog.file_corruption:
        log.notes.append("Parts of the log are damaged, and were skipped.")
    elif not ulog.has_data_appended and _ends_inside_a_message(data):
        log.notes.append(CUT_SHORT)
    if lost_s := sum(dropout.duration for dropout in ulog.dropouts) / 1000:
        log.notes.append(f"The logger dropped {lost_s:.2f} s of data, in {len(ulog.dropouts)} gap(s).")
    given = ulog.initial_parameters.items()
    parameters = {
        name: float(value) for name, value in given if isinstance(value, int | float) and math.isfinite(value)
    }
    require_multirotor(log, parameters.get("MAV_TYPE", 0))

    timed = [found for found in ulog.data_list if "timestamp" in found.data]
    topics: dict[str, Topic] = {found.name: found.data for found in reversed(timed)}  # the first instance of each
    for name, topic_name, fields, factor in _SOURCES:
        topic = topics.get(topic_name, {})
        if all(field in topic for field in fields):
            values = np.stack([topic[field] for field in fields], axis=1) * factor
            valid = topic.get(_VALID.get(name, ""), True)
            log.offer(name, np.where(valid, _time_s(topic, fields[0]), np.nan), values, topic_name)
    if "landed" in (topic := topics.get("vehicle_land_detected", {})):
        log.offer("airborne", _time_s(topic), topic["landed"] == 0, "vehicle_land_detected")

    if "actuator_motors" in topics:
        _offer_motor_setpoints(log, topics["actuator_motors"], parameters)
    if "commands" not in log.signals and "actuator_outputs" in topics:
        simulated = "SITL" in str(ulog.msg_info_dict.get("ver_hw"))
        motors = px4_motors(log, parameters, parameters.get("MAV_TYPE", 0), simulated)
        banks = [found.data for found in timed if found.name == "actuator_outputs"]
        topic = banks[liveliest([_channels(bank, "output[{}]") for bank in banks], motors)]
        offer_throttles(log, _time_s(topic), _channels(topic, "output[{}]"), motors, "actuator_outputs")
    if "esc_status" in topics:
        _offer_rotor_speeds(log, topics["esc_status"])
    _read_adapter(log, topics.get("alula_status", {}))
    for said in ulog.logged_messages:
        if said.log_level <= _WARNING:
            log.events.append(Event(said.timestamp * 1e-6, "warning", {"text": said.message}))
    return log.flight("PX4 ULog", "px4", parameters=parameters)
