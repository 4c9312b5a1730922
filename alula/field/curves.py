"""The curves of a scenario or a flight, worked out from their descriptions. They share no code with the module's."""

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from alula.firmware_bridge.structs import MAX_WAYPOINTS
from alula.schema import Schema
from alula.vehicle.description import AnyCase, Signed

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

Point = tuple[Signed, Signed, Signed]
Array = NDArray[np.float64]

MAX_SPEED_M_S = 5.0  # of the bench firmware's DO_CHANGE_SPEED
_RAMP_S, _APPROACH_M_S = 2.0, 1.0  # as docs/modules.md gives them


@lru_cache(maxsize=4)
def spline_through(points_w: tuple[Point, ...], speed_m_s: float) -> "BSpline":
    """A quintic spline from rest to rest, slowed down until it keeps to the speed."""
    from scipy.interpolate import BSpline, make_interp_spline  # which takes as long as all the rest of a start

    legs_s = np.maximum(np.linalg.norm(np.diff(points_w, axis=0), axis=1) / speed_m_s, 0.75)
    np.add.at(legs_s, [0, -1], 0.5)
    times_s, at_rest = np.append(0, legs_s.cumsum()), [(1, np.zeros(3)), (2, np.zeros(3))]
    spline = make_interp_spline(times_s, points_w, k=5, bc_type=(at_rest, at_rest))
    top_m_s = np.linalg.norm(spline(np.linspace(0, times_s[-1], 32 * len(times_s)), 1), axis=1).max()
    return BSpline(spline.t * max(top_m_s / speed_m_s, 1), spline.c, 5)


def eased_s(times_s: Array, length_s: float, ramp_s: float) -> Array:
    """A clock that runs from rest to rest over `length_s`, and takes `ramp_s` more. Its pace changes as 3u² - 2u³."""

    def gone_s(since_s: Array) -> Array:
        share = (since_s / ramp_s).clip(0, 1)
        return ramp_s * (share**3 - share**4 / 2) + np.maximum(since_s - ramp_s, 0)

    times_s = times_s.clip(0, length_s + ramp_s)
    return gone_s(times_s) - gone_s(times_s - length_s)


class Spline(Schema):
    waypoints_w: Annotated[tuple[Point, ...], Field(min_length=1, max_length=MAX_WAYPOINTS)]
    speed_m_s: Annotated[float, Field(ge=0.05, le=MAX_SPEED_M_S)] = 1.0  # at most

    @property
    def end_w(self) -> Point:
        return self.waypoints_w[-1]

    def duration_s(self, from_w: Point) -> float:
        return float(spline_through((from_w, *self.waypoints_w), self.speed_m_s).t[-1])

    def positions_w(self, from_w: Point, times_s: Array) -> Array:
        spline = spline_through((from_w, *self.waypoints_w), self.speed_m_s)
        return np.asarray(spline(times_s.clip(0, spline.t[-1])))


class Figure(Schema):
    shape: Annotated[Literal["circle", "figure_eight"], AnyCase]
    centre_w: Point
    radius_m: Annotated[float, Field(ge=0.05, le=1000)]
    period_s: Annotated[float, Field(ge=1, le=600)]
    laps: Annotated[int, Field(ge=1, le=600)] = 1
    clockwise: bool = False  # seen from above, as it leaves its start
    direction_deg: Annotated[float, Field(ge=-180, le=180)] = 0.0  # of a figure-eight's start, from its centre

    @model_validator(mode="after")
    def _check_it_can_be_commanded(self) -> Self:
        if self.direction_deg and self.shape == "circle":
            raise ValueError("a circle starts along x from its centre, and takes no direction_deg")
        if self.top_speed_m_s > MAX_SPEED_M_S:
            raise ValueError(f"it would reach {self.top_speed_m_s:.1f} m/s, and the most is {MAX_SPEED_M_S:g}")
        return self

    @property
    def lobes(self) -> int:
        return 1 if self.shape == "circle" else 2

    @property
    def top_speed_m_s(self) -> float:
        return math.tau * self.radius_m * math.sqrt(self.lobes) / self.period_s

    @property
    def end_w(self) -> Point:
        x, y, z = self.on_laps_w(np.zeros(1))[0].tolist()
        return x, y, z

    @property
    def laps_s(self) -> float:
        return self.laps * self.period_s + min(_RAMP_S, self.period_s)

    def on_laps_w(self, times_s: Array) -> Array:
        """From rest to rest."""
        angles = math.tau * eased_s(times_s, self.laps * self.period_s, min(_RAMP_S, self.period_s)) / self.period_s
        left = (-1 if self.clockwise else 1) * np.sin(self.lobes * angles) / self.lobes
        level = self.radius_m * (np.cos(angles) + 1j * left) * np.exp(1j * math.radians(self.direction_deg))
        return self.centre_w + np.column_stack([level.real, level.imag, np.zeros(len(level))])

    def _approach(self) -> Spline:
        return Spline(waypoints_w=(self.end_w,), speed_m_s=_APPROACH_M_S)

    def duration_s(self, from_w: Point) -> float:
        return self._approach().duration_s(from_w) + self.laps_s

    def positions_w(self, from_w: Point, times_s: Array) -> Array:
        approach = self._approach()
        laps_w = self.on_laps_w(times_s - approach.duration_s(from_w))
        return approach.positions_w(from_w, times_s) + laps_w - self.end_w


Curve = Figure | Spline
