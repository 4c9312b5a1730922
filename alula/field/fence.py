"""Fences, from an autopilot or a plan, and whether a path keeps inside them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from alula.firmware_bridge.geodesy import Place, offset_w

MARGIN_M = 0.5
Points = NDArray[np.complex128]  # north + west * 1j


class Zone(NamedTuple):
    """A polygon, or a circle round its one corner."""

    inclusion: bool
    corners_deg: tuple[tuple[float, float], ...]
    radius_m: float = 0.0


def _distance_m(point: Points, start: Points, end: Points) -> NDArray[np.float64]:
    """From a point to a segment."""
    along = end - start
    share = ((point - start) * along.conj()).real / np.maximum(np.abs(along) ** 2, 1e-12)
    return np.abs(start + share.clip(0, 1) * along - point)


def _side(point: Points, start: Points, end: Points) -> NDArray[np.bool_]:
    return ((point - start) * (end - start).conj()).imag > 0


def _breaks_circle(starts: Points, ends: Points, centre: Points, radius_m: float, inclusion: bool) -> NDArray[np.bool_]:
    if inclusion:
        return np.maximum(np.abs(starts - centre), np.abs(ends - centre)) > radius_m - MARGIN_M
    return _distance_m(centre, starts, ends) < radius_m + MARGIN_M


def _breaks_polygon(starts: Points, ends: Points, corners: Points, inclusion: bool) -> NDArray[np.bool_]:
    inside, touches = np.zeros((2, len(starts)), bool)
    for a, b in zip(corners, np.roll(corners, 1), strict=True):
        inside ^= ((a.imag > starts.imag) != (b.imag > starts.imag)) & (_side(starts, a, b) == (b.imag > a.imag))
        touches |= (_side(starts, a, b) != _side(ends, a, b)) & (_side(a, starts, ends) != _side(b, starts, ends))
        for distance_m in (_distance_m(a, starts, ends), _distance_m(starts, a, b), _distance_m(ends, a, b)):
            touches |= distance_m < MARGIN_M
    return touches | (inside != inclusion)


@dataclass(frozen=True)
class Fence:
    """A path has to keep inside every inclusion zone: that is the stricter of the autopilots' two readings."""

    zones: tuple[Zone, ...] = ()
    radius_m: float = math.inf  # from home
    ceiling_m: float = math.inf  # above home

    @property
    def encloses(self) -> bool:
        return math.isfinite(self.radius_m) or any(zone.inclusion for zone in self.zones)

    def breach(self, origin: Place, path_w: Sequence[Sequence[float]]) -> tuple[int, str] | None:
        """The path starts at home. Returns the first of its straight legs that breaks the fence, and how."""
        north, west, up = np.array(path_w, float).T
        points = north + 1j * west
        starts, ends = points[:-1], points[1:]
        breaks = {
            f"goes above the ceiling of {self.ceiling_m:g} m": up[1:] - up[0] > self.ceiling_m - MARGIN_M,
            f"goes further than {self.radius_m:g} m from home": _breaks_circle(
                starts, ends, points[0], self.radius_m, True
            ),
        }
        for number, (inclusion, corners_deg, radius_m) in enumerate(self.zones, 1):
            corners = np.array([complex(*offset_w(origin, Place(*corner, 0.0))[:2]) for corner in corners_deg])
            how = f"{'leaves' if inclusion else 'enters'} zone {number}"
            if len(corners) == 1:
                breaks[how] = _breaks_circle(starts, ends, corners[0], radius_m, inclusion)
            else:
                breaks[how] = _breaks_polygon(starts, ends, corners, inclusion)
        return min(((int(legs.argmax()), how) for how, legs in breaks.items() if legs.any()), default=None)
