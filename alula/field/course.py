"""What is flown between take-off and landing, and the goal that leads a vehicle along it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from alula.field.autopilot import Point
from alula.field.curves import Array, eased_s, spline_through
from alula.field.mission import Leg
from alula.firmware_bridge.frames import AT_REST

USUAL_M_S = 1.0
_USUAL_RADIUS_M = 0.3
_RAMP_M_S2 = 1.5  # on average
_TURN_RAD_S = math.radians(45)
_LEASH_M = 1.5  # the goal slows down for a vehicle that is this far behind, and a metre later it waits
_AROUND_S = np.array([-0.02, 0.0, 0.02])


class Goal(NamedTuple):
    pos_w: Point
    heading_rad: float
    motion_w: Sequence[float] = AT_REST


@dataclass(frozen=True)
class Stretch:
    """From rest to rest."""

    name: str
    duration_s: float
    positions_w: Callable[[Array], Array]  # a row for each time, also for those before its start and after its end
    heading_rad: float = math.nan  # NaN keeps it
    radius_m: float = _USUAL_RADIUS_M  # within which its end is reached
    hold_s: float = 0.0
    is_straight: bool = False
    turn_rad: Callable[[float], float] | None = None  # against time, from the heading at its start

    def outline_w(self) -> Array:
        """Places that straight lines may join."""
        return self.positions_w(
            np.linspace(0, self.duration_s, 2 if self.is_straight else 2 + round(5 * self.duration_s))
        )

    @property
    def end_w(self) -> Point:
        x, y, z = self.positions_w(np.array([self.duration_s]))[0].tolist()
        return x, y, z


def straight(name: str, from_w: Point, to_w: Point, speed_m_s: float = USUAL_M_S, **ending: Any) -> Stretch:
    length_s, ramp_s = max(math.dist(from_w, to_w) / speed_m_s, 1e-6), max(speed_m_s / _RAMP_M_S2, 1.0)
    vel_w = np.subtract(to_w, from_w) / length_s

    def positions_w(times_s: Array) -> Array:
        return from_w + eased_s(times_s, length_s, ramp_s)[:, None] * vel_w

    return Stretch(name, length_s + ramp_s, positions_w, is_straight=True, **ending)


def _spline(name: str, points_w: tuple[Point, ...], speed_m_s: float, **ending: Any) -> Stretch:
    spline = spline_through(points_w, speed_m_s)
    return Stretch(name, float(spline.t[-1]), lambda times_s: spline(times_s.clip(0, spline.t[-1])), **ending)


def along_legs(from_w: Point, legs: Sequence[Leg], top_m_s: float) -> Iterator[Stretch]:
    """It stops at every waypoint, except within a row of spline waypoints."""
    points_w = [from_w]
    for leg, following in zip(legs, (*legs[1:], None), strict=False):
        points_w.append(leg.pos_w)
        if leg.spline and not leg.hold_s and following and following.spline:
            continue
        name, speed_m_s = f"item {leg.item}", min(leg.speed_m_s or USUAL_M_S, top_m_s)
        ending = {"heading_rad": leg.heading_rad, "radius_m": leg.radius_m or _USUAL_RADIUS_M, "hold_s": leg.hold_s}
        if len(points_w) > 2:
            yield _spline(name, tuple(points_w), speed_m_s, **ending)
        else:
            yield straight(name, points_w[0], leg.pos_w, speed_m_s, **ending)
        points_w = [leg.pos_w]


class Lead:
    """Moves a goal along one stretch, no faster than the vehicle follows."""

    def __init__(self, stretch: Stretch, goal: Goal) -> None:
        self._stretch, self.goal, self._time_s, self._held_s = stretch, goal, 0.0, 0.0
        self._first_heading_rad = goal.heading_rad
        self.waited_s = 0.0  # for the vehicle, without a break

    @property
    def done(self) -> bool:
        return self._held_s > self._stretch.hold_s

    def advance(self, dt_s: float, pos_w: Point) -> Goal:
        stretch, behind_m = self._stretch, math.dist(pos_w, self.goal.pos_w)
        pace = min(max(_LEASH_M + 1 - behind_m, 0.0), 1.0)
        self._time_s += pace * dt_s
        before, now, after = stretch.positions_w(self._time_s + pace * _AROUND_S)
        step_s = _AROUND_S[-1]
        motion_w = *((after - before) / (2 * step_s)).tolist(), *((after - 2 * now + before) / step_s**2).tolist()

        left_rad = math.remainder(stretch.heading_rad - self.goal.heading_rad, math.tau)
        turn_rad = 0.0 if math.isnan(left_rad) else min(max(left_rad, -_TURN_RAD_S * dt_s), _TURN_RAD_S * dt_s)
        if stretch.turn_rad:
            turn_rad = self._first_heading_rad + stretch.turn_rad(self._time_s) - self.goal.heading_rad
        x, y, z = now.tolist()
        self.goal = Goal((x, y, z), math.remainder(self.goal.heading_rad + turn_rad, math.tau), motion_w)

        ended = self._time_s >= stretch.duration_s and not abs(left_rad) > 1e-6
        arrived = ended and (behind_m <= stretch.radius_m or self._held_s > 0)
        self._held_s += dt_s * arrived
        self.waited_s = self.waited_s + dt_s if pace < 0.1 or (ended and not arrived) else 0.0
        return self.goal
