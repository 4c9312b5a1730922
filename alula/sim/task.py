"""What a task is made of. Its methods are laws: they are traced once, and the graphs are stored with the policy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from alula.control.controller import Controller
from alula.control.observation import View, standard_observation
from alula.control.path import Path
from alula.control.rotation import rotation_matrix
from alula.control.state import Goal, Motion
from alula.control.track import Track
from alula.kernels import Mat, Number, Random, Scalar, Vec, dot, held, lift, norm, sqrt
from alula.sim.dynamics import CraftType
from alula.sim.settings import EnvSettings
from alula.vehicle import Craft, Vehicle

TOUCHING_M, AIRBORNE_M = 0.02, 0.15  # heights above rest
_TIP_PER_ARM = 1.5  # about how far out a propeller's tip is

Values = dict[str, Any]  # named scalars and vectors
Level = Mapping[str, Scalar]
ViewType = TypeVar("ViewType")


class Laws(Protocol):
    """A controller: everything between the state estimate and the motors, except the network."""

    @property
    def actions(self) -> tuple[str, ...]: ...
    def engage(self, estimate: Any, flying: Scalar) -> dict[str, object]: ...
    def observe(self, memory: Any, estimate: Any, goal: Any, dt_s: Scalar) -> dict[str, object]: ...
    def actuate(self, memory: Any, action: Vec, omega_b: Vec, dt_s: Scalar) -> dict[str, object]: ...


@dataclass(frozen=True)
class Start:
    body: Motion
    goal: Goal
    flying: Scalar | bool = True  # otherwise it stands on the ground with its motors off
    progress: Values = field(default_factory=dict)  # whatever the task keeps from step to step
    course: Values = field(default_factory=dict)  # replaces entries of what `Task.begin` gave
    flow_share: Number = 1.0  # of the world's wind or current


@dataclass(frozen=True)
class Step:
    """The truth at the end of a policy period."""

    body: Motion
    goal: Goal
    progress: Values
    level: Level  # as the episode began
    time_s: Scalar
    airborne: Scalar  # it has been clear of the ground
    action: Vec
    motors: Vec  # the commands, as fractions of full thrust
    # One period earlier.
    last_pos_w: Vec
    last_action: Vec
    last_motors: Vec
    spent: Values  # each of `Task.running_costs`, summed over the time before

    @property
    def world_to_body(self) -> Mat:
        return rotation_matrix(self.body.quat_wxyz).T

    @property
    def distance_m(self) -> Scalar:
        return norm(self.goal.pos_w - self.body.pos_w)


class BaseTask(ABC, Generic[CraftType, ViewType]):
    """For any kind of vehicle. `Task` is the one for multirotors."""

    vehicle_type: ClassVar[type[Craft]]
    default_vehicle: ClassVar[str]
    # Numbers that a curriculum, or `level.NAME=`, changes with no rebuild. These are the values of the real task.
    level: ClassVar[Mapping[str, float]] = {}
    track: Track | None = None  # its gates are solid in Genesis

    def __init__(self, vehicle: CraftType, settings: EnvSettings) -> None:
        self.vehicle, self.settings = vehicle, settings

    @classmethod
    def defaults(cls, vehicle: CraftType, choices: Mapping[str, Any]) -> dict[str, Any]:
        """Its departures from the default settings, the learner's too. `choices` are the user's, not yet checked."""
        return {}

    @property
    @abstractmethod
    def example_body(self) -> Motion:
        """At rest. It gives the shape of the state."""

    @property
    @abstractmethod
    def example_goals(self) -> Sequence[Goal]:
        """An example of each kind of goal that it may give."""

    @abstractmethod
    def make_controller(self) -> Laws: ...

    # These three are compiled into the module, and see only what the vehicle knows.

    def begin(self, estimate: Motion) -> Values:
        """The course: what the task remembers on board."""
        return {}

    def guide(self, view: Any) -> Values:
        """The course one period on."""
        return view.course

    @abstractmethod
    def observe(self, view: ViewType) -> Values: ...

    # The rest set and score episodes.

    @abstractmethod
    def reset(self, random: Random, level: Level) -> Start: ...

    def advance(self, step: Step) -> Step:
        """Move the goal and update the progress, before anything is judged."""
        return step

    @abstractmethod
    def reward(self, step: Step) -> Mapping[str, Number]:
        """Named terms, each for a second. A failure ends the episode, so their sum should be above zero."""

    @abstractmethod
    def failed(self, step: Step) -> Scalar: ...

    def clear_of_ground(self, body: Motion) -> Scalar | bool:
        return True

    def running_costs(self, motors: Vec) -> Values:
        """Rates at which it spends something. Their means over the episode join its measures."""
        return {}

    def finished(self, step: Step) -> Scalar:
        """There is nothing left to do, so the episode ends before its time."""
        return lift(False, "bool")

    def succeeded(self, step: Step) -> Scalar:
        """Counts only on the last step of an episode that has not failed."""
        return lift(True, "bool")

    def error_m(self, step: Step) -> Scalar:
        return step.distance_m

    def measures(self, step: Step) -> Mapping[str, Number]:
        """Named figures of the episode so far. A score gives their means over the episodes that succeed."""
        return {}


class Task(BaseTask[Vehicle, View]):
    vehicle_type, default_vehicle = Vehicle, "crazyflie"

    @property
    def example_body(self) -> Motion:
        return Motion.at_rest()

    @property
    def example_goals(self) -> Sequence[Goal]:
        return [Goal.origin(), Path.along(lambda _: Vec.zeros(3))]

    def make_controller(self) -> Laws:
        return Controller(self.vehicle, self, self.settings.world, self.settings.control_dt)

    def observe(self, view: View) -> Values:
        return standard_observation(view, self.settings.observation)

    def running_costs(self, motors: Vec) -> Values:
        """What nominal rotors would take at these commands: power goes as the cube of speed."""
        return {"shaft_power_w": held(self.vehicle.propulsion.full_power_w * dot(motors, motors.map(sqrt)))}

    def clear_of_ground(self, body: Motion) -> Scalar:
        return body.pos_w[2] > self.vehicle.rest_height_m + AIRBORNE_M

    def failed(self, step: Step) -> Scalar:
        """It has come back to the ground, or tipped a propeller into it."""
        up_b, height_m = step.world_to_body @ Vec([0.0, 0.0, 1.0]), step.body.pos_w[2] - self.vehicle.rest_height_m
        arm_m = max(math.hypot(*rotor.pos_b[:2]) for rotor in self.vehicle.rotors)
        toppled = ((up_b[2] < 0.5) & (height_m < arm_m)) | (step.body.pos_w[2] < _TIP_PER_ARM * arm_m * norm(up_b[:2]))
        return toppled | (step.airborne & (height_m < TOUCHING_M))
