"""A run's loop: iterations, the curriculum, checkpoints and resume points."""

import hashlib
import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError, CheckFailedError
from alula.sim.env import Env
from alula.sim.genesis_engine import GenesisEngine
from alula.terminal import progress_bar
from alula.train.curriculum import Curriculum
from alula.train.metrics import MetricsLog
from alula.train.ranks import rank, ranks
from alula.train.resume import Best, Progress, save_point
from alula.train.run import POINT, Run
from alula.train.score import TRAINING, VALIDATION, Score, score
from alula.train.settings import TrainSettings
from alula.train.stages import build_stages
from alula.train.stateful import within
from alula.train.team import gathered, gathered_states, pooled, share_of

_VALIDATION_SHARE, _LEAST_EPISODES, _MOST_EPISODES = 0.25, 128, 1024  # its steps, as a share of training's
_EARLY_SHARES = (1 / 128, 1 / 64, 1 / 32, 1 / 16)  # unscored checkpoints, from while the policy still crashes
_POINT_PERIOD_S, _POINT_SHARE = 10.0, 0.01  # between checkpoints: at most this often, and this share of the time


def shortfall(result: Score) -> float:
    """Each point of success lost counts as much as 5 mm of error."""
    return result.final_error_m + 0.5 * (1 - result.success)


class Learning:
    """Every rank goes through it in step. Only the first is given the run."""

    def __init__(self, settings: TrainSettings, task: TaskGraphs) -> None:
        self.settings = settings
        self.learner, stages = build_stages(share_of(settings), task)
        self.plan = [(stage, progress) for stage in stages for progress in stage.schedule]
        count, period = len(self.plan), math.ceil(len(self.plan) / settings.checkpoints)
        # The warm start's result stays in the running, so that Genesis can only improve on it.
        warmed = sum(stage.engine == "fused" for stage, _ in self.plan)
        periodic = (done for done in range(period, count, period) if not 0 < warmed - done < period / 2)
        self._scored, self._early = {*periodic, warmed, count} - {0}, {round(x * count) for x in _EARLY_SHARES}

        steps = ranks() * sum(stage.batch_size for stage, _ in self.plan)
        affordable = _VALIDATION_SHARE * steps / (len(self._scored) * stages[0].env.episode_steps)
        episodes = min(max(int(affordable), _LEAST_EPISODES), _MOST_EPISODES)
        self._validation = Env(task, episodes, settings.model_copy(update={"engine": "fused"}))
        self.curriculum = Curriculum(settings.curriculum)
        self.progress = Progress(run_id=uuid.uuid4().hex[:16], ranks=ranks())
        self._next_point_at = time.monotonic() + _POINT_PERIOD_S

    @property
    def step(self) -> int:
        return sum(self.progress.steps.values())

    @property
    def finished(self) -> bool:
        return self.progress.iterations == len(self.plan)

    def _update(self, **changes: Any) -> None:
        self.progress = self.progress.model_copy(update=changes)

    def inherit(self, tensors: Mapping[str, NDArray[np.float32]]) -> None:
        self.learner.restore({name: torch.tensor(values) for name, values in tensors.items()})
        self.curriculum = Curriculum(self.settings.curriculum, int(tensors["level"][0]) if "level" in tensors else 0)

    def load_point(self, progress: Progress, state: Mapping[str, Tensor], source: Path) -> None:
        self.progress = progress
        self.curriculum = Curriculum(self.settings.curriculum, progress.level, progress.recent)
        try:
            self.learner.load_state(within(state, "learner"))
            if progress.iterations:
                self.plan[progress.iterations - 1][0].env.load_snapshot(within(state, "env"))
        except (LookupError, RuntimeError) as error:
            raise AlulaError(
                f"{source / POINT} does not fit the run's settings or this version of Alula ({error}). "
                f"To build on a checkpoint: start_from={source}"
            ) from None

    def save_point(self, directory: Path | None, log: MetricsLog | None = None) -> None:
        started, done = time.monotonic(), self.progress.iterations
        if state := {f"learner.{name}": tensor for name, tensor in self.learner.state().items()}:
            if done:
                state |= {f"env.{name}": tensor for name, tensor in self.plan[done - 1][0].env.snapshot().items()}
            states = gathered_states(state)
            if directory:
                self._update(level=self.curriculum.index, recent=tuple(self.curriculum.recent))
                self._update(log_bytes=log.secured() if log else {})
                save_point(directory / POINT, self.progress, states)
        self._next_point_at = started + max(_POINT_PERIOD_S, (time.monotonic() - started) / _POINT_SHARE)

    def learn(
        self, run: Run | None, interrupted: threading.Event, also_log: Callable[[Mapping[str, Any]], None]
    ) -> None:
        """To the end of the plan, or of the iteration in which `interrupted` is set."""
        with ExitStack() as stack:
            log = MetricsLog(run.directory, self.progress.log_bytes, self.step) if run else None
            if log:
                stack.callback(log.close)
            show = stack.enter_context(progress_bar("Training", len(self.plan)))
            if run and not self.step:
                self.save(run)
            stop, started, cpu_started = False, time.perf_counter(), time.process_time()
            while not (self.finished or stop):
                engine = self.plan[self.progress.iterations][0].engine
                metrics, stop, point_due = self._iterate(interrupted)
                done = self.progress.iterations
                if done in self._scored:
                    self._require_same_weights()
                    metrics |= self.validate(run, "final" if self.finished else None) if run else {}
                elif run and done in self._early:
                    self.save(run)
                seconds, now, cpu_now = self.progress.seconds, time.perf_counter(), time.process_time()
                self._update(
                    seconds=seconds | {engine: seconds[engine] + now - started},
                    cpu_s=self.progress.cpu_s + cpu_now - cpu_started,
                )
                started, cpu_started = now, cpu_now
                if log:
                    row = {"step": self.step, "engine": engine, "learn_s": sum(self.progress.seconds.values())}
                    log.add(row | metrics)
                    also_log(row | metrics)
                if stop or point_due or done in self._scored:
                    self.save_point(run.directory if run else None, log)
                show(done, f"{engine}  {self._note()}")

    def _iterate(self, interrupted: threading.Event) -> tuple[dict[str, float], bool, bool]:
        """The metrics, and whether any rank wants to stop or to save a resume point."""
        done, steps = self.progress.iterations, self.progress.steps
        stage, progress = self.plan[done]
        if not done or stage.env is not self.plan[done - 1][0].env:
            self._begin_episodes(stage.env, done + 1)
        # Genesis remembers contacts where we cannot save them. Cleared here, they are the same after a resume.
        if isinstance(stage.env.engine, GenesisEngine):
            stage.env.engine.place(torch.arange(stage.env.num_envs, device=stage.env.device))
        metrics = stage.iterate(progress)
        metrics, (stop, point_due) = pooled(metrics, interrupted.is_set(), time.monotonic() > self._next_point_at)
        if not all(map(math.isfinite, metrics.values())):
            raise CheckFailedError(f"Training diverged. Lower {self.settings.rate_keys}; earlier checkpoints are kept.")
        self._update(
            iterations=done + 1, steps=steps | {stage.engine: steps[stage.engine] + ranks() * stage.batch_size}
        )
        if self.curriculum.promotes(metrics.get("train/episodes", 0), metrics.get("train/success", 0)):
            self._begin_episodes(stage.env, done + 1)
        level = {"curriculum/level": self.curriculum.index} if self.curriculum.levels else {}
        return metrics | level, stop, point_due

    def _begin_episodes(self, env: Env, iteration: int) -> None:
        env.set_level(self.curriculum.level)
        env.reset((self.settings.seed, TRAINING, iteration, rank()))
        env.stagger()

    def _require_same_weights(self) -> None:
        if ranks() > 1:
            weights = b"".join(x.cpu().numpy().tobytes() for x in self.learner.policy().state_dict().values())
            if len(set(gathered(hashlib.sha256(weights).digest()))) > 1:
                raise CheckFailedError(
                    "The processes' weights have drifted apart. Give them one kind of processor and one installation."
                )

    def _note(self) -> str:
        level = f"level {self.curriculum.index}  " * bool(self.curriculum.levels)
        if not (best := self.progress.best):
            return level
        return f"{level}best: success {best.score.success:.3f}, error {1e3 * best.score.final_error_m:.1f} mm"

    def save(self, run: Run, name: str | None = None) -> str:
        name = name or f"step_{self.step:010d}"
        tensors = {key: tensor.cpu().numpy() for key, tensor in self.learner.tensors().items()}
        run.save(name, tensors | {"level": np.array([self.curriculum.index], np.float32)})
        return name

    def validate(self, run: Run, name: str | None) -> dict[str, float]:
        """Save a checkpoint, and again as the best if it is."""
        result = score(self.learner.policy(), self._validation, (self.settings.seed, VALIDATION))
        name, best = self.save(run, name), self.progress.best
        if not best or shortfall(result) <= shortfall(best.score):
            self.save(run, "best")
            self._update(best=Best(checkpoint=name, step=self.step, score=result))
        measures = {f"validation/{name}": value for name, value in result.measures.items()}
        return {"validation/success": result.success, "validation/final_error_m": result.final_error_m} | measures

    def rewind(self, run: Run) -> None:
        """Remove what was saved after the resume point."""
        best = self.progress.best
        if best:
            run.save("best", run.tensors(best.checkpoint))
        for path in (run.directory / "checkpoints").glob("*.safetensors"):
            later = path.stem.startswith("step_") and path.stem > f"step_{self.step:010d}"
            if later or (path.stem == "final" and not self.finished) or (path.stem == "best" and not best):
                path.unlink()
