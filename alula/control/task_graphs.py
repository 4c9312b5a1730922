"""A task as it is stored with a policy. Evaluating and compiling use these graphs, never the code they came from."""

import hashlib
import json
from typing import Annotated, Literal

from pydantic import Field

from alula.control.actions import Mode, stored_mode
from alula.control.foreign_actions import Foreign, ForeignActions
from alula.control.track import Track
from alula.errors import AlulaError
from alula.kernels import Graph
from alula.kernels.graph import PortName, group, group_size
from alula.schema import Schema
from alula.vehicle import Craft, Vehicle, World

Period = Annotated[float, Field(ge=0.0005, le=0.1)]


class TaskGraphs(Schema):
    format_version: Literal[1, 2] = 2  # version 1 has no level, track, course, finish or measures, and a goal at rest
    name: str
    craft: Craft = Field(alias="vehicle")
    world: World  # the one that the policy is scored in
    episode_s: float
    control_dt: Period
    sim_dt: Period
    actions: tuple[PortName, ...]
    level: dict[PortName, float] = Field(default={})  # the one that the policy is scored at
    track: Track | None = None
    foreign: ForeignActions | None = None  # what the actions mean, for a policy from elsewhere

    # These fly.
    engage: Graph  # estimate, flying -> memory
    observe: Graph  # memory, estimate, goal, dt_s -> memory, observation
    actuate: Graph  # memory, action, omega_b, dt_s -> memory, motors
    # These set and score episodes.
    start: Graph  # key, level -> body, flying, goal, progress, course
    judge: Graph  # progress, body, goal, action, motors -> progress, goal, reward terms, failed, success, and so on

    @property
    def vehicle(self) -> Vehicle:
        if not isinstance(self.craft, Vehicle):
            raise AlulaError(f"{self.craft.name} is a submersible, and this needs a multirotor.")
        return self.craft

    @property
    def observation_layout(self) -> dict[str, int]:
        return {port.split(".", 1)[1]: len(nodes) for port, nodes in group(self.observe.outputs, "observation").items()}

    @property
    def observation_size(self) -> int:
        return group_size(self.observe.outputs, "observation")

    @property
    def reward_terms(self) -> list[str]:
        return [port.split(".", 1)[1] for port in group(self.judge.outputs, "reward")]

    @property
    def measures(self) -> list[str]:
        return [port.split(".", 1)[1] for port in group(self.judge.outputs, "measures")]

    @property
    def follows_path(self) -> bool:
        """Its goal is a `Path`."""
        return "goal.around_w" in self.observe.inputs

    @property
    def races(self) -> bool:
        """It flies its track and ignores the goal. Its course says where it is heading, and counts the gates."""
        sizes = [len(self.engage.outputs.get(f"memory.course.{name}", ())) for name in ("target_w", "passed")]
        return self.track is not None and sizes == [3, 1] and not self.follows_path

    @property
    def mode(self) -> Mode:
        if self.foreign:
            return Foreign(self.vehicle, self.actions, self.foreign)
        return stored_mode(self.actions, self.vehicle)

    @property
    def layout_hash(self) -> str:
        return hashlib.sha256(json.dumps([self.observation_layout, self.actions]).encode()).hexdigest()
