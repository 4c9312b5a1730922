"""What both engines are given, and what both offer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from alula.control.track import Track
from alula.kernels import Random, Vec
from alula.kernels.batch import Batch
from alula.kernels.layout import Stage
from alula.sim.dynamics import Dynamics, Wrench

State = dict[str, Any]  # holds at least `plant`, the random `key`, `done` and `diverged`


@dataclass(frozen=True)
class Loop:
    """A plant with laws around it. An environment is one, and so is the HIL bench."""

    plant: Dynamics[Any, Any]
    state: State  # an example, for tracing
    command_size: int
    ticks: int  # physics steps for each command
    control: Callable[[State, Vec], tuple[State, Vec]]  # to motor commands, on every tick
    after_ticks: Sequence[Stage]
    restart: Sequence[Stage]  # begins a new episode wherever `done` is set; runs last in every step
    track: Track | None = None  # whose gates are solid

    def drive(self, state: State, command: Vec) -> tuple[State, Wrench]:
        state, motors = self.control(state, command)
        plant, wrench = self.plant.drive(state["plant"], motors)
        return state | {"plant": plant}, wrench

    def moved(self, state: State, body: Any) -> State:
        random = Random(state["key"])
        return state | {"plant": self.plant.moved(state["plant"], body, random), "key": random.next_key}


class Engine(ABC):
    batch: Batch

    def reset(self, seed: int | Sequence[int]) -> None:
        keys = np.random.SeedSequence(seed).generate_state(self.batch.num_envs).view(np.int32)
        self.batch.write("state.key", torch.from_numpy(keys)[:, None])
        self.batch.write("state.done", torch.tensor(True))
        self.restart()

    @abstractmethod
    def restart(self) -> None: ...

    @abstractmethod
    def step(self) -> None:
        """Advance by one command, read from the port of that name."""
