"""The settings of SAC and TD3, and of the learners that other people wrote."""

from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from alula.schema import Schema
from alula.train.options import MAX_BATCH, Count, Envs, Positive, Share, Unit

MAX_BUFFER, MAX_MINIBATCH = 2**24, 2**20


class Recipe(Schema):
    """An iteration takes `horizon` steps in each environment."""

    steps: Count = 5_000_000
    genesis_share: Share = 0.04
    num_envs: Envs = 512
    horizon: Count = 24

    @property
    def batch_size(self) -> int:
        return self.num_envs * self.horizon

    @model_validator(mode="after")
    def _check_batch(self) -> Self:
        if self.batch_size > MAX_BATCH:
            raise ValueError(f"num_envs x horizon must be at most {MAX_BATCH:,}")
        return self


class OffPolicySettings(Recipe):
    steps: Count = 2_500_000
    horizon: Count = 16
    updates: Annotated[int, Field(ge=1, le=100_000)] = 12  # of the critics, in an iteration
    minibatch: Annotated[int, Field(ge=1, le=MAX_MINIBATCH)] = 512
    buffer: Annotated[int, Field(ge=1, le=MAX_BUFFER)] = 131_072  # transitions
    gamma: Unit = 0.96
    n_step: Annotated[int, Field(ge=1, le=64)] = 6  # rewards summed before a critic's estimate takes over
    tau: Share = 0.3  # how far the target critics follow in an update
    policy_delay: Count = 2  # updates of the critics for each of the actor
    smoothing: Annotated[float, Field(ge=0)] = 0.2  # the actor's penalty on changing its mind from step to step
    softness: Annotated[float, Field(ge=0)] = 0.01  # and on the size of its actions, which lowers its gains
    normalise_rewards: bool = False
    normalise_values: bool = False
    learning_rate: Positive = 2e-3
    muon_rate: Annotated[float, Field(ge=0)] = 0.02
    averaging: Annotated[float, Field(ge=1)] = 8.0
    initial_std: Annotated[float, Field(gt=0, le=0.45)] = 0.4  # no action in -1..1 has more entropy than 0.48 gives
    final_std: Annotated[float, Field(gt=0, le=0.45)] = 0.08

    @model_validator(mode="after")
    def _check_buffer(self) -> Self:
        if self.buffer < self.batch_size:
            raise ValueError(f"buffer must hold at least one iteration's num_envs x horizon, {self.batch_size:,}")
        return self


class SacSettings(OffPolicySettings):
    initial_alpha: Positive = 0.003
    alpha_rate: Annotated[float, Field(ge=0, le=1)] = 0.02  # 0 keeps the temperature fixed


class Td3Settings(OffPolicySettings):
    target_std: Annotated[float, Field(ge=0)] = 0.05  # of the noise that smooths a target's action


class LibraryPpoSettings(Recipe):
    epochs: Count = 2
    minibatches: Count = 8
    gamma: Unit = 0.97
    gae_lambda: Unit = 0.95
    clip: Positive = 0.2
    entropy_bonus: Annotated[float, Field(ge=0)] = 0.002
    learning_rate: Positive = 1e-3
    initial_std: Positive = 0.4
    value_clip: Positive | None = None

    @model_validator(mode="after")
    def _check_minibatches(self) -> Self:
        if self.batch_size < 2 * self.minibatches:
            raise ValueError("num_envs x horizon must be at least twice minibatches")
        return self


class RslRlSettings(LibraryPpoSettings):
    target_kl: Positive = 0.02  # steers the learning rate

    @model_validator(mode="after")
    def _check_value_clip(self) -> Self:
        if self.value_clip not in (None, self.clip):
            raise ValueError(f"rsl_rl clips values as it does the policy, so value_clip can only be {self.clip:g}")
        return self


class Sb3Settings(LibraryPpoSettings):
    steps: Count = 4_000_000
    minibatches: Count = 6
    gamma: Unit = 0.96
    entropy_bonus: Annotated[float, Field(ge=0)] = 0.0
    learning_rate: Positive = 2e-3
    normalise_rewards: bool = True


class CustomSettings(Recipe):
    options: dict[str, JsonValue] = Field(default={})  # the class's own
