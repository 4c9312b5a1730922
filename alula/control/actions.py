"""What a policy's action means. Each value is in -1..1, and in every mode all zeros is a hover."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from alula.control.mixer import allocate
from alula.control.rate_loop import RateLoop, RateMemory
from alula.errors import AlulaError, suggest
from alula.kernels import Mat, Scalar, Vec, clamp, concat, lift, maximum, minimum
from alula.vehicle import Vehicle
from alula.vehicle.rotors import thrust_fraction

ActionKind = Literal["rates", "torques", "motors"]

MAX_RATES_RAD_S = (6.0, 6.0, 2.0)
_TRIM_RAD_S = 3.0


class Mode(ABC):
    """Thrust runs from none to twice the weight."""

    names: tuple[str, ...]
    clip = -1.0, 1.0

    def __init__(self, vehicle: Vehicle) -> None:
        self.vehicle, self.rate_loop = vehicle, RateLoop(vehicle)

    @property
    def directions(self) -> NDArray[np.float64]:
        """[actions, 4]: what pushes a vehicle at rest as hard as each action of `Rates` does."""
        return np.eye(4)

    def effort(self, action: Vec) -> Vec:
        """An action as thrust, roll, pitch and yaw on the scale of `Rates`, so that one reward suits every mode."""
        return action

    def turning(self, action: Vec) -> Vec:
        return self.effort(action)[1:4]

    def to_rates(self, action: Vec, omega_b: Vec) -> Vec:
        """What the rate loop would have to be asked for, to do the same."""
        return action

    def from_rates(self, rates: Vec, omega_b: Vec) -> Vec:
        return rates

    def begin(self, omega_b: Vec) -> RateMemory:
        return RateMemory(Vec.zeros(3), lift(0.0))

    @abstractmethod
    def wanted(
        self, memory: RateMemory, throttle: Vec, action: Vec, omega_b: Vec, dt_s: Scalar
    ) -> tuple[RateMemory, Vec]:
        """The fractions of full thrust that the rotors should give."""

    def actuate(
        self, memory: RateMemory, throttle: Vec, action: Vec, omega_b: Vec, dt_s: Scalar
    ) -> tuple[dict[str, Any], Vec]:
        """What changes in the controller's memory, and the motor commands."""
        action = action.map(clamp, -1.0, 1.0)
        memory, wanted = self.wanted(memory, throttle, action, omega_b, dt_s)
        throttle, motors = self.rate_loop.hurry(throttle, wanted, dt_s)
        return {"action": action, "throttle": throttle, "rate": memory}, motors


class Rates(Mode):
    names = ("thrust", "roll_rate", "pitch_rate", "yaw_rate")

    def wanted(
        self, memory: RateMemory, throttle: Vec, action: Vec, omega_b: Vec, dt_s: Scalar
    ) -> tuple[RateMemory, Vec]:
        memory, torque_b = self.rate_loop.torque(memory, Vec(MAX_RATES_RAD_S) * action[1:], omega_b, dt_s)
        return memory, allocate(self.vehicle.weight_n * (1 + action[0]), torque_b, self.vehicle)


@dataclass(frozen=True)
class TrimMemory(RateMemory):
    omega_b: Vec  # on the last tick


class Direct(Mode):
    """No rate loop stands between the policy and the rotors, so no integral makes up for a weak motor or a centre of
    mass that is off. An observer finds that trim, and keeps it where the fallback's rate loop will look for it."""

    def begin(self, omega_b: Vec) -> RateMemory:
        return TrimMemory(Vec.zeros(3), lift(0.0), omega_b)

    def angular_acceleration(self, throttle: Vec, trim_rad_s2: Vec) -> Vec:
        motors = throttle.map(lambda value: thrust_fraction(value, self.vehicle.propulsion))
        return Mat(_effect_of_motors(self.vehicle)[1:]) @ motors - trim_rad_s2

    def _trimmed(self, memory: RateMemory, throttle: Vec, omega_b: Vec, dt_s: Scalar) -> TrimMemory:
        assert isinstance(memory, TrimMemory)
        trim, limit = memory.integral_rad_s2, self.rate_loop.integral_limit
        trim += _TRIM_RAD_S * (self.angular_acceleration(throttle, trim) * dt_s - (omega_b - memory.omega_b))
        return TrimMemory(trim.map(clamp, -limit, limit), memory.yaw_torque_nm, omega_b)


class Linear(Direct):
    @property
    @abstractmethod
    def effect(self) -> NDArray[np.float64]:
        """[4, actions]: the thrust in weights, and the angular acceleration in rad/s², that each action adds."""

    def to_rates(self, action: Vec, omega_b: Vec) -> Vec:
        effect = Mat(self.effect) @ action
        rates_b = omega_b + effect[1:] / self.rate_loop.gain
        return concat(effect[0], rates_b / Vec(MAX_RATES_RAD_S)).map(clamp, -1.0, 1.0)

    def from_rates(self, rates: Vec, omega_b: Vec) -> Vec:
        return (Mat(self.directions) @ (rates - concat(0.0, omega_b / Vec(MAX_RATES_RAD_S)))).map(clamp, -1.0, 1.0)


class Torques(Linear):
    """The most torque is what the rate loop would give to reach the highest rate from rest."""

    names = ("thrust", "roll_torque", "pitch_torque", "yaw_torque")

    @property
    def effect(self) -> NDArray[np.float64]:
        return np.diag([1.0, *np.multiply(self.rate_loop.gains, MAX_RATES_RAD_S)])

    def wanted(
        self, memory: RateMemory, throttle: Vec, action: Vec, omega_b: Vec, dt_s: Scalar
    ) -> tuple[RateMemory, Vec]:
        memory = self._trimmed(memory, throttle, omega_b, dt_s)
        roll, pitch, yaw = Vec(self.vehicle.inertia_kg_m2) * (Mat(self.effect[1:]) @ action + memory.integral_rad_s2)
        yaw = self.rate_loop.lagged_yaw(memory, yaw, dt_s)
        motors = allocate(self.vehicle.weight_n * (1 + action[0]), concat(roll, pitch, yaw), self.vehicle)
        return replace(memory, yaw_torque_nm=yaw), motors


class Motors(Linear):
    """Each rotor gives from none to twice its share of the weight."""

    def __init__(self, vehicle: Vehicle) -> None:
        super().__init__(vehicle)
        self.names = tuple(f"motor_{number + 1}" for number in range(len(vehicle.rotors)))

    @property
    def directions(self) -> NDArray[np.float64]:
        return np.round(np.linalg.pinv(self.effect), 9) @ Torques(self.vehicle).effect

    def effort(self, action: Vec) -> Vec:
        """Beyond four rotors, the rest is what they spend against each other."""
        axes = np.linalg.inv(Torques(self.vehicle).effect) @ self.effect
        wasted = np.round(np.eye(len(action)) - self.directions @ axes, 4)
        return concat(Mat(axes) @ action, Mat(wasted) @ action)

    @property
    def effect(self) -> NDArray[np.float64]:
        return _effect_of_motors(self.vehicle) * self.vehicle.hover_motors

    def wanted(
        self, memory: RateMemory, throttle: Vec, action: Vec, omega_b: Vec, dt_s: Scalar
    ) -> tuple[RateMemory, Vec]:
        vehicle, memory = self.vehicle, self._trimmed(memory, throttle, omega_b, dt_s)
        trim = Mat(vehicle.allocation[:, 1:] * vehicle.inertia_kg_m2) @ memory.integral_rad_s2
        motors, idle = Vec(vehicle.hover_motors) * (1 + action) + trim, vehicle.propulsion.idle
        # What one cannot give up, the others take on. Otherwise a policy that cuts the thrust could no longer turn.
        return memory, (motors + maximum(idle - motors.reduce(minimum), 0.0)).map(clamp, idle, 1.0)


def _effect_of_motors(vehicle: Vehicle) -> NDArray[np.float64]:
    units = np.array([vehicle.weight_n, *vehicle.inertia_kg_m2])
    return vehicle.effectiveness * vehicle.propulsion.full_thrust_n / units[:, None]


_MODES: dict[ActionKind, type[Mode]] = {"rates": Rates, "torques": Torques, "motors": Motors}


def action_mode(kind: ActionKind, vehicle: Vehicle) -> Mode:
    return _MODES[kind](vehicle)


def stored_mode(names: Sequence[str], vehicle: Vehicle) -> Mode:
    for mode in (action_mode(kind, vehicle) for kind in _MODES):
        if mode.names == tuple(names):
            return mode
    raise AlulaError(f"This Alula does not know the actions {', '.join(names)}.")


def action_bias(mode: Mode, bias: Mapping[str, float]) -> tuple[float, ...]:
    """By the mode's own names, or by those of `Rates`, which every mode takes as a push about that axis."""
    known = dict(zip((*Rates.names, *mode.names), (*mode.directions.T, *np.eye(len(mode.names))), strict=True))
    for name in bias.keys() - known.keys():
        raise AlulaError(f"No action is '{name}'. {suggest(name, list(known))}")
    return tuple(sum((value * known[name] for name, value in bias.items()), np.zeros(len(mode.names))).tolist())
