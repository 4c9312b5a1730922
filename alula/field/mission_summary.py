"""What `alula mission show` says."""

import math
from itertools import pairwise
from typing import Any

from alula.field.items import Item
from alula.field.mission import ABOVE_HOME, ABOVE_SEA, ENU, MOVES, NED, Leg, Mission, command_name
from alula.firmware_bridge.geodesy import Place, place_at


def _waypoint(leg: Leg, item: Item, origin: Place | None) -> dict[str, Any]:
    """Its height is above the sea if its frame is, and otherwise above home."""
    frame = item.frame if item.command in MOVES else ABOVE_HOME[0]
    place = place_at(origin, leg.pos_w) if origin and frame not in (NED, ENU) else None
    return {
        "item": leg.item,
        "command": item.command,
        "name": command_name(item.command),
        "frame": frame,
        "lat_deg": round(place.lat_deg, 10) if place else None,
        "lon_deg": round(place.lon_deg, 10) if place else None,
        "alt_m": round(place.alt_m if place and frame in ABOVE_SEA else leg.pos_w[2], 6),
        "pos_w": [round(part, 3) + 0.0 for part in leg.pos_w],
        "hold_s": leg.hold_s,
        "speed_m_s": leg.speed_m_s,
        "heading_deg": None if math.isnan(leg.heading_rad) else round(-math.degrees(leg.heading_rad) % 360, 3),
    }


def _line(row: dict[str, Any]) -> str:
    north, west, _ = row["pos_w"]
    place = f"{row['lat_deg']:12.7f} {row['lon_deg']:12.7f}" if row["lat_deg"] is not None else f"{'local':>25}"
    extras = (("hold_s", "hold {:g} s"), ("speed_m_s", "{:g} m/s"))
    notes = [form.format(row[key]) for key, form in extras if row[key]]
    notes += [] if row["heading_deg"] is None else [f"heading {row['heading_deg']:.0f}°"]
    height = f"{row['alt_m']:7.1f} {'sea ' if row['frame'] in ABOVE_SEA else 'home'}"
    offsets = f"{north:8.1f} {0.0 - west:8.1f}"
    return f"{row['item']:4}  {row['name']:<21}{place} {height} {offsets}  {', '.join(notes)}".rstrip()


def summary(mission: Mission) -> tuple[str, dict[str, Any]]:
    origin, route = mission.planned()
    rows = [_waypoint(leg, mission.file.items[leg.item], origin) for leg in route.legs]
    path_w = [(0.0, 0.0, 0.0), *(leg.pos_w for leg in route.legs)]
    length_m, faults = sum(math.dist(*leg) for leg in pairwise(path_w)), list(route.faults)
    zones = mission.fence.zones
    if origin and route.legs and (breach := mission.fence.breach(origin, path_w)):
        faults.append(f"Item {route.legs[breach[0]].item}: the leg to it {breach[1]} of the plan's fence.")
    lines = [
        f"Item  {'Command':<21}{'Latitude':>12} {'Longitude':>12} {'m above':>12} {'m north':>8} {'m east':>8}",
        *map(_line, rows),
        f"{len(rows)} legs, {length_m:,.0f} m, {'then it lands' if route.lands else 'with no landing of its own'}. "
        + (f"Its fence has {len(zones)} zone(s)." if zones else "It has no fence."),
        *(f"Not carried out: {text}" for text in route.skipped),
        *(f"Cannot be flown: {text}" for text in faults),
    ]
    return "\n".join(lines), {
        "waypoints": rows,
        "flyable": not faults,
        "unflyable": faults,
        "skipped": list(route.skipped),
        "home": origin._asdict() if origin else None,
        "length_m": round(length_m, 3),
        "lands": route.lands,
        "fence": [zone._asdict() for zone in zones],
    }
