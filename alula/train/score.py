"""Score a policy: one whole episode in each environment, judged by the true state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from alula.schema import Schema
from alula.sim.env import Env
from alula.sim.episode import Totals

# Second words of a seed. Training, choosing a checkpoint, calibrating and scoring never share episodes.
TRAINING, VALIDATION, CALIBRATION, SCORING = 1001, 1002, 1003, 1004


class Score(Schema):
    success: float
    failure: float  # crashed, lost or diverged; the rest ran out of time away from the goal
    final_error_m: float  # mean over all episodes; a failed one counts with its distance at the failure
    episodes: int
    measures: dict[str, float] = Field(default={})  # the task's own, as means over the episodes that succeeded

    @staticmethod
    def of(totals: Totals) -> "Score":
        """From `fly_episodes`."""
        success = totals.success.mean().item()
        return Score(
            success=success,
            failure=totals.failed.mean().item(),
            final_error_m=totals.final_error_m.mean().item(),
            episodes=len(totals.success),
            measures={name: values.mean().item() / success for name, values in totals.measures.items() if success},
        )


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """A fixed count makes results the same whatever the number of cores, and small networks run best on one."""
    previous = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous)


class _OnArrays:
    def __init__(self, policy: Callable[[NDArray[np.float32]], NDArray[np.float32]]) -> None:
        self._policy, self._forget = policy, getattr(getattr(policy, "__self__", policy), "forget", None)

    def __call__(self, observations: Tensor) -> Tensor:
        return torch.from_numpy(self._policy(observations.cpu().numpy()))

    def forget(self, rows: Tensor | None = None) -> None:
        if self._forget:
            self._forget(None if rows is None else rows.view(-1).cpu().numpy())


def on_arrays(policy: Callable[[NDArray[np.float32]], NDArray[np.float32]]) -> Callable[[Tensor], Tensor]:
    """A policy on NumPy's arrays, as one on tensors. It may be a method of what holds its memory."""
    return _OnArrays(policy)


def score(policy: Callable[[Tensor], Tensor], env: Env, seed: tuple[int, int]) -> Score:
    return Score.of(fly_episodes(policy, env, seed))


@torch.inference_mode()
def fly_episodes(policy: Callable[[Tensor], Tensor], env: Env, seed: tuple[int, int]) -> Totals:
    """Each total has a value for each environment. A policy with a memory has `forget`, which clears it."""
    env.reset(seed)
    if hasattr(policy, "forget"):
        policy.forget(None)
    ports = env.ports
    totals, running = torch.zeros_like(ports["episode"]), torch.ones_like(ports["done"])
    for _ in range(env.episode_steps):
        env.advance(policy(ports["observation"]))
        ended = running & ports["done"]
        if ended.any():
            totals = torch.where(ended, ports["episode"], totals)
            running ^= ended
            if not running.any():
                break
    return Totals.of(totals.double().T, env.task)
