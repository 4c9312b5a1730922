"""CPU seconds to 95% success on goto_plain: our SAC and TD3 beside Stable-Baselines3's, on one thread.

Both get the same environment, 64 x 64 networks, normalised inputs, n-step returns and the privileged critic. Only
learning is timed: now and then the clock stops, and the policy is scored on 512 episodes.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import stable_baselines3 as sb3
import torch
from common import heading, row
from gymnasium.spaces import Box
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnvWrapper, VecNormalize

import alula
from alula.sim.tasks import trace_task
from alula.train.for_sb3 import Sb3Env
from alula.train.score import SCORING, score, torch_threads
from alula.train.settings import resolve_training
from alula.train.stages import build_stages

TARGET = 0.95
PLAIN = {"task": "goto_plain", "engine": "fused"}
_SHARED = {
    "num_envs": 256,
    "train_freq": 4,
    "gradient_steps": 8,
    "batch_size": 512,
    "buffer_size": 65_536,
    "learning_rate": 4e-3,
    "gamma": 0.93,
    "tau": 0.3,
    "n_steps": 4,
}
TUNED = {
    "sac": _SHARED | {"ent_coef": "auto_0.003"},
    "td3": _SHARED
    | {
        "std": 0.5,
        "target_policy_noise": 0.05,
        "policy_delay": 4,
        "learning_rate": 2e-3,
        "tau": 0.5,
        "batch_size": 256,
    },
}

# After each piece of learning: the samples so far, and a way to get the policy.
Learning = Iterator[tuple[int, Callable[[], Callable]]]


class WithPrivileged(VecEnvWrapper):
    """SB3 shows its actor and its critic one observation. This appends the critic's values to it."""

    def __init__(self, venv: Sb3Env) -> None:
        self.rows = venv.env
        size = venv.env.observation_size + venv.env.ports["privileged"].shape[1]
        super().__init__(venv, Box(-np.inf, np.inf, (size,)))

    def reset(self):
        observation = self.venv.reset()
        self.rows.stagger()
        return np.hstack([observation, self.rows.ports["privileged"].numpy()])

    def step_wait(self):
        observation, reward, done, infos = self.venv.step_wait()
        final = self.rows.ports["final_privileged"].numpy()
        for index in np.flatnonzero(done):
            infos[index]["terminal_observation"] = np.hstack([infos[index]["terminal_observation"], final[index]])
        return np.hstack([observation, self.rows.ports["privileged"].numpy()]), reward, done, infos


class FirstColumns(BaseFeaturesExtractor):
    """And this hides them from the actor."""

    def forward(self, observations):
        return observations[:, : self.features_dim]


class BatchNoise(ActionNoise):
    """SB3's own noise loops over the environments in Python."""

    def __init__(self, std: float, shape: tuple[int, int]) -> None:
        self.std, self.shape = std, shape

    def reset(self, indices=None):
        pass

    def __call__(self):
        return np.random.normal(0, self.std, self.shape)


def ours(name: str, seed: int) -> Learning:
    settings, vehicle = resolve_training(PLAIN | {"learner": name, "seed": seed})
    learner, (stage,) = build_stages(settings, trace_task(settings, vehicle))
    stage.env.stagger()
    yield 0, learner.policy
    for done, progress in enumerate(stage.schedule, start=1):
        stage.iterate(progress)
        yield done * stage.batch_size, learner.policy


def theirs(name: str, seed: int, changes: dict | None = None) -> Learning:
    recipe, kind = TUNED[name] | (changes or {}), getattr(sb3, name.upper())
    adapter = Sb3Env(recipe.pop("num_envs"), seed=seed, **PLAIN)
    size, std = adapter.env.observation_size, recipe.pop("std", 0)
    env = VecNormalize(WithPrivileged(adapter), norm_reward=recipe.pop("norm_reward", False), gamma=recipe["gamma"])

    class Asymmetric(kind.policy_aliases["MlpPolicy"]):
        def make_actor(self, features_extractor=None):
            return super().make_actor(FirstColumns(self.observation_space, size))

    stretch = adapter.num_envs * recipe["train_freq"]
    model = kind(Asymmetric, env, policy_kwargs={"net_arch": [64, 64]}, seed=seed, device="cpu", **recipe)
    model.set_logger(Logger(None, []))

    def policy():
        mean, deviation = (torch.tensor(x[:size]).float() for x in (env.obs_rms.mean, np.sqrt(env.obs_rms.var + 1e-8)))
        return lambda seen: model.policy._predict(((seen - mean) / deviation).clamp(-10, 10), deterministic=True)

    callback = model._setup_learn(10**9)[1]
    noise = BatchNoise(std, (adapter.num_envs, adapter.env.action_size)) if std else None
    yield 0, policy
    while True:  # the body of `learn`
        model.collect_rollouts(env, callback, model.train_freq, model.replay_buffer, noise, stretch)
        model.train(model.gradient_steps, model.batch_size)
        yield model.num_timesteps, policy


def race(learning: Learning, seed: int, cap_s: float) -> tuple[float, int]:
    """CPU seconds and samples. The seconds are infinite if it had not arrived by `cap_s`."""
    env, (samples, _) = alula.make_env(512, **PLAIN), next(learning)  # neither side's set-up is timed
    seconds, due_s, started = 0.0, 0.0, time.process_time()
    for samples, policy in learning:
        seconds += time.process_time() - started
        if seconds >= due_s:
            if score(policy(), env, (seed, SCORING)).success >= TARGET:
                return seconds, samples
            due_s = seconds + max(0.1, 0.03 * seconds)
        if seconds > cap_s:
            break
        started = time.process_time()
    return math.inf, samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(5)))
    parser.add_argument("--cap", type=float, default=30.0, help="CPU seconds after which a run is given up")
    options = parser.parse_args()

    heading(["Learner", "Median CPU seconds", "Each seed", "Median samples", "Against ours"])
    with torch_threads(1):
        for name in TUNED:
            baseline = None
            for label, learning in (("Alula", ours), ("Stable-Baselines3, tuned,", theirs)):
                results = [race(learning(name, seed), seed, options.cap) for seed in options.seeds]
                seconds, samples = zip(*results, strict=True)
                median = statistics.median(seconds)
                baseline = baseline or median
                ratio = f"{median / baseline:.1f} x" if median < math.inf else f"over {options.cap / baseline:.1f} x"
                each = ", ".join(f"{value:.2f}" for value in seconds)
                row(f"{label} {name.upper()}", f"{median:.2f}", each, f"{statistics.median(samples):,.0f}", ratio)


if __name__ == "__main__":
    main()
