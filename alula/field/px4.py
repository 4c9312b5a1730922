"""PX4, stock or with Alula's adapter."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import ClassVar

from pymavlink.dialects.v20 import common as mavlink

from alula.field import px4_setup
from alula.field.autopilot import Mode, ModuleReport, Point, RefusedError, Request, Setup, Steps, Where
from alula.field.mavlink_autopilot import MavlinkAutopilot
from alula.field.thrust import ThrustScale
from alula.firmware_bridge.channel import Message
from alula.firmware_bridge.frames import AT_REST
from alula.firmware_bridge.px4_client import MAIN_AND_SUB_MODE, Report, is_report, order_message, pack_order
from alula.logs.autopilots import PX4_MOTOR_FUNCTIONS
from alula.vehicle import Vehicle


def custom_mode(main: int, sub: int = 0) -> int:
    return main << 16 | sub << 24


_MODES = {
    custom_mode(1): (Mode.PILOT, "Manual"),
    custom_mode(2): (Mode.PILOT, "Altitude"),
    custom_mode(3): (Mode.PILOT, "Position"),
    custom_mode(5): (Mode.PILOT, "Acro"),
    custom_mode(6): (Mode.GUIDED, "Offboard"),
    custom_mode(7): (Mode.PILOT, "Stabilized"),
    custom_mode(10): (Mode.OTHER, "Termination"),
    custom_mode(4, 2): (Mode.TAKEOFF, "Takeoff"),
    custom_mode(4, 3): (Mode.HOLD, "Hold"),
    custom_mode(4, 4): (Mode.OTHER, "Mission"),
    custom_mode(4, 5): (Mode.RETURN, "Return"),
    custom_mode(4, 6): (Mode.LAND, "Land"),
}
_TAKEOFF_ENDS_M = 1.2  # below its height. NAV_MC_ALT_RAD is 0.8 by default.
_TEST_THRUST = 0.05


class Px4(MavlinkAutopilot):
    stack, bytewise, arming_mode = "px4", True, Mode.HOLD
    numbers: ClassVar = {mode: number for number, (mode, _) in _MODES.items()}

    _module_number: int | None = None  # the adapter's mode
    _takeoff_z_m = math.inf
    _fence_w: tuple[Point, Point] | None = None

    def _describe(self, number: int) -> tuple[Mode, str]:
        if number == self._module_number:
            return Mode.MODULE, "Alula"
        return _MODES.get(number, (Mode.OTHER, "mode {}.{}".format(*self._mode_params(number))))

    def _mode_params(self, number: int) -> tuple[int, int]:
        return number >> 16 & 255, number >> 24

    def _follows_by_itself(self, number: int) -> bool:
        """A take-off ends in Hold. Hold well below the height is the pilot's doing."""
        climbed = self.telemetry.pos_w[2] > self._takeoff_z_m - _TAKEOFF_ENDS_M
        return climbed and (self._number, number) == (self.numbers[Mode.TAKEOFF], self.numbers[Mode.HOLD])

    def _hear(self, message: Message) -> None:
        super()._hear(message)
        if is_report(message) and (report := Report.read(message.data)):
            self._module_number = None if report.mode is None else custom_mode(*MAIN_AND_SUB_MODE[report.mode])
            obstacle = report.obstacle or (None if report.mode else "PX4 has not given it a mode")
            module = ModuleReport(report.code_hash, obstacle, report.shadow, report.engaged, report.phase, report.fault)
            if module != self.telemetry.module:
                self.note("module", asdict(module))
            self.telemetry.module, self.telemetry.module_s = module, self.clock()
            self.telemetry.simulated |= report.simulated

    def _streams(self, where: Where, rate_hz: float) -> dict[str, float]:
        fast = self._is_fast(rate_hz)
        own = {"DEBUG_FLOAT_ARRAY": 10.0 if fast else 2.0} if where is Where.ONBOARD else {"ODOMETRY": 20.0}
        return own | ({"HIGHRES_IMU": rate_hz} if fast else {})

    def _log_outputs(self) -> Steps[None]:
        names = [f"PWM_{bank}_FUNC{pin}" for bank in ("MAIN", "AUX") for pin in range(1, 9)]
        functions = yield from self._protocols.parameters(names)
        motors = [name.split("FUNC") for name, function in functions.items() if function in PX4_MOTOR_FUNCTIONS]
        names = [name for bank, pin in motors for name in (f"{bank}MIN{pin}", f"{bank}MAX{pin}", f"{bank}TIM0")]
        yield from self._protocols.parameters([*names, "DSHOT_MIN"])

    def _read_scale(self, vehicle: Vehicle) -> Steps[ThrustScale | None]:
        return px4_setup.thrust_scale(vehicle, (yield from self._protocols.parameters(["THR_MDL_FAC"])))

    def setup(self, vehicle: Vehicle, where: Where) -> Request[Setup]:
        return self._start(self._setup(vehicle, where))

    def _setup(self, vehicle: Vehicle, where: Where) -> Steps[Setup]:
        parameters = yield from self._protocols.parameters(px4_setup.names(vehicle))
        return px4_setup.judge(parameters, vehicle, where, self.telemetry, (yield from self._read_zones()))

    def take_off(self, height_m: float) -> Request[None]:
        return self._give(self._take_off(height_m))

    def _take_off(self, height_m: float) -> Steps[None]:
        self._require_standing(height_m)
        if not (origin := self.telemetry.origin):
            raise RefusedError("PX4 takes off only with a global position, and has none. Set the estimator's origin.")
        self._takeoff_z_m = self.telemetry.pos_w[2] + height_m
        params = *[math.nan] * 6, origin.alt_m + self._takeoff_z_m  # above sea level
        number, command = self.numbers[Mode.TAKEOFF], mavlink.MAV_CMD_NAV_TAKEOFF
        yield from self._enter("take off", number, command, *params, also=lambda: self.telemetry.airborne)

    def engage(self) -> Request[None]:
        return self._give(self._engage())

    def _engage(self) -> Steps[None]:
        module = self.telemetry.module
        if not module or module.obstacle or self._module_number is None:
            raise RefusedError(f"The module on board cannot fly: {module.obstacle if module else 'it is not heard'}.")
        yield from self._set_mode(self._module_number)

    def _send_order(self, pos_w: Sequence[float] | None, heading_rad: float, motion_w: Sequence[float]) -> None:
        order = pack_order(
            pos_w,
            action_bias=[0.0] * self.actions,
            heading_rad=heading_rad,
            streamed=True,
            fence_w=self._fence_w,
            motion_w=motion_w,
        )
        self._stream(order_message(self._wire.target, order), *(() if pos_w is None else pos_w), *motion_w)

    def set_fence(self, low_w: Point, high_w: Point) -> Request[None]:
        self._fence_w = low_w, high_w
        return self._start(self._send_fence())

    def _send_fence(self) -> Steps[None]:
        """The adapter does not answer, so the fence is sent a few times now, and again with every goal."""
        for _ in range(3):
            self._send_order(None, math.nan, AT_REST)
            yield

    def send_goal(
        self, pos_w: Sequence[float], heading_rad: float = math.nan, motion_w: Sequence[float] = AT_REST
    ) -> None:
        if self._number == self._module_number or self._module_number in self._asked:
            self._send_order(pos_w, heading_rad, motion_w)
        if self._number != self._module_number or self.numbers[Mode.GUIDED] in self._asked:
            super().send_goal(pos_w, heading_rad, motion_w)

    def spin_motor(self, motor: int, seconds: float) -> Request[None]:
        return self._give(self._test_motor(mavlink.MAV_CMD_ACTUATOR_TEST, _TEST_THRUST, seconds, 0, 0, motor + 1))
