"""Many vehicles flying one episode each, at successive checkpoints of a run."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from alula.control.gates import reach_m
from alula.firmware_bridge.manifest import is_module
from alula.pictures.flights import Array, poses_of
from alula.sim.env import Env
from alula.train.score import SCORING

_SHOWN = (0, 2, 4, 5, 6, 9, 20, 100)  # places among a run's checkpoints, of which the first five come very early


@dataclass(frozen=True)
class Swarm:
    """Arrays are [times, vehicles, ...]. A vehicle whose episode has ended stays as it last was."""

    poses_w: Array
    goals_w: Array
    failed: NDArray[np.bool_]
    succeeded: NDArray[np.bool_]

    @property
    def distances_m(self) -> Array:
        return np.linalg.norm(self.poses_w[..., :3, 3] - self.goals_w, axis=-1)


def successive_checkpoints(path: Path, chosen: str) -> list[str]:
    """Mostly early ones, where a policy changes most. `chosen` comes last."""
    names = [] if is_module(path) else sorted(file.stem for file in path.glob("checkpoints/step_*.safetensors"))
    names = names[: names.index(chosen)] if chosen in names else names
    return [*(names[place] for place in _SHOWN if place < len(names)), chosen]


def fly_swarm(policy: Callable[[torch.Tensor], torch.Tensor], env: Env, seed: int) -> Swarm:
    """The episodes are those that `alula eval` begins with."""
    env.reset((seed, SCORING))
    if hasattr(policy, "forget"):
        policy.forget(None)
    ports, shown = env.ports, env.state()
    ended, failed, succeeded = (torch.zeros_like(ports["done"]) for _ in range(3))
    rows = []
    for _ in range(env.episode_steps + 1):
        flags = (flag[:, 0].cpu().numpy() for flag in (failed, succeeded))
        rows.append((poses_of(shown), shown["goal_w"].cpu().numpy(), *flags))
        if ended.all():
            break
        env.advance(policy(ports["observation"]))
        ending = ports["done"] & ~ended
        failed, succeeded = failed | (ending & ~ports["time_outs"]), succeeded | (ending & ports["success"])
        ended = ended | ending
        shown = {name: torch.where(ended, shown[name], values) for name, values in env.state().items()}
    poses_w, goals_w, failures, successes = (np.array(column) for column in zip(*rows, strict=True))
    if not env.task.track:  # on a flat ground one place is like another, so each is shown at its own
        places_w = _formation_w(env.num_envs, max(6 * reach_m(env.task.vehicle), 0.5))
        poses_w[..., :3, 3] += places_w
        goals_w = goals_w + places_w
    return Swarm(poses_w, goals_w, failures, successes)


def _formation_w(vehicles: int, spacing_m: float) -> Array:
    side = math.ceil(math.sqrt(vehicles))
    cells = np.column_stack(np.divmod(np.arange(vehicles), side))
    return np.pad(spacing_m * (cells - cells.mean(0)), [(0, 0), (0, 1)])
