"""What a critic learns by: its loss, and the scale of its rewards."""

from collections.abc import Iterable

import torch
from torch import Tensor

from alula.train.mlp import Layer
from alula.train.network import Normaliser
from alula.train.stateful import Stateful


def value_slopes(predicted: Tensor, targets: Tensor) -> Tensor:
    """The gradient of each row's loss by `predicted`, [rows, quantiles], given samples `targets`, [rows, any].

    One quantile stands for the mean, and has half the squared error. More have the quantile Huber loss of Dabney et al.
    """
    count = predicted.shape[1]
    if count == 1:
        return predicted - targets.mean(1, keepdim=True)
    error = predicted[:, :, None] - targets[:, None, :]
    levels = (torch.arange(count, device=predicted.device)[:, None] + 0.5) / count
    return (torch.where(error > 0, 1 - levels, levels) * error.clamp(-1.0, 1.0)).mean(2).div_(count)


def rescale_heads(heads: Iterable[Layer], unit: Normaliser, returns: Tensor) -> None:
    """Move critics' unit towards these returns' spread, and keep what they predict (van Hasselt's Pop-Art)."""
    mean, std = unit.mean.clone(), unit.std.clone()
    unit.update(returns.reshape(-1, 1))
    for weight, bias in heads:
        weight.mul_(std / unit.std)
        bias.mul_(std).add_(mean - unit.mean).div_(unit.std)


class RewardScale(Stateful):
    """The spread of each environment's discounted sum of rewards so far."""

    kept = ("sums", "moments")

    def __init__(self, num_envs: int, gamma: float, device: str) -> None:
        self.gamma, self.sums, self.moments = gamma, torch.zeros(num_envs, device=device), Normaliser(1, device)

    def scaled(self, rewards: Tensor, dones: Tensor) -> Tensor:
        """Both are [steps, environments], and follow those of the last call."""
        seen = torch.empty_like(rewards)
        for reward, done, row in zip(rewards, dones, seen, strict=True):
            torch.add(reward, self.sums, alpha=self.gamma, out=row)
            torch.mul(row, ~done, out=self.sums)
        self.moments.update(seen.view(-1, 1))
        return rewards / self.moments.std
