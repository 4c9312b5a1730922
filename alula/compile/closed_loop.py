"""Fly the float policy to calibrate on what it sees, and fly the quantised one through the same episodes."""

from functools import cached_property

import numpy as np

from alula.compile.accuracy import Policy
from alula.compile.calibration import MAX_ROWS
from alula.compile.network import Network
from alula.control.task_graphs import TaskGraphs
from alula.kernels.program import Floats
from alula.sim.env import Env
from alula.sim.settings import RunSettings
from alula.train.score import CALIBRATION, SCORING, Score, on_arrays, score

EPISODES = 2048
MAX_SUCCESS_DROP = 0.005
MAX_ERROR_GROWTH, MAX_ERROR_GROWTH_M = 0.05, 0.001


def how_much_worse(before: Score, after: Score) -> str | None:
    growth_m = after.final_error_m - before.final_error_m
    less_precise = growth_m > max(MAX_ERROR_GROWTH * before.final_error_m, MAX_ERROR_GROWTH_M)
    if not (less_precise or before.success - after.success > MAX_SUCCESS_DROP):
        return None
    return (
        f"success went from {before.success:.4f} to {after.success:.4f}, and "
        f"final error from {1e3 * before.final_error_m:.1f} to {1e3 * after.final_error_m:.1f} mm"
    )


class ClosedLoop:
    def __init__(self, task: TaskGraphs, network: Network) -> None:
        self.network = network
        self.env = Env(task, EPISODES, RunSettings(engine="fused", world=task.world, episode_s=task.episode_s))

    def observations(self) -> Floats:
        """With each input's extremes, since they set its range. A recurrent policy's are whole episodes, end to end."""
        rng, policy, seen, extremes = np.random.default_rng(0), Policy(self.network), [], []
        per_step = min(max(MAX_ROWS // self.env.episode_steps, 1), EPISODES)

        def recording(observations: Floats) -> Floats:
            rows = np.arange(per_step) if self.network.memory_size else rng.choice(EPISODES, per_step, replace=False)
            seen.append(observations[rows])
            extremes.append(observations[np.concatenate([observations.argmin(0), observations.argmax(0)])])
            return policy(observations)

        score(on_arrays(recording), self.env, (0, CALIBRATION))
        far = np.concatenate(extremes)
        if self.network.memory_size:
            far = far[np.concatenate([far.argmin(0), far.argmax(0)])]
        return np.concatenate([*np.stack(seen, axis=1), far])

    @cached_property
    def _in_float(self) -> Score:
        return score(on_arrays(Policy(self.network)), self.env, (0, SCORING))

    def compare(self, compiled: Policy) -> tuple[dict[str, float], str | None]:
        """The scores of both, and what is wrong with the compiled one's, if anything is."""
        before, after = self._in_float, score(on_arrays(compiled), self.env, (0, SCORING))
        scores = {
            "float_success": before.success,
            "float_final_error_m": before.final_error_m,
            "success": after.success,
            "final_error_m": after.final_error_m,
        }
        return scores, how_much_worse(before, after)
