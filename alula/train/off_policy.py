"""What SAC and TD3 share: fly, store, fit two critics to the stored steps, and move the actor up their slope."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor

from alula.sim.env import Env
from alula.train.critic import RewardScale, rescale_heads, value_slopes
from alula.train.metrics import episode_metrics
from alula.train.mlp import Layer, Mlp, flat_layers
from alula.train.network import Normaliser, Policy
from alula.train.optimiser import Optimiser
from alula.train.options import Activation, NetworkSettings
from alula.train.recipes import OffPolicySettings
from alula.train.replay import Replay, Transitions, look_ahead
from alula.train.stateful import Stateful, within

_BOUND, _BOUND_PENALTY = 1.5, 0.01  # on means beyond it, where tanh gives little gradient to come back by
_CATCH_UP_UPDATES = 500  # of new critics, before they may move an inherited actor


class Networks(Stateful):
    """Networks of one shape, as views into one flat tensor: the model, its gradient, and a copy that trails it."""

    kept = ("flat", "trailing_flat", "optimiser")

    def __init__(
        self, count: int, sizes: list[int], activation: Activation, settings: OffPolicySettings, noise: torch.Generator
    ) -> None:
        def build() -> tuple[Tensor, list[Mlp]]:
            flat, layers = flat_layers(list(pairwise(sizes)) * count, 0, noise.device.type)
            depth = len(sizes) - 1
            return flat, [Mlp(layers[start : start + depth], activation) for start in range(0, len(layers), depth)]

        self.flat, self.models = build()
        self.grad_flat, self.grads = build()
        self.trailing_flat, self.trailing = build()
        for model in self.models:
            for weight in model.hidden_weights:
                weight.normal_(0, 1 / math.sqrt(weight.shape[1]), generator=noise)
            model.head.weight.normal_(0, 0.01, generator=noise)
        self.trailing_flat.copy_(self.flat)
        self.optimiser = Optimiser(self.flat, settings.learning_rate, settings.muon_rate, self.models)


class OffPolicy(Stateful, ABC):
    kept: tuple[str, ...] = (
        *("actor", "critics", "normaliser", "returns", "reward_scale", "replay"),
        *("generator", "updates", "actor_from"),
    )
    outputs_per_action = 1
    judges = 1  # the actor follows the least of this many critics

    def __init__(self, env: Env, network: NetworkSettings, settings: OffPolicySettings, seed: int) -> None:
        self.settings, device = settings, env.device.type
        self.observations, self.actions = env.observation_size, env.action_size
        self.inputs = self.observations + env.ports["privileged"].shape[1]
        self.generator = torch.Generator(device).manual_seed(seed)
        actor = [self.observations, *network.actor, self.outputs_per_action * self.actions]
        critic = [self.inputs + self.actions, *network.critic, network.quantiles]
        self.actor = Networks(1, actor, network.activation, settings, self.generator)
        self.critics = Networks(2, critic, network.activation, settings, self.generator)
        self.normaliser = Normaliser(self.inputs, device, network.normalise_observations)
        self.normaliser.update(torch.cat([env.ports["observation"], env.ports["privileged"]], 1))
        self.returns = Normaliser(1, device)  # the critics' unit and zero
        self.reward_scale = RewardScale(env.num_envs, settings.gamma, device)
        self.replay = Replay(settings.buffer, self.observations, self.inputs, self.actions, settings.minibatch, device)
        self.updates = self.actor_from = 0
        self.std = settings.initial_std

    @abstractmethod
    def explore(self, observations: Tensor) -> Tensor:
        """Actions for normalised observations."""

    @abstractmethod
    def later_value(self, pair: Tensor) -> Tensor:
        """Fill in its action, and give what the target critics make of it."""

    @abstractmethod
    def loss_slope(self, output: Tensor, pair: Tensor) -> Tensor:
        """The gradient of each row's actor loss by the actor's output. The pair's action is overwritten."""

    @abstractmethod
    def measure(self, pair: Tensor) -> dict[str, float]: ...

    @torch.inference_mode()
    def iterate(self, env: Env, progress: float) -> dict[str, float]:
        """One stretch of flight and its updates. `progress` runs from 0 to 1 over the whole training."""
        settings, actor, critics, rate_scale = self.settings, self.actor, self.critics, 1 - progress
        self.std = settings.initial_std * (settings.final_std / settings.initial_std) ** progress
        ended = self.collect(env)
        self.replay.scale_by(self.normaliser, 1 / self.reward_scale.moments.std[0])
        for update in range(settings.updates):
            batch = self.replay.sample(self.generator)
            targets = self.targets(batch)
            if settings.normalise_values and not update:
                rescale_heads([mlp.head for mlp in (*critics.models, *critics.trailing)], self.returns, targets)
            predicted = self.critic_gradient(batch.pair, targets)
            critics.optimiser.step(critics.grad_flat, rate_scale)
            critics.trailing_flat.lerp_(critics.flat, settings.tau)
            self.updates += 1
            if self.updates % settings.policy_delay == 0 and self.updates >= self.actor_from:
                self.actor_gradient(batch)
                actor.optimiser.step(actor.grad_flat, rate_scale)
        actor.trailing_flat.lerp_(actor.flat, 1 / settings.averaging)

        values = torch.stack(predicted).mean(2) * self.returns.std + self.returns.mean
        return {
            "train/critic_loss": (values - targets.mean(1)).square().mean().item() / 2,
            "train/q_value": values.mean().item(),
            "train/learning_rate": settings.learning_rate * rate_scale,
            **self.measure(batch.pair),
            **episode_metrics(ended, env.task),
        }

    def collect(self, env: Env) -> Tensor:
        """Fly on, into the replay buffer. Gives the totals of the episodes that ended."""
        settings, ports = self.settings, env.ports
        seen, final = (
            (ports["observation"], ports["privileged"]),
            (ports["final_observation"], ports["final_privileged"]),
        )
        outcomes = [ports[name] for name in ("command", "reward", "done", "time_outs", "episode")]
        records = [port.new_empty(settings.horizon, *port.shape) for port in outcomes]
        inputs, after = seen[0].new_empty(2, settings.horizon, env.num_envs, self.inputs)
        mean, std = self.normaliser.mean[: self.observations], self.normaliser.std[: self.observations]
        for row, next_row, *record in zip(inputs, after, *records, strict=True):
            torch.cat(seen, 1, out=row)
            env.advance(self.explore((seen[0] - mean).div_(std)))
            torch.cat(final, 1, out=next_row)
            torch._foreach_copy_(record, outcomes)

        actions, *flags, episodes = records
        rewards, dones, time_outs = (record.squeeze(2) for record in flags)
        self.replay.add(inputs, actions, after, *look_ahead(rewards, dones, time_outs, settings.gamma, settings.n_step))
        self.normaliser.update(inputs.flatten(0, 1)[-1024:])
        if settings.normalise_rewards:
            self.reward_scale.scaled(rewards, dones)
        return episodes[dones]

    def noise_like(self, values: Tensor) -> Tensor:
        """In the memory order of a network's output."""
        return torch.randn(values.t().shape, generator=self.generator, device=values.device).t()

    def least_value(self, critics: list[Mlp], pair: Tensor) -> Tensor:
        """[rows, quantiles], in returns, from whichever critic expects less."""
        values = critics[0](pair)
        for critic in critics[1:]:
            other = critic(pair)
            values = torch.where(values.sum(1, keepdim=True) <= other.sum(1, keepdim=True), values, other)
        return torch.addcmul(self.returns.mean, values, self.returns.std)

    def targets(self, batch: Transitions) -> Tensor:
        return torch.addcmul(batch.reward, batch.discount, self.later_value(batch.later_pair))

    def critic_gradient(self, pair: Tensor, targets: Tensor) -> list[Tensor]:
        """Fill `critics.grads`, and give each critic's prediction."""
        targets, predictions = (targets - self.returns.mean).div_(self.returns.std), []
        for model, grad in zip(self.critics.models, self.critics.grads, strict=True):
            predictions.append(model(pair))
            model.backward(pair, value_slopes(predictions[-1], targets).div_(len(pair)), into=grad)
        return predictions

    def value_slope(self, pair: Tensor) -> Tensor:
        """The gradient of each row's least value by its action."""
        critics, rows = self.critics.models[: self.judges], len(pair)
        values = [critic(pair) for critic in critics]
        shares = [self.returns.std.expand(rows, 1) / values[0].shape[1]]
        if len(critics) == 2:
            first = shares[0] * (values[0].sum(1, keepdim=True) <= values[1].sum(1, keepdim=True))
            shares = [first, shares[0] - first]
        slope = pair.new_zeros(self.actions, rows)
        for critic, grad, share in zip(critics, self.critics.grads, shares, strict=False):
            deltas = [*grad.scratch(rows), share.expand_as(values[0])]
            critic.carry_back(critic.scratch(rows), deltas)
            slope.addmm_(critic.layers[0].weight[:, self.inputs :].t(), deltas[0].t())
        return slope.t()

    def actor_gradient(self, batch: Transitions) -> None:
        """Fill `actor.grads` with the gradient of the mean over the batch of

        the actor loss + _BOUND_PENALTY * |mean - bounded mean|² / 2
        + smoothing * |mean - next mean|² / 2 + softness * |mean|² / 2

        A reward for smoothness is smaller than the critics' error, so without `smoothing` the motors chatter.
        """
        actor, rows, smoothing = self.actor.models[0], len(batch.pair), self.settings.smoothing
        observations = batch.pair[:, : self.observations]
        if smoothing:
            observations = torch.cat([observations, batch.next_observation])
        output = actor(observations)
        slope = torch.zeros_like(output)
        slope[:rows] = self.loss_slope(output[:rows], batch.pair)
        mean, by_mean = output[:rows, : self.actions], slope[:rows, : self.actions]
        by_mean.add_(mean - mean.clamp(-_BOUND, _BOUND), alpha=_BOUND_PENALTY).add_(mean, alpha=self.settings.softness)
        if smoothing:
            slope[rows:, : self.actions] = by_next = (output[rows:, : self.actions] - mean).mul_(smoothing)
            by_mean.sub_(by_next)
        actor.backward(observations, slope.div_(rows), into=self.actor.grads[0])

    def _means_of(self, actor: Mlp) -> Mlp:
        head = Layer(actor.head.weight[: self.actions], actor.head.bias[: self.actions])
        return Mlp([*actor.layers[:-1], head], actor.activation)

    def policy(self) -> Policy:
        """A running mean of the actor, whose steps jitter around the optimum."""
        policy = Policy.of(self._means_of(self.actor.trailing[0]), self.normaliser)
        policy.register_buffer("squash", policy.mean.new_ones(1))
        return policy

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds: the policy alone, since no other learner has a use for these critics."""
        return self.policy().state_dict(prefix="policy.")

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        if policy := within(tensors, "policy"):
            self.normaliser.settle(policy["mean"], policy["std"])
            for name, tensor in self._means_of(self.actor.models[0]).tensors().items():
                tensor.copy_(policy[name])
            self.actor.trailing_flat.copy_(self.actor.flat)
            self.actor_from = _CATCH_UP_UPDATES
