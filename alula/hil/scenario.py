"""The scenario file: what the bench flies, what happens on the way, and what counts as passing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from alula.control.actions import Rates, action_bias
from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError, suggest
from alula.field.curves import Curve, Figure, Point, Spline
from alula.files import read_yaml
from alula.firmware_bridge.module import Module
from alula.firmware_bridge.status import Reason
from alula.schema import Schema, merged
from alula.vehicle import World
from alula.vehicle.description import AnyCase, Signed
from alula.vehicle.world import Factor

_BUILT_IN = Path(__file__).with_name("scenarios")
_KINDS = ("goto", "track", "race", "offboard")
_TAKE_OFF_AT_S = 0.2  # before a race
_FAULTS = [reason.name.lower() for reason in Reason if reason.is_fault]


def _fault(name: str) -> str:
    if name not in _FAULTS:
        raise ValueError(f"there is no fault '{name}'. {suggest(name, _FAULTS)}")
    return name


Seconds = Annotated[float, Field(ge=0, le=600)]
Share = Annotated[float, Field(ge=0, le=1)]
Metres = Annotated[float, Field(gt=0)]
Faults = Annotated[
    tuple[Annotated[str, AnyCase, AfterValidator(_fault)], ...],
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
]
Sensor = Annotated[Literal["position", "attitude", "gyro", "all"], AnyCase]


class Packets(Schema):
    """The share of ticks whose packets meet each fate."""

    lost: Share = 0.0
    corrupt: Share = 0.0
    duplicated: Share = 0.0

    @model_validator(mode="after")
    def _check_shares(self) -> Self:
        if self.lost + self.corrupt + self.duplicated > 1 + 1e-9:
            raise ValueError("the shares add up to more than 1")
        return self


class Event(Schema):
    at_s: Seconds
    for_s: Seconds | None = None  # to the end

    # These happen once.
    goal_w: Point | None = None  # the first one also arms
    figure: Figure | None = None
    spline: Spline | None = None
    stream_hz: Annotated[float, Field(ge=2.5, le=1000)] | None = None  # the bench sends the curve, point by point
    request: Annotated[Literal["policy", "fallback", "land", "kill"], AnyCase] | None = None
    expect: Faults = ()  # one of these guards has to trip

    # These last.
    wind_w: Point | None = None
    thrust_factor: Factor | None = None
    rotor: Annotated[int, Field(ge=1)] | None = None  # that `thrust_factor` is for; otherwise all
    freeze: Sensor | None = None
    nan: Sensor | None = None
    jump_w: Point | None = None
    announced: bool = False  # the estimator counts the jump as a reset
    lose_setpoints: bool = False
    packets: Packets | None = None
    battery_percent: Annotated[int, Field(ge=0, le=100)] | None = None
    action_bias: dict[str, Signed] = Field(default={})

    @model_validator(mode="after")
    def _check_companions(self) -> Self:
        for key, companion in (("rotor", "thrust_factor"), ("announced", "jump_w")):
            if getattr(self, key) and not getattr(self, companion):
                raise ValueError(f"{key} goes with {companion}")
        if self.stream_hz and not self.curve:
            raise ValueError("stream_hz goes with a figure or a spline")
        if sum(map(bool, (self.goal_w, self.figure, self.spline))) > 1:
            raise ValueError("an event has only one of goal_w, figure and spline")
        return self

    @property
    def curve(self) -> Curve | None:
        return self.figure or self.spline

    def ticks(self, dt_s: float) -> range:
        return range(round(self.at_s / dt_s), 2**62 if self.for_s is None else round((self.at_s + self.for_s) / dt_s))


class Start(Schema):
    pos_w: Point = (0.0, 0.0, 0.0)  # at a height of zero it stands on the ground
    vel_w: Point = (0.0, 0.0, 0.0)
    roll_deg: Signed = 0.0
    pitch_deg: Signed = 0.0
    heading_deg: Signed = 0.0

    @property
    def flying(self) -> bool:
        return self.pos_w[2] > 0


class PassLimits(Schema):
    error_m: Metres = 0.1  # mean over the last second of each goal
    tracking_error_m: Metres = 0.03  # mean along each curve
    lap_s: Annotated[float, Field(gt=0)] | None = None
    tilt_deg: Annotated[float, Field(gt=0, le=180)] = 80.0
    policy_fraction: Share = 1.0
    chatter: Share = 0.1  # RMS change of a motor command in a policy period, over the last second and a curve
    outside_fence_m: Metres = 0.5
    touch_down_m_s: Metres | None = None  # given, the flight has to end on the ground, upright


class Scenario(Schema):
    format_version: Literal[1] = 1
    name: Annotated[str, Field(pattern=r"^\w[\w .-]{0,99}$", coerce_numbers_to_str=True)]  # it names a file too
    description: str = ""
    duration_s: Annotated[float, Field(ge=1, le=600)]
    race: Annotated[Literal["finish", "abort"], AnyCase] | None = None  # see `fitted`
    start: Start = Start()
    world: dict[str, float] = Field(default={})  # departures from the nominal one
    fence_w: tuple[Point, Point] | None = None  # a box's low and high corner
    events: Annotated[tuple[Event, ...], Field(max_length=1000)]
    limits: PassLimits = PassLimits()

    @property
    def waypoints(self) -> list[Event]:
        """The goals that it should reach and the curves that it should follow, in order."""
        return sorted((e for e in self.events if e.curve or (e.goal_w and not e.expect)), key=lambda event: event.at_s)

    @property
    def race_at_s(self) -> float | None:
        """When the policy is first switched in, for a race."""
        return min((e.at_s for e in self.events if self.race and e.request == "policy"), default=None)

    @property
    def offboard(self) -> bool:
        return bool(self.world.get("offboard_share"))

    @property
    def needs_supervisor(self) -> bool:
        changes = any(e.expect or e.request or e.action_bias or e.packets for e in self.events)
        return bool(changes or self.fence_w or self.start.flying or self.offboard)

    @model_validator(mode="after")
    def _check_it_can_be_flown(self) -> Self:
        if self.race:
            if self.race_at_s is None or self.waypoints:
                raise ValueError("a race needs an event with `request: policy`, and takes no goals or curves")
        elif not self.waypoints or self.waypoints[-1].at_s > self.duration_s - 1:
            raise ValueError("it needs an event with a goal_w, and a second or more of flight after the last one")
        elif self.waypoints[0].curve:
            raise ValueError("a curve starts from a hover, so it needs an earlier event with a goal_w")
        elif self.start.flying and self.waypoints[0].at_s:
            raise ValueError("a start in the air needs its first goal_w at at_s: 0")
        if any(event.at_s >= self.duration_s for event in self.events):
            raise ValueError("an event's at_s is past duration_s, so it would never happen")
        if self.fence_w and not all(low < high for low, high in zip(*self.fence_w, strict=True)):
            raise ValueError("fence_w is a low corner, then a high corner")
        World.model_validate(self.world)
        return self

    def fitted(self, task: TaskGraphs) -> Self:
        """As this module flies it. A race gains the way to its track's start, and the time that a lap may take."""
        try:
            self._require_fit(task)
        except AlulaError as error:
            raise AlulaError(f"Scenario '{self.name}': {error}") from None
        if not task.track:
            return self
        x, y, _ = start_w = task.track.start_w
        off_x, off_y, off_z = self.start.pos_w
        if self.start.flying:
            lead = [Event(at_s=0, goal_w=start_w, request="fallback" if self.race_at_s else None)]
        else:
            lead = [Event(at_s=0, request="fallback"), Event(at_s=_TAKE_OFF_AT_S, goal_w=start_w)]
        start = self.start.model_copy(update={"pos_w": (x + off_x, y + off_y, off_z)})
        duration_s = self.duration_s + task.episode_s * (self.race == "finish")
        return self.model_copy(update={"events": (*lead, *self.events), "start": start, "duration_s": duration_s})

    def _require_fit(self, task: TaskGraphs) -> None:
        if self.race and not task.track:
            raise AlulaError("it is a race, and this module has no track. Train one with task=race.")
        if task.track and not self.race:
            raise AlulaError(f"a racing policy ignores goals. Choose from {', '.join(built_in_scenarios(task))}.")
        if self.offboard and task.actions != Rates.names:
            raise AlulaError("offboard, an autopilot takes thrust and body rates. Train with preset=offboard.")
        for event in self.events:
            if (event.rotor or 1) > len(task.vehicle.rotors):
                raise AlulaError(f"{task.vehicle.name} has no rotor {event.rotor}.")
            if event.curve and not event.stream_hz and not task.follows_path:
                raise AlulaError("only a tracking module has curves on board. Train one with task=track.")
            if event.action_bias:
                action_bias(task.mode, event.action_bias)

    def world_for(self, task: TaskGraphs) -> World:
        return task.world.nominal().model_copy(update=self.world)


def flown_task(module: Module) -> TaskGraphs:
    """A task may have gates and still fly to goals. On the bench, only one that races keeps its track."""
    task = module.task()
    return task if task.races else task.model_copy(update={"track": None})


def race_from(task: TaskGraphs, start: Start, name: str) -> Scenario:
    """From a start in the air, with the policy flying at once."""
    events = (Event(at_s=0, request="policy"),)
    return Scenario(name=name, duration_s=1, race="finish", start=start, events=events).fitted(task)


def _built_in(*folders: str) -> dict[str, Path]:
    """The plainest of each folder comes first."""
    leaders = ("figure_eight", "tour", "race")
    found = (sorted((_BUILT_IN / name).glob("*.yaml"), key=lambda p: (p.stem not in leaders, p)) for name in folders)
    return {path.stem: path for paths in found for path in paths}


def built_in_scenarios(task: TaskGraphs | None = None) -> list[str]:
    """Those for this kind of module, or for any."""
    if not task:
        return [*_built_in(*_KINDS)]
    if task.track:
        return [*_built_in("race")]
    return [*_built_in(*["track"] * task.follows_path, "goto", *["offboard"] * bool(task.world.offboard_share))]


def load_scenario(name: str) -> Scenario:
    """A built-in one, or a file. With `extends: NAME`, a file changes a built-in one, and adds to its events."""
    known = _built_in(*_KINDS)
    path = known.get(name) or Path(name).expanduser()
    if not path.is_file():
        raise AlulaError(f"There is no scenario or file '{name}'. {suggest(name, [*known, 'all'])}")
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise AlulaError(f"{path} is not a scenario: it should hold keys such as duration_s and events.")
    if (parent := values.pop("extends", None)) is not None:
        if str(parent) not in known:
            raise AlulaError(f"{path} extends '{parent}', which is not built in. {suggest(str(parent), [*known])}")
        base, added = read_yaml(known[parent]), values.get("events", [])
        values = merged(base, values, {"events": base["events"] + added if isinstance(added, list) else added})
    return Scenario.parse({"name": path.stem} | values, path)


def choose_scenarios(names: Sequence[str], task: TaskGraphs) -> list[Scenario]:
    built_in = built_in_scenarios(task)
    expanded = dict.fromkeys(each for name in names for each in (built_in if name == "all" else [name]))
    scenarios = [load_scenario(name).fitted(task) for name in expanded]
    for index, scenario in enumerate(scenarios):
        if any(scenario.name == earlier.name for earlier in scenarios[:index]):
            raise AlulaError(f"Two scenarios are called '{scenario.name}'. Give one of them another `name`.")
    return scenarios
