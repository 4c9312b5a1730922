"""Muon for the hidden layers' weights and Adam for the rest.

torch.optim has both, but it loops over parameters in Python, which at these sizes takes longer than a gradient.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from alula.train.mlp import Mlp
from alula.train.ranks import averaged_over_ranks
from alula.train.stateful import Stateful

_MOMENTUM, _SQUARE_MOMENTUM = 0.85, 0.99
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)  # Keller Jordan's quintic
_NEWTON_SCHULZ_STEPS = 4


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix with its singular values brought near 1."""
    a, b, c = _NEWTON_SCHULZ
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp_(min=1e-12)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Optimiser(Stateful):
    kept = ("mean", "square", "steps")

    def __init__(self, flat: Tensor, adam_rate: float, muon_rate: float, trained: Sequence[Mlp]) -> None:
        self.flat, self.adam_rate, self.muon_rate = flat, adam_rate, muon_rate
        self.mean, self.square, self.direction = (torch.zeros_like(flat) for _ in range(3))
        self.steps = 0

        # Zero padding leaves singular values alone, and lets one batched product serve every matrix.
        weights = [weight for mlp in trained for weight in mlp.hidden_weights]
        rows, columns = (max(weight.shape[axis] for weight in weights) for axis in (0, 1))
        self.padded = flat.new_zeros(len(weights), rows, columns)
        self.matrices = [
            [x.as_strided(w.shape, w.stride(), w.storage_offset()) for x in (self.mean, self.direction)]
            for w in weights
        ]
        self.corners = [(index, slice(len(w)), slice(w.shape[1])) for index, w in enumerate(weights)]

    def step(self, grad: Tensor, rate_scale: float) -> None:
        self.steps += 1
        averaged_over_ranks(grad)
        self.mean.lerp_(grad, 1 - _MOMENTUM)
        self.square.lerp_(grad * grad, 1 - _SQUARE_MOMENTUM)
        unbias = (1 - _SQUARE_MOMENTUM**self.steps) ** 0.5 / (1 - _MOMENTUM**self.steps)
        torch.div(self.mean, self.square.sqrt().add_(1e-8), out=self.direction).mul_(self.adam_rate * unbias)
        if self.muon_rate:
            for (momentum, _), corner in zip(self.matrices, self.corners, strict=True):
                self.padded[corner] = momentum
            orthogonal = orthogonalised(self.padded)
            for (_, direction), corner in zip(self.matrices, self.corners, strict=True):
                torch.mul(orthogonal[corner], self.muon_rate, out=direction)
        self.flat.sub_(self.direction, alpha=rate_scale)
