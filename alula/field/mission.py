"""A mission's items, carried out on paper: straight legs in the estimator's frame, with every jump unrolled."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from alula.errors import AlulaError
from alula.field.autopilot import Point
from alula.field.fence import Fence
from alula.field.items import Item
from alula.field.mission_files import MAX_ITEMS, MissionFile, read_mission_file
from alula.firmware_bridge.geodesy import Place, offset_w

WAYPOINT, LOITER_TIME, RETURN, LAND, TAKEOFF, SPLINE, DELAY, YAW, JUMP, SPEED = (
    16,
    19,
    20,
    21,
    22,
    82,
    93,
    115,
    177,
    178,
)
MOVES = (WAYPOINT, LOITER_TIME, SPLINE, TAKEOFF, LAND)
# Cameras, gimbals, what they look at, and a marker. None of these moves the vehicle.
_PAYLOAD = (
    189,
    195,
    196,
    197,
    201,
    202,
    203,
    204,
    205,
    206,
    214,
    530,
    531,
    532,
    1000,
    1001,
    2000,
    2001,
    2003,
    2500,
    2501,
)
ABOVE_SEA, ABOVE_HOME, NED, ENU = (0, 5), (3, 6), 1, 4
LOWEST_M, FURTHEST_M = 0.2, 5000.0  # above home; from home, within which the earth is flat to a few metres
_MOST_STEPS = 10 * MAX_ITEMS


@dataclass(frozen=True)
class Leg:
    pos_w: Point
    item: int  # its number in the file
    speed_m_s: float | None = None
    hold_s: float = 0.0
    heading_rad: float = math.nan  # NaN keeps the heading
    radius_m: float | None = None  # within which it is reached
    spline: bool = False


@dataclass(frozen=True)
class Route:
    legs: tuple[Leg, ...]
    takeoff_m: float | None  # above home. The first leg is then at that height.
    lands: bool  # below the last leg
    skipped: tuple[str, ...]  # items that are not carried out, and do not change the path
    faults: tuple[str, ...]  # items that cannot be flown


def command_name(command: int) -> str:
    known = mavlink.enums["MAV_CMD"].get(command)
    return known.name.removeprefix("MAV_CMD_") if known else f"command {command}"


def _given(value: float) -> bool:
    return not math.isnan(value) and value != 0


class _UnflyableError(Exception):
    pass


class _Walk:
    def __init__(self, file: MissionFile, origin: Place | None, home_w: Point, *, on_site: bool) -> None:
        self._file, self._origin, self._home_w, self._on_site = file, origin, home_w, on_site
        self._legs: list[Leg] = []
        self._here_w, self._heading_rad = home_w, math.nan
        self._speed_m_s: float | None = None
        self._takeoff_m: float | None = None
        self._lands = False
        self._jumps_left: dict[int, int] = {}

    def route(self) -> Route:
        items, numbers = self._file.items, list(self._file.items)
        place_of = {number: at for at, number in enumerate(numbers)}
        unseen, faults, at, steps = set(numbers), dict[int, str](), 0, 0
        while at < len(numbers) and not self._lands:
            number, at, steps = numbers[at], at + 1, steps + 1
            if steps > _MOST_STEPS or len(self._legs) > MAX_ITEMS:
                raise AlulaError(f"With its jumps, {self._file.path} is over the limit of {MAX_ITEMS:,} legs.")
            unseen.discard(number)
            try:
                if (target := self._carry_out(number, items[number])) is not None:
                    at = place_of[target]
            except _UnflyableError as why:
                faults.setdefault(number, str(why))
        skipped = {n: "Alula works no camera or gimbal" for n, item in items.items() if item.command in _PAYLOAD}
        skipped |= dict.fromkeys(unseen, "the mission never gets to it")

        def named(reasons: dict[int, str]) -> tuple[str, ...]:
            return tuple(f"Item {n} ({command_name(items[n].command)}): {reasons[n]}." for n in numbers if n in reasons)

        every_fault = (*self._file.faults, *named(faults)) or (() if self._legs else ("The mission has no waypoint.",))
        return Route(tuple(self._legs), self._takeoff_m, self._lands, named(skipped), every_fault)

    def _carry_out(self, number: int, item: Item) -> int | None:
        """Returns the item to jump to, if any."""
        p1, p2, p3, p4 = item.params
        if item.command in MOVES:
            self._move(number, item)
        elif item.command == RETURN:
            self._lands = True
            self._go(number, (*self._home_w[:2], self._here_w[2]))
        elif item.command == DELAY:
            if not p1 >= 0:
                raise _UnflyableError("Alula waits for a number of seconds, and not for a time of day")
            self._go(number, self._here_w, hold_s=p1)
        elif item.command == YAW:
            self._turn(number, -math.radians(p1), anticlockwise=p3 < 0, relative=p4 == 1)
        elif item.command == SPEED:
            if p1 in (2, 3):
                raise _UnflyableError("Alula has one speed along a leg, and none of its own for climb or descent")
            self._speed_m_s = p2 if p2 > 0 else None if p2 == -2 else self._speed_m_s
        elif item.command == JUMP:
            return self._jump(number, p1, p2)
        elif item.command not in _PAYLOAD:
            raise _UnflyableError("Alula does not fly this command")
        return None

    def _jump(self, number: int, target: float, repeats: float) -> int | None:
        """As in the autopilots, a jump that is used up stays so."""
        if target not in self._file.items:
            raise _UnflyableError(f"there is no item {target:g} to jump to")
        if not repeats >= 0:
            raise _UnflyableError("it repeats for ever. Give it a count")
        self._jumps_left[number] = self._jumps_left.get(number, int(repeats)) - 1
        return int(target) if self._jumps_left[number] >= 0 else None

    def _turn(self, number: int, heading_rad: float, *, anticlockwise: bool, relative: bool) -> None:
        if relative:
            start_rad = self._heading_rad
            if math.isnan(start_rad):  # an autopilot faces along its last leg
                places = [self._home_w, *(leg.pos_w for leg in self._legs)]
                north, west, _ = self._here_w
                before = next((p for p in reversed(places) if math.dist(p[:2], (north, west)) > 0.1), None)
                start_rad = math.atan2(west - before[1], north - before[0]) if before else math.nan
            heading_rad = start_rad + (-heading_rad if anticlockwise else heading_rad)
        if math.isnan(heading_rad):
            raise _UnflyableError("it turns from a heading that is not known yet. Give an absolute one")
        self._heading_rad = math.remainder(heading_rad, math.tau)
        self._go(number, self._here_w)

    def _place(self, item: Item) -> Point:
        x, y, z = item.x, item.y, item.z
        if item.frame in (NED, ENU):
            return (x, -y, -z) if item.frame == NED else (y, -x, z)
        if item.frame not in (*ABOVE_SEA, *ABOVE_HOME):
            over_terrain = item.frame in (10, 11)
            raise _UnflyableError(
                "Alula has no map of the terrain" if over_terrain else f"frame {item.frame} is not flown"
            )
        north, west, up = self._here_w
        has_place = (_given(x) or _given(y)) and not (item.command == TAKEOFF and self._file.for_ardupilot)
        has_height = _given(z) if self._file.for_ardupilot else not math.isnan(z)
        if not self._origin and (has_place or (has_height and item.frame in ABOVE_SEA)):
            raise _UnflyableError("it is a place on earth, and the vehicle does not know where it is")
        if has_place and self._origin:
            north, west, _ = offset_w(self._origin, Place(x, y, 0.0))
        if has_height:
            up = z - self._origin.alt_m if self._origin and item.frame in ABOVE_SEA else z + self._home_w[2]
        return north, west, up

    def _move(self, number: int, item: Item) -> None:
        hold_s, radius_m, _, yaw_deg = item.params
        self._lands = item.command == LAND
        north, west, up = self._place(item)
        if not (self._file.for_ardupilot or math.isnan(yaw_deg) or item.command in (LOITER_TIME, SPLINE)):
            self._heading_rad = math.remainder(-math.radians(yaw_deg), math.tau)
        if item.command == TAKEOFF and not self._legs:
            self._takeoff_m = up - self._home_w[2]
        self._go(
            number,
            (north, west, self._here_w[2] if self._lands else up),
            hold_s=hold_s if hold_s > 0 and item.command not in (TAKEOFF, LAND) else 0.0,
            radius_m=radius_m if radius_m > 0 and item.command == WAYPOINT else None,
            spline=item.command == SPLINE,
            # Away from the site, home's height above the sea is only a guess.
            may_be_low=not self._on_site and item.frame in ABOVE_SEA,
        )

    def _go(self, number: int, pos_w: Point, *, may_be_low: bool = False, **rest: Any) -> None:
        if not math.isfinite(sum(pos_w)):
            raise _UnflyableError("part of its place is missing")
        is_new = not self._legs or pos_w[2] != self._here_w[2]
        self._here_w = pos_w
        self._legs.append(replace(Leg(pos_w, number, self._speed_m_s, heading_rad=self._heading_rad), **rest))
        if is_new and not may_be_low and (height_m := pos_w[2] - self._home_w[2]) < LOWEST_M:
            raise _UnflyableError(f"it is {height_m:.2f} m above home, and Alula flies no lower than {LOWEST_M} m")
        if self._on_site and (away_m := math.dist(pos_w, self._home_w)) > FURTHEST_M:
            raise _UnflyableError(f"it is {away_m / 1e3:,.0f} km from the vehicle. Was it planned for another site?")


@dataclass(frozen=True)
class Mission:
    file: MissionFile

    @property
    def fence(self) -> Fence:
        return self.file.fence

    def route(self, origin: Place | None, home_w: Point) -> Route:
        """For a vehicle that stands at `home_w`. It refuses a mission with any item that cannot be flown."""
        route = _Walk(self.file, origin, home_w, on_site=True).route()
        if route.faults:
            more = [f"And {len(route.faults) - 20:,} more."] * (len(route.faults) > 20)
            raise AlulaError(" ".join([f"{self.file.path} cannot be flown.", *route.faults[:20], *more]))
        return route

    def planned(self) -> tuple[Place | None, Route]:
        """From its planned home, or else from below its first place, with any faults listed in the route."""
        moves = (
            item
            for item in self.file.items.values()
            if item.command in MOVES and item.frame in (*ABOVE_SEA, *ABOVE_HOME)
        )
        places = [self.file.home, *(Place(item.x, item.y, 0.0) for item in moves)]
        sound = (p for p in places if p and abs(p.lat_deg) < 90 and math.isfinite(sum(p)) and (p.lat_deg or p.lon_deg))
        origin = next(sound, None)
        return origin, _Walk(self.file, origin, (0.0, 0.0, 0.0), on_site=False).route()


def read_mission(path: Path) -> Mission:
    return Mission(read_mission_file(path))
