"""The file of an underwater vehicle with an arm. Frames are as for a multirotor, about the hull's centre of mass."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from alula.schema import Schema
from alula.vehicle.allocation import allocation, effectiveness
from alula.vehicle.description import GRAVITY_M_S2, NonNegative, Positive, Signed
from alula.vehicle.world import World

Point = tuple[Signed, Signed, Signed]
Moments = tuple[Positive, Positive, Positive]
PerAxis = Annotated[tuple[NonNegative, ...], Field(min_length=6, max_length=6)]  # along x, y and z, then about them

_CYLINDER_DRAG = 1.1


def _require_unit(axis: Point) -> None:
    if not math.isclose(math.hypot(*axis), 1, abs_tol=1e-3):
        raise ValueError(f"the axis {list(axis)} must have a length of 1")


class Dynamics(Schema):
    """The hull in water, in Fossen's form with diagonal matrices."""

    water_kg_m3: Positive
    volume_m3: Positive
    buoyancy_centre_b: Point
    added_mass: PerAxis  # kg, and kg m²
    linear_damping: PerAxis  # for each m/s or rad/s through the water
    quadratic_damping: PerAxis

    @property
    def buoyancy_n(self) -> float:
        return self.water_kg_m3 * self.volume_m3 * GRAVITY_M_S2


class Thruster(Schema):
    pos_b: Point
    axis_b: Point

    @model_validator(mode="after")
    def _check_axis(self) -> Self:
        _require_unit(self.axis_b)
        return self


class Link(Schema):
    """A hinge and the part that it turns. With all angles at zero, every link's axes are the hull's."""

    joint_pos: Point  # from the joint before it, or from the hull's centre of mass
    axis: Point
    range_rad: tuple[Signed, Signed]
    torque_n_m: Positive
    speed_rad_s: Positive  # where its friction takes all of that torque
    lag_s: Annotated[float, Field(ge=0.02, le=1)]  # of that speed, from the inertia of its geared motor
    mass_kg: Positive
    centre: Point  # of mass and of buoyancy, from its joint
    inertia_kg_m2: Moments
    length_m: Positive  # to the water, it is a cylinder
    radius_m: Positive

    @property
    def friction(self) -> float:
        return self.torque_n_m / self.speed_rad_s

    @property
    def armature_kg_m2(self) -> float:
        return self.friction * self.lag_s

    @property
    def volume_m3(self) -> float:
        return math.pi * self.radius_m**2 * self.length_m

    @property
    def drag_area_m2(self) -> float:
        return _CYLINDER_DRAG * 2 * self.radius_m * self.length_m

    @model_validator(mode="after")
    def _check_joint(self) -> Self:
        _require_unit(self.axis)
        if self.range_rad[0] >= self.range_rad[1]:
            raise ValueError("range_rad must go from the lower angle to the higher")
        return self


class Submersible(Schema):
    format_version: Literal[1] = 1
    kind: Literal["submersible"]
    name: Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)]
    description: str = ""
    mass_kg: Positive  # of the hull, without the arm
    inertia_kg_m2: Moments
    dynamics: Dynamics
    thrusters: Annotated[tuple[Thruster, ...], Field(min_length=6, max_length=16)]
    thrust_n: Positive  # of each, either way
    thruster_lag_s: Annotated[float, Field(gt=0, le=1)]
    arm: Annotated[tuple[Link, ...], Field(min_length=1, max_length=8)]
    gyro_cutoff_hz: Annotated[float, Field(ge=5, le=1e4)] = 20.0
    world: dict[str, float] = Field(default={})  # departures from the default world
    sources: tuple[str, ...] = ()
    estimates: dict[str, str] = Field(default={})

    @property
    def effectiveness(self) -> NDArray[np.float64]:
        """[6, thrusters]: body force and torque for each newton of each thruster."""
        return effectiveness((thruster.pos_b, thruster.axis_b, 0.0) for thruster in self.thrusters)

    @property
    def allocation(self) -> NDArray[np.float64]:
        return allocation(self.effectiveness, self.thrust_n)

    @property
    def full_wrench(self) -> NDArray[np.float64]:
        """The most that the thrusters give along or about each axis alone."""
        return 1 / np.abs(self.allocation).max(axis=0)

    @property
    def hover_motors(self) -> NDArray[np.float64]:
        """The thrusters' commands and then the joints', at rest."""
        return np.zeros(len(self.thrusters) + len(self.arm))

    @property
    def default_world(self) -> World:
        return World.parse(self.world, f"world of vehicle {self.name}")

    @model_validator(mode="before")
    @classmethod
    def _require_dynamics(cls, values: Any) -> Any:
        if isinstance(values, dict) and not values.get("dynamics"):
            raise ValueError(
                "it has no dynamics profile, and Alula assumes none. Give `dynamics` with its volume, added mass and "
                "damping; `alula vehicle show bluerov2_arm --yaml` shows one"
            )
        return values

    @model_validator(mode="after")
    def _check_thrusters(self) -> Self:
        if np.linalg.matrix_rank(self.effectiveness, tol=1e-6) < 6:
            raise ValueError("the thrusters cannot push along and turn about all three axes: check each axis_b")
        return self
