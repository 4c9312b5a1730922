"""Score a run's checkpoint or a compiled module, from its stored graphs alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.firmware_bridge.manifest import is_module
from alula.firmware_bridge.module import load_module
from alula.schema import merged
from alula.sim.env import Env, require_machine
from alula.sim.settings import RunSettings
from alula.terminal import waiting
from alula.train.intervals import CONFIDENCE, Interval, intervals_of
from alula.train.network import Policy
from alula.train.options import Envs
from alula.train.run import Run
from alula.train.score import SCORING, Score, fly_episodes, on_arrays, torch_threads


class EvalSettings(RunSettings):
    episodes: Envs = 2048
    checkpoint: str = "best"


class Evaluation(Score):
    checkpoint: str
    scored_in: str
    confidence: float = CONFIDENCE
    intervals: dict[str, Interval | None]  # of the figures and the measures; a mean of one episode has none
    settings: EvalSettings


@dataclass(frozen=True)
class Subject:
    """A stored policy, and where it is to fly."""

    task: TaskGraphs
    settings: EvalSettings
    policy: Callable[[Tensor], Tensor]


def open_subject(path: Path, choices: Mapping[str, Any]) -> Subject:
    def settings_for(task: TaskGraphs, stored: Mapping[str, Any]) -> EvalSettings:
        own = {"world": dict(task.world), "episode_s": task.episode_s}
        settings = EvalSettings.parse(merged(own, stored, choices), "Settings")
        require_machine(settings)
        return settings

    if not path.exists():
        raise AlulaError(f"{path} does not exist. Give the directory of a run or of a module.")
    if is_module(path):
        module = load_module(path)
        task, checkpoint = module.task(), module.manifest.checkpoint or "best"
        settings = settings_for(task, {"checkpoint": checkpoint})
        if settings.checkpoint != checkpoint:
            raise AlulaError(f"A module holds one checkpoint, here '{checkpoint}'. For another, give the run.")
        return Subject(task, settings, on_arrays(module.policy))
    run = Run(path)
    settings = settings_for(run.task, run.record.model_dump(include={"engine", "seed", "episodes"}))
    return Subject(run.task, settings, Policy.stored(run, settings.checkpoint).to(settings.device))


def evaluate(path: Path, choices: Mapping[str, Any]) -> Evaluation:
    subject = open_subject(path, choices)
    settings = subject.settings
    with waiting(f"Scoring checkpoint '{settings.checkpoint}' on {settings.episodes:,} episodes"), torch_threads(1):
        totals = fly_episodes(subject.policy, Env(subject.task, settings.episodes, settings), (settings.seed, SCORING))
    return Evaluation(
        **dict(Score.of(totals)),
        checkpoint=settings.checkpoint,
        scored_in=settings.engine,
        intervals=intervals_of(totals),
        settings=settings,
    )
