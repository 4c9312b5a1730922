"""The bench firmware and a simulated vehicle, with flight modes. The module's fallback is the stock controller."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from alula.field.autopilot import Point
from alula.field.course import Goal
from alula.firmware_bridge.bench_link import PATIENCE_S, BenchLink
from alula.firmware_bridge.status import Phase, Reason

if TYPE_CHECKING:
    from alula.hil.plant import BenchPlant

Rates = tuple[float, Sequence[float]]  # a share of full thrust, and body rates
_STREAM_TIMEOUT_S, _SETPOINT_S, _STOPPING_S, _ARRIVED_M = 0.3, 0.04, 0.4, 0.3


class FlightMode(IntEnum):
    """PX4's custom_mode."""

    TAKEOFF, HOLD, LAND, OFFBOARD, MODULE = 0x02040000, 0x03040000, 0x06040000, 0x00060000, 0x0B040000


class RehearsalVehicle:
    def __init__(self, bench: BenchLink, plant: "BenchPlant", dt_s: float, rotors: int) -> None:
        self._bench, self.plant, self._dt_s, self._ticks = bench, plant, dt_s, 0
        self.mode, self.armed, self.phase = FlightMode.HOLD, False, Phase.DISARMED
        self.fault: Reason | None = None
        self.fence_w: tuple[Point, Point] | None = None
        self.motors = np.zeros(rotors, np.float32)
        self._goal: Goal | None = None
        self._rates: Rates | None = None
        self._streamed: Goal | Rates | None = None
        self._streamed_s = self._sent_s = -math.inf
        self._packets = b""  # to go before the next state

    @property
    def time_s(self) -> float:
        return self._ticks * self._dt_s

    @property
    def airborne(self) -> bool:
        return self.phase.is_flying or bool(self._rates)

    def _ask(self, *requests: Reason) -> None:
        self._packets += b"".join(map(self._bench.request, requests))

    def _aim(self, goal: Goal) -> None:
        if math.isnan(goal.heading_rad):
            goal = goal._replace(heading_rad=self._goal.heading_rad if self._goal else 0.0)
        self._goal, self._sent_s = goal, self.time_s
        self._packets += self._bench.setpoint(0, *goal)

    def arm(self, armed: bool) -> bool:
        if self.airborne:
            return armed
        self.armed, self._goal = armed, None
        self._ask(*((Reason.USE_FALLBACK, Reason.ARM) if armed else (Reason.DISARM,)))
        return True

    def take_off(self, to_m: float) -> bool:
        if self.armed and not self.airborne:
            x, y, _ = self.plant.estimate[:3].tolist()
            self.mode = FlightMode.TAKEOFF
            self._aim(Goal((x, y, to_m), math.nan))
        return self.armed

    def enter(self, mode: FlightMode) -> bool:
        has_stream = self.time_s - self._streamed_s <= _STREAM_TIMEOUT_S
        if mode is self.mode:
            return True
        if (mode is not FlightMode.HOLD and not self.airborne) or (mode is FlightMode.OFFBOARD and not has_stream):
            return False
        if self.mode is FlightMode.MODULE:
            self._packets += self._bench.parameter("FENCE_ON", 0)
        self.mode = mode
        if self.airborne:
            self._fly_rates(None)
            x, y, z = (self.plant.estimate[:3] + _STOPPING_S * self.plant.estimate[3:6]).tolist()
            self._aim(Goal((x, y, z), math.nan))
            if mode is FlightMode.MODULE:
                self.fault = None
                if self.fence_w:
                    self._bench.set_fence(*self.fence_w)
            requests = {FlightMode.MODULE: Reason.USE_POLICY, FlightMode.LAND: Reason.LAND_NOW}
            self._ask(requests.get(mode, Reason.USE_FALLBACK))
        return True

    def stream(self, setpoint: Goal | Rates) -> None:
        """For the stock controller."""
        self._streamed, self._streamed_s = setpoint, self.time_s

    def order(self, goal: Goal) -> None:
        """For the module, whose own guard notices when these stop."""
        if self.mode is FlightMode.MODULE:
            self._aim(goal)

    def _fly_rates(self, rates: Rates | None) -> None:
        """The firmware has no part in that, so it is disarmed meanwhile."""
        if bool(rates) != bool(self._rates):
            self._ask(*((Reason.DISARM,) if rates else (Reason.USE_FALLBACK, Reason.ARM_FLYING)))
        if rates is not self._rates:
            self._rates = rates
            self.plant.stream(rates)

    def _supervise(self) -> None:
        if self.mode is FlightMode.OFFBOARD:
            if self.time_s - self._streamed_s > _STREAM_TIMEOUT_S:
                self.enter(FlightMode.HOLD)
            elif not isinstance(self._streamed, Goal):
                self._fly_rates(self._streamed)
            elif self._streamed_s >= self._sent_s:
                self._fly_rates(None)
                self._aim(self._streamed)
        elif self.mode is FlightMode.TAKEOFF and self._goal:
            arrived = self.plant.estimate[2] > self._goal.pos_w[2] - _ARRIVED_M
            self.mode = FlightMode.HOLD if arrived else self.mode
        if self._goal and self.mode is not FlightMode.MODULE and self.time_s - self._sent_s >= 2 * _SETPOINT_S:
            self._aim(self._goal)

    def step(self) -> None:
        self._supervise()
        self._bench.send(self._packets + self._bench.state(round(self.time_s * 1e6), self.plant.estimate))
        self._packets, self._ticks = b"", self._ticks + 1
        if not (answer := self._bench.next_step(PATIENCE_S)):
            raise self._bench.silence()
        self.plant.step(answer.motors[: len(self.motors)])
        self.phase, self.motors = (
            answer.phase,
            self.plant.commanded() if self._rates else answer.motors[: len(self.motors)],
        )
        if self.mode is FlightMode.MODULE and self.phase is not Phase.POLICY:
            self.fault = answer.reason
            self.enter(FlightMode.HOLD)
