"""The settings of a training run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from alula.errors import AlulaError
from alula.schema import Schema
from alula.sim.registry import resolve, with_configs
from alula.sim.settings import EnvSettings
from alula.train.options import BpttSettings, Count, Envs, NetworkSettings, PpoSettings, Share, Unit
from alula.vehicle import Vehicle, World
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
    learner: Literal["ppo", "bptt"] = "ppo"  # on the fused engine; in Genesis it is always PPO
    start_from: str | None = None  # a run, or one of its checkpoint files
    steps: Count | None = None  # over all stages; without it, the learner's
    warm_start: bool = True
    genesis_share: Share | None = None  # of the steps, after a warm start; without it, the learner's
    widen: Annotated[float, Field(ge=0, le=1.6)] = 1.5  # training's ranges, relative to the world's
    stress_share: Annotated[float, Field(ge=0, le=0.6)] = 0.3  # training's; it is what gives a policy its margins
    threads: Annotated[int, Field(ge=1, le=1024)] = 1  # for torch; more pays only for networks wider than about 128
    checkpoints: Annotated[int, Field(ge=1, le=1000)] = 10
    episodes: Envs = 2048  # for the final score
    check_vehicle: bool = True
    render: bool = False  # a video goes into the run when it ends
    wandb: WandbSettings = WandbSettings()
    network: NetworkSettings = NetworkSettings()
    ppo: PpoSettings = PpoSettings()
    bptt: BpttSettings = BpttSettings()
    curriculum: CurriculumSettings = CurriculumSettings()

    @property
    def training_world(self) -> World:
        return self.world.widened(self.widen).model_copy(update={"stress_share": self.stress_share})


def resolve_training(choices: Mapping[str, Any]) -> tuple[TrainSettings, Vehicle]:
    (settings, vehicle), stated = resolve(TrainSettings, choices), with_configs(choices)
    only_genesis = settings.engine == "genesis" and not settings.warm_start
    if only_genesis and stated.get("learner") == "bptt":
        raise AlulaError("learner=bptt differentiates the fused engine, so it cannot go with warm_start=false.")
    # A task's choice of BPTT is made for a CPU, where its adjoint is one kernel.
    if "learner" not in stated and (only_genesis or settings.device == "cuda" or "ppo" in stated):
        settings = settings.model_copy(update={"learner": "ppo"})
    if settings.check_vehicle and (found := doubts(vehicle)):
        raise AlulaError(f"{settings.vehicle}: {' '.join(found)} If the file is right, add check_vehicle=false.")
    return settings, vehicle
