"""How the simulated vehicle and its surroundings differ from what the controller assumes."""

import math
from typing import Annotated, Literal

from pydantic import Field

from alula.schema import Schema

Size = Annotated[float, Field(ge=0, le=100)]
Fraction = Annotated[float, Field(ge=0, le=0.6)]
Delay = Annotated[float, Field(ge=0, le=0.25)]
Factor = Annotated[float, Field(ge=0.1, le=10)]


class World(Schema):
    # White noise, as a standard deviation on each axis.
    position_noise_m: Size = 0.002
    velocity_noise_m_s: Size = 0.02
    attitude_noise_rad: Size = math.radians(0.5)
    gyro_noise_rad_s: Size = 0.07
    drift_m_per_sqrt_s: Size = 0.0  # a random walk in the position estimate
    estimate_period_s: Delay = 0.0  # position and velocity are held this long; 0 renews them on every tick
    estimate_age_s: Delay = 0.008
    delay_s: Delay = 0.010  # from a motor command to the motor

    # Each episode draws uniformly within plus or minus these.
    estimate_age_spread_s: Delay = 0.004
    delay_spread_s: Delay = 0.010
    mass_spread: Fraction = 0.10
    inertia_spread: Fraction = 0.25
    motor_lag_spread: Fraction = 0.30
    thrust_spread: Fraction = 0.10
    rotor_thrust_spread: Fraction = 0.03
    torque_spread: Fraction = 0.0  # of the rotors' drag torque, for a given thrust
    drag_spread: Fraction = 0.0
    wind_m_s: Size = 2.0  # steady, horizontal, up to this speed
    current_m_s: Size = 0.0  # the same, under water
    turbulence_m_s: Size = 0.0  # on top of the wind, as a standard deviation on each axis
    stress_share: Fraction = 0.0  # of episodes with about twice the motor lag, or about 40 ms of delay

    # Offboard, thrust and body rates go over a link to the autopilot's own rate loop.
    offboard_share: Annotated[float, Field(ge=0, le=1)] = 0.0  # of episodes; the rest here applies only to those
    link_delay_s: Delay = 0.030  # there and back
    link_delay_spread_s: Delay = 0.020
    rate_gain_spread: Fraction = 0.35
    rate_accel_rad_s2: Annotated[float, Field(ge=1, le=1e4)] = 28.0  # how fast it lets a wanted rate change
    rate_accel_spread: Fraction = 0.6  # of its inverse, so from under ArduPilot's limit to nearly none, as in PX4

    # Fixed errors, for measuring margins.
    mass_factor: Factor = 1.0
    thrust_factor: Factor = 1.0
    motor_lag_factor: Factor = 1.0

    def widened(self, factor: float) -> "World":
        """The same world with every per-episode range scaled."""
        ranges = {
            key: factor * value
            for key, value in self
            if "spread" in key or key in ("wind_m_s", "current_m_s", "turbulence_m_s")
        }
        return self.model_copy(update=ranges)

    def nominal(self) -> "World":
        """Noise and nominal delays, on board, with no wind and no randomisation."""
        return self.widened(0.0).model_copy(update={"stress_share": 0.0, "offboard_share": 0.0})


PositionSource = Literal["mocap", "lighthouse", "flow", "gps"]

# What an autopilot's estimator delivers from each source. All but mocap are estimates, not measurements.
POSITION_SOURCES: dict[PositionSource, dict[str, float]] = {
    "mocap": {},
    "lighthouse": {
        "position_noise_m": 0.005,
        "velocity_noise_m_s": 0.04,
        "estimate_period_s": 0.012,
        "estimate_age_s": 0.016,
        "estimate_age_spread_s": 0.008,
    },
    "flow": {
        "position_noise_m": 0.005,
        "velocity_noise_m_s": 0.06,
        "drift_m_per_sqrt_s": 0.01,
        "estimate_period_s": 0.012,
        "estimate_age_s": 0.024,
        "estimate_age_spread_s": 0.012,
    },
    "gps": {
        "position_noise_m": 0.02,
        "velocity_noise_m_s": 0.06,
        "drift_m_per_sqrt_s": 0.03,
        "estimate_period_s": 0.02,
        "estimate_age_s": 0.04,
        "estimate_age_spread_s": 0.02,
    },
}
