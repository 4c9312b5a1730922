"""What an engine and an episode need of a simulated vehicle, whatever it moves through."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from alula.control.state import Motion
from alula.kernels import Random, Scalar, Vec, concat
from alula.vehicle import Craft, World

if TYPE_CHECKING:
    from torch import Tensor

CraftType = TypeVar("CraftType", bound=Craft)
StateType = TypeVar("StateType")
Read = Callable[[str], "Tensor"]  # a field of the plant's state, by its path


@dataclass(frozen=True)
class Wrench:
    force_w: Vec  # without gravity
    torque_b: Vec
    joint_torques: Vec = field(default_factory=lambda: Vec([]))


def words(numbers: Iterable[float]) -> str:
    return " ".join(map(str, numbers))


class Dynamics(ABC, Generic[CraftType, StateType]):
    """Its state has `body`, `throttle`, `sensors`, and an `airframe` with the free body's mass and inertia."""

    body_type: ClassVar[type[Motion]] = Motion

    def __init__(self, vehicle: CraftType, world: World, dt_s: float) -> None:
        self.vehicle, self.world, self.dt_s = vehicle, world, dt_s

    def command(self, motors: Vec, action: Vec) -> Vec:
        """What `drive` takes."""
        return motors

    def coordinates(self, body: Any) -> tuple[Vec, Vec]:
        """Genesis's positions and speeds."""
        return concat(body.pos_w, body.quat_wxyz), concat(body.vel_w, body.omega_b)

    def body_at(self, pose: Vec, twist: Vec) -> Motion:
        return Motion(pose[:3], twist[:3], pose[3:7], twist[3:6])

    @abstractmethod
    def start(self, body: Any, flying: Scalar, random: Random, flow_share: Scalar | float = 1.0) -> StateType: ...

    @abstractmethod
    def drive(self, state: StateType, motors: Vec) -> tuple[StateType, Wrench]: ...

    @abstractmethod
    def integrate(self, state: StateType, wrench: Wrench) -> Motion:
        """The body one step on, for the fused engine. It follows Genesis's integrator."""

    @abstractmethod
    def moved(self, state: StateType, body: Any, random: Random) -> StateType: ...

    @abstractmethod
    def hidden(self, state: StateType, control_dt: float) -> Vec:
        """What a critic is told of this episode's vehicle."""

    @abstractmethod
    def mjcf(self) -> str:
        """The shapes and links on the free body, for Genesis."""

    @abstractmethod
    def truth(self, read: Read) -> dict[str, "Tensor"]:
        """What `Env.state` shows of this kind of vehicle alone."""
