"""What the policy sees. All of it is in the body frame and relative to the goal, so any waypoint will do."""

from dataclasses import dataclass
from typing import Literal

from alula.control.state import Goal
from alula.kernels import Mat, Scalar, Vec, clamp, cos, dot, maximum, norm, sin, sqrt
from alula.vehicle import GRAVITY_M_S2

ObservationKind = Literal["precise", "classic"]

REACH_M = 1.5  # policies train on goals this near, so a farther one is shown at this distance
_OBSERVER_RAD_S = 5.0
_MAX_DISTURBANCE_M_S2 = 6.0


@dataclass(frozen=True)
class Observer:
    vel_w: Vec
    disturbance_w: Vec  # m/s² that the nominal vehicle does not explain: wind, payload, a tired battery


def track_disturbance(observer: Observer, vel_w: Vec, thrust_accel_w: Vec, dt_s: Scalar) -> Observer:
    """Predict the velocity, and blame the miss on a steady force. Critically damped."""
    accel_w = thrust_accel_w + Vec([0.0, 0.0, -GRAVITY_M_S2]) + observer.disturbance_w
    predicted_w = observer.vel_w + accel_w * dt_s
    miss_w = vel_w - predicted_w
    disturbance_w = observer.disturbance_w + _OBSERVER_RAD_S**2 * dt_s * miss_w
    return Observer(
        predicted_w + 2 * _OBSERVER_RAD_S * dt_s * miss_w,
        disturbance_w.map(clamp, -_MAX_DISTURBANCE_M_S2, _MAX_DISTURBANCE_M_S2),
    )


def within_reach(offset: Vec) -> Vec:
    return offset * (REACH_M / maximum(norm(offset), REACH_M))


def magnified(offset: Vec) -> Vec:
    """Steep near zero and flat far away, so that millimetres and metres both fit one input."""
    return 6 * offset / sqrt(1 + 4 * dot(offset, offset))


def heading_b(goal: Goal, world_to_body: Mat) -> Vec:
    """The wanted heading in the body's x and y: (1, 0) when level and on it."""
    return (world_to_body @ Vec([cos(goal.heading_rad), sin(goal.heading_rad), 0.0]))[:2]
