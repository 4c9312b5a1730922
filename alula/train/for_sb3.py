"""Alula's environment for Stable-Baselines3, and its policies for `alula compile`."""

import math
import sys
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import TD3Policy
from torch import nn

from alula.errors import AlulaError
from alula.sim.env import Env, make_env
from alula.train.for_gymnasium import Array, Info, spaces_of, step_arrays
from alula.train.foreign_policy import ACTIVATIONS, Actor, Floats, Scaling, write_policy
from alula.train.guests import CustomLearner
from alula.train.settings import TrainSettings


class Sb3Env(VecEnv):
    """Takes an `env`, or the arguments of `make_env`. All rows share this object, and so its attributes."""

    render_mode = None

    def __init__(self, num_envs: int = 256, *, env: Env | None = None, **settings: Any) -> None:
        self.env = env or make_env(num_envs, **settings | {"final_observations": True})
        super().__init__(self.env.num_envs, *spaces_of(self.env))

    def reset(self) -> Array:
        observation = self.env.reset(self._seeds[0])
        self._reset_seeds()
        self._reset_options()
        return observation.cpu().numpy()

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[Info]]:
        observation, final, reward, terminated, truncated, success = step_arrays(self.env, self._actions)
        done, infos = terminated | truncated, [{"TimeLimit.truncated": cut} for cut in truncated.tolist()]
        for row in np.flatnonzero(done):
            infos[row] |= {"terminal_observation": final[row], "is_success": bool(success[row])}
        return observation, reward, done, infos

    def close(self) -> None:
        """It holds nothing but memory."""

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._require_all(indices)
        setattr(self, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list[Any]:
        """Calls a method of `env` once, as in `env_method("set_level", {"pace": 0.5})`."""
        self._require_all(indices)
        return [getattr(self.env, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(
        self, wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _require_all(self, indices: VecEnvIndices) -> None:
        if len(set(self._get_indices(indices))) != self.num_envs:
            raise AlulaError("All rows share one environment, so a change cannot be made to only some of them.")


def export_policy(model: BaseAlgorithm, path: str | Path) -> Path:
    """Write the actor of a model on an `Sb3Env`, with its `VecNormalize` if it has one, to a new ONNX file."""
    adapter = getattr(model.env, "unwrapped", None)
    if not isinstance(adapter, Sb3Env):
        raise AlulaError("The model's environment must be an Sb3Env, which knows the task. Use model.set_env.")
    return write_policy(path, adapter.env, _actor_of(model))


def _actor_of(model: BaseAlgorithm) -> Actor:
    policy, normaliser = model.policy, model.get_vec_normalize_env()
    if isinstance(policy, ActorCriticPolicy):
        layers = [*policy.mlp_extractor.policy_net, policy.action_net, *[nn.Tanh()] * policy.squash_output]
    elif isinstance(policy, SACPolicy):
        layers = [*policy.actor.latent_pi, policy.actor.mu, nn.Tanh()]
    elif isinstance(policy, TD3Policy):
        layers = list(policy.actor.mu)
    else:
        raise AlulaError(f"Cannot export a {type(policy).__name__}. Use the MlpPolicy of PPO, A2C, SAC, TD3 or DDPG.")
    scaling = Scaling()
    if normaliser and normaliser.norm_obs:
        moments: Any = normaliser.obs_rms
        scaling = Scaling(moments.mean, np.sqrt(moments.var + normaliser.epsilon), normaliser.clip_obs)

    def act(observations: Floats) -> Floats:
        return model.predict(
            normaliser.normalize_obs(observations) if normaliser else observations, deterministic=True
        )[0]

    return Actor(layers, scaling, act)


class _Running(Sb3Env):
    """Each call of `learn` begins with a reset, but here it is the trainer that starts episodes."""

    def reset(self) -> Array:
        return self.env.ports["observation"].cpu().numpy()


class Sb3Learner(CustomLearner):
    """`learner=sb3`."""

    def __init__(self, env: Env, settings: TrainSettings) -> None:
        recipe, network = settings.sb3, settings.network
        self.recipe, self.adapter, self.progress = recipe, _Running(env=env), 0.0
        self.normalised = VecNormalize(
            self.adapter, True, network.normalise_observations, recipe.normalise_rewards, gamma=recipe.gamma
        )
        self.model = PPO(
            "MlpPolicy",
            self.normalised,
            learning_rate=lambda _: recipe.learning_rate * (1 - self.progress),
            n_steps=recipe.horizon,
            batch_size=-(-recipe.batch_size // recipe.minibatches),
            n_epochs=recipe.epochs,
            gamma=recipe.gamma,
            gae_lambda=recipe.gae_lambda,
            clip_range=recipe.clip,
            clip_range_vf=recipe.value_clip,
            ent_coef=recipe.entropy_bonus,
            policy_kwargs={
                "net_arch": {"pi": list(network.actor), "vf": list(network.critic)},
                "activation_fn": next(kind for kind, name in ACTIVATIONS.items() if name == network.activation),
                "log_std_init": math.log(recipe.initial_std),
            },
            device=env.device,
        )
        self.model.set_logger(Logger(None, []))  # its own would make a folder

    def iterate(self, env: Env, progress: float) -> dict[str, float]:
        self.adapter.env, self.progress = env, progress
        logged = self.model.learn(self.recipe.batch_size, log_interval=sys.maxsize).logger.name_to_value
        return {
            "train/loss/policy": logged["train/policy_gradient_loss"],
            "train/loss/value": logged["train/value_loss"] / 2,
            "train/entropy": -logged["train/entropy_loss"],
            **{key: logged[key] for key in ("train/approx_kl", "train/clip_fraction", "train/learning_rate")},
        }

    def actor(self) -> Actor:
        return _actor_of(self.model)

    def _moments(self) -> dict[str, dict[str, Any]]:
        return {name: vars(value) for name, value in vars(self.normalised).items() if name.endswith("_rms")}

    def state_dict(self) -> dict[str, Any]:
        return {"model": self.model.get_parameters(), "moments": self._moments()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.model.set_parameters(state["model"])
        for name, moments in self._moments().items():
            moments.update(state["moments"][name])
