"""Fly the float policy to calibrate on what it sees, and fly the quantised one through the same episodes."""

import numpy as np

from alula.compile.accuracy import MAX_CALIBRATION_ROWS, ArrayPolicy, Floats
from alula.control.task_graphs import TaskGraphs
from alula.errors import CheckFailedError
from alula.sim.env import Env
from alula.sim.settings import RunSettings
from alula.train.score import CALIBRATION, SCORING, Score, on_arrays, score

EPISODES = 2048
MAX_SUCCESS_DROP = 0.005
MAX_ERROR_GROWTH, MAX_ERROR_GROWTH_M = 0.05, 0.001


def require_no_worse(before: Score, after: Score) -> None:
    growth_m = after.final_error_m - before.final_error_m
    less_precise = growth_m > max(MAX_ERROR_GROWTH * before.final_error_m, MAX_ERROR_GROWTH_M)
    if less_precise or before.success - after.success > MAX_SUCCESS_DROP:
        raise CheckFailedError(
            f"Quantising made the policy worse: success went from {before.success:.4f} to {after.success:.4f}, and "
            f"final error from {1e3 * before.final_error_m:.1f} to {1e3 * after.final_error_m:.1f} mm. "
            "No module was written. Train for longer, or leave --calibration out if you gave it."
        )


class ClosedLoop:
    def __init__(self, task: TaskGraphs, reference: ArrayPolicy) -> None:
        self.reference = reference
        self.env = Env(task, EPISODES, RunSettings(engine="fused", world=task.world, episode_s=task.episode_s))

    def observations(self) -> Floats:
        rng, seen = np.random.default_rng(0), []
        per_step = min(max(MAX_CALIBRATION_ROWS // self.env.episode_steps, 1), EPISODES)

        def recording(observations: Floats) -> Floats:
            # With each input's extremes, since they set its range.
            rows = [rng.choice(EPISODES, per_step, replace=False), observations.argmin(0), observations.argmax(0)]
            seen.append(observations[np.concatenate(rows)])
            return self.reference(observations)

        score(on_arrays(recording), self.env, (0, CALIBRATION))
        return np.concatenate(seen)

    def compare(self, compiled: ArrayPolicy) -> dict[str, float]:
        before, after = (score(on_arrays(policy), self.env, (0, SCORING)) for policy in (self.reference, compiled))
        require_no_worse(before, after)
        return {
            "float_success": before.success,
            "float_final_error_m": before.final_error_m,
            "success": after.success,
            "final_error_m": after.final_error_m,
        }
