"""Stores a mission and its fence in the autopilot, for its own controller to fly and its own fence to guard."""

import math

from alula.errors import AlulaError
from alula.field.autopilot import RefusedError
from alula.field.items import FENCE, MISSION, Item, zone_items
from alula.field.mavlink_autopilot import MavlinkAutopilot
from alula.field.mission import JUMP, LAND, MOVES, WAYPOINT
from alula.field.mission_files import MissionFile


def _numbered_for(stack: str, file: MissionFile) -> list[Item]:
    """ArduPilot keeps home as item 0, and refuses NaN."""
    for_ardupilot = stack == "ardupilot"
    faults, items = list(file.faults), [Item(WAYPOINT, 0, (0, 0, 0, 0), 0, 0, 0)] * for_ardupilot
    seq_of = {number: seq for seq, number in enumerate(file.items, len(items))}
    for number, item in file.items.items():
        p1, p2, p3, p4, x, y, z = (0.0 if for_ardupilot and math.isnan(v) else v for v in (*item.params, *item[3:]))
        if item.command == JUMP and (p1 := seq_of.get(int(p1) if p1 >= 0 else -1, -1)) < 0:
            faults.append(f"Item {number} jumps to an item that is not there.")
        if file.for_ardupilot and not for_ardupilot and item.command in MOVES:
            if not ((x or y) and (z or item.command == LAND)):
                faults.append(f"Item {number} has a 0 for 'as it is now', which only ArduPilot reads so.")
            p4 = math.nan  # PX4 would take 0 for north
        items.append(Item(item.command, item.frame, (p1, p2, p3, p4), x, y, z))
    if faults or not file.items:
        raise AlulaError(" ".join([f"{file.path} was not uploaded.", *(faults[:20] or ["It has no items."])]))
    return items


def upload_mission(autopilot: MavlinkAutopilot, file: MissionFile) -> None:
    """Each is read back. A file with no fence leaves the autopilot's as it is."""
    plans = {FENCE: zone_items(file.fence.zones), MISSION: _numbered_for(autopilot.stack, file)}
    if autopilot.telemetry.armed:
        raise RefusedError("The vehicle is armed. Disarm it first.")
    for kind, items in plans.items():
        if not items:
            continue
        autopilot.wait(autopilot.upload(items, kind))
        stored = autopilot.wait(autopilot.download(kind))
        if [item.command for item in stored] != [item.command for item in items]:
            raise RefusedError(f"The autopilot took the {'fence' if kind else 'mission'}, but gives back another.")
