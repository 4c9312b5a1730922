"""`--link sim`: the bench firmware and a simulated vehicle, which answer as a well set-up PX4 with the adapter does.

So a rehearsal runs the very code of a real flight. Its time passes only while that code waits on the link.
"""

import math
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from pymavlink.dialects.v20 import common as mavlink

from alula.field.course import Goal
from alula.field.job import Job
from alula.field.procedure import Step
from alula.field.px4_setup import px4_set_up, thrust_scale
from alula.firmware_bridge.bench_link import BenchLink
from alula.firmware_bridge.boards import open_board
from alula.firmware_bridge.channel import Message
from alula.firmware_bridge.frames import flip_heading, flip_motion, flip_quat, flip_vector
from alula.firmware_bridge.geodesy import Place, place_at
from alula.firmware_bridge.links import Link
from alula.firmware_bridge.manifest import FIRMWARE
from alula.firmware_bridge.module import Module, load_module
from alula.hil.instruments import ORIGIN, Instruments
from alula.hil.realtime import Metronome
from alula.hil.rehearsal_vehicle import FlightMode, RehearsalVehicle
from alula.sim.settings import RunSettings
from alula.terminal import console, waiting

SWITCH_CHANNEL = 8  # the simulated pilot holds it for the second half of every 10 s
_ONE_WAY_S = 0.004
_AS_PX4 = {"offboard_share": 1.0, "link_delay_s": 0.0, "rate_accel_rad_s2": 1e4}  # the delay is this link's own
_HEALTHY = 0b101111 | mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER | mavlink.MAV_SYS_STATUS_PREARM_CHECK
_WHOLE_PARAMETER = struct.Struct("<iHH16sB")  # PX4 copies an integer's bits into the float


@contextmanager
def rehearsal(job: Job, engine: str = "genesis") -> Iterator["Rehearsal"]:
    """The vehicle stands at the mission's home. It keeps to the wall clock only if somebody is watching."""
    site, shadow = job.mission.planned()[0] if job.mission else None, job.step is Step.SHADOW
    with simulated_px4(job.path, site=site, shadow=shadow, paced=console.is_terminal, engine=engine) as link:
        yield link


@contextmanager
def simulated_px4(
    path: Path, *, site: Place | None = None, shadow: bool = False, paced: bool = False, engine: str = "genesis"
) -> Iterator["Rehearsal"]:
    module = load_module(path)
    task = module.task()
    settings = RunSettings.parse(
        {"world": task.world.nominal().model_copy(update=_AS_PX4), "engine": engine}, "Options"
    )
    with waiting("Starting the simulator"):
        from alula.hil.plant import BenchPlant  # torch and Genesis load only once the input is known to be good

        plant = BenchPlant(task.vehicle, task.sim_dt, settings)
    with open_board(path / FIRMWARE, "emulator") as board:
        vehicle = RehearsalVehicle(BenchLink(board), plant, task.sim_dt, len(task.vehicle.rotors))
        yield Rehearsal(module, vehicle, site or ORIGIN, shadow=shadow, paced=paced)


class Rehearsal(Link):
    url = "sim"

    def __init__(self, module: Module, vehicle: RehearsalVehicle, site: Place, *, shadow: bool, paced: bool) -> None:
        self.vehicle, self._site, self._shadow, self._metronome = vehicle, site, shadow, Metronome() if paced else None
        self._code_hash, self._airframe = bytes.fromhex(module.manifest.code_hash or "") + b"\0", module.vehicle
        self._parameters = px4_set_up(module.vehicle)
        lowest_us = round(1000 + 1000 * module.vehicle.propulsion.idle_throttle)
        for pin in range(1, len(vehicle.motors) + 1):
            self._parameters |= {
                f"PWM_MAIN_{k}{pin}": v for k, v in (("FUNC", 100 + pin), ("MIN", lowest_us), ("MAX", 2000))
            }
        scale = thrust_scale(module.vehicle, self._parameters)
        assert scale
        self._scale, self._instruments, self._imu_s = scale, Instruments(module.vehicle, 0), -1.0
        self._up, self._down = deque[tuple[float, bytes]](), deque[tuple[float, bytes]]()
        outbox = SimpleNamespace(write=lambda packet: self._down.append((self.clock() + _ONE_WAY_S, packet)))
        self._mav = mavlink.MAVLink(outbox, 1, mavlink.MAV_COMP_ID_AUTOPILOT1)
        self._streams = {self._send_heartbeat: [1.0, 0.0]}  # the period, and when each is due

    def clock(self) -> float:
        return self.vehicle.time_s

    def write(self, data: bytes) -> None:
        self._up.append((self.clock() + _ONE_WAY_S, data))

    def read(self, timeout_s: float) -> bytes:
        deadline_s = self.clock() + timeout_s
        while not (data := self._arrived(self._down)) and self.clock() < deadline_s:
            self.step()
        return data

    def close(self) -> None:
        """The board has its own `with` block."""

    def _arrived(self, line: deque[tuple[float, bytes]]) -> bytes:
        data = b""
        while line and line[0][0] <= self.clock() + 1e-9:
            data += line.popleft()[1]
        return data

    def step(self) -> None:
        before_s = self.clock()
        for message in self._mav.parse_buffer(self._arrived(self._up)) or ():
            getattr(self, f"_on_{message.get_type().lower()}", bool)(message)
        self.vehicle.step()
        for send, schedule in self._streams.items():
            if self.clock() >= schedule[1]:
                schedule[1] = max(sum(schedule), self.clock())
                send()
        if self._metronome:
            time.sleep(self._metronome.remaining_s())
            self._metronome.advance(self.clock() - before_s)

    def _sender(self, number: float) -> Callable[[], None] | None:
        kind = mavlink.mavlink_map.get(int(number))
        return getattr(self, f"_send_{kind.msgname.lower()}", None) if kind else None

    def _obeys(self, m: Message) -> bool:
        match m.command:
            case mavlink.MAV_CMD_COMPONENT_ARM_DISARM:
                return self.vehicle.arm(m.param1 == 1)
            case mavlink.MAV_CMD_NAV_TAKEOFF:
                return self.vehicle.take_off(m.param7 - self._site.alt_m)
            case mavlink.MAV_CMD_DO_SET_MODE if (number := int(m.param2) << 16 | int(m.param3) << 24) in [*FlightMode]:
                return not (self._shadow and number == FlightMode.MODULE) and self.vehicle.enter(FlightMode(number))
            case mavlink.MAV_CMD_SET_MESSAGE_INTERVAL if send := self._sender(m.param1):
                self._streams[send] = [m.param2 / 1e6, self.clock()]
                return True
            case mavlink.MAV_CMD_REQUEST_MESSAGE if send := self._sender(m.param1):
                send()
                return True
        return False

    def _on_command_long(self, m: Message) -> None:
        result = mavlink.MAV_RESULT_ACCEPTED if self._obeys(m) else mavlink.MAV_RESULT_TEMPORARILY_REJECTED
        self._mav.command_ack_send(m.command, result, 0, 0, m.get_srcSystem(), m.get_srcComponent())

    def _on_timesync(self, m: Message) -> None:
        self._mav.timesync_send(round(self.clock() * 1e9) + 1, m.ts1)

    def _on_mission_request_list(self, m: Message) -> None:
        self._mav.mission_count_send(m.get_srcSystem(), m.get_srcComponent(), 0, m.mission_type)

    def _on_param_request_read(self, m: Message) -> None:
        for index, (name, value) in enumerate(self._parameters.items()):
            if m is None or (index == m.param_index if m.param_index >= 0 else name == m.param_id):
                kind = mavlink.MAV_PARAM_TYPE_INT32 if isinstance(value, int) else mavlink.MAV_PARAM_TYPE_REAL32
                message = self._mav.param_value_encode(name.encode(), value, kind, len(self._parameters), index)
                if isinstance(value, int):
                    message.unpacker = _WHOLE_PARAMETER
                self._mav.send(message)

    def _on_param_request_list(self, _: Message) -> None:
        self._on_param_request_read(None)

    def _on_set_position_target_local_ned(self, m: Message) -> None:
        heading_rad = math.nan if m.type_mask & mavlink.POSITION_TARGET_TYPEMASK_YAW_IGNORE else flip_heading(m.yaw)
        motion_w = flip_motion((m.vx, m.vy, m.vz, m.afx, m.afy, m.afz))
        self.vehicle.stream(Goal(flip_vector((m.x, m.y, m.z)), heading_rad, motion_w))

    def _on_set_attitude_target(self, m: Message) -> None:
        omega_b = flip_vector((m.body_roll_rate, m.body_pitch_rate, m.body_yaw_rate))
        self.vehicle.stream((self._scale.fraction(m.thrust), omega_b))

    def _on_tunnel(self, m: Message) -> None:
        _, has_goal, *v = struct.unpack_from("<4sI16f", bytes(m.payload))
        if has_goal:
            self.vehicle.order(Goal(flip_vector(v[:3]), flip_heading(v[3]), flip_motion(v[4:10])))
        if not math.isnan(v[10]):
            self.vehicle.fence_w = (v[10], -v[14], -v[15]), (v[13], -v[11], -v[12])

    @property
    def _boot_ms(self) -> int:
        return round(1000 * self.clock())

    def _send_heartbeat(self) -> None:
        vehicle, flags = self.vehicle, mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED
        flags |= mavlink.MAV_MODE_FLAG_SAFETY_ARMED * vehicle.armed
        status = mavlink.MAV_STATE_ACTIVE if vehicle.armed else mavlink.MAV_STATE_STANDBY
        self._mav.heartbeat_send(mavlink.MAV_TYPE_QUADROTOR, mavlink.MAV_AUTOPILOT_PX4, flags, vehicle.mode, status)

    def _send_sys_status(self) -> None:
        self._mav.sys_status_send(*[_HEALTHY] * 3, 0, 2**16 - 1, -1, 100, *[0] * 6)

    def _send_extended_sys_state(self) -> None:
        landed = mavlink.MAV_LANDED_STATE_IN_AIR if self.vehicle.airborne else mavlink.MAV_LANDED_STATE_ON_GROUND
        self._mav.extended_sys_state_send(0, landed)

    def _send_attitude_quaternion(self) -> None:
        estimate = self.vehicle.plant.estimate.tolist()
        self._mav.attitude_quaternion_send(self._boot_ms, *flip_quat(estimate[6:10]), *flip_vector(estimate[10:]))

    def _send_local_position_ned(self) -> None:
        self._mav.local_position_ned_send(self._boot_ms, *flip_motion(self.vehicle.plant.estimate[:6].tolist()))

    def _send_global_position_int(self) -> None:
        place = place_at(self._site, self.vehicle.plant.estimate[:3].tolist())
        whole = round(place.lat_deg * 1e7), round(place.lon_deg * 1e7), round(place.alt_m * 1e3)
        self._mav.global_position_int_send(
            self._boot_ms, *whole, round(1e3 * (place.alt_m - self._site.alt_m)), 0, 0, 0, 0
        )

    def _send_attitude_target(self) -> None:
        thrust = self._scale.command(float(self.vehicle.motors.mean()))
        self._mav.attitude_target_send(self._boot_ms, 0, (1, 0, 0, 0), 0, 0, 0, thrust)

    def _send_rc_channels(self) -> None:
        channels = [1500] * 4 + [1000] * 14
        channels[SWITCH_CHANNEL - 1] += 1000 * (self.clock() % 10 > 5)
        self._mav.rc_channels_send(self._boot_ms, len(channels), *channels, 255)

    def _send_servo_output_raw(self) -> None:
        throttles = np.linspace(self._airframe.propulsion.idle_throttle, 1, 200)
        thrusts_n = np.polyval(self._airframe.propulsion.thrust_curve_n[::-1], throttles)
        wanted = np.interp(self.vehicle.motors, thrusts_n / thrusts_n[-1], throttles) * (self.vehicle.motors > 0)
        pulses_us = np.round(1000 + 1000 * wanted).astype(int).tolist()
        self._mav.servo_output_raw_send(1000 * self._boot_ms % 2**32, 0, *pulses_us, *[0] * (16 - len(pulses_us)))

    def _send_highres_imu(self) -> None:
        read = self._instruments.read(self.vehicle.plant.truth, self.clock() - self._imu_s, self.vehicle.motors)
        self._imu_s, values = self.clock(), flip_motion([*read.specific_force_b, *read.omega_b])
        self._mav.highres_imu_send(1000 * self._boot_ms, *values, *[0] * 7, 0b111111)

    def _send_debug_float_array(self) -> None:
        """As docs/px4.md gives it."""
        vehicle, engaged = self.vehicle, self.vehicle.mode is FlightMode.MODULE
        data: list[float] = [int.from_bytes(self._code_hash[at : at + 3]) for at in range(0, 33, 3)]
        data += (-1, 3, 1) if self._shadow else (23, 0, 2 * engaged)
        data += 4 if vehicle.fault else 1, engaged, vehicle.fault or 0, 23 if engaged else 4, vehicle.armed, 0
        data += flip_vector(vehicle.plant.estimate[:3].tolist())
        self._mav.debug_float_array_send(1000 * self._boot_ms, b"alula", 1, data + [0] * (58 - len(data)))
