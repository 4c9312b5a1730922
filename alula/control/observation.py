"""What the policy sees. All of it is in the body frame and relative to the goal, so any waypoint will do."""

from dataclasses import dataclass
from typing import Any, Literal

from alula.control.state import Goal
from alula.kernels import Mat, Scalar, Vec, cos, dot, sin, sqrt

ObservationKind = Literal["precise", "classic"]

REACH_M = 1.5  # policies train on goals this near, so a farther one is shown at this distance


@dataclass(frozen=True)
class View:
    """What the vehicle knows when its policy runs."""

    pos_w: Vec  # carried forward over the estimate's known age
    vel_w: Vec
    world_to_body: Mat
    omega_b: Vec
    goal: Goal
    offset_b: Vec  # to the goal: within REACH_M, and straight up during a take-off
    last_action: Vec
    throttle: Vec  # where nominal motors would be by now
    disturbance_w: Vec  # m/s² that the nominal vehicle does not explain
    course: dict[str, Any]  # what the task remembers on board
    dt_s: Scalar  # since the policy last ran
    quat_wxyz: Vec


def magnified(offset: Vec) -> Vec:
    """Steep near zero and flat far away, so that millimetres and metres both fit one input."""
    return 6 * offset / sqrt(1 + 4 * dot(offset, offset))


def heading_b(goal: Goal, world_to_body: Mat) -> Vec:
    """The wanted heading in the body's x and y: (1, 0) when level and on it."""
    return (world_to_body @ Vec([cos(goal.heading_rad), sin(goal.heading_rad), 0.0]))[:2]


def standard_observation(view: View, kind: ObservationKind) -> dict[str, Vec]:
    world_to_body = view.world_to_body
    motion = {
        "vel_b": world_to_body @ view.vel_w,
        "omega_b": view.omega_b,
        "down_b": world_to_body @ Vec([0.0, 0.0, -1.0]),
    }
    if kind == "classic":
        return motion | {"goal_offset_b": view.offset_b, "last_action": view.last_action}
    return motion | {
        "goal_magnified_b": magnified(view.offset_b),
        "last_action": view.last_action,
        "throttle": view.throttle,
        "disturbance_b": world_to_body @ view.disturbance_w,
        "heading_b": heading_b(view.goal, world_to_body),
    }
