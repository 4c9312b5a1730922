"""Twin delayed deterministic policy gradient (Fujimoto et al., 2018)."""

import torch
from torch import Tensor

from alula.train.off_policy import OffPolicy
from alula.train.recipes import Td3Settings

_NOISE_LIMIT = 2.5  # deviations


class Td3(OffPolicy):
    settings: Td3Settings

    def explore(self, observations: Tensor) -> Tensor:
        actions = self.actor.models[0](observations).tanh_()
        return actions.add_(self.noise_like(actions), alpha=self.std).clamp_(-1.0, 1.0)

    def later_value(self, pair: Tensor) -> Tensor:
        actions = self.actor.trailing[0](pair[:, : self.observations]).tanh_()
        noise = self.noise_like(actions).clamp_(-_NOISE_LIMIT, _NOISE_LIMIT)
        pair[:, self.inputs :] = actions.add_(noise, alpha=self.settings.target_std).clamp_(-1.0, 1.0)
        return self.least_value(self.critics.trailing, pair)

    def actor_gradient(self, pair: Tensor) -> None:
        """Of the mean of -Q1(observation, tanh(mean)), with the penalty on large means."""
        actor, observations = self.actor.models[0], pair[:, : self.observations]
        mean = actor(observations)
        pair[:, self.inputs :] = actions = mean.tanh()
        by_mean = torch.addcmul(self.bound_slope(mean), actions.square_().sub_(1), self.value_slope(pair))
        actor.backward(observations, by_mean.div_(len(pair)), into=self.actor.grads[0])

    def measure(self, pair: Tensor) -> dict[str, float]:
        pair[:, self.inputs :] = self.actor.models[0](pair[:, : self.observations]).tanh_()
        return {"train/actor_loss": -self.least_value(self.critics.models[:1], pair).mean().item()}
