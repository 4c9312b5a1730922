"""The settings of a training run."""

import os
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from alula.errors import AlulaError, require_extra, suggest
from alula.schema import Schema
from alula.sim.registry import read_preset, resolve, with_configs
from alula.sim.settings import EnvSettings
from alula.train.catalogue import CUSTOM, LEARNERS
from alula.train.options import BpttSettings, Count, Envs, NetworkSettings, PpoSettings, Share, Unit
from alula.train.recipes import CustomSettings, Recipe, RslRlSettings, SacSettings, Sb3Settings, Td3Settings
from alula.vehicle import Craft, Vehicle, World
from alula.vehicle.plausibility import doubts


class Level(Schema):
    bar: Unit  # the success that clears it
    level: dict[str, float] = Field(default={})  # departures from the real task


class CurriculumSettings(Schema):
    enabled: bool = True
    window: Count = 256  # episodes
    levels: Annotated[tuple[Level, ...], Field(max_length=1000)] = ()


class WandbSettings(Schema):
    mode: Literal["disabled", "offline", "online"] = "disabled"
    project: str = "alula"
    entity: str | None = None
    group: str | None = None


class TrainSettings(EnvSettings):
    learner: str = "ppo"  # one of `LEARNERS`, or a user's class
    start_from: str | None = None  # a run, or one of its checkpoint files
    steps: Count | None = None  # over all stages; without it, the learner's
    warm_start: bool = True
    genesis_share: Share | None = None  # of the steps, after a warm start; without it, the learner's
    widen: Annotated[float, Field(ge=0, le=1.6)] = 1.5  # training's ranges, relative to the world's
    stress_share: Annotated[float, Field(ge=0, le=0.6)] = 0.3  # training's; it is what gives a policy its margins
    imbalance: Annotated[float, Field(ge=0, le=0.6)] = 0.0  # training's least spread of thrust between the rotors
    threads: Annotated[int, Field(ge=1, le=1024)] = 1  # for torch; more pays only for networks wider than about 128
    checkpoints: Annotated[int, Field(ge=1, le=1000)] = 10
    episodes: Envs = 2048  # for the final score
    check_vehicle: bool = True
    render: bool = False  # a video goes into the run when it ends
    wandb: WandbSettings = WandbSettings()
    network: NetworkSettings = NetworkSettings()
    ppo: PpoSettings = PpoSettings()
    bptt: BpttSettings = BpttSettings()
    sac: SacSettings = SacSettings()
    td3: Td3Settings = Td3Settings()
    rsl_rl: RslRlSettings = RslRlSettings()
    sb3: Sb3Settings = Sb3Settings()
    custom: CustomSettings = CustomSettings()
    curriculum: CurriculumSettings = CurriculumSettings()

    @field_validator("learner")
    @classmethod
    def _check_learner(cls, learner: str) -> str:
        names, (source, _, kind) = [name for name in LEARNERS if name != CUSTOM], learner.rpartition(":")
        if source and kind.isidentifier():
            return learner
        if (name := learner.lower().replace("-", "_")) not in names:
            raise ValueError(f"there is no '{learner}'. {suggest(name, names)} Or name a class, as in mine.py:Mine")
        return name

    @property
    def imports_learner(self) -> bool:
        """Training with these settings runs a user's class."""
        return self.learner not in LEARNERS

    @property
    def section(self) -> str:
        """The key that the learner's own settings lie under."""
        return CUSTOM if self.imports_learner else self.learner

    @property
    def is_foreign(self) -> bool:
        return self.imports_learner or bool(LEARNERS[self.learner].library)

    @property
    def recipe(self) -> PpoSettings | BpttSettings | Recipe:
        return getattr(self, self.section)

    @property
    def rate_keys(self) -> str:
        """What to lower when training diverges."""
        keys = [f"{self.section}.{key}" for key in ("learning_rate", "muon_rate") if hasattr(self.recipe, key)]
        return " and ".join(keys) or "your learner's rate"

    @property
    def training_world(self) -> World:
        world = self.world.widened(self.widen)
        uneven = max(world.rotor_thrust_spread, self.imbalance)
        return world.model_copy(update={"stress_share": self.stress_share, "rotor_thrust_spread": uneven})


def resolve_training(choices: Mapping[str, Any]) -> tuple[TrainSettings, Craft]:
    (settings, vehicle), stated = resolve(TrainSettings, choices), with_configs(choices)
    settings = settings.model_copy(update={"learner": _located(_chosen_learner(settings, stated))})
    _require_honoured(settings, stated)
    if settings.learner == "sac" and "imbalance" not in stated:  # with it, SAC's policies recover late from a throw
        settings = settings.model_copy(update={"imbalance": 0.0})
    if settings.check_vehicle and isinstance(vehicle, Vehicle) and (found := doubts(vehicle)):
        raise AlulaError(f"{settings.vehicle}: {' '.join(found)} If the file is right, add check_vehicle=false.")
    return settings, vehicle


def _chosen_learner(settings: TrainSettings, stated: Mapping[str, Any]) -> str:
    """The one that the user named, or the one that their settings are for, or the task's."""
    only_genesis = settings.engine == "genesis" and not settings.warm_start
    if "learner" in stated:
        if only_genesis and settings.learner == "bptt":
            raise AlulaError("learner=bptt differentiates the fused engine, so it cannot go with warm_start=false.")
        return settings.learner
    if "ppo" in stated:
        return "ppo"
    sections = [name for name in LEARNERS if name in stated]
    if sections and settings.section not in sections and "bptt" not in sections:
        if len(sections) > 1 or sections == [CUSTOM]:
            raise AlulaError(f"These settings are for {' and '.join(sections)}. Choose one with learner=.")
        return sections[0]
    # A task's choice of BPTT is made for a CPU, where its adjoint is one kernel.
    return "ppo" if settings.learner == "bptt" and (only_genesis or settings.device == "cuda") else settings.learner


def _located(learner: str) -> str:
    """As it is found from any directory. Nothing is imported."""
    if learner in LEARNERS:
        entry = LEARNERS[learner]
        if entry.library:
            require_extra(entry.library, entry.extra, f"learner={learner}")
        return learner
    source, _, name = learner.rpartition(":")
    if source.endswith(".py"):
        path = os.path.expanduser(source)  # noqa: PTH111  # never raises
        if not os.path.isfile(path):  # noqa: PTH113  # nor does this
            raise AlulaError(f"learner={learner}: there is no file {source}.")
        return f"{Path(path).resolve()}:{name}"
    package = source.partition(".")[0]
    if package not in sys.modules and not (package.isidentifier() and find_spec(package)):
        raise AlulaError(f"learner={learner}: no module '{package}' is installed. For a file, write FILE.py:{name}.")
    return learner


def _require_honoured(settings: TrainSettings, stated: Mapping[str, Any]) -> None:
    """An option or a preset that would do nothing is a mistake. Other learners' plain settings may lie unused."""
    learner, honoured = settings.learner, LEARNERS[settings.section].options
    for key in dict.fromkeys(key for entry in LEARNERS.values() for key in entry.options if key not in honoured):
        section, name = key.split(".")
        values, own = getattr(settings, section), f"{settings.section}.{name}"
        if getattr(values, name) == type(values).model_fields[name].default or name not in stated.get(section, {}):
            continue
        if own not in honoured:
            able = [other for other, entry in LEARNERS.items() if key in entry.options and other != CUSTOM]
            raise AlulaError(f"learner={learner} has no use for {key}. Leave it out, or choose {' or '.join(able)}.")
        if name not in stated.get(settings.section, {}):
            raise AlulaError(f"learner={learner} does not read {key}. Set {own} instead.")
    used = {settings.section, "ppo"} if learner == "bptt" else {settings.section}
    for preset in settings.preset:
        if (keys := read_preset(preset).keys()) and keys <= LEARNERS.keys() - used:
            raise AlulaError(f"The preset {preset} is for {' and '.join(keys)}, and not for learner={learner}.")
    if settings.start_from and settings.is_foreign:
        raise AlulaError(f"learner={learner} makes its own networks, so it cannot take start_from.")
