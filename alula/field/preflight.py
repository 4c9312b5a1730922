"""Everything that has to be true before a module flies. It arms nothing, and changes no parameter."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from alula.errors import AlulaError
from alula.field.autopilot import Autopilot, Check, LinkQuality, Point, Setup, Telemetry, Where
from alula.field.fence import MARGIN_M, Fence
from alula.field.mission import Mission, Route
from alula.field.setup_checks import THRUST_CURVE
from alula.files import read_json
from alula.firmware_bridge.adapters.rotors import match_rotors
from alula.firmware_bridge.geodesy import Place
from alula.firmware_bridge.manifest import Flight, Manifest, read_manifest
from alula.vehicle import Vehicle
from alula.vehicle.world import POSITION_SOURCES, PositionSource

Course = Callable[[Point], Iterable[Point]]  # from where the vehicle stands, each place that it will go to

LEAST_BATTERY = 0.5
RATES_AND_THRUST = ("thrust", "roll_rate", "pitch_rate", "yaw_rate")
_MEASURE_S, _PATIENCE_S = 0.5, 3.0
_LEAST_HASH_DIGITS = 16


@dataclass(frozen=True)
class LinkNeeds:
    asked_hz: float
    least_hz: float
    round_trip_s: float
    loss: float


# The scenario `offboard` flies a round trip of 40 ms. A goal streamed to a module on board lasts 0.5 s.
NEEDS = {Where.OFFBOARD: LinkNeeds(100, 70, 0.030, 0.1), Where.ONBOARD: LinkNeeds(10, 5, 0.3, 0.3)}


@dataclass(frozen=True)
class Preflight:
    checks: tuple[Check, ...]
    route: Route | None

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    def values(self) -> dict[str, Any]:
        checks = {
            c.name: {"passed": c.passed, "found": c.found, "fix": None if c.passed else c.fix} for c in self.checks
        }
        return {"passed": self.passed, "checks": checks, "skipped": list(self.route.skipped if self.route else ())}

    def text(self) -> str:
        lines = []
        for check in self.checks:
            lines.append(f"{'ok  ' if check.passed else 'FAIL'}  {check.name:<18} {check.found}")
            lines += [] if check.passed else [f"{'':25}Fix: {check.fix}"]
        lines += [f"Not carried out: {text}" for text in (self.route.skipped if self.route else ())]
        failed = sum(not check.passed for check in self.checks)
        return "\n".join(
            [*lines, f"Preflight failed {failed} of {len(self.checks)} checks." if failed else "Preflight passed."]
        )


def flown_module(directory: Path, where: Where) -> tuple[Manifest, Flight]:
    """It refuses a module that could never fly this way. None of the module's code is run."""
    manifest = read_manifest(directory)
    if not (manifest.flight and manifest.flight.limits):
        raise AlulaError(f"{directory} has no vehicle or no supervisor, so it cannot fly. Compile a run.")
    if where is Where.OFFBOARD and manifest.flight.actions != RATES_AND_THRUST:
        raise AlulaError(f"Offboard streams thrust and body rates, but {directory} has other actions. Fly it on board.")
    return manifest, manifest.flight


def _verdicts(directory: Path, manifest: Manifest) -> dict[str, bool]:
    """The latest on each part of the bench's reports, so that a pass of one scenario hides no failure of another."""
    verdicts: dict[str, bool] = {}
    for path in sorted(
        directory.glob("evidence/*/result.json"), key=lambda path: (path.parent.name[:15], path.stat().st_mtime)
    ):
        with suppress(AlulaError, KeyError, TypeError, AttributeError):  # a damaged report proves nothing
            report = read_json(path)
            if report["module_hash"] == manifest.hash:
                parts = report["scenarios"] | {f"margin for {m['name']}": m for m in report.get("margins", ())}
                parts |= {"campaign": report["campaign"]} if report.get("campaign") else {}
                found = {name: part["passed"] is True for name, part in parts.items()}
                # A report that failed as a whole passes nothing, unless it says which part failed.
                verdicts |= (
                    found if report["passed"] is True or not all(found.values()) else dict.fromkeys(found, False)
                )
    return verdicts


def _evidence(directory: Path, manifest: Manifest, where: Where, rehearsal: bool) -> Check:
    verdicts, run = _verdicts(directory, manifest), f"Run: alula hil {directory}"
    if not verdicts:
        return Check("HIL report", False, f"none for the hash {manifest.hash[:12]}", run)
    offboard = verdicts.pop("offboard", None) if where is Where.ONBOARD or rehearsal else verdicts.get("offboard")
    if failed := [name for name, passed in verdicts.items() if not passed]:
        return Check("HIL report", False, f"it failed {', '.join(failed)}", f"Train again, or mend the bench. {run}")
    found = f"{len(verdicts)} scenario(s) passed for the hash {manifest.hash[:12]}"
    if where is Where.OFFBOARD and not offboard:
        fix = "Train with preset=offboard, compile, and run `alula hil` on that module."
        return Check("HIL report", rehearsal, f"{found}, but not the scenario offboard, which a real flight needs", fix)
    return Check("HIL report", bool(verdicts) or where is Where.OFFBOARD, found, run)


def _flashed(telemetry: Telemetry, manifest: Manifest, stack: str, shadow: bool) -> list[Check]:
    install = f"Compile with --adapter {stack}, and flash that as docs/{stack}.md says."
    install += " Or use --mode offboard." * (stack == "px4")
    if not (module := telemetry.module):
        fix = "ArduPilot has no adapter. Use --mode offboard." if stack == "ardupilot" else install
        return [Check("flashed module", False, "the autopilot reports no module", fix)]
    wanted = manifest.code_hash or ""
    same = len(module.code_hash) >= _LEAST_HASH_DIGITS and wanted.startswith(module.code_hash)
    flashed = Check("flashed module", same, f"{module.code_hash[:12]} is on board, and this is {wanted[:12]}", install)
    if shadow:
        found = "in shadow mode" if module.shadow else module.obstacle or "not in shadow mode"
        return [flashed, Check("adapter", module.shadow, found, "Start it with `alula start shadow`.")]
    fix = "Start it with `alula start`." if module.shadow else "Mend that, and restart the autopilot."
    return [flashed, Check("adapter", not module.obstacle, module.obstacle or "ready", fix)]


def rotor_check(vehicle: Vehicle, setup: Setup) -> Check:
    fix = f"{setup.rotors_fix} Or correct the vehicle file, and train again."
    if not setup.rotors:
        return Check("rotors", False, f"the autopilot is not set up as a multirotor with {len(vehicle.rotors)}", fix)
    try:
        order = match_rotors(vehicle, setup.rotors, "the autopilot's airframe")
    except AlulaError as error:
        return Check("rotors", False, str(error).partition(" Check each")[0].rstrip("."), fix)
    return Check("rotors", True, f"its motors are the vehicle's rotors {', '.join(str(i + 1) for i in order)}", fix)


def _position(autopilot: Autopilot, setup: Setup, trained: PositionSource | None) -> list[Check]:
    telemetry, source, ranks = autopilot.telemetry, setup.position_source, list(POSITION_SOURCES)
    retrain = f" Or set position_source to {source} in the vehicle file, and train again." if source else ""
    good_enough = source is not None and ranks.index(source) <= ranks.index(trained or source)
    found = (source or "none that works") + f", and the module was trained for {trained}" * bool(trained)
    checks = [Check("position source", good_enough, found, setup.position_fix + retrain)]
    if autopilot.clock() - telemetry.position_s > 1.0:
        return [*checks, Check("position", False, "the estimator gives none", "Wait for it, and check its source.")]
    fix = "Its hold and take-off need one, even indoors. Set the estimator's origin from a ground station."
    located = bool(telemetry.origin) or not setup.on_earth
    return [*checks, Check("position", located, "known" if located else "local only, with no place on earth", fix)]


def _state(autopilot: Autopilot) -> list[Check]:
    telemetry = autopilot.telemetry
    level = "its level is unknown" if math.isnan(telemetry.battery) else f"{telemetry.battery:.0%}"
    volts = "" if math.isnan(telemetry.battery_v) else f", at {telemetry.battery_v:.1f} V"
    warnings = "; ".join(dict.fromkeys(telemetry.warnings))
    checks = [
        Check(
            "battery",
            telemetry.battery >= LEAST_BATTERY,
            level + volts,
            f"Fit one with {LEAST_BATTERY:.0%} or more, and set up the autopilot's battery monitor.",
        ),
        Check(
            "remote control",
            telemetry.has_pilot,
            "heard" if telemetry.has_pilot else "not heard",
            "Switch the transmitter on: the pilot has to be able to take over.",
        ),
        Check("disarmed", not telemetry.armed, "armed" if telemetry.armed else "yes", "Land and disarm."),
        Check(
            "autopilot's checks",
            telemetry.ready,
            "passed" if telemetry.ready else warnings or "it is not ready to arm",
            "Mend what a ground station's pre-arm report names.",
        ),
    ]
    return [check for check in checks if autopilot.piloted or check.name != "remote control"]


def _link(quality: LinkQuality, where: Where) -> list[Check]:
    needs, rate_hz = NEEDS[where], min(quality.attitude_hz, quality.position_hz)
    faster = (
        "Use USB, Ethernet or a UART at 921600 baud" if where is Where.OFFBOARD else "Move closer, check the antennas"
    )
    trip = "unknown" if math.isnan(quality.round_trip_s) else f"{1e3 * quality.round_trip_s:.0f} ms"
    checks = [
        Check(
            "link rate",
            rate_hz >= needs.least_hz and quality.loss <= needs.loss,
            f"state at {rate_hz:.0f} Hz (least {needs.least_hz:g}), {quality.loss:.0%} lost (most {needs.loss:.0%})",
            f"{faster}, and raise the port's limit (PX4's MAV_n_RATE).",
        ),
        Check(
            "link latency",
            quality.round_trip_s <= needs.round_trip_s,
            f"the round trip is {trip} (most {1e3 * needs.round_trip_s:.0f} ms)",
            f"{faster}, and stop what else loads the link or this computer.",
        ),
    ]
    if where is Where.OFFBOARD:
        found = "a telemetry radio, or a serial port as slow" if quality.radio else "no telemetry radio"
        fix = "Run Alula on a companion computer, wired at 921600 baud or more. Or use --mode onboard."
        checks.append(Check("link kind", not quality.radio, found, fix))
    return checks


def _inside(telemetry: Telemetry, setup: Setup, own: Fence, path: list[tuple[str, Point]], required: bool) -> Check:
    fences = {"the autopilot's fence": setup.fence, "the plan's fence": own}
    fences = {name: fence for name, fence in fences.items() if fence != Fence()}
    if required and not any(fence.encloses for fence in fences.values()):
        return Check("fence", False, "neither the autopilot nor the plan has one round the mission", setup.fence_fix)
    if not telemetry.home_w or (not telemetry.origin and any(fence.zones for fence in fences.values())):
        return Check("fence", False, "the vehicle does not know where it is", "Mend its position first.")
    for name, fence in fences.items():
        if breach := fence.breach(
            telemetry.origin or Place(0, 0, 0), [telemetry.home_w, *(pos_w for _, pos_w in path)]
        ):
            fix = f"Keep the whole path {MARGIN_M} m inside it, from where the vehicle stands, or move the fence."
            return Check("fence", False, f"{path[breach[0]][0]} {breach[1]} ({name})", fix)
    return Check("fence", True, f"the path is inside {' and '.join(fences)}" if fences else "none is set", "")


def _course(
    telemetry: Telemetry, setup: Setup, mission: Mission | None, points_w: Course | None
) -> tuple[list[Check], Route | None]:
    checks, route, home_w = [], None, telemetry.home_w or (0.0, 0.0, 0.0)
    path = [("the vehicle's place", home_w)]
    if mission:
        try:
            route = mission.route(telemetry.origin, home_w)
        except AlulaError as error:
            return [Check("mission", False, str(error), "Change or remove those items.")], None
        checks.append(Check("mission", True, f"{len(route.legs)} legs", ""))
        path += [(f"the leg to item {leg.item}", leg.pos_w) for leg in route.legs]
    if points_w:
        path += [("the course", pos_w) for pos_w in points_w(home_w)]
    required = bool(mission) and setup.on_earth
    return [*checks, _inside(telemetry, setup, mission.fence if mission else Fence(), path, required)], route


def _listen(
    autopilot: Autopilot, vehicle: Vehicle, where: Where, more: Callable[[], list[Check]]
) -> tuple[list[Check], Setup]:
    autopilot.wait(autopilot.prepare(vehicle, where, NEEDS[where].asked_hz))
    start_s = autopilot.clock()

    def live_checks() -> list[Check]:
        return [*more(), *_state(autopilot), *_link(autopilot.link_quality(), where)]

    def is_good() -> bool:
        located = autopilot.telemetry.origin or autopilot.stack == "crazyflie"
        return bool(located) and all(check.passed for check in live_checks())

    # What is not good at once gets a few seconds, since a message may have been lost or be yet to come.
    autopilot.wait_until(lambda: autopilot.clock() - start_s > _MEASURE_S, _MEASURE_S)
    autopilot.wait_until(is_good, _PATIENCE_S)
    return live_checks(), autopilot.wait(autopilot.setup(vehicle, where))


def _noted(autopilot: Autopilot, checks: tuple[Check, ...], route: Route | None) -> Preflight:
    result = Preflight(checks, route)
    autopilot.note("preflight", {"passed": result.passed, "checks": [asdict(check) for check in checks]})
    return result


def preflight(
    autopilot: Autopilot,
    directory: Path,
    where: Where,
    mission: Mission | None = None,
    *,
    shadow: bool = False,
    rehearsal: bool = False,
    points_w: Course | None = None,
) -> Preflight:
    """It leaves the autopilot prepared for the flight. A rehearsal needs no proof of the offboard path."""
    manifest, flight = flown_module(directory, where)
    telemetry, vehicle = autopilot.telemetry, flight.vehicle
    autopilot.actions, autopilot.shadow = len(flight.actions), shadow
    evidence = _evidence(directory, manifest, where, rehearsal)

    def flashed() -> list[Check]:
        return _flashed(telemetry, manifest, autopilot.stack, shadow) if where is Where.ONBOARD else []

    live, setup = _listen(autopilot, vehicle, where, flashed)
    position = _position(autopilot, setup, vehicle.position_source)
    course, route = _course(telemetry, setup, mission, points_w)
    return _noted(autopilot, (evidence, rotor_check(vehicle, setup), *setup.checks, *position, *live, *course), route)


def stock_preflight(autopilot: Autopilot, vehicle: Vehicle, points_w: Course) -> Preflight:
    """For a flight that the stock controller flies alone, which needs nothing of a module and any thrust curve."""
    live, setup = _listen(autopilot, vehicle, Where.ONBOARD, list)
    own = (check for check in setup.checks if check.name != THRUST_CURVE)
    position, (course, _) = _position(autopilot, setup, None), _course(autopilot.telemetry, setup, None, points_w)
    return _noted(autopilot, (rotor_check(vehicle, setup), *own, *position, *live, *course), None)
