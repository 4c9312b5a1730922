"""A steady-state Kalman filter for position, velocity and whatever force the nominal vehicle does not explain.

It gives the policy a smooth velocity, which keeps sensor noise out of the motors, and a measure of wind, payload or a
tired battery, which does the work of an integrator.
"""

import math
from dataclasses import dataclass

import numpy as np

from alula.kernels import Scalar, Vec, limited
from alula.vehicle import GRAVITY_M_S2, World

_MEASUREMENT_NOISE = ("position_noise_m", "velocity_noise_m_s")
_MODEL_ERROR_M_S2 = 0.15
_DISTURBANCE_WALK_M_S2_PER_SQRT_S = 0.15
_MAX_DISTURBANCE_M_S2 = 6.0
_MAX_MISS_M = 0.05
_SETTLING_S = 5.0


@dataclass(frozen=True)
class Belief:
    pos_w: Vec
    vel_w: Vec
    disturbance_w: Vec  # m/s²


class Observer:
    def __init__(self, world: World, dt_s: float) -> None:
        """The gains suit the world's noise, and never trust a sensor more than motion capture."""
        least = World()
        noise = np.diag([max(getattr(w, key) for w in (world, least)) ** 2 for key in _MEASUREMENT_NOISE])
        transition = np.array([[1, dt_s, dt_s**2 / 2], [0, 1, dt_s], [0, 0, 1]])
        push = np.array([dt_s**2 / 2, dt_s, 0]) * math.hypot(_MODEL_ERROR_M_S2, GRAVITY_M_S2 * world.attitude_noise_rad)
        walks = np.diag([world.drift_m_per_sqrt_s, 0, _DISTURBANCE_WALK_M_S2_PER_SQRT_S]) ** 2 * dt_s
        covariance = np.eye(3)
        for _ in range(round(_SETTLING_S / dt_s)):
            covariance = transition @ covariance @ transition.T + np.outer(push, push) + walks
            gain = covariance[:, :2] @ np.linalg.inv(covariance[:2, :2] + noise)
            covariance -= gain @ covariance[:2]
        self.gain: list[list[float]] = gain.tolist()
        self.period_s = dt_s

    def start(self, pos_w: Vec, vel_w: Vec) -> Belief:
        """As of one period ago, since an update follows at once."""
        return Belief(pos_w - vel_w * self.period_s, vel_w, Vec.zeros(3))

    def update(self, belief: Belief, pos_w: Vec, vel_w: Vec, thrust_accel_w: Vec, dt_s: Scalar) -> Belief:
        accel_w = thrust_accel_w + Vec([0.0, 0.0, -GRAVITY_M_S2]) + belief.disturbance_w
        predicted = (
            belief.pos_w + (belief.vel_w + 0.5 * dt_s * accel_w) * dt_s,
            belief.vel_w + accel_w * dt_s,
            belief.disturbance_w,
        )
        pos_miss_w, vel_miss_w = pos_w - predicted[0], vel_w - predicted[1]
        # A position far from the prediction is a jump in the estimate: take it, but do not mistake it for speed.
        plausible_w = limited(pos_miss_w, _MAX_MISS_M)
        new_pos_w, new_vel_w, disturbance_w = (
            value + by_pos * plausible_w + by_vel * vel_miss_w
            for value, (by_pos, by_vel) in zip(predicted, self.gain, strict=True)
        )
        return Belief(new_pos_w + (pos_miss_w - plausible_w), new_vel_w, limited(disturbance_w, _MAX_DISTURBANCE_M_S2))
