"""The file that says what a policy from elsewhere observes and commands, and the task that follows from it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from alula.control.actions import MAX_RATES_RAD_S, Torques
from alula.control.controller import Controller, Memory
from alula.control.fallback import Fallback
from alula.control.foreign_actions import Foreign, ForeignActions, ForeignKind, at_hover
from alula.control.foreign_observation import Axes, Modest, ObservedField, foreign_observation, one_of
from alula.control.observation import View
from alula.control.state import Motion
from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError, suggest
from alula.files import read_yaml
from alula.firmware_bridge.adapters.rotors import match_rotors
from alula.kernels import Number, Scalar, Vec, lift
from alula.schema import Schema
from alula.sim.goto import GoTo
from alula.sim.settings import EnvSettings
from alula.sim.task import Step, Values
from alula.sim.tasks import traced
from alula.vehicle import GRAVITY_M_S2, Vehicle, builtin_names, load_vehicle
from alula.vehicle.description import AnyCase, Rotor

_LONGEST_TICK_US = 4000
_BEARINGS = ["front", "front_left", "left", "rear_left", "rear", "rear_right", "right", "front_right"]
_THRUSTS = ("thrust_n", "thrust_m_s2", "thrust_fraction")
_RATES = ("roll_rate_rad_s", "pitch_rate_rad_s", "yaw_rate_rad_s")
_TORQUES = ("roll_torque_nm", "pitch_torque_nm", "yaw_torque_nm")
_ROTORS: dict[str, ForeignKind] = {
    "rotor_throttle": "throttle",
    "rotor_thrust_fraction": "thrust",
    "rotor_thrust_n": "thrust",
    "rotor_speed_rad_s": "speed",
    "rotor_speed_rpm": "speed",
}


def _bearing_deg(place: object) -> object:
    if not isinstance(place, str):
        return place
    name = place.lower().replace("-", "_").replace(" ", "_").replace("back", "rear")
    if name not in _BEARINGS:
        raise ValueError(f"there is no '{place}'. {suggest(name, _BEARINGS)} Or give degrees left of the nose")
    return 45.0 * _BEARINGS.index(name)


class Output(Schema):
    """Its value is the network's output, clipped, times the scale, plus the offset."""

    value: Annotated[str, one_of([*_THRUSTS, *_RATES, *_TORQUES, *_ROTORS])]
    at: Annotated[float, BeforeValidator(_bearing_deg)] | None = None
    spin: Annotated[Literal["cw", "ccw"], AnyCase] | None = None  # seen from above
    scale: Modest = 1.0
    offset: Modest | Annotated[Literal["hover"], AnyCase] = 0.0

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        if self.value in _ROTORS and (self.at is None or not self.spin):
            raise ValueError("say which rotor, as in `at: front_right, spin: ccw`")
        if self.value not in _ROTORS and (self.at is not None or self.spin):
            raise ValueError(f"{self.value} is no single rotor's, so it takes no `at` or `spin`")
        if abs(self.scale) < 1e-9:
            raise ValueError("scale cannot be zero")
        return self


class Interface(Schema):
    format_version: Literal[1] = 1
    vehicle: str
    rate_hz: Annotated[float, Field(ge=10, le=1000)]
    axes: Axes
    heading_clip_deg: Annotated[float, Field(ge=1, le=180)] = 30.0
    observation: Annotated[tuple[ObservedField, ...], Field(min_length=1, max_length=128)]
    action_clip: tuple[Modest, Modest]
    action: Annotated[tuple[Output, ...], Field(min_length=1, max_length=16)]

    @model_validator(mode="after")
    def _check_whole(self) -> Self:
        if self.action_clip[0] >= self.action_clip[1]:
            raise ValueError("action_clip is the lowest output, then the highest")
        if not self.kind:
            raise ValueError(
                "action must be a thrust with the roll and pitch rates and perhaps the yaw rate, a thrust with three "
                "torques, or one and the same rotor_ value for every rotor"
            )
        for index, field in enumerate(self.observation):
            try:
                field.size(len(self.action))
            except ValueError as error:
                raise ValueError(f"observation.{index}: {error}") from None
        return self

    @property
    def kind(self) -> ForeignKind | None:
        values = sorted("thrust" if output.value in _THRUSTS else output.value for output in self.action)
        if len(set(values)) == 1:
            return _ROTORS.get(values[0])
        if values in (sorted(("thrust", *_RATES)), sorted(("thrust", *_RATES[:2]))):
            return "rates"
        return "torques" if values == sorted(("thrust", *_TORQUES)) else None


def _full_scale(value: str, axes: Axes, vehicle: Vehicle) -> float:
    """How much of this value makes one unit of its kind."""
    propulsion, signs = vehicle.propulsion, (1, 1, 1) if axes == "flu" else (1, -1, -1)
    torques_nm = Torques(vehicle).effect.diagonal()[1:] * vehicle.inertia_kg_m2
    turning = zip((*_RATES, *_TORQUES), 2 * signs, (*MAX_RATES_RAD_S, *torques_nm), strict=True)
    return {
        "thrust_n": vehicle.weight_n,
        "thrust_m_s2": GRAVITY_M_S2,
        "thrust_fraction": vehicle.weight_n / (len(vehicle.rotors) * propulsion.full_thrust_n),
        **{name: sign * float(most) for name, sign, most in turning},
        "rotor_throttle": 1.0,
        "rotor_thrust_fraction": 1.0,
        "rotor_thrust_n": propulsion.full_thrust_n,
        "rotor_speed_rad_s": propulsion.full_speed_rad_s,
        "rotor_speed_rpm": propulsion.full_speed_rad_s * 60 / math.tau,
    }[value]


def _mode(interface: Interface, vehicle: Vehicle, source: Path) -> Foreign:
    outputs, kind, (low, high) = interface.action, interface.kind, interface.action_clip
    assert kind
    if kind in ("rates", "torques"):
        names = [output.value for output in outputs]
        places = [0 if name in _THRUSTS else 1 + (*_RATES, *_TORQUES).index(name) % 3 for name in names]
    else:
        angles = [math.radians(output.at or 0.0) for output in outputs]
        rotors = [
            Rotor(pos_b=(math.cos(angle), math.sin(angle), 0.0), spin=output.spin or "cw")
            for angle, output in zip(angles, outputs, strict=True)
        ]
        places = match_rotors(vehicle, rotors, f"the action in {source}")
        names = [f"motor_{place + 1}" for place in places]

    scales, offsets = [], []
    for index, (output, hover) in enumerate(zip(outputs, at_hover(kind, vehicle)[0][places], strict=True)):
        unit, weight = _full_scale(output.value, interface.axes, vehicle), output.value in _THRUSTS  # zero is a hover
        scales.append(output.scale / unit)
        offsets.append(float(hover) if isinstance(output.offset, str) else output.offset / unit - weight)
        ends = sorted((offsets[-1] + scales[-1] * end + weight) * unit for end in (low, high))
        if not ends[0] < (needed := (hover + weight) * unit) < ends[1]:
            raise AlulaError(
                f"{source}: action.{index} runs from {ends[0]:.4g} to {ends[1]:.4g}, but {vehicle.name} hovers at "
                f"{output.value} = {needed + 0.0:.4g}. Check its scale and offset, action_clip and the vehicle."
            )
    actions = ForeignActions(kind=kind, clip=(low, high), places=(*places,), scales=(*scales,), offsets=(*offsets,))
    return Foreign(vehicle, tuple(names), actions)


class _ForeignGoTo(GoTo):
    """It is calibrated and scored on the go-to task. On board it keeps its earlier actions, and a yaw rate."""

    def __init__(self, vehicle: Vehicle, settings: EnvSettings, interface: Interface) -> None:
        super().__init__(vehicle, settings)
        self.interface = interface
        self.ages = [str(age) for age in range(max(field.steps_ago for field in interface.observation))]

    def begin(self, estimate: Motion) -> Values:
        return {"yaw": lift(0.0), "actions": {age: Vec.zeros(len(self.interface.action)) for age in self.ages}}

    def guide(self, view: View) -> Values:
        actions = dict(zip(self.ages, [view.last_action, *view.course["actions"].values()], strict=False))
        yaw_rad_s = Fallback(self.vehicle).yaw_rate_rad_s(view.goal, view.world_to_body)
        return {"yaw": yaw_rad_s / MAX_RATES_RAD_S[2], "actions": actions}

    def observe(self, view: View) -> Values:
        interface, actions = self.interface, [*view.course["actions"].values()]
        max_turn_rad = math.radians(interface.heading_clip_deg)
        return foreign_observation(interface.observation, interface.axes, max_turn_rad, view, actions)

    def reward(self, step: Step) -> Mapping[str, Number]:
        return {"alive": 1.0}


class _ForeignController(Controller):
    mode: Foreign

    def actuate(self, memory: Memory, action: Vec, omega_b: Vec, dt_s: Scalar) -> dict[str, object]:
        changes, motors = self.mode.actuate(memory.rate, memory.throttle, action, omega_b, dt_s, memory.course["yaw"])
        return {"memory": replace(memory, **changes), "motors": motors}


def interface_task(path: Path, inputs: int, outputs: int) -> TaskGraphs:
    """For a network of these sizes."""
    values: Any = read_yaml(path)
    if not isinstance(values, dict):
        raise AlulaError(f"{path} is not an interface file: it should hold keys such as observation and action.")
    interface = Interface.parse(values, path)
    if len(interface.action) != outputs:
        raise AlulaError(f"The network has {outputs} outputs, but the action in {path} lists {len(interface.action)}.")
    sizes = [(field.value, field.size(outputs)) for field in interface.observation]
    if (total := sum(size for _, size in sizes)) != inputs:
        listed = ", ".join(f"{name} {size}" for name, size in sizes)
        raise AlulaError(f"The network has {inputs} inputs, but the observation in {path} has {total}: {listed}.")

    built_in = interface.vehicle.lower() in builtin_names()
    vehicle = load_vehicle(interface.vehicle if built_in else path.parent / Path(interface.vehicle).expanduser())
    # The module counts whole microseconds, and the period has to be a whole number of ticks.
    period_us = 1e6 / interface.rate_hz
    fewest = math.ceil(period_us / _LONGEST_TICK_US)
    ticks = min(range(fewest, 2 * fewest), key=lambda count: period_us % count > 0)
    tick_s = round(period_us / ticks) / 1e6
    settings = EnvSettings(
        observation="classic", control_dt=min(round(ticks * tick_s, 6), 0.1), sim_dt=tick_s, world=vehicle.default_world
    )
    mode, task = _mode(interface, vehicle, path), _ForeignGoTo(vehicle, settings, interface)
    controller = _ForeignController(vehicle, task, settings.world, settings.control_dt, mode)
    return traced("foreign", task, settings, vehicle, controller).model_copy(update={"foreign": mode.actions})
