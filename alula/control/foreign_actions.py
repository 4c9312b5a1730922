"""The actions of a policy from elsewhere, which stay in its own units and order all the way to the motors."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from alula.control.actions import Direct, Mode, Motors, Rates, Torques, TrimMemory
from alula.control.rate_loop import RateMemory
from alula.kernels import Number, Scalar, Vec, clamp, maximum, sqrt
from alula.schema import Schema
from alula.vehicle import Vehicle
from alula.vehicle.rotors import lag_gain, spool, throttle_for, thrust_fraction

# The first two are Alula's own actions. The others are each rotor's, as a fraction of the most that it can give.
ForeignKind = Literal["rates", "torques", "throttle", "thrust", "speed"]


class ForeignActions(Schema):
    """Clipped output i, times `scales[i]` plus `offsets[i]`, is value number `places[i]` of this kind."""

    kind: ForeignKind
    clip: tuple[float, float]
    places: tuple[int, ...]
    scales: tuple[float, ...]
    offsets: tuple[float, ...]

    @model_validator(mode="after")
    def _check_invertible(self) -> Self:
        count = len(self.places)
        if sorted(self.places) != [*range(count)] or {len(self.scales), len(self.offsets)} != {count}:
            raise ValueError("each output needs a place of its own, a scale and an offset")
        if not all(self.scales):
            raise ValueError("a scale cannot be zero")
        return self


def at_hover(kind: ForeignKind, vehicle: Vehicle) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The values of this kind in a hover, and how fast each changes with Alula's own action there."""
    if kind in ("rates", "torques"):
        return np.zeros(4), np.ones(4)
    hover, (c0, c1, c2) = (
        vehicle.hover_motors,
        np.divide(vehicle.propulsion.thrust_curve_n, vehicle.propulsion.full_thrust_n),
    )
    if kind == "throttle":
        slope = np.sqrt(c1**2 - 4 * c2 * (c0 - hover))
        return (slope - c1) / (2 * c2), hover / slope
    return (hover, hover) if kind == "thrust" else (np.sqrt(hover), np.sqrt(hover) / 2)


class Foreign(Direct):
    """Thrust with rates or torques goes through Alula's own laws. Commands for single rotors go to them unchanged, with
    no motor lead and no trim, since the policy never met those."""

    def __init__(self, vehicle: Vehicle, names: tuple[str, ...], actions: ForeignActions) -> None:
        super().__init__(vehicle)
        self.names, self.actions, self.clip = names, actions, actions.clip
        own: dict[str, type[Mode]] = {"rates": Rates, "torques": Torques}
        self.own = own.get(actions.kind, Motors)(vehicle)

    @property
    def directions(self) -> NDArray[np.float64]:
        per_own = at_hover(self.actions.kind, self.vehicle)[1][:, None] * self.own.directions
        return per_own[list(self.actions.places)] / np.array(self.actions.scales)[:, None]

    def _values(self, action: Vec, yaw: Number = 0.0) -> Vec:
        """`yaw` stands in for a yaw rate that the policy does not give."""
        actions = self.actions
        given = dict(zip(actions.places, action * Vec(actions.scales) + Vec(actions.offsets), strict=True))
        return Vec(given.get(place, yaw) for place in range(len(self.own.names)))

    def _motors(self, values: Vec) -> Vec:
        propulsion = self.vehicle.propulsion
        if self.actions.kind == "throttle":
            spinning = values.map(clamp, propulsion.idle_throttle, 1.0)
            values = spinning.map(lambda throttle: thrust_fraction(throttle, propulsion, spinning=True))
        elif self.actions.kind == "speed":
            values = values.map(maximum, 0.0) ** 2
        return values.map(clamp, propulsion.idle, 1.0)

    def to_rates(self, action: Vec, omega_b: Vec) -> Vec:
        values = self._values(action)
        own = self._motors(values) / Vec(self.vehicle.hover_motors) - 1 if isinstance(self.own, Motors) else values
        return self.own.to_rates(own, omega_b).map(clamp, -1.0, 1.0)

    def from_rates(self, rates: Vec, omega_b: Vec) -> Vec:
        actions, propulsion, values = self.actions, self.vehicle.propulsion, self.own.from_rates(rates, omega_b)
        if isinstance(self.own, Motors):
            values = Vec(self.vehicle.hover_motors) * (1 + values)
        if actions.kind == "throttle":
            values = values.map(lambda motor: throttle_for(maximum(motor, propulsion.idle), propulsion, spinning=True))
        elif actions.kind == "speed":
            values = values.map(sqrt)
        action = (Vec(values[place] for place in actions.places) - Vec(actions.offsets)) / Vec(actions.scales)
        return action.map(clamp, *self.clip)

    def wanted(
        self, memory: RateMemory, throttle: Vec, action: Vec, omega_b: Vec, dt_s: Scalar, yaw: Number = 0.0
    ) -> tuple[RateMemory, Vec]:
        values = self._values(action, yaw)
        if isinstance(self.own, Motors):
            return self._trimmed(memory, throttle, omega_b, dt_s), self._motors(values)  # the trim is the fallback's
        memory, motors = self.own.wanted(memory, throttle, values, omega_b, dt_s)
        return TrimMemory(memory.integral_rad_s2, memory.yaw_torque_nm, omega_b), motors

    def actuate(
        self, memory: RateMemory, throttle: Vec, action: Vec, omega_b: Vec, dt_s: Scalar, yaw: Number = 0.0
    ) -> tuple[dict[str, Any], Vec]:
        action, propulsion = action.map(clamp, *self.clip), self.vehicle.propulsion
        memory, motors = self.wanted(memory, throttle, action, omega_b, dt_s, yaw)
        if isinstance(self.own, Motors):
            command = motors.map(lambda motor: throttle_for(motor, propulsion, spinning=True))
            throttle = throttle.map(
                spool, command, *(lag_gain(lag_s, dt_s) for lag_s in (propulsion.lag_up_s, propulsion.lag_down_s))
            )
        else:
            throttle, motors = self.rate_loop.hurry(throttle, motors, dt_s)
        return {"action": action, "throttle": throttle, "rate": memory}, motors
