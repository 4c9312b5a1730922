"""What the policy sees. All of it is in the body frame and relative to the goal, so any waypoint will do."""

from typing import Literal

from alula.control.state import Goal
from alula.kernels import Mat, Vec, cos, dot, sin, sqrt

ObservationKind = Literal["precise", "classic"]

REACH_M = 1.5  # policies train on goals this near, so a farther one is shown at this distance


def magnified(offset: Vec) -> Vec:
    """Steep near zero and flat far away, so that millimetres and metres both fit one input."""
    return 6 * offset / sqrt(1 + 4 * dot(offset, offset))


def heading_b(goal: Goal, world_to_body: Mat) -> Vec:
    """The wanted heading in the body's x and y: (1, 0) when level and on it."""
    return (world_to_body @ Vec([cos(goal.heading_rad), sin(goal.heading_rad), 0.0]))[:2]
