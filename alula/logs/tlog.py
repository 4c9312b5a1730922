"""A ground station's telemetry log: MAVLink 1 or 2 frames, each after its time of arrival in microseconds.

pymavlink gives each message's layout and checksum. Frames are found here, so that only the wanted ones are decoded.
"""

import math
import re
import struct
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from alula.errors import AlulaError
from alula.logs import autopilots, tlog_notes
from alula.logs.binary import text_of
from alula.logs.mavlink_frames import CRAZYFLIE_PULSES, OURSELVES, frame_at
from alula.logs.records import Array, FlightLog, Stack
from alula.logs.signals import (
    CUT_SHORT,
    FLIP,
    FLIP_QUAT,
    RAD_S_PER_RPM,
    STANDARD_GRAVITY_M_S2,
    Collector,
    quat_from_euler,
    without_restarts,
)

_STAMP = 8
# Its value as bits. PX4 puts integers there, and as floats those are denormals, which Genesis makes a process flush.
_PARAM_VALUE = struct.Struct("<iHH16sB")
_FRAME_START = re.compile(rb"\x00[\x00-\x0f].{6}[\xfd\xfe]", re.DOTALL)  # a time before 2112, then a frame's marker
_MILLI_G = FLIP * STANDARD_GRAVITY_M_S2 / 1000
# For each signal: message, fields, and the factor into SI and our frames. The one with the most samples is taken.
_SOURCES = (
    ("gyro_b", "HIGHRES_IMU", "xgyro ygyro zgyro", FLIP),
    ("gyro_b", "ATTITUDE", "rollspeed pitchspeed yawspeed", FLIP),
    ("gyro_b", "ATTITUDE_QUATERNION", "rollspeed pitchspeed yawspeed", FLIP),
    ("gyro_b", "SCALED_IMU", "xgyro ygyro zgyro", FLIP / 1000),
    ("gyro_b", "RAW_IMU", "xgyro ygyro zgyro", FLIP / 1000),
    ("accel_b", "HIGHRES_IMU", "xacc yacc zacc", FLIP),
    ("accel_b", "SCALED_IMU", "xacc yacc zacc", _MILLI_G),
    ("accel_b", "RAW_IMU", "xacc yacc zacc", _MILLI_G),
    ("quat_wxyz", "ATTITUDE_QUATERNION", "q1 q2 q3 q4", FLIP_QUAT),
    ("quat_wxyz", "ATTITUDE", "roll pitch yaw", FLIP_QUAT),
    ("pos_w", "LOCAL_POSITION_NED", "x y z", FLIP),
    ("vel_w", "LOCAL_POSITION_NED", "vx vy vz", FLIP),
    ("vel_w", "GLOBAL_POSITION_INT", "vx vy vz", FLIP / 100),
    ("voltage_v", "SYS_STATUS", "voltage_battery", 1e-3),
)
_ESC_BANKS = ("ESC_TELEMETRY_1_TO_4", "ESC_TELEMETRY_5_TO_8")
_WANTED = {source[1] for source in _SOURCES} | {
    "HEARTBEAT",
    "PARAM_VALUE",
    "SERVO_OUTPUT_RAW",
    "EXTENDED_SYS_STATE",
    "TUNNEL",
    "DEBUG_FLOAT_ARRAY",
    *_ESC_BANKS,
}
_TEXTS = ("param_id", "name")
_STACKS: dict[int, Stack] = {3: "ardupilot", 12: "px4"}
_NO_AUTOPILOT, _ON_GROUND, _UNKNOWN_VOLTAGE = 8, 1, 65535
_WRAP_S = 2**32 / 1e6  # of the 32-bit microseconds in SERVO_OUTPUT_RAW

Message = dict[str, Any]  # columns; "at" is each frame's place in the file


def is_tlog(data: bytes) -> bool:
    return bool(_FRAME_START.match(data))


def _frames(log: Collector, data: bytes) -> dict[tuple[int, int], dict[str, Message]]:
    """The wanted messages of each system and component."""
    from pymavlink.dialects.v20 import ardupilotmega as mavlink

    kinds = mavlink.mavlink_map
    found = defaultdict[tuple[int, int, int], list[tuple[Any, ...]]](list)
    at = skipped = 0
    while at + _STAMP + 8 <= len(data):
        frame = frame_at(data, at + _STAMP)
        kind = kinds.get(frame.number) if frame else None
        if not frame or frame.end > len(data) or (kind and not frame.is_sound(data, kind)):
            following = _FRAME_START.search(data, at + 1)
            if not following:
                break
            skipped += following.start() - at
            at = following.start()
            continue
        if kind and kind.msgname in _WANTED:
            unpacker = _PARAM_VALUE if kind.msgname == "PARAM_VALUE" else kind.unpacker
            payload = data[frame.payload : frame.checksum].ljust(unpacker.size, b"\0")  # MAVLink 2 drops last zeros
            found[*frame.sender, frame.number].append((at, *unpacker.unpack_from(payload)))
        at = frame.end
    if skipped:
        log.notes.append(f"{skipped:,} bytes of the log are damaged, and were skipped.")
    if at < len(data):
        log.notes.append(CUT_SHORT)

    senders = defaultdict[tuple[int, int], dict[str, Message]](dict)
    for (system, component, number), rows in found.items():
        kind, columns = kinds[number], iter(zip(*rows, strict=True))
        message: Message = {"at": np.array(next(columns))}
        for name, width in zip(kind.ordered_fieldnames, kind.lengths, strict=True):
            values = [next(columns) for _ in range(width)]
            message[name] = values[0] if name in _TEXTS else np.array(values if width > 1 else values[0], float).T
        senders[system, component][kind.msgname] = message
    return senders


def _stamps_s(message: Message) -> Array | None:
    if "time_boot_ms" in message:
        return message["time_boot_ms"] / 1e3
    return message["time_usec"] / 1e6 if "time_usec" in message else None


def _add_times(log: Collector, messages: dict[str, Message]) -> Message:
    """Arrival times jitter with the radio, so the vehicle's own clock is used, across its restarts and wraps.

    Returns the message that gave the clock.
    """
    clocks = [message for message in messages.values() if "time_boot_ms" in message]
    clocks = clocks or [message for message in messages.values() if "time_usec" in message]
    if not clocks:
        raise AlulaError(f"{log.path} holds no attitude, IMU or motor messages. Ask the autopilot to stream them.")
    clock = max(clocks, key=lambda message: len(message["at"]))
    boot_s = np.asarray(_stamps_s(clock))
    steady_s = without_restarts(log, boot_s)
    for message in messages.values():
        latest = (np.searchsorted(clock["at"], message["at"], "right") - 1).clip(min=0)
        stamps_s = _stamps_s(message)
        ahead_s = 0.0 if stamps_s is None else (stamps_s - boot_s[latest] + _WRAP_S / 2) % _WRAP_S - _WRAP_S / 2
        message["time_s"] = np.where(np.abs(ahead_s) < 5, steady_s[latest] + ahead_s, np.nan)
    return clock


def _parameters(message: Message, stack: Stack) -> autopilots.Parameters:
    parameters = {}
    for name, bits, kind in zip(message["param_id"], message["param_value"], message["param_type"], strict=True):
        value = bits if stack == "px4" and kind == 6 else struct.unpack("<f", struct.pack("<i", int(bits)))[0]
        if math.isfinite(value):
            parameters[text_of(name)] = float(value)
    return parameters


def _offer_motors(
    log: Collector, messages: dict[str, Message], stack: Stack, parameters: autopilots.Parameters, mav_type: int
) -> None:
    servos = messages["SERVO_OUTPUT_RAW"]
    ports = [servos["port"] == port for port in (0, 1)]
    pulses, port = [{pin: servos[f"servo{pin + 1}_raw"][rows] for pin in range(16)} for rows in ports], 0
    if stack == "px4":
        motors = autopilots.px4_motors(log, parameters, mav_type, simulated=False)
        port = autopilots.liveliest(pulses, motors)
    elif stack == "crazyflie":
        motors = [autopilots.Motor(pin, *CRAZYFLIE_PULSES) for pin in range(4)]
    else:
        motors = autopilots.ardupilot_motors(log, parameters, pulses[0]) if ports[0].any() else []
    autopilots.offer_throttles(log, servos["time_s"][ports[port]], pulses[port], motors, "SERVO_OUTPUT_RAW")
    banks = [messages.get(_ESC_BANKS[motor.pin // 4]) if motor.pin < 8 else None for motor in motors]
    if escs := [
        (bank["time_s"], bank["rpm"][:, motor.pin % 4]) for bank, motor in zip(banks, motors, strict=True) if bank
    ]:
        rpm = np.stack([np.interp(escs[0][0], *esc) for esc in escs], axis=1)
        if len(escs) == len(motors) and rpm.any():
            log.offer("rotor_speeds", escs[0][0], rpm * RAD_S_PER_RPM, "ESC_TELEMETRY")


def read_tlog(path: Path, data: bytes) -> FlightLog:
    log = Collector(path)
    senders = _frames(log, data)
    ours = senders.pop(OURSELVES, {})
    sizes = Counter(
        {
            sender: sum(len(messages[name]["at"]) for _, name, *_ in _SOURCES if name in messages)
            for sender, messages in senders.items()
        }
    )
    if not sizes:
        raise AlulaError(f"{path} starts as a MAVLink telemetry log, but holds no sound message from a vehicle.")
    sender = sizes.most_common(1)[0][0]
    if len({system for system, _ in +sizes}) > 1:
        log.notes.append(f"The log holds several vehicles. System {sender[0]}, which sent the most, was read.")
    messages = senders[sender]
    heartbeat = messages.get("HEARTBEAT", {"autopilot": [_NO_AUTOPILOT], "type": [0]})
    stack, mav_type = _STACKS.get(int(heartbeat["autopilot"][-1]), "unknown"), int(heartbeat["type"][-1])
    autopilots.require_multirotor(log, mav_type)
    if stack != "ardupilot":
        messages.pop("RAW_IMU", None)  # only there does it have units
    messages.pop("DEBUG_FLOAT_ARRAY", None)
    clock = _add_times(log, messages)
    tlog_notes.read_notes(log, data, ours, clock)
    if any(event.kind == "crazyflie" for event in log.events):  # MAVLink has no number for it
        stack = "crazyflie"
    parameters = _parameters(messages["PARAM_VALUE"], stack) if "PARAM_VALUE" in messages else {}

    present = [source for source in _SOURCES if source[1] in messages]
    for signal, name, fields, factor in sorted(
        present, key=lambda source: -np.isfinite(messages[source[1]]["time_s"]).sum()
    ):
        values = np.stack([messages[name][field] for field in fields.split()], axis=1)
        if fields == "roll pitch yaw":
            values = quat_from_euler(values)
        elif signal == "voltage_v":
            values[values == _UNKNOWN_VOLTAGE] = np.nan
        log.offer(signal, messages[name]["time_s"], values * factor, name)
    if state := messages.get("EXTENDED_SYS_STATE"):
        flying = np.where(state["landed_state"] > 0, state["landed_state"] != _ON_GROUND, np.nan)
        log.offer("airborne", state["time_s"], flying, "EXTENDED_SYS_STATE")
    if "SERVO_OUTPUT_RAW" in messages:
        _offer_motors(log, messages, stack, parameters, mav_type)
    autopilots.note_ardupilot_filter(log, parameters)
    return log.flight("MAVLink telemetry log", stack, parameters=parameters)
