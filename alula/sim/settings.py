"""The settings of an environment."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from alula.control.actions import ActionKind
from alula.control.observation import ObservationKind
from alula.errors import AlulaError, suggest
from alula.schema import Schema
from alula.vehicle import World

MAX_ENVS = 2**20


class RunSettings(Schema):
    """Where and in what world episodes run. A trained policy can be scored under other values of these."""

    engine: Literal["genesis", "fused"] = "genesis"
    device: Literal["cpu", "cuda"] = "cpu"
    kernels: Literal["auto", "tvm", "torch", "torch_compiled"] = "auto"  # TVM on a CPU, compiled torch on a GPU
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    episode_s: Annotated[float, Field(ge=1, le=600)] = 5.0
    world: World = World()
    level: dict[str, float] = Field(default={})  # departures from the task's own

    @model_validator(mode="after")
    def _check_kernels(self) -> Self:
        if (self.device, self.kernels) == ("cuda", "tvm"):
            raise ValueError("kernels=tvm runs only on device=cpu; leave kernels out")
        return self


class EnvSettings(RunSettings):
    task: str = "goto"
    vehicle: str = "crazyflie"
    preset: tuple[str, ...] = ()  # a record: their values are in the other fields
    track: str | None = None  # for a race: a name or a file
    observation: ObservationKind = "precise"
    actions: ActionKind = "rates"
    control_dt: Annotated[float, Field(ge=0.001, le=0.1)] = 0.02
    sim_dt: Annotated[float, Field(ge=0.0005, le=0.01)] = 0.004
    ground_starts: Annotated[float, Field(ge=0, le=1)] = 0.1
    motor_lag_s: Annotated[float, Field(gt=0, le=1)] | None = None  # replaces the vehicle's

    @model_validator(mode="after")
    def _check_periods(self) -> Self:
        ticks = max(round(self.control_dt / self.sim_dt), 1)
        if abs(ticks * self.sim_dt - self.control_dt) > 1e-4 * self.control_dt:
            raise ValueError(
                f"control_dt={self.control_dt:g} must be a whole multiple of sim_dt={self.sim_dt:g}; "
                f"try control_dt={ticks * self.sim_dt:g}"
            )
        return self


def chosen_level(real: Mapping[str, float], changes: Mapping[str, float]) -> dict[str, float]:
    for name in changes.keys() - real.keys():
        advice = suggest(name, list(real)) if real else "It has none."
        raise AlulaError(f"'{name}' is not among the numbers of this task's level. {advice}")
    return {**real, **changes}
