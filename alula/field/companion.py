"""The module on this computer: it is stepped on each state that the autopilot sends, with all of its guards."""

import math

from alula.field.autopilot import Point, Telemetry
from alula.field.course import Goal
from alula.firmware_bridge.module import Module
from alula.firmware_bridge.status import Phase, Reason

_SHADOW_RESTART_S = 1.0  # as in the adapters
_CLOCK_DRIFT = 1e-3  # far more than any crystal's


class Companion:
    def __init__(self, module: Module, fence_w: tuple[Point, Point], position_age_s: float) -> None:
        self._module, self._fence_w, self._position_age_s = module, fence_w, position_age_s
        self._rotors, self._stepped_s, self._tripped_s = len(module.vehicle.rotors), -math.inf, -math.inf
        self._offset_s, self._heard_s = math.inf, -math.inf
        self.running = False
        self.fault: Reason | None = None  # that stopped it

    def hear(self, seen: Telemetry) -> None:
        """Call it from the take-off on. The quickest of the states ties the autopilot's clock to ours."""
        crept_s = self._offset_s + _CLOCK_DRIFT * (seen.attitude_s - self._heard_s)
        self._offset_s, self._heard_s = min(crept_s, seen.attitude_s - seen.attitude_boot_s), seen.attitude_s

    def start(self, thrust: float) -> None:
        """From this collective thrust, with which the vehicle hovers."""
        module = self._module
        module.power_on()
        module.set_fence(*self._fence_w)
        self.running = module.arm(flying=True)
        self.fault = None if self.running else module.reason
        module.follow([thrust] * self._rotors)

    def step(self, now_s: float, seen: Telemetry, goal: Goal, goal_age_s: float) -> bool:
        """Returns whether the policy has a new command. A guard that trips stops it."""
        module = self._module
        if not self.running or seen.attitude_boot_s == self._stepped_s:
            return False
        self._stepped_s, runs = seen.attitude_boot_s, int(module.c["policy_runs"])
        boot_s = now_s - self._offset_s  # so a state that has waited in a queue counts as old
        age_s = boot_s - seen.attitude_boot_s
        module.step(
            time_s=seen.attitude_boot_s,  # the autopilot's stamps have none of the link's jitter
            pos_w=seen.pos_w,
            vel_w=seen.vel_w,
            quat_wxyz=seen.quat_wxyz,
            omega_b=seen.omega_b,
            setpoint=goal.pos_w,
            heading_rad=goal.heading_rad,
            setpoint_vel_w=goal.motion_w[:3],
            setpoint_accel_w=goal.motion_w[3:],
            setpoint_age_s=goal_age_s,
            state_ages_s=(boot_s - seen.position_boot_s + self._position_age_s, age_s, age_s),
            resets=seen.resets,
            battery_spent=0.0 if math.isnan(seen.battery) else 1 - seen.battery,
        )
        if module.phase is not Phase.POLICY:
            self.running, self.fault, self._tripped_s = False, module.reason, now_s
        return self.running and int(module.c["policy_runs"]) != runs

    def shadow(self, now_s: float, seen: Telemetry, goal: Goal, goal_age_s: float) -> bool:
        """A step whose command goes nowhere. Guards then trip as a matter of course, so it starts again."""
        if not self.running and now_s - self._tripped_s >= _SHADOW_RESTART_S:
            self.start(seen.thrust)
        self._module.follow([seen.thrust] * self._rotors)
        return self.step(now_s, seen, goal, goal_age_s)

    @property
    def command(self) -> tuple[float, tuple[float, ...]]:
        """The collective thrust, as a share of the full, and the body rates."""
        thrust, omega_b = self._module.rate_command
        return thrust, tuple(omega_b)

    @property
    def action(self) -> list[float]:
        return self._module.c["action"].tolist()
