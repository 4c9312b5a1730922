"""The vehicle file. SI units; the body frame is forward, left, up, with its origin at the centre of mass."""

import math
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator

from alula.schema import Schema
from alula.vehicle.allocation import allocation, effectiveness
from alula.vehicle.propellers.description import Propeller
from alula.vehicle.world import POSITION_SOURCES, PositionSource, World

GRAVITY_M_S2 = 9.81
MIN_THRUST_TO_WEIGHT = 1.1

Positive = Annotated[float, Field(ge=1e-12, le=1e4)]
NonNegative = Annotated[float, Field(ge=0, le=1e4)]
Signed = Annotated[float, Field(ge=-1e4, le=1e4)]
AnyCase = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)


class Rotor(Schema):
    pos_b: tuple[Signed, Signed, Signed]
    spin: Annotated[Literal["cw", "ccw"], AnyCase]  # seen from above

    @property
    def spin_sign(self) -> float:
        """The direction of the rotor's angular velocity along body z."""
        return 1.0 if self.spin == "ccw" else -1.0


class Propulsion(Schema):
    """One motor with its propeller. Throttle runs from 0 to 1, and is the quantity that lags."""

    thrust_curve_n: tuple[Signed, Signed, Positive]  # c0 + c1 * throttle + c2 * throttle**2, from idle upwards
    thrust_coefficient: Positive  # N/(rad/s)**2
    torque_per_thrust_m: Positive
    lag_up_s: Annotated[float, Field(gt=0, le=1)]
    lag_down_s: Annotated[float, Field(gt=0, le=1)]
    rotor_inertia_kg_m2: NonNegative
    idle: Annotated[float, Field(gt=0, lt=1)]  # the least fraction of full thrust that is commanded in flight
    edgewise_drag: NonNegative = 0.0  # N for each m/s of air across the disc and each rad/s of the rotor
    propeller: Propeller | None = None  # gives the change of thrust and torque with axial speed, and ground effect

    @property
    def full_thrust_n(self) -> float:
        return sum(self.thrust_curve_n)

    @property
    def full_speed_rad_s(self) -> float:
        return math.sqrt(self.full_thrust_n / self.thrust_coefficient)

    @property
    def full_power_w(self) -> float:
        """At the shaft."""
        return self.full_thrust_n * self.torque_per_thrust_m * self.full_speed_rad_s

    @property
    def idle_throttle(self) -> float:
        c0, c1, c2 = self.thrust_curve_n
        discriminant = c1**2 - 4 * c2 * (c0 - self.idle * self.full_thrust_n)
        return (math.sqrt(discriminant) - c1) / (2 * c2) if discriminant > 0 else math.nan

    @model_validator(mode="after")
    def _check_curve(self) -> Self:
        if not 0 < self.idle_throttle < 1:
            raise ValueError("thrust_curve_n must rise from idle thrust to full thrust; raise idle or check the curve")
        return self


class Battery(Schema):
    voltage_v: Positive  # with no load
    resistance_ohm: NonNegative  # with its leads
    efficiency: Annotated[float, Field(ge=0.1, le=1)] = 0.8  # from the battery to the shafts

    def load(self, shaft_w: float) -> float:
        """As a share of the most that it can deliver. Its voltage is then (1 + sqrt(1 - load)) / 2 of the unloaded."""
        return 4 * self.resistance_ohm * shaft_w / self.efficiency / self.voltage_v**2


class Vehicle(Schema):
    format_version: Literal[1] = 1
    name: Annotated[str, Field(min_length=1, max_length=200, coerce_numbers_to_str=True)]
    description: str = ""
    mass_kg: Positive
    inertia_kg_m2: tuple[Positive, Positive, Positive]  # about the body axes
    rotors: Annotated[tuple[Rotor, ...], Field(max_length=16)]
    propulsion: Propulsion
    drag_n_per_m_s: tuple[NonNegative, NonNegative, NonNegative]  # along the body axes, in all, at hover
    battery: Battery | None = None  # with one, rotor speed sags under load
    rest_height_m: Positive  # of the centre of mass, on the ground
    position_source: Annotated[PositionSource, AnyCase] = "mocap"
    gyro_cutoff_hz: Annotated[float, Field(ge=5, le=1e4)] = 80.0
    world: dict[str, float] = Field(default={})  # where this vehicle needs a harsher world than the default
    mesh: str | None = None  # a glTF file beside the vehicle file, for rendering only
    sources: tuple[str, ...] = ()
    estimates: dict[str, str] = Field(default={})  # for each value that no source gives, how it was arrived at

    @property
    def weight_n(self) -> float:
        return self.mass_kg * GRAVITY_M_S2

    @property
    def thrust_to_weight(self) -> float:
        """At the most thrust that leaves no torque."""
        return 1 / float(self.hover_motors.max())

    @property
    def effectiveness(self) -> NDArray[np.float64]:
        """[4, rotors]: collective thrust and body torque for each newton of each rotor."""
        drag_arm_m = self.propulsion.torque_per_thrust_m
        return effectiveness((r.pos_b, (0, 0, 1), -r.spin_sign * drag_arm_m) for r in self.rotors)[2:]

    @property
    def allocation(self) -> NDArray[np.float64]:
        """[rotors, 4]: fractions of full thrust for each unit of collective thrust and body torque."""
        return allocation(self.effectiveness, self.propulsion.full_thrust_n)

    @property
    def hover_motors(self) -> NDArray[np.float64]:
        return self.allocation[:, 0] * self.weight_n

    @property
    def default_world(self) -> World:
        return World.parse(POSITION_SOURCES[self.position_source] | self.world, f"world of vehicle {self.name}")

    @model_validator(mode="after")
    def _check_it_can_fly(self) -> Self:
        if len(self.rotors) < 4 or np.linalg.matrix_rank(self.effectiveness) < 4:
            raise ValueError(
                "the rotors cannot control thrust, roll, pitch and yaw separately. It takes at least four, "
                "with neighbours spinning opposite ways: check each pos_b and spin"
            )
        if self.hover_motors.min() <= self.propulsion.idle:
            raise ValueError(
                f"it cannot hover: rotor {self.hover_motors.argmin() + 1} would have to run below idle. "
                "Check mass_kg, propulsion.idle, and that each pos_b is measured from the centre of mass"
            )
        if self.thrust_to_weight < MIN_THRUST_TO_WEIGHT:
            raise ValueError(
                f"it cannot hover under control: thrust-to-weight is {self.thrust_to_weight:.2f} and must be at "
                f"least {MIN_THRUST_TO_WEIGHT}. Check mass_kg, and propulsion.thrust_curve_n (newtons, one rotor)"
            )
        if 2 * max(self.inertia_kg_m2) > 1.2 * sum(self.inertia_kg_m2):
            raise ValueError("no body has this inertia_kg_m2: one moment far exceeds the sum of the other two")
        if self.battery:
            load = self.battery.load(len(self.rotors) * self.propulsion.full_power_w)
            if load >= 1 or self.thrust_to_weight * ((1 + math.sqrt(1 - load)) / 2) ** 2 < MIN_THRUST_TO_WEIGHT:
                raise ValueError(
                    "the battery sags too far to fly at full throttle. Check that battery.voltage_v is the whole "
                    "pack's, that battery.resistance_ohm is in ohms, not milliohms, and that "
                    "propulsion.thrust_coefficient is in N/(rad/s)², not per rpm²"
                )
        least = World(**POSITION_SOURCES[self.position_source])
        for key, value in self.default_world:
            if value < getattr(least, key):
                raise ValueError(f"world.{key} may be raised above {getattr(least, key):g}, but not lowered")
        return self
