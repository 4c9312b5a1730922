"""The settings of the networks, of PPO and of BPTT."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from alula.schema import Schema
from alula.sim.settings import MAX_ENVS

Activation = Literal["relu", "elu", "tanh"]
Widths = Annotated[tuple[Annotated[int, Field(ge=1, le=1024)], ...], Field(min_length=1, max_length=8)]
Count = Annotated[int, Field(ge=1)]
Envs = Annotated[int, Field(ge=1, le=MAX_ENVS)]
Positive = Annotated[float, Field(gt=0)]
Unit = Annotated[float, Field(ge=0, le=1)]
Share = Annotated[float, Field(gt=0, le=1)]

MAX_BATCH, MAX_TAPE = 2**24, 2**21


class NetworkSettings(Schema):
    actor: Widths = (64, 64)
    critic: Widths = (64, 64)
    activation: Activation = "relu"
    memory: Annotated[int, Field(ge=0, le=512)] = 0  # the width of a GRU after the actor's hidden layers
    shared_trunk: bool = False  # the critic is a second head on the actor's hidden layers
    quantiles: Annotated[int, Field(ge=1, le=256)] = 1  # more than one makes the critic distributional
    normalise_observations: bool = True

    @model_validator(mode="after")
    def _check_trunk(self) -> Self:
        if self.shared_trunk and self.memory:
            raise ValueError(
                "shared_trunk cannot go with memory: the critic of a GRU policy sees the true state instead"
            )
        return self


class PpoSettings(Schema):
    steps: Count = 8_000_000
    genesis_share: Share = 0.04
    num_envs: Envs = 512
    horizon: Count = 32
    epochs: Count = 1
    minibatches: Count = 16
    gamma: Unit = 0.96
    gae_lambda: Unit = 0.95
    clip: Positive = 0.2
    entropy_bonus: Annotated[float, Field(ge=0)] = 0.001
    value_clip: Positive | None = None  # how far an update may move a value, in the critic's units
    normalise_rewards: bool = False  # by the spread of the discounted return
    normalise_values: bool = False  # the critic predicts returns in units of their spread
    learning_rate: Positive = 1e-3
    muon_rate: Annotated[float, Field(ge=0)] = 0.015  # for the hidden layers' weights; 0 leaves them to Adam
    schedule: Literal["anneal", "adaptive"] = "anneal"
    target_kl: Positive = 0.02  # of the adaptive schedule
    averaging: Annotated[float, Field(ge=1)] = 4.0  # the policy is a running mean over about this many iterations
    initial_std: Positive = 0.5
    final_std: Positive = 0.05  # the learned noise stays under a ceiling that falls to this

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.horizon

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if not 2 * self.minibatches <= self.batch_size <= MAX_BATCH:
            raise ValueError(f"num_envs x horizon must be at least twice minibatches, and at most {MAX_BATCH:,}")
        return self


class BpttSettings(Schema):
    steps: Count = 3_000_000
    genesis_share: Share = 0.025
    num_envs: Envs = 96
    horizon: Count = 32
    decay: Unit = 0.98  # of the gradient, a step
    gradient_cap: Positive = 10.0  # for one environment's action
    learning_rate: Positive = 6e-3
    muon_rate: Annotated[float, Field(ge=0)] = 0.03
    averaging: Annotated[float, Field(ge=1)] = 16.0
    polish: Share = 0.01  # PPO goes on in Genesis as in this last share of its own schedule

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.horizon

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.batch_size > MAX_TAPE:
            raise ValueError(f"num_envs x horizon must be at most {MAX_TAPE:,}")
        return self
