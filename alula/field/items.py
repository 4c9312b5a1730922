"""The items in which MAVLink stores missions and fences."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from alula.field.autopilot import RefusedError
from alula.field.fence import Zone

MISSION, FENCE = 0, 1
GLOBAL_FRAMES = (0, 3, 5, 6, 10, 11)
_POLYGON_IN, _POLYGON_OUT, _CIRCLE_IN, _CIRCLE_OUT = range(5001, 5005)


class Item(NamedTuple):
    """Of a mission or a fence."""

    command: int
    frame: int
    params: tuple[float, float, float, float]
    x: float  # in degrees or metres, as the frame has it
    y: float
    z: float


def zone_items(zones: Iterable[Zone]) -> list[Item]:
    items = []
    for inclusion, corners_deg, radius_m in zones:
        command = (_CIRCLE_IN if radius_m else _POLYGON_IN) + (not inclusion)
        items += [Item(command, 0, (radius_m or len(corners_deg), 0, 0, 0), *corner, 0.0) for corner in corners_deg]
    return items


def item_zones(items: Sequence[Item]) -> tuple[Zone, ...]:
    zones, at = [], 0
    while at < len(items):
        command, size, count = items[at].command, items[at].params[0], 1
        if command in (_POLYGON_IN, _POLYGON_OUT):
            if not 3 <= size <= len(items) - at:
                raise RefusedError("The autopilot's fence has a polygon with corners missing. Upload it again.")
            count, size = int(size), 0.0
        if _POLYGON_IN <= command <= _CIRCLE_OUT:
            corners_deg = tuple((item.x, item.y) for item in items[at : at + count])
            zones.append(Zone(command in (_POLYGON_IN, _CIRCLE_IN), corners_deg, size))
        at += count
    return tuple(zones)
