"""Stock ArduPilot Copter, from 4.2 on. No module runs on board."""

from collections.abc import Sequence
from typing import ClassVar

from pymavlink.dialects.v20 import common as mavlink

from alula.field import ardupilot_setup
from alula.field.autopilot import Mode, Point, RefusedError, Request, Setup, Steps, Where
from alula.field.mavlink_autopilot import MavlinkAutopilot
from alula.field.thrust import ThrustScale
from alula.vehicle import Vehicle

_MODES = {
    0: (Mode.PILOT, "Stabilize"),
    1: (Mode.PILOT, "Acro"),
    2: (Mode.PILOT, "AltHold"),
    3: (Mode.OTHER, "Auto"),
    4: (Mode.GUIDED, "Guided"),
    5: (Mode.PILOT, "Loiter"),  # it follows the throttle stick, so it is no hold for a pilot who is not expecting it
    6: (Mode.RETURN, "RTL"),
    9: (Mode.LAND, "Land"),
    16: (Mode.PILOT, "PosHold"),
    17: (Mode.HOLD, "Brake"),
}
_TEST_PERCENT = 15
_NO_MODULE = "ArduPilot has no module on board. Fly it with --mode offboard."


class ArduPilot(MavlinkAutopilot):
    stack, bytewise, arming_mode = "ardupilot", False, Mode.GUIDED
    numbers: ClassVar = {mode: number for number, (mode, _) in _MODES.items()}

    def _describe(self, number: int) -> tuple[Mode, str]:
        return _MODES.get(number, (Mode.OTHER, f"mode {number}"))

    def _mode_params(self, number: int) -> tuple[int, int]:
        return number, 0

    def _streams(self, where: Where, rate_hz: float) -> dict[str, float]:
        return {"RAW_IMU": rate_hz} if self._is_fast(rate_hz) else {}

    def _log_outputs(self) -> Steps[None]:
        names = ("MOT_PWM_TYPE", "MOT_PWM_MIN", "MOT_PWM_MAX", "INS_GYRO_FILTER", "FRAME_CLASS", "FRAME_TYPE")
        yield from self._protocols.parameters([*(f"SERVO{pin}_FUNCTION" for pin in range(1, 17)), *names])

    def _read_scale(self, vehicle: Vehicle) -> Steps[ThrustScale | None]:
        return ardupilot_setup.thrust_scale(vehicle, (yield from self._protocols.parameters(ardupilot_setup.THRUST)))

    def _boost(self) -> float:
        """It raises thrust as the vehicle tilts. The policy has done that already."""
        _, x, y, _ = self.telemetry.quat_wxyz
        cos_tilt = 1 - 2 * (x * x + y * y)
        return 1 / cos_tilt if self._protocols.values.get("ATC_ANGLE_BOOST") and cos_tilt > 0.1 else 1.0

    def setup(self, vehicle: Vehicle, where: Where) -> Request[Setup]:
        return self._start(self._setup(vehicle))

    def _setup(self, vehicle: Vehicle) -> Steps[Setup]:
        parameters = yield from self._protocols.parameters(ardupilot_setup.NAMES)
        return ardupilot_setup.judge(parameters, vehicle, self.telemetry, (yield from self._read_zones()))

    def take_off(self, height_m: float) -> Request[None]:
        return self._give(self._take_off(height_m))

    def _take_off(self, height_m: float) -> Steps[None]:
        """It stays in Guided, where any goal ends the climb. Its height is above home."""
        self._require_standing(height_m)
        params, command = (*[0.0] * 6, height_m), mavlink.MAV_CMD_NAV_TAKEOFF
        yield from self._protocols.command(
            "take off", command, *params, shown=lambda: self.telemetry.airborne, guarded=True, within_s=6.0
        )

    def engage(self) -> Request[None]:
        raise RefusedError(_NO_MODULE)

    def set_fence(self, low_w: Point, high_w: Point) -> Request[None]:
        raise RefusedError(_NO_MODULE)

    def send_rates(self, thrust: float, omega_b: Sequence[float]) -> None:
        if not int(self._protocols.values.get("GUID_OPTIONS", 0)) & ardupilot_setup.THRUST_IS_THRUST:
            raise RefusedError(
                "ArduPilot would take thrust for a rate of climb, so none is sent. Add 8 to GUID_OPTIONS."
            )
        super().send_rates(thrust, omega_b)

    def spin_motor(self, motor: int, seconds: float) -> Request[None]:
        return self._give(self._spin_motor(motor, seconds))

    def _spin_motor(self, motor: int, seconds: float) -> Steps[None]:
        order = ardupilot_setup.motor_test_order((yield from self._protocols.parameters(["FRAME_CLASS", "FRAME_TYPE"])))
        if motor not in order:
            raise RefusedError(f"ArduPilot's frame has no motor {motor + 1}.")
        yield from self._test_motor(mavlink.MAV_CMD_DO_MOTOR_TEST, order.index(motor) + 1, 0, _TEST_PERCENT, seconds, 1)
