"""Who learns, on which engine, and for how long."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from torch import Tensor

from alula.control.task_graphs import TaskGraphs
from alula.sim.env import Env
from alula.train.agent import Agent
from alula.train.bptt import Bptt
from alula.train.guests import Host, WatchedEnv, guest_class
from alula.train.network import Policy
from alula.train.ppo import Ppo
from alula.train.recipes import Recipe
from alula.train.sac import Sac
from alula.train.settings import TrainSettings
from alula.train.stateful import Stateful
from alula.train.td3 import Td3

_CRITIC_SHARE = 0.04  # of the steps: between BPTT and Genesis, PPO's critic has to learn what the policy is worth


class Learner(Protocol):
    """All that a trainer needs, besides each stage's `iterate`. It may reset a stage's `env` between iterations."""

    def policy(self) -> Policy: ...

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds."""

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Begin from a checkpoint of another run."""

    def state(self) -> dict[str, Tensor]:
        """All that it needs to go on, but for the environments. It is empty if this learner cannot."""

    def load_state(self, state: Mapping[str, Tensor]) -> None: ...


@dataclass(frozen=True)
class Stage:
    engine: str
    env: Env
    iterate: Callable[[float], dict[str, float]]
    batch_size: int
    steps: int
    progress: tuple[float, float] = (0.0, 1.0)  # the stretch of its learner's schedule

    @property
    def schedule(self) -> list[float]:
        """The progress at each iteration."""
        count, (first, last) = math.ceil(self.steps / self.batch_size), self.progress
        return [first + (last - first) * index / count for index in range(count)]


class _Team(Stateful):
    """PPO and perhaps BPTT, which work on one agent."""

    def __init__(self, agent: Agent, ppo: Ppo, bptt: Bptt | None = None) -> None:
        self.agent, self.ppo, self.bptt = agent, ppo, bptt
        self.kept = ("agent", "ppo", "bptt") if bptt else ("agent", "ppo")

    def policy(self) -> Policy:
        return self.agent.policy()

    def tensors(self) -> dict[str, Tensor]:
        return self.agent.tensors()

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        self.agent.restore(tensors)


def plan_steps(settings: TrainSettings) -> dict[str, int]:
    total = settings.steps or settings.recipe.steps
    if settings.engine == "fused" or not settings.warm_start:
        return {settings.engine: total}
    in_genesis = math.ceil(total * (settings.genesis_share or settings.recipe.genesis_share))
    return {engine: count for engine, count in (("fused", total - in_genesis), ("genesis", in_genesis)) if count}


def build_stages(settings: TrainSettings, task: TaskGraphs) -> tuple[Learner, list[Stage]]:
    steps = plan_steps(settings)
    if settings.learner == "bptt" and "fused" in steps:
        return _bptt_then_ppo(settings, task, steps)

    learner: Learner
    worker: Host | Sac | Td3 | Ppo
    recipe = settings.ppo if settings.learner == "bptt" else settings.recipe
    make = WatchedEnv if settings.is_foreign else partial(Env, final_observations=isinstance(recipe, Recipe))
    guest = guest_class(settings) if settings.is_foreign else None  # a mistake there shows before anything is built
    envs = {engine: make(task, recipe.num_envs, _training_on(engine, settings)) for engine in steps}
    first = next(iter(envs.values()))
    if guest:
        learner = worker = Host(guest, first, settings)
    elif settings.learner == "sac":
        learner = worker = Sac(first, settings.network, settings.sac, settings.seed)
    elif settings.learner == "td3":
        learner = worker = Td3(first, settings.network, settings.td3, settings.seed)
    else:
        agent = Agent(first, settings.network, settings.seed)
        learner = _Team(agent, worker := Ppo(agent, settings.ppo))

    middle = steps.get("fused", 0) / sum(steps.values())
    stretches = {"fused": (0.0, middle), "genesis": (middle, 1.0)}
    return learner, [
        Stage(engine, env, partial(worker.iterate, env), recipe.batch_size, steps[engine], stretches[engine])
        for engine, env in envs.items()
    ]


def _training_on(engine: str, settings: TrainSettings) -> TrainSettings:
    return settings.model_copy(update={"engine": engine, "world": settings.training_world})


def _bptt_then_ppo(settings: TrainSettings, task: TaskGraphs, steps: dict[str, int]) -> tuple[Learner, list[Stage]]:
    env = Env(task, settings.bptt.num_envs, _training_on("fused", settings), differentiable=True)
    agent = Agent(env, settings.network, settings.seed)
    ppo, bptt = Ppo(agent, settings.ppo), Bptt(agent, env, settings.bptt)
    for_critic = round(_CRITIC_SHARE * steps["fused"]) * ("genesis" in steps)
    stages = [Stage("fused", env, bptt.iterate, settings.bptt.batch_size, steps["fused"] - for_critic)]
    if "genesis" in steps:  # PPO joins its schedule near the end, where its noise and its steps are small
        last, end = Env(task, settings.ppo.num_envs, _training_on("genesis", settings)), (1 - settings.bptt.polish, 1.0)
        stages += [
            Stage("fused", env, partial(ppo.fit_critic, env), env.num_envs * settings.ppo.horizon, for_critic),
            Stage("genesis", last, partial(ppo.iterate, last), settings.ppo.batch_size, steps["genesis"], end),
        ]
    return _Team(agent, ppo, bptt), stages
