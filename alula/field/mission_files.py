"""QGroundControl's .plan files, and the .waypoints files of Mission Planner and MAVProxy."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from alula.errors import AlulaError
from alula.field.fence import Fence, Zone
from alula.field.items import GLOBAL_FRAMES, Item
from alula.files import read_bytes
from alula.firmware_bridge.geodesy import Place
from alula.firmware_bridge.px4_client import printable

MAX_BYTES, MAX_ITEMS, MAX_CORNERS = 16 * 1024**2, 10_000, 1000
_HEADER = re.compile(r"QGC[\s,;]+WPL[\s,;]+(\d+)[\s,;]*", re.IGNORECASE)
_WAYPOINT, _ARDUPILOT = 16, 3


@dataclass(frozen=True)
class MissionFile:
    path: Path
    items: dict[int, Item]  # in order, by the numbers that jumps name and a ground station shows
    home: Place | None  # where it was planned to start
    for_ardupilot: bool  # which takes 0 to mean "as it is now", and has no heading in a waypoint
    fence: Fence = Fence()  # noqa: RUF009
    faults: tuple[str, ...] = ()  # what the file asks for, and its items do not hold


def _item(command: float, frame: float, values: list[float], where: str) -> Item:
    if not all(float(number).is_integer() and 0 <= number < 65536 for number in (command, frame)) or frame > 255:
        raise AlulaError(f"{where}: the frame and the command have to be whole numbers, not {frame:g} and {command:g}.")
    if any(abs(value) > 1e12 for value in values):
        raise AlulaError(f"{where}: a number is out of range.")
    p1, p2, p3, p4, x, y, z = values
    if frame in GLOBAL_FRAMES and command < 95 and (abs(x) > 90 or abs(y) > 180):
        raise AlulaError(f"{where}: {x:g}, {y:g} is no latitude and longitude in degrees.")
    return Item(int(command), int(frame), (p1, p2, p3, p4), x, y, z)


def _row(line: str, where: str) -> list[float]:
    """Where commas do not separate the columns, one is a decimal point."""
    for words in (re.split(r"[\s;]+", line), re.split(r"\s*,\s*", line)):
        if len(words) == 12:
            try:
                return [float(word.rstrip(",").replace(",", ".")) for word in words]
            except ValueError:
                continue
    raise AlulaError(
        f"{where} should hold 12 numbers, from the index to autocontinue, but is '{printable(line)[:80]}'."
    )


def _read_waypoints(path: Path, lines: list[str], start: int, version: str) -> MissionFile:
    if version not in ("110", "120"):
        raise AlulaError(f"{path} is version {version[:10]} of the waypoint format. Alula reads 110 and 120.")
    items: dict[int, Item] = {}
    last = -1.0
    for number, line in enumerate(lines[start:], start + 1):
        if line:
            where = f"{path}, line {number}"
            index, _, frame, command, *values, _ = _row(line, where)
            if not (index.is_integer() and index > last):
                raise AlulaError(f"{where}: the index is {index:g}. Indices have to be whole, and rise from 0.")
            items[int(index)], last = _item(command, frame, values, where), index
    first, home = items.get(0), None
    if version == "110" and first and first.command in (0, _WAYPOINT) and first.frame in GLOBAL_FRAMES:
        del items[0]
        home = Place(first.x, first.y, first.z)
    return MissionFile(path, items, home, for_ardupilot=True)


def _numbers(values: Any, count: int) -> list[float]:
    if not isinstance(values, list) or len(values) != count or any(isinstance(value, bool) for value in values):
        raise ValueError(f"{json.dumps(values)[:60]} is not a list of {count} numbers")
    return [math.nan if value is None else float(value) for value in values]


def _simple_items(path: Path, entries: list[Any], faults: list[str]) -> Iterator[Any]:
    for place, entry in enumerate(entries, 1):
        if entry["type"] == "SimpleItem":
            yield entry
        elif "TransectStyleComplexItem" in entry:  # a survey or a corridor scan
            if not (inner := entry["TransectStyleComplexItem"].get("Items")):
                raise AlulaError(f"{path}: the survey at entry {place} has no Items. Save it again in QGroundControl.")
            yield from inner
        else:
            faults.append(
                f"Entry {place} ({printable(str(entry.get('complexItemType')))[:40]}): the file holds no waypoints for "
                "it. Upload the plan to a vehicle, download it, and save that."
            )


def _corner(values: Any) -> tuple[float, float]:
    lat_deg, lon_deg = _numbers(values, 2)
    if not (abs(lat_deg) <= 90 and abs(lon_deg) <= 180):
        raise ValueError(f"the fence has a corner at {lat_deg:g}, {lon_deg:g}")
    return lat_deg, lon_deg


def _fence(fence: Any) -> Fence:
    old = [{"inclusion": True, "polygon": fence["polygon"]}] if fence.get("polygon") else []
    zones = [Zone(bool(p["inclusion"]), tuple(map(_corner, p["polygon"]))) for p in fence.get("polygons", old)]
    if any(len(zone.corners_deg) < 3 for zone in zones):
        raise ValueError("a polygon of the fence has fewer than three corners")
    for entry in fence.get("circles", []):
        if not 0 < (radius_m := float(entry["circle"]["radius"])) < 1e7:
            raise ValueError(f"a circle of the fence has a radius of {radius_m:g}")
        zones.append(Zone(bool(entry["inclusion"]), (_corner(entry["circle"]["center"]),), radius_m))
    if sum(len(zone.corners_deg) for zone in zones) > MAX_CORNERS:
        raise ValueError(f"the fence has more than {MAX_CORNERS:,} corners")
    return Fence(tuple(zones))


def _read_plan(path: Path, plan: Any) -> MissionFile:
    if plan.get("fileType") != "Plan":
        raise ValueError('its fileType is not "Plan"')
    mission, items, faults = plan["mission"], dict[int, Item](), list[str]()
    for_ardupilot = mission.get("firmwareType") == _ARDUPILOT
    for entry in _simple_items(path, mission["items"], faults):
        number = int(entry.get("doJumpId", next(reversed(items), 0) + 1))
        if number in items:
            raise ValueError(f"two items have the doJumpId {number}")
        values = _numbers([*entry["params"], *entry.get("coordinate", [])], 7)
        items[number] = _item(float(entry["command"]), float(entry["frame"]), values, f"{path}, item {number}")
        if entry.get("autoContinue") is False and not for_ardupilot:
            faults.append(f"Item {number}: it waits for a ground station, since autoContinue is off.")
    home = Place(*_numbers(mission["plannedHomePosition"], 3)) if "plannedHomePosition" in mission else None
    return MissionFile(path, items, home, for_ardupilot, _fence(plan.get("geoFence", {})), tuple(faults))


def read_mission_file(path: Path) -> MissionFile:
    """The format is told from the content."""
    try:
        text = read_bytes(path, MAX_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise AlulaError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if text.lstrip().startswith("{"):
        try:
            found = _read_plan(path, json.loads(text))
        except KeyError as error:
            raise AlulaError(f"{path} is not a whole QGroundControl plan: {error} is missing.") from None
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise AlulaError(f"{path} is not a sound QGroundControl plan: {error}.") from None
    else:
        lines = [line.partition("#")[0].replace('"', "").strip().strip(" \t,;") for line in text.splitlines()]
        header = next(((at, head) for at, line in enumerate(lines, 1) if (head := _HEADER.fullmatch(line))), None)
        if not header:
            raise AlulaError(
                f"{path} is neither a QGroundControl .plan nor a .waypoints file, which has 'QGC WPL 110'."
            )
        found = _read_waypoints(path, lines, header[0], header[1][1])
    if len(found.items) > MAX_ITEMS:
        raise AlulaError(f"{path} has {len(found.items):,} items, and the limit is {MAX_ITEMS:,}.")
    return found
