"""A trial is one run for a worker to make. Both it and its outcome are plain JSON."""

from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.schema import Schema
from alula.sim.settings import EnvSettings, chosen_level
from alula.sim.tasks import trace_task
from alula.train.inherit import inherited
from alula.train.settings import TrainSettings, resolve_training
from alula.train.stored_settings import dotted, nested
from alula.train.wandb_log import check_wandb
from alula.vehicle import Craft

_YARDSTICK = ("episode_s", "world", "level")  # these change what a score means


class Trial(Schema):
    format_version: Literal[1] = 1
    settings: dict[str, Any]  # resolved, so that later defaults do not change it
    directory: str  # which relative paths among them start from
    yardstick: dict[str, Any] = Field(default={})  # other settings to score it under


class Outcome(Schema):
    format_version: Literal[1] = 1
    error: str | None = None
    shortfall_m: float | None = None  # the best checkpoint's final error, and 5 mm for each point of lost success
    summary: dict[str, Any] = Field(default={})  # the run's, with the score by the yardstick


class Places:
    """Where a pool keeps things."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @cached_property
    def queue(self) -> Path:
        """A file for each trial without an outcome. Its worker holds a lock on it."""
        return self.directory / "queue"

    def run(self, name: str) -> Path:
        return self.directory / "runs" / name

    def trial(self, name: str) -> Path:
        return self.directory / "trials" / f"{name}.json"

    def outcome(self, name: str) -> Path:
        return self.directory / "trials" / f"{name}.outcome.json"

    def log(self, name: str) -> Path:
        return self.directory / "trials" / f"{name}.log"

    def worker(self, name: str) -> Path:
        """Written once it is ready for trials."""
        return self.directory / "workers" / f"{name}.ready"


class Planner:
    """Turns settings into trials, and refuses what a run would refuse, short of building its simulator."""

    def __init__(self) -> None:
        self._tasks: dict[str, TaskGraphs] = {}

    def _traced(self, settings: TrainSettings, vehicle: Craft) -> TaskGraphs:
        key = settings.model_dump_json(include=set(EnvSettings.model_fields) - {"seed"})
        if key not in self._tasks:
            self._tasks = dict(list(self._tasks.items())[-255:]) | {key: trace_task(settings, vehicle)}
        return self._tasks[key]

    def trial(self, choices: Mapping[str, Any], varied: Collection[str] = ()) -> Trial:
        """Trials are scored alike only if each is scored without those of the `varied` keys that change the task."""
        settings, vehicle = resolve_training(choices)
        if settings.render:
            raise AlulaError("Trials are not rendered. Add render=false, and give the best one to `alula render`.")
        check_wandb(settings)
        task = self._traced(settings, vehicle)
        for level in settings.curriculum.levels:
            chosen_level(task.level, level.level)
        if settings.start_from:
            inherited(settings.start_from, task, settings.network)

        yardstick, uneven = {}, tuple(f"{key}." for key in varied if key.split(".")[0] in _YARDSTICK)
        if uneven:
            plain = {key: value for key, value in dotted(choices).items() if not f"{key}.".startswith(uneven)}
            common, vehicle = resolve_training(nested(plain))
            level_there = self._traced(common, vehicle).level
            if (common.episode_s, common.world, level_there) != (settings.episode_s, settings.world, task.level):
                yardstick = common.model_dump(mode="json", include=set(_YARDSTICK)) | {"level": dict(level_there)}
        return Trial(settings=settings.model_dump(mode="json"), directory=str(Path.cwd()), yardstick=yardstick)
