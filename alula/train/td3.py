"""Twin delayed deterministic policy gradient (Fujimoto et al., 2018)."""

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

    def loss_slope(self, output: Tensor, pair: Tensor) -> Tensor:
        """Of -Q1(observation, tanh(output))."""
        pair[:, self.inputs :] = actions = output.tanh()
        return actions.square_().sub_(1).mul_(self.value_slope(pair))

    def measure(self, pair: Tensor) -> dict[str, float]:
        pair[:, self.inputs :] = self.actor.models[0](pair[:, : self.observations]).tanh_()
        return {"train/actor_loss": -self.least_value(self.critics.models[:1], pair).mean().item()}
