"""The module's host build as a pilot. It is also the shadow that firmware is compared with."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from alula.errors import AlulaError
from alula.field.curves import Curve, Figure
from alula.firmware_bridge.bench_link import as_received, period_s
from alula.firmware_bridge.module import Module
from alula.firmware_bridge.status import Reason
from alula.hil.pilot import Answer, Cue, Pilot, Point

if TYPE_CHECKING:
    from alula.hil.plant import BenchPlant

_REQUESTS = {"policy": Reason.USE_POLICY, "fallback": Reason.USE_FALLBACK, "land": Reason.LAND_NOW, "kill": Reason.KILL}
_NO_GOAL = Cue(0, np.empty(0, np.float32), goal_w=(math.nan, math.nan, math.nan))


class HostPilot(Pilot):
    compares = None

    def __init__(self, module: Module) -> None:
        flight = module.require_flight()
        self.module, self._tracks, self._races = module, flight.follows_path, bool(flight.track)
        self._ages_s = module.task().world.estimate_age_s, 0.0, 0.0

    def begin(self, plant: "BenchPlant", fence_w: tuple[Point, Point] | None) -> None:
        module = self.module
        module.power_on()
        if fence_w:
            module.set_fence(*fence_w)
        self._sent, self._offboard = _NO_GOAL, bool(plant.world.offboard_share)
        self._sent_us: int | None = None  # of the first state after it
        self._answer = Answer(np.zeros(len(module.vehicle.rotors), np.float32), module.phase, module.reason)

    def step(self, cue: Cue) -> Answer:
        module, refusal = self.module, ""
        for request in cue.requests:
            if request in _REQUESTS:
                if not module.request(_REQUESTS[request]) and self._races and module.refusal:
                    refusal = module.refusal.meaning
            else:
                self._hear(_NO_GOAL)
                module.arm(flying=request == "arm_flying")
        if module.supervised:
            module.action_bias[:] = cue.action_bias or 0.0
        if cue.curve:
            self._hear(cue)
            try:
                self._start(cue.curve)
            except AlulaError:
                refusal = module.refusal.meaning

        for _ in range({"sound": 1, "duplicated": 2}.get(cue.packet, 0)):
            if cue.goal_w:
                self._hear(cue)
            self._sent_us = cue.time_us if self._sent_us is None else self._sent_us
            motors = module.step(
                time_s=cue.time_us / 1e6,
                pos_w=cue.estimate[:3],
                vel_w=cue.estimate[3:6],
                quat_wxyz=cue.estimate[6:10],
                omega_b=cue.estimate[10:],
                setpoint=self._sent.goal_w,
                setpoint_vel_w=self._sent.vel_w,
                setpoint_accel_w=self._sent.accel_w,
                setpoint_age_s=(cue.time_us - self._sent_us) / 1e6,
                state_ages_s=self._ages_s,
                resets=cue.resets,
                battery_spent=(100 - cue.battery_percent) / 100,
            )
            x, y, z = module.goal_w.tolist() if self._tracks else (0.0, 0.0, 0.0)
            self._answer = Answer(motors, module.phase, module.reason, steered_w=(x, y, z))
            if self._offboard and module.phase.is_flying:
                thrust, omega_b = module.rate_command
                self._answer = replace(self._answer, rates=(thrust, omega_b.tolist()))
        return replace(self._answer, refusal=refusal) if refusal else self._answer

    def _hear(self, cue: Cue) -> None:
        """As in the firmware, a setpoint that moves ends a curve."""
        if self._tracks and not np.array_equal(*np.array([cue.goal_w, self._sent.goal_w], np.float32)):
            self.module.leave_curve()
        self._sent, self._sent_us = cue, None

    def _start(self, curve: Curve) -> None:
        """With the numbers that the firmware would be left with."""
        if not isinstance(curve, Figure):
            return self.module.fly_spline([*map(as_received, curve.waypoints_w)], speed_m_s=curve.speed_m_s)
        self.module.fly_figure(
            curve.shape,
            centre_w=as_received(curve.centre_w),
            radius_m=curve.radius_m,
            across_m=(-1 if curve.clockwise else 1) * curve.radius_m / curve.lobes,
            period_s=period_s(curve.lobes, curve.radius_m, curve.top_speed_m_s),
            laps=curve.laps,
            direction_rad=math.radians(curve.direction_deg),
        )

    def end(self) -> None:
        self.module.disarm()
