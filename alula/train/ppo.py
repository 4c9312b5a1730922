"""Proximal policy optimisation: collect a rollout, estimate advantages, and take clipped gradient steps."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from alula.sim.env import Env
from alula.train.agent import Agent
from alula.train.critic import RewardScale, value_slopes
from alula.train.gru import GruActor
from alula.train.metrics import episode_metrics
from alula.train.optimiser import Optimiser
from alula.train.options import PpoSettings
from alula.train.ranks import averaged_over_ranks
from alula.train.stateful import Stateful
from alula.train.unrolled import Unrolled, bound_slope, unroll

_CRITIC_MINIBATCHES, _CRITIC_RATE_SCALE = 4, 3.0


class Rollout(NamedTuple):
    """Each is [horizon, environments, ...]."""

    inputs: Tensor  # raw observation and privileged values, with one more step at the end
    actions: Tensor
    log_probs: Tensor
    rewards: Tensor
    dones: Tensor
    time_outs: Tensor
    episodes: Tensor  # the columns of `Totals`
    memory: Tensor  # the actor's, before the first step alone


class Samples(NamedTuple):
    """A row for each step of each environment, with all of one step before the next."""

    inputs: Tensor  # normalised
    actions: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor  # in the critic's units
    values: Tensor  # what the critic expected
    dones: Tensor
    memory: Tensor  # a row for each environment


def log_prob(z: Tensor, log_std: Tensor) -> Tensor:
    """Of Gaussian actions that lie `z` deviations from their mean, up to a constant."""
    return (z * z).sum(-1).mul_(-0.5).sub_(log_std.sum())


def advantages(rewards: Tensor, values: Tensor, dones: Tensor, time_outs: Tensor, gamma: float, lam: float) -> Tensor:
    """Generalised advantage estimation. `values` has one more step than the rest."""
    # A time-out is no failure: the flight would have gone on, and been worth about what it was a step earlier.
    onward = torch.where(dones, values[:-1] * time_outs, values[1:])
    result = rewards + gamma * onward - values[:-1]
    rows, decays = result.unbind(), (~dones * (gamma * lam)).unbind()
    for step in reversed(range(len(rows) - 1)):
        rows[step].addcmul_(decays[step], rows[step + 1])
    return result


class Ppo(Stateful):
    kept = ("optimiser", "rate_scale", "reward_scale", "memory")

    def __init__(self, agent: Agent, settings: PpoSettings) -> None:
        self.agent, self.settings, self.observations = agent, settings, agent.model.actor.input_size
        self.model, self.grad, self.normaliser = agent.model, agent.grad, agent.normaliser
        self.generator = agent.generator
        self.model.log_std.fill_(math.log(settings.initial_std))
        self.optimiser = Optimiser(self.model.flat, settings.learning_rate, settings.muon_rate, self.model.networks)
        self.rate_scale = 1.0
        self.remembers = isinstance(self.model.actor, GruActor)
        self._unrolled: dict[tuple[int, int], Unrolled] = {}
        self._fit_to(settings.num_envs)

    def _fit_to(self, num_envs: int) -> None:
        self._pilot = unroll(self.model.actor, 1, num_envs)
        self.memory = self._pilot.memory
        self.reward_scale = RewardScale(num_envs, self.settings.gamma, self.model.flat.device.type)

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        self._fit_to(len(state["memory"]))
        super().load_state(state)

    @torch.inference_mode()
    def iterate(self, env: Env, progress: float) -> dict[str, float]:
        """One rollout and its updates. `progress` runs from 0 to 1 over the whole training."""
        settings = self.settings
        ceiling = settings.initial_std * (settings.final_std / settings.initial_std) ** progress
        self.model.log_std.clamp_(max=math.log(ceiling))
        if settings.schedule == "anneal":
            self.rate_scale = 1 - progress

        rollout = self.collect(env)
        samples = self.prepare(rollout)
        for _ in range(settings.epochs):
            for minibatch in self.minibatches(samples, settings.minibatches):
                log_ratio, value_error = self.gradient(minibatch)
                self.optimiser.step(self.grad.flat, self.rate_scale)
        self.agent.average.flat.lerp_(self.model.flat, 1 / settings.averaging)
        self.normaliser.update(rollout.inputs[-1])

        metrics = self.measure(minibatch, log_ratio, value_error) | episode_metrics(
            rollout.episodes[rollout.dones], env.task
        )
        if settings.schedule == "adaptive":
            excess = averaged_over_ranks(log_ratio.new_tensor(metrics["train/approx_kl"])).item() / settings.target_kl
            self.rate_scale *= 1 / 1.5 if excess > 2 else 1.5 if excess < 0.5 else 1.0
            self.rate_scale = min(max(self.rate_scale, 0.01), 3.0)
        return metrics

    @torch.inference_mode()
    def fit_critic(self, env: Env, progress: float) -> dict[str, float]:
        """The same for the critic alone, while the actor flies as the policy, with the least noise."""
        for name, tensor in self.model.actor.tensors().items():
            tensor.copy_(self.agent.average.actor.tensors()[name])
        self.model.log_std.fill_(math.log(self.settings.final_std))
        rollout = self.collect(env)
        samples = self.prepare(rollout)
        self.grad.flat.zero_()
        for minibatch in self.minibatches(samples, _CRITIC_MINIBATCHES):
            value_error = self.critic_gradient(minibatch)
            for layer in self.grad.actor.layers if self.model.trunk else ():  # only the head is the critic's own
                torch._foreach_zero_(list(layer))
            self.optimiser.step(self.grad.flat, _CRITIC_RATE_SCALE * (1 - progress))
        metrics = episode_metrics(rollout.episodes[rollout.dones], env.task)
        return metrics | {"train/loss/value": value_error.square().mean().item() / 2}

    def minibatches(self, samples: Samples, count: int) -> Iterator[Samples]:
        """An actor with a memory needs each environment's steps together."""
        *by_step, memory = samples
        rows, device = len(samples.inputs), memory.device
        order = torch.randperm(len(memory) if self.remembers else rows, generator=self.generator, device=device)
        for chosen in order.split(max(len(order) // count, 1))[:count]:
            if self.remembers:
                steps = (torch.arange(0, rows, len(memory), device=device)[:, None] + chosen).flatten()
                yield Samples._make([*(values.index_select(0, steps) for values in by_step), memory[chosen]])
            else:
                yield Samples._make([*(values.index_select(0, chosen) for values in by_step), memory])

    def collect(self, env: Env) -> Rollout:
        if env.num_envs != len(self.memory):
            self._fit_to(env.num_envs)
        pilot, memory = self._pilot, self.memory.clone()
        horizon, ports, log_std = self.settings.horizon, env.ports, self.model.log_std
        z = torch.randn(horizon, env.num_envs, env.action_size, generator=self.generator, device=env.device)
        actions = z * log_std.exp()
        inputs = z.new_empty(horizon + 1, env.num_envs, len(self.normaliser.mean))
        outcomes = [ports[name] for name in ("reward", "done", "time_outs", "episode")]
        records = [port.new_empty(horizon, *port.shape) for port in outcomes]
        mean, std = self.normaliser.mean[: self.observations], self.normaliser.std[: self.observations]

        seen, normalised = (ports["observation"], ports["privileged"]), pilot.inputs[0]
        for row, action, *record in zip(inputs, actions, *records, strict=False):
            torch.cat(seen, 1, out=row)
            torch.sub(seen[0], mean, out=normalised).div_(std)
            env.advance(action.add_(pilot.act(0)))
            pilot.forget(0, ports["done"])
            torch._foreach_copy_(record, outcomes)
        torch.cat(seen, 1, out=inputs[-1])
        rewards, dones, time_outs, episodes = (record.squeeze(2) for record in records)
        return Rollout(inputs, actions, log_prob(z, log_std), rewards, dones, time_outs, episodes, memory)

    def prepare(self, rollout: Rollout) -> Samples:
        settings, critic, unit = self.settings, self.model.critic, self.agent.returns
        inputs = (rollout.inputs - self.normaliser.mean).div_(self.normaliser.std)
        values = critic(inputs.flatten(0, 1)[:, : critic.input_size]).mean(1).view(inputs.shape[:2])
        values = values.mul_(unit.std).add_(unit.mean)
        rewards = (
            self.reward_scale.scaled(rollout.rewards, rollout.dones) if settings.normalise_rewards else rollout.rewards
        )
        gains = advantages(rewards, values, rollout.dones, rollout.time_outs, settings.gamma, settings.gae_lambda)
        returns = gains + values[:-1]
        if settings.normalise_values or self.model.trunk:  # or the actor's gradient would drown the critic's
            self.agent.rescale_critic(returns)
        returns, values = ((x - unit.mean).div_(unit.std) for x in (returns, values[:-1]))
        gains = (gains - gains.mean()) / (gains.std() + 1e-8)
        by_step = inputs[:-1], rollout.actions, rollout.log_probs, gains, returns, values, rollout.dones
        return Samples._make([*(x.flatten(0, 1) for x in by_step), rollout.memory])

    def gradient(self, batch: Samples) -> tuple[Tensor, Tensor]:
        """Fill `self.grad` with the gradient of the mean over the batch of

        -min(ratio * advantage, clipped ratio * advantage) - entropy_bonus * entropy
        + the critic's loss + the penalty on means out of bounds
        """
        model, observations = self.model, batch.inputs[:, : self.observations]
        if model.trunk and self.grad.trunk:
            mean, values = model.trunk(observations).tensor_split([len(model.log_std)], 1)
            (log_ratio, by_mean), (value_error, by_values) = self._by_mean(batch, mean), self._by_values(batch, values)
            model.trunk.backward(observations, torch.cat([by_mean, by_values], 1), into=self.grad.trunk)
            return log_ratio, value_error
        if self.remembers:
            log_ratio = self._gradient_through_time(batch, observations)
        else:
            log_ratio, by_mean = self._by_mean(batch, model.actor(observations))
            model.actor.backward(observations, by_mean, into=self.grad.actor)
        return log_ratio, self.critic_gradient(batch)

    def _gradient_through_time(self, batch: Samples, observations: Tensor) -> Tensor:
        steps, rows = shape = len(observations) // len(batch.memory), len(batch.memory)
        if shape not in self._unrolled:
            self._unrolled[shape] = unroll(self.model.actor, steps, rows)
        actor, means = self._unrolled[shape], []
        actor.inputs.copy_(observations.unflatten(0, shape))
        actor.memory.copy_(batch.memory)
        for step, done in enumerate(batch.dones.view(*shape, 1)):
            means.append(actor.act(step))
            actor.forget(step, done)
        log_ratio, by_mean = self._by_mean(batch, torch.cat(means))
        actor.by_actions.copy_(by_mean.unflatten(0, shape))
        for step in reversed(range(steps)):
            actor.back(step)
        actor.gradient(into=self.grad.actor)
        return log_ratio

    def _by_mean(self, batch: Samples, mean: Tensor) -> tuple[Tensor, Tensor]:
        """The log of the ratio, and the gradient by `mean`. That by `log_std` goes to `self.grad`."""
        log_std, share, clip = self.model.log_std, 1 / len(mean), self.settings.clip
        precision = log_std.neg().exp_()
        z = mean.neg().add_(batch.actions).mul_(precision)  # in the memory order of `mean`
        log_ratio = log_prob(z, log_std).sub_(batch.log_probs)
        ratio = log_ratio.clamp(max=10.0).exp_()

        surrogate = ratio * batch.advantages
        unclipped = surrogate <= ratio.clamp(1 - clip, 1 + clip).mul_(batch.advantages)
        by_log_prob = surrogate.mul_(unclipped).mul_(-share)
        by_mean = (z * precision).mul_(by_log_prob[:, None]).add_(bound_slope(mean), alpha=share)
        torch.mv(z.square_().sub_(1).T, by_log_prob, out=self.grad.log_std).sub_(self.settings.entropy_bonus)
        return log_ratio, by_mean

    def _by_values(self, batch: Samples, predicted: Tensor) -> tuple[Tensor, Tensor]:
        """The error of the critic's mean, and the gradient by what it `predicted`."""
        error, slopes = predicted.mean(1) - batch.returns, value_slopes(predicted, batch.returns[:, None])
        if clip := self.settings.value_clip:  # the larger of the plain and the clipped value's losses
            expected = batch.values - batch.returns
            slopes.mul_((error.abs() >= error.clamp(expected - clip, expected + clip).abs())[:, None])
        return error, slopes.div_(len(slopes))

    def critic_gradient(self, batch: Samples) -> Tensor:
        inputs = batch.inputs[:, : self.model.critic.input_size]
        value_error, by_values = self._by_values(batch, self.model.critic(inputs))
        self.model.critic.backward(inputs, by_values, into=self.grad.critic)
        return value_error

    def measure(self, batch: Samples, log_ratio: Tensor, value_error: Tensor) -> dict[str, float]:
        """On the last minibatch, where the policy is farthest from the one that acted."""
        ratio, clip = log_ratio.clamp(max=10.0).exp(), self.settings.clip
        clipped = ratio.clamp(1 - clip, 1 + clip)
        return {
            "train/loss/policy": -torch.minimum(ratio * batch.advantages, clipped * batch.advantages).mean().item(),
            "train/loss/value": value_error.square().mean().item() / 2,
            "train/entropy": (self.model.log_std + math.log(math.tau * math.e) / 2).sum().item(),
            "train/approx_kl": (ratio - 1 - log_ratio).mean().item(),
            "train/clip_fraction": (ratio != clipped).sum().item() / len(ratio),
            "train/learning_rate": self.settings.learning_rate * self.rate_scale,
        }
