"""Alula's environment for rsl_rl, and its policies for `alula compile`."""

import copy
import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from rsl_rl.env import VecEnv
from rsl_rl.modules.distribution import SquashedGaussianDistribution
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch import Tensor, nn

from alula.errors import AlulaError
from alula.sim.env import Env, make_env
from alula.train.foreign_policy import Actor, Floats, Scaling, write_policy
from alula.train.guests import CustomLearner
from alula.train.settings import TrainSettings

OBS_GROUPS = {"actor": ["policy"], "critic": ["policy", "privileged"]}


class RslRlEnv(VecEnv):  # type: ignore[misc]
    """Takes an `env`, or the arguments of `make_env`.

    SAC needs `final_observations=True`; `log=False` leaves out episode totals.
    """

    def __init__(self, num_envs: int = 2048, *, log: bool = True, env: Env | None = None, **settings: Any) -> None:
        self.env, self.cfg, self._log = env or make_env(num_envs, **settings), settings, log
        self.num_envs, self.num_actions, self.device = self.env.num_envs, self.env.action_size, self.env.device
        self.max_episode_length = self.env.episode_steps

    def _groups(self, observation: Tensor, privileged: Tensor) -> TensorDict:
        return TensorDict({"policy": observation, "privileged": privileged}, [self.num_envs])

    @property
    def episode_length_buf(self) -> Tensor:
        return self.env.state()["steps"][:, 0].long()

    @episode_length_buf.setter
    def episode_length_buf(self, steps: Tensor) -> None:
        """For `init_at_random_ep_len`: each episode has only as long left as it would after that many steps."""
        self.env.end_by(self.episode_length_buf + self.max_episode_length - steps)

    def get_observations(self) -> TensorDict:
        return self._groups(self.env.ports["observation"], self.env.ports["privileged"])

    def step(self, actions: Tensor) -> tuple[TensorDict, Tensor, Tensor, dict[str, Any]]:
        _, reward, done, info = self.env.step(actions)
        extras: dict[str, Any] = {"time_outs": info["time_outs"]}
        if "final_observation" in info:
            extras["final_obs"] = self._groups(info["final_observation"], info["final_privileged"])
        if self._log and done.any():
            extras["log"] = {f"/episode/{name}": values for name, values in self.env.finished_episodes().items()}
        return self.get_observations(), reward, done, extras


def export_policy(runner: Any, path: str | Path) -> Path:
    """Write the actor of a runner on an `RslRlEnv` to a new ONNX file."""
    return write_policy(path, runner.env.env, _actor_of(runner))


def _actor_of(runner: Any) -> Actor:
    actor = runner.alg.get_policy()
    if actor.is_recurrent or list(actor.obs_groups) != OBS_GROUPS["actor"]:
        raise AlulaError(
            f"Only a feed-forward actor that sees the group 'policy' alone can fly. Train with obs_groups={OBS_GROUPS}."
        )
    layers: list[Any] = list(actor.mlp) if isinstance(actor.mlp, nn.Sequential) else [actor.mlp]
    if isinstance(layers[-1], nn.Unflatten):  # the head gives the means, and then the deviations
        head, count = copy.deepcopy(layers[-2]), runner.env.num_actions
        head.weight, head.bias, head.out_features = (
            nn.Parameter(head.weight[:count]),
            nn.Parameter(head.bias[:count]),
            count,
        )
        layers[-2:] = [head]
    layers += [nn.Tanh()] * isinstance(actor.distribution, SquashedGaussianDistribution)
    scaling, normaliser = Scaling(), actor.obs_normalizer
    if actor.obs_normalization:
        scaling = Scaling(normaliser.mean.numpy(force=True), normaliser.std.numpy(force=True) + normaliser.eps)

    def act(observations: Floats) -> Floats:
        groups = TensorDict({"policy": torch.from_numpy(observations)}, [len(observations)], runner.device)
        return actor(groups).numpy(force=True)

    return Actor(layers, scaling, act)


class RslRlLearner(CustomLearner):
    """`learner=rsl_rl`."""

    def __init__(self, env: Env, settings: TrainSettings) -> None:
        recipe, network = settings.rsl_rl, settings.network
        model = {
            "class_name": "MLPModel",
            "activation": network.activation,
            "obs_normalization": network.normalise_observations,
        }
        noise = {"class_name": "GaussianDistribution", "init_std": recipe.initial_std}
        config = {
            "num_steps_per_env": recipe.horizon,
            "check_for_nan": False,  # the trainer does
            "obs_groups": dict(OBS_GROUPS),
            "actor": model | {"hidden_dims": list(network.actor), "distribution_cfg": noise},
            "critic": model | {"hidden_dims": list(network.critic)},
            "algorithm": {
                "class_name": "PPO",
                "num_learning_epochs": recipe.epochs,
                "num_mini_batches": recipe.minibatches,
                "gamma": recipe.gamma,
                "lam": recipe.gae_lambda,
                "clip_param": recipe.clip,
                "entropy_coef": recipe.entropy_bonus,
                "learning_rate": recipe.learning_rate,
                "desired_kl": recipe.target_kl,
                "use_clipped_value_loss": recipe.value_clip is not None,
            },
        }
        with redirect_stdout(io.StringIO()):  # it prints its networks
            self.runner = OnPolicyRunner(RslRlEnv(env=env, log=False), config, device=env.device.type)
        self._losses: dict[str, float] = {}
        self.runner.iteration_callbacks.append(lambda _runner, _index, losses, _stats: self._losses.update(losses))

    def iterate(self, env: Env, progress: float) -> dict[str, float]:
        self.runner.env.env, ppo = env, self.runner.alg
        self.runner.learn(1)
        with torch.inference_mode():  # it reports neither of the two figures that need this ratio
            ppo.actor(ppo.storage.observations[-1], stochastic_output=True)
            log_ratio = ppo.actor.get_output_log_prob(ppo.storage.actions[-1]) - ppo.storage.actions_log_prob[-1, :, 0]
            excess = log_ratio.clamp(max=10.0).expm1()
        return {
            "train/loss/policy": self._losses["surrogate"],
            "train/loss/value": self._losses["value"] / 2,
            "train/entropy": -self._losses["entropy"],
            "train/approx_kl": (excess - log_ratio).mean().item(),
            "train/clip_fraction": (excess.abs() > ppo.clip_param).float().mean().item(),
            "train/learning_rate": ppo.learning_rate,
        }

    def actor(self) -> Actor:
        return _actor_of(self.runner)

    def state_dict(self) -> dict[str, Any]:
        return self.runner.alg.save()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.runner.alg.load(state, None, strict=True)
