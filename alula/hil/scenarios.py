"""What the bench flies."""

from typing import Annotated

from pydantic import Field

from alula.errors import AlulaError, suggest
from alula.schema import Schema


class Leg(Schema):
    goal_w: tuple[float, float, float]
    duration_s: Annotated[float, Field(ge=1)]


class Scenario(Schema):
    """From rest on the ground at the origin, in the nominal world."""

    name: str
    description: str
    disarmed_s: float = 0.2
    legs: tuple[Leg, ...]
    max_error_m: float = 0.1  # mean over the last second of each leg


SCENARIOS = {
    "tour": Scenario(
        name="tour",
        description="Take off, visit three waypoints, and hold the last.",
        legs=(
            Leg(goal_w=(0.0, 0.0, 1.0), duration_s=4.0),
            Leg(goal_w=(1.0, 0.5, 1.5), duration_s=4.0),
            Leg(goal_w=(-0.5, 1.5, 2.0), duration_s=4.0),
            Leg(goal_w=(-1.0, -0.5, 1.0), duration_s=6.0),
        ),
    ),
}


def choose_scenarios(name: str) -> list[Scenario]:
    if name != "all" and name not in SCENARIOS:
        raise AlulaError(f"There is no scenario '{name}'. {suggest(name, [*SCENARIOS, 'all'])}")
    return list(SCENARIOS.values()) if name == "all" else [SCENARIOS[name]]
