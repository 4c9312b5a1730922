"""Soft actor-critic, with a learned temperature (Haarnoja et al., 2018)."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from alula.sim.env import Env
from alula.train.mlp import Mlp
from alula.train.off_policy import OffPolicy
from alula.train.options import NetworkSettings
from alula.train.recipes import SacSettings

_LOG_STD_MIDDLE, _LOG_STD_SPAN = -2.0, 2.5  # the head's second half goes through a tanh into this range
_ALPHA_RANGE = (1e-7, 1e3)


class Draw(NamedTuple):
    """An action is tanh(mean + std * z)."""

    level: Tensor  # of log std within its range, from -1 to 1
    z: Tensor
    std: Tensor
    action: Tensor

    def log_prob(self) -> Tensor:
        """[rows, 1]."""
        stretch = self.action.square().neg_().add_(1 + 1e-6).mul_(self.std).log_()
        total = stretch.addcmul_(self.z, self.z, value=0.5).sum(1, keepdim=True)
        return total.add_(self.z.shape[1] * math.log(math.tau) / 2).neg_()


class Sac(OffPolicy):
    kept = (*OffPolicy.kept, "alpha")
    outputs_per_action = judges = 2
    settings: SacSettings

    def __init__(self, env: Env, network: NetworkSettings, settings: SacSettings, seed: int) -> None:
        super().__init__(env, network, settings, seed)
        self.alpha = torch.full((1,), settings.initial_alpha, device=env.device)
        level = max((math.log(settings.initial_std) - _LOG_STD_MIDDLE) / _LOG_STD_SPAN, -0.9)
        self.actor.models[0].head.bias[self.actions :] = math.atanh(level)

    def draw(self, output: Tensor) -> Draw:
        mean, raw = output.split(self.actions, 1)
        level, z = raw.tanh_(), self.noise_like(mean)
        std = (level * _LOG_STD_SPAN).add_(_LOG_STD_MIDDLE).exp_()
        return Draw(level, z, std, torch.addcmul(mean, std, z).tanh_())

    def explore(self, observations: Tensor) -> Tensor:
        return self.draw(self.actor.models[0](observations)).action

    def _soft_value(self, critics: list[Mlp], pair: Tensor) -> tuple[Tensor, Tensor]:
        draw = self.draw(self.actor.models[0](pair[:, : self.observations]))
        pair[:, self.inputs :], log_prob = draw.action, draw.log_prob()
        return self.least_value(critics, pair).addcmul_(log_prob, self.alpha, value=-1), log_prob

    def later_value(self, pair: Tensor) -> Tensor:
        return self._soft_value(self.critics.trailing, pair)[0]

    def loss_slope(self, output: Tensor, pair: Tensor) -> Tensor:
        """Of alpha * log_prob - min(Q1, Q2). It also steers alpha."""
        draw = self.draw(output)
        pair[:, self.inputs :] = action = draw.action
        by_sum = (action * (2 * self.alpha)).addcmul_(action.square().sub_(1), self.value_slope(pair))
        by_log_std = (by_sum * draw.std).mul_(draw.z).sub_(self.alpha)
        by_raw = by_log_std.mul_(draw.level.square().sub_(1)).mul_(-_LOG_STD_SPAN)

        # The target is the entropy of a Gaussian with the scheduled deviation.
        shortfall = math.log(self.std * math.sqrt(math.tau * math.e)) + draw.log_prob().mean() / self.actions
        self.alpha.mul_(shortfall.mul_(self.settings.alpha_rate).exp_()).clamp_(*_ALPHA_RANGE)
        return torch.cat([by_sum.t(), by_raw.t()]).t()

    def measure(self, pair: Tensor) -> dict[str, float]:
        value, log_prob = self._soft_value(self.critics.models, pair)
        return {
            "train/actor_loss": -value.mean().item(),
            "train/entropy": -log_prob.mean().item(),
            "train/alpha": self.alpha.item(),
        }
