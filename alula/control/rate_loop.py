"""Body rates to torque, and the motor lead that lets slow motors follow it. Gains come from the vehicle."""

import math
from dataclasses import dataclass

import numpy as np

from alula.kernels import Number, Scalar, Vec, clamp, cross, maximum
from alula.vehicle import Vehicle
from alula.vehicle.rotors import lag_gain, spool, throttle_for, thrust_fraction

TOLERATED_DELAY_S = 0.040  # the loop stays stable with this much between command and motor
_WANTED_LAG_S = 0.024
_WINDUP_RAD_S = 3.5
_ROUNDING = 1e-6
_MAX_LEAD = 3.0  # more would only saturate the motors and pass gyro noise on


@dataclass(frozen=True)
class RateMemory:
    integral_rad_s2: Vec
    yaw_torque_nm: Scalar


class RateLoop:
    def __init__(self, vehicle: Vehicle) -> None:
        self.vehicle, propulsion = vehicle, vehicle.propulsion
        lag_s = (propulsion.lag_up_s + propulsion.lag_down_s) / 2
        self.lead = min(max(lag_s / _WANTED_LAG_S, 1.0), _MAX_LEAD)
        self.bandwidth = bandwidth = 0.9 / (
            TOLERATED_DELAY_S + lag_s / self.lead + 1 / (math.tau * vehicle.gyro_cutoff_hz)
        )
        self.gains = (bandwidth, bandwidth, bandwidth / 2)
        self.gain = Vec(self.gains)
        self.integral_gain = self.gain * self.gain / 5

        # The integral may trim out a third of the torque that is available at hover.
        headroom = np.minimum(vehicle.hover_motors - propulsion.idle, 1 - vehicle.hover_motors).min()
        authority_nm = headroom / np.abs(vehicle.allocation[:, 1:]).max(axis=0)
        self.integral_limit = Vec(authority_nm / vehicle.inertia_kg_m2 / 3)

        # Speeding a rotor up yaws the body at once, far more than its drag does. A lag on the demand cancels that.
        hover_rad_s = math.sqrt(vehicle.weight_n / len(vehicle.rotors) / propulsion.thrust_coefficient)
        drag_slope = 2 * propulsion.torque_per_thrust_m * propulsion.thrust_coefficient * hover_rad_s
        self.yaw_lag_s = propulsion.rotor_inertia_kg_m2 / drag_slope

    def torque(
        self, memory: RateMemory, wanted_b: Vec, omega_b: Vec, dt_s: Scalar, stiffness: Number = 1.0
    ) -> tuple[RateMemory, Vec]:
        """`stiffness` scales the bandwidth."""
        inertia, error = Vec(self.vehicle.inertia_kg_m2), wanted_b - omega_b
        gain, integral_gain = self.gain * stiffness, self.integral_gain * (stiffness * stiffness)
        # A large error means a manoeuvre, saturation or the ground, none of which is a trim to be learned.
        trust = (1 - error * error / _WINDUP_RAD_S**2).map(maximum, 0.0)
        integral = memory.integral_rad_s2 + integral_gain * dt_s * trust * error
        integral = integral.map(clamp, -self.integral_limit, self.integral_limit)
        roll, pitch, yaw = inertia * (gain * error + integral) + cross(omega_b, inertia * omega_b)
        yaw = self.lagged_yaw(memory, yaw, dt_s)
        return RateMemory(integral, yaw), Vec([roll, pitch, yaw])

    def lagged_yaw(self, memory: RateMemory, torque_nm: Scalar, dt_s: Scalar) -> Scalar:
        return memory.yaw_torque_nm + lag_gain(self.yaw_lag_s, dt_s) * (torque_nm - memory.yaw_torque_nm)

    def hurry(self, throttle: Vec, wanted_motors: Vec, dt_s: Scalar) -> tuple[Vec, Vec]:
        """Overdrive each motor by how far a model of it is behind. Returns the model's throttle and the motors."""
        propulsion = self.vehicle.propulsion
        wanted = wanted_motors.map(lambda motor: throttle_for(motor, propulsion, spinning=True))
        # These limits lie further inside idle and full thrust than rounding can reach.
        margin = _ROUNDING * sum(map(abs, propulsion.thrust_curve_n)) / propulsion.full_thrust_n
        low, high = (
            propulsion.model_copy(update={"idle": end}).idle_throttle for end in (propulsion.idle + margin, 1 - margin)
        )
        command = (throttle + self.lead * (wanted - throttle)).map(clamp, low, high)
        gains = lag_gain(propulsion.lag_up_s, dt_s), lag_gain(propulsion.lag_down_s, dt_s)
        motors = command.map(lambda value: thrust_fraction(value, propulsion, spinning=True))
        return throttle.map(spool, command, *gains), motors
