"""`alula excite`: the stock controller follows a goal that shakes the vehicle as identification needs it shaken."""

import math
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from alula.errors import AlulaError
from alula.field.autopilot import Autopilot, Point, Where
from alula.field.course import Stretch
from alula.field.curves import Array
from alula.field.job import Flown, briefing, confirmed, require_confirmable
from alula.field.preflight import Preflight, stock_preflight
from alula.field.procedure import Flight, Plan
from alula.field.trajectory import hover, placed
from alula.field.view import watching
from alula.terminal import console
from alula.vehicle import GRAVITY_M_S2, Vehicle, load_vehicle

STEP = "excitation"
_LOG_HZ = 200.0
_INDOORS_KG, _INDOORS_M, _OUTDOORS_M = 0.25, (1.5, 0.8), (3.0, 3.0)  # the height and the reach
_LEVEL_M_S2, _CLIMB_M_S2, _SPARE_THRUST = 3.5, 5.0, 0.8
_RAMP_CYCLES, _CLEAR_M = 0.8, 1.5
_RADIO = "A telemetry radio is too slow to log this flight. Identify from the autopilot's own log, at its high rate."


@dataclass(frozen=True)
class _Sweep:
    """A sine whose frequency rises, from rest to rest. Its size is the most that keeps within both limits."""

    duration_s: float
    from_hz: float
    to_hz: float
    most_size: float
    most_acceleration: float

    def __call__(self, times_s: Array, phase_rad: Array | float = 0.0) -> Array:
        at_s, growth = times_s.clip(0, self.duration_s), math.log(self.to_hz / self.from_hz) / self.duration_s
        rad_s = math.tau * self.from_hz * np.exp(growth * at_s)
        share = (np.minimum(at_s, self.duration_s - at_s) * self.from_hz / _RAMP_CYCLES).clip(max=1)
        size = np.minimum(self.most_size, self.most_acceleration / rad_s**2)
        angle_rad = (rad_s - math.tau * self.from_hz) / growth + phase_rad
        return size * share**3 * (10 - 15 * share + 6 * share**2) * np.sin(angle_rad)


def _along(name: str, axes: Point, sweep: _Sweep) -> Stretch:
    """North and west are a quarter of a cycle apart, so together they make circles."""
    phases_rad = np.array([0, math.pi / 2, 0])
    return Stretch(name, sweep.duration_s, lambda times_s: sweep(times_s[:, None], phases_rad) * axes)


def course(vehicle: Vehicle, reach_m: float) -> list[Stretch]:
    """From the hover: climbs for the thrust curve, rocking for lag and inertia, turns for yaw, circles for drag."""
    climb_m_s2 = min(_CLIMB_M_S2, _SPARE_THRUST * (vehicle.thrust_to_weight - 1) * GRAVITY_M_S2)
    level_m_s2 = min(_LEVEL_M_S2, climb_m_s2)
    rocks, turns = _Sweep(12.0, 0.6, 3.0, 0.3, level_m_s2), _Sweep(10.0, 0.4, 1.2, 0.6, 40.0)
    circle_hz = math.sqrt(level_m_s2 / reach_m) / math.tau
    return [
        _along("climbs", (0, 0, 1), _Sweep(14.0, 0.55, 4.0, 0.45, climb_m_s2)),
        _along("rocking north and south", (1, 0, 0), rocks),
        _along("rocking west and east", (0, 1, 0), rocks),
        Stretch("turns", turns.duration_s, hover(0)[0].positions_w, turn_rad=lambda at_s: float(turns(np.array(at_s)))),
        _along("circles", (1, 1, 0), _Sweep(3.5 / circle_hz, 0.95 * circle_hz, circle_hz, reach_m, 2 * level_m_s2)),
    ]


class Excitation:
    """Making one checks all of the input, before any link is opened."""

    def __init__(self, vehicle: str, height_m: float | None = None, reach_m: float | None = None, *, yes: bool) -> None:
        self._named, self.vehicle, self._yes = vehicle, load_vehicle(vehicle), yes
        usual_m = _INDOORS_M if self.vehicle.mass_kg < _INDOORS_KG else _OUTDOORS_M
        self._height_m = usual_m[0] if height_m is None else height_m
        self._reach_m = usual_m[1] if reach_m is None else reach_m
        if not (1.2 <= self._height_m <= 120 and 0.3 <= self._reach_m <= 5):
            raise AlulaError("--height has to be from 1.2 to 120 m, and --reach from 0.3 to 5 m.")
        require_confirmable(yes)

    def _plan(self, ground_w: Point) -> Plan:
        start_w = ground_w[0], ground_w[1], ground_w[2] + self._height_m
        stretches = placed(course(self.vehicle, self._reach_m), start_w)
        x, y, z = np.abs(np.concatenate([each.outline_w() for each in stretches]) - start_w).max(axis=0) + _CLEAR_M
        low_w, high_w = (start_w[0] - x, start_w[1] - y, ground_w[2]), (start_w[0] + x, start_w[1] + y, start_w[2] + z)
        return Plan(self._height_m, start_w, stretches, fence_w=(low_w, high_w))

    def _check(self, autopilot: Autopilot) -> Preflight:
        def places_w(ground_w: Point) -> list[Point]:
            return [(x, y, z) for each in self._plan(ground_w).course for x, y, z in each.outline_w().tolist()]

        return stock_preflight(autopilot, self.vehicle, places_w)

    def flight(self, autopilot: Autopilot, plan: Plan) -> Flight:
        return Flight(autopilot, plan)

    def fly(self, autopilot: Autopilot, log: Path) -> Flown:
        vehicle = self.vehicle
        autopilot.note("flight", {"step": STEP, "stack": autopilot.stack, "vehicle": vehicle.model_dump(mode="json")})

        def brief(plan: Plan) -> str:
            who = "The stock controller climbs, drops, rocks and turns it sharply, and no module takes part."
            return briefing(vehicle.name, who, plan) + f"\n{_RADIO}" * autopilot.link_quality().radio

        checked, plan = confirmed(
            autopilot,
            lambda: self._check(autopilot),
            lambda _: self._plan(autopilot.telemetry.pos_w),
            brief,
            yes=self._yes,
        )
        if not plan:
            return Flown(STEP, log, checked)
        if not (radio := autopilot.link_quality().radio):
            autopilot.wait(autopilot.prepare(vehicle, Where.ONBOARD, _LOG_HZ))
        with watching(flight := self.flight(autopilot, plan)):
            outcome = flight.fly()
        words = "identify", "ITS_OWN_LOG" if radio else str(log), "--vehicle", self._named, "--out", "identified.yaml"
        if outcome.completed:
            console.print(f"Weigh it as it flew. Then: alula {shlex.join(words)} --mass KG")
        return Flown(STEP, log, checked, outcome)
