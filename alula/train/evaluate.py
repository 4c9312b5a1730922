"""Score a run's checkpoint or a compiled module, from its stored graphs alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.firmware_bridge.manifest import is_module
from alula.firmware_bridge.module import load_module
from alula.schema import merged
from alula.sim.env import Env
from alula.sim.settings import RunSettings
from alula.terminal import waiting
from alula.train.network import Policy
from alula.train.options import Envs
from alula.train.run import Run
from alula.train.score import SCORING, Score, on_arrays, score, torch_threads


class EvalSettings(RunSettings):
    episodes: Envs = 2048
    checkpoint: str = "best"


class Evaluation(Score):
    checkpoint: str
    scored_in: str


def evaluate(path: Path, choices: Mapping[str, Any]) -> Evaluation:
    def settings_for(task: TaskGraphs, stored: Mapping[str, Any]) -> EvalSettings:
        return EvalSettings.parse(
            merged({"world": dict(task.world), "episode_s": task.episode_s}, stored, choices), "Settings"
        )

    if not path.exists():
        raise AlulaError(f"{path} does not exist. Give the directory of a run or of a module.")
    if is_module(path):
        module = load_module(path)
        task, checkpoint = module.task(), module.manifest.checkpoint or "best"
        settings = settings_for(task, {"checkpoint": checkpoint})
        if settings.checkpoint != checkpoint:
            raise AlulaError(f"A module holds one checkpoint, here '{checkpoint}'. To score another, give the run.")
        policy = on_arrays(module.policy)
    else:
        run = Run(path)
        task = run.task
        settings = settings_for(task, run.record.model_dump(include={"engine", "seed", "episodes"}))
        policy = Policy.stored(run, settings.checkpoint)

    with waiting(f"Scoring checkpoint '{settings.checkpoint}' on {settings.episodes:,} episodes"), torch_threads(1):
        env = Env(task, settings.episodes, settings)
        result = score(policy.to(env.device) if isinstance(policy, Policy) else policy, env, (settings.seed, SCORING))
    return Evaluation(**dict(result), checkpoint=settings.checkpoint, scored_in=settings.engine)
