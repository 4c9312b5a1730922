"""Learners that bring their own networks: a user's class, rsl_rl and Stable-Baselines3."""

import inspect
import json
import random
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.sim.env import Env
from alula.sim.settings import RunSettings
from alula.sim.task_code import blame, run_script
from alula.train.foreign_policy import Actor, Scaling, policy_of
from alula.train.metrics import episode_metrics
from alula.train.network import Policy
from alula.train.ranks import ranks
from alula.train.settings import TrainSettings

__all__ = ["Actor", "CustomLearner", "Host", "Scaling", "WatchedEnv", "guest_class"]

_BUILT_IN = {"rsl_rl": "alula.train.for_rsl_rl:RslRlLearner", "sb3": "alula.train.for_sb3:Sb3Learner"}


class CustomLearner(ABC):
    """Subclass this, and train with `learner=FILE.py:CLASS`."""

    @abstractmethod
    def __init__(self, env: Env, settings: TrainSettings) -> None: ...

    @abstractmethod
    def iterate(self, env: Env, progress: float) -> Mapping[str, float]:
        """Take `horizon` steps in `env`, learn, and give metrics. `progress` runs from 0 to 1 over the training.

        Since the last call, `env` may have been reset, or replaced by one on another engine.
        """

    @abstractmethod
    def actor(self) -> Actor: ...

    def state_dict(self) -> dict[str, Any]:
        """For a run to resume: tensors, arrays, numbers and text, in any nest of dicts and lists."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        raise AlulaError(f"{type(self).__name__} has a state_dict, but no load_state_dict.")


class WatchedEnv(Env):
    """It counts steps and keeps the totals of episodes, so that every guest logs them alike."""

    def __init__(self, task: TaskGraphs, num_envs: int, settings: RunSettings) -> None:
        super().__init__(task, num_envs, settings, final_observations=True)
        self.ended: list[Tensor] = []  # one for each step

    def advance(self, actions: Tensor) -> None:
        super().advance(actions)
        self.ended.append(self.ports["episode"][self.ports["done"][:, 0]])


def _blamed(settings: TrainSettings) -> AbstractContextManager[None]:
    """Whatever goes wrong in a guest becomes one message, at the user's file and line if it has one."""
    source = settings.learner.rpartition(":")[0]

    def is_users(path: Path) -> bool:
        if source.endswith(".py"):
            return path.parent == Path(source).parent
        return bool(source) and source.partition(".")[0] in (*path.parts, path.stem)

    return blame(is_users, lambda: f"learner={settings.learner}", advice=lambda _: "")


def guest_class(settings: TrainSettings) -> type[CustomLearner]:
    """This runs the user's file. Nothing but training calls it."""
    if ranks() > 1:
        raise AlulaError(f"learner={settings.learner} runs in one process. Start it without torchrun.")
    if not settings.imports_learner:
        return resolve_name(_BUILT_IN[settings.learner])
    source, _, name = settings.learner.rpartition(":")
    with _blamed(settings):
        kind = getattr(run_script(Path(source))[0] if source.endswith(".py") else import_module(source), name, None)
    if not (inspect.isclass(kind) and issubclass(kind, CustomLearner)):
        raise AlulaError(f"{source} has no class {name} that derives from alula.train.guests.CustomLearner.")
    if missing := sorted(kind.__abstractmethods__):
        raise AlulaError(f"learner={settings.learner} must define {' and '.join(missing)}.")
    return kind


class Host:
    """Makes a guest a `Learner`."""

    def __init__(self, kind: type[CustomLearner], env: Env, settings: TrainSettings) -> None:
        self.env, self.settings, self.iterations = env, settings, 0
        self._seed()
        with _blamed(settings):
            self.guest = kind(env, settings)
        self.policy()  # one that cannot be stored is refused before it trains

    def _seed(self) -> None:
        """Guests draw from the global generators. Seeded anew for each iteration, these need no saving."""
        seed = int(np.random.SeedSequence([self.settings.seed, self.iterations]).generate_state(1)[0])
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(seed)

    def iterate(self, env: Env, progress: float) -> dict[str, float]:
        assert isinstance(env, WatchedEnv)
        self.iterations += 1
        self._seed()
        env.ended.clear()
        with _blamed(self.settings):
            given = self.guest.iterate(env, progress)
        try:
            metrics = {str(key): torch.as_tensor(value).double().item() for key, value in (given or {}).items()}
        except (AttributeError, TypeError, ValueError, RuntimeError):
            raise AlulaError(f"learner={self.settings.learner}: iterate must return a dict of numbers.") from None
        if clashes := metrics.keys() & {"step", "engine"}:
            raise AlulaError(f"learner={self.settings.learner}: the metric '{min(clashes)}' is Alula's. Rename yours.")
        if len(env.ended) != (horizon := self.settings.recipe.horizon):
            raise AlulaError(
                f"learner={self.settings.learner} took {len(env.ended)} steps in an iteration, "
                f"but {self.settings.section}.horizon is {horizon}. The run's count of steps depends on it."
            )
        return metrics | episode_metrics(torch.cat(env.ended), env.task)

    def policy(self) -> Policy:
        with _blamed(self.settings):
            actor = self.guest.actor()
            if not isinstance(actor, Actor):
                raise AlulaError(f"learner={self.settings.learner}: actor must return an alula.train.guests.Actor.")
            policy = policy_of(actor, self.env)
        if policy.depth > 1 and policy.activation != self.settings.network.activation:
            raise AlulaError(f"A run records its actor's activation. Add network.activation={policy.activation}.")
        return policy

    def tensors(self) -> dict[str, Tensor]:
        return self.policy().state_dict(prefix="policy.")

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        assert not tensors, "the settings refuse start_from"

    def state(self) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        with _blamed(self.settings):
            if not (state := self.guest.state_dict()):
                return {}
            outline = json.dumps([self.iterations, _packed(state, tensors)])
        return tensors | {"outline": torch.frombuffer(bytearray(outline.encode()), dtype=torch.uint8)}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        self.iterations, outline = json.loads(state["outline"].numpy().tobytes())
        with _blamed(self.settings):
            self.guest.load_state_dict(_unpacked(outline, state))


def _packed(value: Any, tensors: dict[str, Tensor]) -> Any:
    """As JSON, with its arrays moved to `tensors`: a run holds no pickle."""
    if isinstance(value, Tensor | np.ndarray | np.generic):
        tensors[name := str(len(tensors))] = torch.as_tensor(value).detach().to("cpu", copy=True).contiguous()
        return {"tensor" if isinstance(value, Tensor) else "array": name}
    if isinstance(value, Mapping):
        return {"dict": [_packed(item, tensors) for item in value.items()]}
    if isinstance(value, list | tuple):
        return {"list" if isinstance(value, list) else "tuple": [_packed(item, tensors) for item in value]}
    return value


def _unpacked(value: Any, tensors: Mapping[str, Tensor]) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind in ("tensor", "array"):
        return tensors[content].clone() if kind == "tensor" else tensors[content].numpy().copy()
    return {"dict": dict, "list": list, "tuple": tuple}[kind](_unpacked(item, tensors) for item in content)
