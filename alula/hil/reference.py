"""Where the vehicle should be on each tick of a scenario."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from alula.control.task_graphs import TaskGraphs
from alula.field.curves import Array, Figure, Point
from alula.hil.scenario import Event, Scenario

_DIFFERENCE_S = 1e-3
_AT_START_M = 1e-3


@dataclass(frozen=True)
class Leg:
    """From one goal, curve or race to the next."""

    event: Event
    ticks: range
    from_w: Point
    dt_s: float

    def positions_w(self, ticks: ArrayLike) -> NDArray[np.float64]:
        times_s = (np.asarray(ticks) - self.ticks.start) * self.dt_s
        curve = self.event.curve
        return curve.positions_w(self.from_w, times_s) if curve else np.tile(self.end_w, (len(times_s), 1))

    @property
    def end_w(self) -> Point:
        return self.event.curve.end_w if self.event.curve else self.event.goal_w or self.from_w

    def reference(self, steered_w: Array) -> tuple[Array, NDArray[np.bool_]]:
        """For each tick: the position, and whether it is on a curve.

        `steered_w` is the module's own goal, up to any fault. On board, the module chooses when a figure's laps
        begin, and a spline's timing. Nothing else is taken from it.
        """
        curve, times_s = self.event.curve, np.arange(len(self.ticks), dtype=float) * self.dt_s
        unbroken = np.arange(len(self.ticks)) < len(steered_w)
        if not curve or self.event.stream_hz:
            return self.positions_w(self.ticks), unbroken & (times_s < (curve.duration_s(self.from_w) if curve else 0))
        goal_w = np.tile(self.end_w, (len(times_s), 1))
        moving = np.flatnonzero(np.diff(steered_w, axis=0).any(axis=1)).max(initial=0)
        goal_w[:moving] = steered_w[:moving]
        if not isinstance(curve, Figure):
            return goal_w, np.arange(len(times_s)) < moving
        times_s -= _laps_begin_s(curve, steered_w, self.dt_s)
        goal_w[times_s >= 0] = curve.on_laps_w(times_s[times_s >= 0])
        return goal_w, unbroken & (times_s >= 0) & (times_s < curve.laps_s)

    def stream(self) -> tuple[range, NDArray[np.float64]]:
        """The ticks on which a streamed curve is sent, and for each its position, velocity and acceleration."""
        ticks = self.ticks[:: max(round(1 / (self.event.stream_hz or np.inf) / self.dt_s), 1)]
        before, now, after = (self.positions_w(np.add(ticks, side * _DIFFERENCE_S / self.dt_s)) for side in (-1, 0, 1))
        vel_w, accel_w = (after - before) / (2 * _DIFFERENCE_S), (after - 2 * now + before) / _DIFFERENCE_S**2
        return ticks, np.stack([now, vel_w, accel_w], axis=1)


def _laps_begin_s(figure: Figure, steered_w: Array, dt_s: float) -> float:
    """By when the goal, having come to the figure's start, is a fifth of the radius away again."""

    def leaves_s(path_w: Array) -> float:
        away_m, mark_m = np.linalg.norm(path_w - figure.end_w, axis=1), figure.radius_m / 5
        gone = np.flatnonzero(np.logical_or.accumulate(away_m < _AT_START_M) & (away_m > mark_m))
        return (
            dt_s * float(np.interp(mark_m, away_m[gone[0] - 1 : gone[0] + 1], [gone[0] - 1, gone[0]]))
            if len(gone)
            else np.inf
        )

    return leaves_s(steered_w) - leaves_s(figure.on_laps_w(np.arange(0, figure.period_s, dt_s)))


def legs_of(scenario: Scenario, task: TaskGraphs) -> list[Leg]:
    events, legs, from_w = scenario.waypoints, [], scenario.start.pos_w
    if task.track and scenario.race_at_s is not None:
        events.append(Event(at_s=max(scenario.race_at_s, events[0].at_s), goal_w=task.track.finish_w))
    starts = [event.ticks(task.sim_dt).start for event in events]
    for event, start, stop in zip(events, starts, [*starts[1:], round(scenario.duration_s / task.sim_dt)], strict=True):
        legs.append(Leg(event, range(start, stop), from_w, task.sim_dt))
        from_w = legs[-1].end_w
    return legs
