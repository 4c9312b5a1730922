"""A Crazyflie's log blocks, as the MAVLink that another autopilot would send: for `Listener`, and for the .tlog."""

import math
from collections.abc import Sequence
from enum import IntFlag

from pymavlink.dialects.v20 import common as mavlink

from alula.field.autopilot import Clock
from alula.field.mavlink_telemetry import Listener
from alula.field.recorder import Recorder
from alula.field.wire import Recent
from alula.firmware_bridge.channel import Message
from alula.firmware_bridge.frames import flip_motion, flip_quat, flip_vector
from alula.logs.mavlink_frames import CRAZYFLIE_PULSES
from alula.logs.signals import STANDARD_GRAVITY_M_S2

FULL_DUTY = 2**16 - 1
_STATUS_MS, _CLOCK_MS = 50, 2**24


class Supervisor(IntFlag):
    """The firmware's, in `supervisor.info`."""

    CAN_ARM, ARMED, ARMS_ITSELF, CAN_FLY, FLYING, TUMBLED, LOCKED, CRASHED, PLANNING = (1 << bit for bit in range(9))


def blocks(rate_hz: float, has_adapter: bool) -> dict[str, tuple[int, dict[str, str]]]:
    """At most 26 bytes each, and 170 packets a second in all."""
    imu = {f"{sensor}.{axis}": "FP16" for sensor in ("gyro", "acc") for axis in "xyz"}
    state = {f"stateEstimate.{axis}": "float" for axis in "xyz"}
    state |= {f"stateEstimate.{name}": "FP16" for name in ("vx", "vy", "vz", "qw", "qx", "qy", "qz")}
    status = {"supervisor.info": "uint16_t", "pm.vbat": "FP16", "pm.batteryLevel": "uint8_t"}
    status |= dict.fromkeys(("stabilizer.thrust", "kalman.varX", "kalman.varZ"), "float")
    status |= {f"alula.{name}": "uint8_t" for name in ("role", "phase", "reason") if has_adapter}
    fast = rate_hz > 25
    return {
        "imu": (10 if fast else 50, imu | {f"motor.m{number}": "uint16_t" for number in range(1, 5)}),
        "state": (20 if fast else 50, state),
        "status": (_STATUS_MS, status),
    }


class Translator:
    def __init__(self, listener: Listener, clock: Clock, recorder: Recorder | None) -> None:
        self._listener, self._recorder, self._mav = listener, recorder, mavlink.MAVLink(self, 1, 1)
        self._omega_b, self._missed = (0.0, 0.0, 0.0), Recent(clock)
        self.restart(_STATUS_MS)

    def restart(self, state_period_ms: int) -> None:
        self._period_ms, self._state_ms = state_period_ms, -1
        self._listener.restart_rates()

    def write(self, frame: bytes) -> None:
        if self._recorder:
            self._recorder.write(frame)

    def _pass_on(self, message: Message) -> None:
        self._mav.send(message)
        self._listener.hear(message)

    @property
    def loss(self) -> float:
        """The radio repeats a packet until it arrives, so these are the states that the firmware had no room for."""
        missed = self._missed.values()
        return 1 - len(missed) / (sum(missed) + len(missed)) if missed else 1.0

    def imu(self, boot_ms: int, values: Sequence[float]) -> None:
        self._omega_b = flip_vector([math.radians(deg_s) for deg_s in values[:3]])
        accel_b = flip_vector([STANDARD_GRAVITY_M_S2 * g for g in values[3:6]])
        stopped, full = CRAZYFLIE_PULSES
        pulses = [round(stopped + (full - stopped) * duty / FULL_DUTY) for duty in values[6:]]
        self._mav.highres_imu_send(1000 * boot_ms, *accel_b, *self._omega_b, *[0] * 7, 0b111111)
        self._mav.servo_output_raw_send(1000 * boot_ms % 2**32, 0, *pulses, 0, 0, 0, 0)

    def state(self, boot_ms: int, values: Sequence[float], has_position: bool) -> None:
        if self._state_ms >= 0:
            self._missed.add(max(round((boot_ms - self._state_ms) % _CLOCK_MS / self._period_ms) - 1, 0))
        self._state_ms = boot_ms
        self._pass_on(self._mav.attitude_quaternion_encode(boot_ms, *flip_quat(values[6:]), *self._omega_b))
        if has_position:
            self._pass_on(self._mav.local_position_ned_encode(boot_ms, *flip_motion(values[:6])))

    def status(self, volts: float, level: int, *, ready: bool, armed: bool, airborne: bool) -> None:
        kinds, flags = (mavlink.MAV_TYPE_QUADROTOR, mavlink.MAV_AUTOPILOT_GENERIC), mavlink.MAV_MODE_FLAG_SAFETY_ARMED
        self._mav.heartbeat_send(*kinds, flags * armed, 0, mavlink.MAV_STATE_ACTIVE)
        checks, millivolts = mavlink.MAV_SYS_STATUS_PREARM_CHECK, round(1e3 * volts) if 0 < volts < 60 else 0
        fields = checks, checks, checks * ready, 0, millivolts, -1, min(level, 100), *[0] * 6
        self._pass_on(self._mav.sys_status_encode(*fields))
        landed = mavlink.MAV_LANDED_STATE_IN_AIR if airborne else mavlink.MAV_LANDED_STATE_ON_GROUND
        self._pass_on(self._mav.extended_sys_state_encode(0, landed))
