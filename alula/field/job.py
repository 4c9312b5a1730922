"""`alula fly`: check what was asked, run the preflight, get the confirmation, fly, and keep the record."""

import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from alula.errors import AlulaError
from alula.field.autopilot import Autopilot, Point, Where
from alula.field.companion import Companion
from alula.field.course import Stretch, along_legs, straight
from alula.field.mission import Route, read_mission
from alula.field.preflight import Preflight, flown_module, preflight
from alula.field.procedure import Flight, Outcome, Plan, Step
from alula.field.questions import ask
from alula.field.switch import held_switch
from alula.field.trajectory import hover, load_trajectory, placed
from alula.field.view import watching
from alula.files import read_json, timestamped, write_json
from alula.firmware_bridge.manifest import TASK
from alula.firmware_bridge.module import load_module
from alula.schema import Schema
from alula.terminal import console
from alula.vehicle import Vehicle, World
from alula.vehicle.description import AnyCase

RECORD = "flight.json"
_LEAST_HEIGHT_M, _USUAL_HEIGHT_M = 0.5, 1.5
_HOVER_S = {Step.SHADOW: 10.0, Step.SWITCH: 30.0}
_GOTO_M_S, _TRACK_M_S = 1.2, 5.0  # the fastest goal that each kind of policy is given
_LOG_HZ = 50.0  # on board, the flight itself needs far less
_FENCE_M, _FLOOR_M = 2.0, 0.2  # round the course, and above the ground


class Options(Schema):
    mode: Annotated[Where, AnyCase] = Where.ONBOARD
    step: Annotated[Step | None, AnyCase] = None
    mission: Path | None = None
    trajectory: str | None = None
    height: Annotated[float, Field(ge=_LEAST_HEIGHT_M, le=120)] | None = None
    switch: Annotated[int, Field(ge=5, le=18)] | None = None  # the first four are the sticks
    yes: bool = False
    rehearsal: bool = False


class Record(Schema):
    """Of a flight, under MODULE/evidence/."""

    format_version: Literal[1] = 1
    module_hash: str
    mode: Where
    step: Step
    rehearsal: bool
    log: str
    outcome: Outcome


@dataclass(frozen=True)
class Flown:
    step: str
    log: Path
    preflight: Preflight
    outcome: Outcome | None = None  # none if the preflight or the user said no

    @property
    def completed(self) -> bool:
        return bool(self.outcome and self.outcome.completed)

    def values(self) -> dict[str, Any]:
        flown = self.outcome.model_dump(mode="json") if self.outcome else {"completed": False, "why": self._refusal}
        return flown | {"step": self.step, "log": str(self.log.resolve()), "preflight": self.preflight.values()}

    @property
    def _refusal(self) -> str:
        failed = ", ".join(check.name for check in self.preflight.checks if not check.passed)
        return f"Preflight failed: {failed}." if failed else "It was not confirmed."

    def describe(self) -> str:
        if not (outcome := self.outcome):
            return f"Nothing was armed. {self._refusal}\n  Log: {self.log}"
        lines = [
            f"Completed the {self.step} step."
            if outcome.completed
            else f"CUT SHORT, at '{outcome.stage}'. {outcome.why}"
        ]
        lines.append(outcome.ending)
        error = "" if outcome.error_m is None else f", {outcome.error_m:.2f} m from its goal on average"
        policy = f", and the policy flew {outcome.policy_s:.0f} s" * bool(outcome.policy_s)
        lines.append(f"It took {outcome.flight_s:.0f} s{policy}{error}.")
        lines += [f"Guards that tripped: {', '.join(dict.fromkeys(outcome.faults))}."] * bool(outcome.faults)
        return "\n  ".join([*lines, f"Log: {self.log}"])


def flown_steps(module: Path, module_hash: str, mode: Where) -> set[Step]:
    """Those that a real vehicle has completed."""
    steps = set()
    for path in module.glob(f"evidence/*/{RECORD}"):
        with suppress(AlulaError):
            record = Record.parse(read_json(path), path)
            if (record.module_hash, record.mode) == (module_hash, mode) and not record.rehearsal:
                steps |= {record.step} if record.outcome.completed else set()
    return steps


def trained_hover(vehicle: Vehicle, world: World) -> tuple[float, float]:
    """From the lightest, strongest vehicle of that world to the heaviest, weakest, as shares of full thrust."""
    nominal = float(vehicle.hover_motors.mean()) * world.mass_factor / world.thrust_factor
    mass, thrust = world.mass_spread, world.thrust_spread
    return nominal * (1 - mass) / (1 + thrust), min(nominal * (1 + mass) / (1 - thrust), 1.0)


def has_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def require_confirmable(yes: bool) -> None:
    if not (yes or has_terminal()):
        raise AlulaError("There is no terminal to confirm arming in. To confirm it beforehand, add --yes.")


def briefing(title: str, who: str, plan: Plan) -> str:
    assert plan.fence_w
    low_w, high_w = np.subtract(plan.fence_w, (*plan.start_w[:2], plan.start_w[2] - plan.height_m))
    seconds = sum(stretch.duration_s + stretch.hold_s for stretch in plan.course)
    return (
        f"{title}: a take-off to {plan.height_m:g} m, about {seconds:.0f} s of flight, and a landing. {who}\n"
        f"Keep clear {high_w[0]:.1f} m north, {-low_w[0]:.1f} m south, {high_w[1]:.1f} m west, {-low_w[1]:.1f} m east "
        f"and {high_w[2]:.1f} m up, and room to brake."
    )


def confirmed(
    autopilot: Autopilot,
    check: Callable[[], Preflight],
    plan: Callable[[Preflight], Plan],
    brief: Callable[[Plan], str],
    *,
    yes: bool,
) -> tuple[Preflight, Plan | None]:
    """There is a plan only if the preflight has passed and the user has agreed."""
    console.print((checked := check()).text())
    if not checked.passed:
        return checked, None
    console.print(brief(plan(checked)))
    if not yes:
        ready = "hold the transmitter" if autopilot.piloted else "be ready to press Ctrl-C, which lands it"
        if ask(autopilot, f"Stand clear, and {ready}. Arm and take off?", ("fly", "no")) != "fly":
            return checked, None
        # The question may have stood for long, and the vehicle been carried about.
        if not (checked := check()).passed:
            console.print(checked.text())
            return checked, None
    return checked, plan(checked)


class Job:
    """Making one checks all of the input, before any link is opened."""

    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.options, (self.manifest, flight) = path, options, flown_module(path, options.mode)
        assert flight.limits
        if flight.track:
            raise AlulaError(f"{path} races, and ignores goals. Start its race from the transmitter: docs/adapters.md.")
        if options.mission and options.trajectory:
            raise AlulaError("Give a --mission or a --trajectory, not both.")
        self.vehicle, self.world = flight.vehicle, World.parse(read_json(path / TASK)["world"], path / TASK)
        self._top_m_s = min(_TRACK_M_S if flight.follows_path else _GOTO_M_S, 0.7 * flight.limits.max_speed_m_s)
        self.mission = read_mission(options.mission) if options.mission else None
        if self.mission and self.mission.planned()[1].faults:
            self.mission.route(self.mission.planned()[0], (0.0, 0.0, 0.0))  # which names them
        self._trajectory = load_trajectory(options.trajectory, self._top_m_s) if options.trajectory else None
        self._module = load_module(path) if options.mode is Where.OFFBOARD else None

        self.step = self._choose_step()
        if self.step is Step.SWITCH and (self.mission or self._trajectory):
            raise AlulaError("The switch step is a hover. Leave out --mission and --trajectory.")
        if options.switch and self.step is not Step.SWITCH:
            raise AlulaError(f"--switch goes only with --step switch, and this flight's step is {self.step}.")
        if self.step is Step.SWITCH and not (options.switch or has_terminal()):
            raise AlulaError("There is no terminal to hold the space bar in. Name a channel with --switch.")
        require_confirmable(options.yes)

    def _choose_step(self) -> Step:
        options = self.options
        if options.step or options.rehearsal:
            return options.step or Step.MISSION
        flown = flown_steps(self.path, self.manifest.hash, options.mode)
        step = Step.MISSION if Step.MISSION in flown else next(step for step in Step if step not in flown)
        if step is not Step.MISSION and (self.mission or self._trajectory):
            raise AlulaError(
                f"This module has yet to fly its {step} step {options.mode}. Fly that first, with --step {step}; "
                "or skip it, with --step mission."
            )
        return step

    def _course(self, ground_w: Point, route: Route | None) -> tuple[float, Point, list[Stretch]]:
        """With the take-off's height, and where that ends."""
        first_m = max(route.legs[0].pos_w[2] - ground_w[2], _LEAST_HEIGHT_M) if route else _USUAL_HEIGHT_M
        height_m = self.options.height or first_m
        start_w = ground_w[0], ground_w[1], ground_w[2] + height_m
        if route:
            course = [*along_legs(start_w, route.legs, self._top_m_s)]
        elif self._trajectory or self.step is Step.MISSION:
            course = placed(self._trajectory or load_trajectory("square", self._top_m_s), start_w)
        else:
            course = placed(hover(_HOVER_S[self.step]), start_w)
        if course and not (route and route.lands):  # the take-off point is the one place known to be fit to land on
            end_w = course[-1].end_w
            course.append(straight("home", end_w, (*ground_w[:2], max(end_w[2], start_w[2])), min(self._top_m_s, 2.0)))
        return height_m, start_w, course

    def _places_w(self, ground_w: Point, route: Route | None) -> list[Point]:
        """Backwards, so that they join on to the end of a mission's own path."""
        outlines_w = [stretch.outline_w() for stretch in self._course(ground_w, route)[2]]
        return [(x, y, z) for x, y, z in np.concatenate(outlines_w)[::-1].tolist()]

    def check(self, autopilot: Autopilot) -> Preflight:
        options, shadow = self.options, self.step is Step.SHADOW

        def places_w(ground_w: Point) -> list[Point]:
            route = self.mission.route(autopilot.telemetry.origin, ground_w) if self.mission else None
            return self._places_w(ground_w, route)

        return preflight(
            autopilot,
            self.path,
            options.mode,
            self.mission,
            shadow=shadow,
            rehearsal=options.rehearsal,
            points_w=places_w,
        )

    def plan(self, autopilot: Autopilot, route: Route | None) -> Plan:
        ground_w = autopilot.telemetry.pos_w
        height_m, start_w, course = self._course(ground_w, route)
        places_w = np.array(self._places_w(ground_w, route))
        (*low_w, lowest_m), high_w = places_w.min(axis=0).tolist(), (places_w.max(axis=0) + _FENCE_M).tolist()
        floor_m = max(lowest_m - _FENCE_M, min(ground_w[2] + _FLOOR_M, lowest_m - _FLOOR_M))
        fence_w = (low_w[0] - _FENCE_M, low_w[1] - _FENCE_M, floor_m), (high_w[0], high_w[1], high_w[2])
        hover_thrust = trained_hover(self.vehicle, self.world)
        return Plan(height_m, start_w, course, self.options.mode, self.step, hover_thrust, fence_w)

    def flight(self, autopilot: Autopilot, plan: Plan) -> Flight:
        assert plan.fence_w
        companion = Companion(self._module, plan.fence_w, self.world.estimate_age_s) if self._module else None
        return Flight(autopilot, plan, companion)

    def fly(self, autopilot: Autopilot, log: Path) -> Flown:
        options, manifest = self.options, self.manifest
        about = {"module_hash": manifest.hash, "code_hash": manifest.code_hash, "module": str(self.path.resolve())}
        about |= {"mode": options.mode, "step": self.step, "stack": autopilot.stack}
        models = {"vehicle": self.vehicle.model_dump(mode="json"), "world": self.world.model_dump(mode="json")}
        autopilot.note("flight", about | {"rehearsal": options.rehearsal} | models)
        if options.switch and not autopilot.piloted:
            raise AlulaError("A Crazyflie has no transmitter. Leave out --switch, and hold the space bar.")
        checked, plan = confirmed(
            autopilot,
            lambda: self.check(autopilot),
            lambda checked: self.plan(autopilot, checked.route),
            self._briefing,
            yes=options.yes,
        )
        if not plan:
            return Flown(self.step, log, checked)
        if options.mode is Where.ONBOARD and not autopilot.link_quality().radio:
            autopilot.wait(autopilot.prepare(self.vehicle, options.mode, _LOG_HZ))
        autopilot.note("plan", {"start_w": plan.start_w, "fence_w": plan.fence_w, "hover_thrust": plan.hover_thrust})

        flight = self.flight(autopilot, plan)
        with ExitStack() as stack:
            if self.step is Step.SWITCH:
                flight.switch_held = stack.enter_context(held_switch(autopilot, options.switch))
            stack.enter_context(watching(flight))
            outcome = flight.fly()
        values: dict[str, Any] = {
            "mode": options.mode,
            "step": self.step,
            "rehearsal": options.rehearsal,
            "log": str(log.resolve()),
        }
        record = Record(module_hash=manifest.hash, outcome=outcome, **values)
        try:
            write_json(timestamped(self.path / "evidence") / RECORD, record.model_dump(mode="json"))
        except OSError as error:
            console.print(f"The flight could not be recorded in {self.path}: {error.strerror}.")
        return Flown(self.step, log, checked, outcome)

    def _briefing(self, plan: Plan) -> str:
        switch = f"channel {self.options.switch} is high" if self.options.switch else "the space bar is held"
        who = {
            Step.SHADOW: "The stock controller flies, and the module only watches.",
            Step.SWITCH: f"The policy flies while {switch}.",
            Step.MISSION: f"The policy flies, at up to {self._top_m_s:g} m/s.",
        }[self.step]
        return briefing(f"{self.vehicle.name}, {self.options.mode}, step {self.step}", who, plan)
