"""An actor with a memory: dense layers, a GRU as torch defines it, and a linear head."""

from typing import NamedTuple

import torch
from torch import Tensor

from alula.train.mlp import Layer, Mlp


class Gates(NamedTuple):
    """What one step leaves for its gradient."""

    reset_and_update: Tensor
    recalled: Tensor  # the memory's share of the candidate, before the reset gate
    candidate: Tensor


def gru_cell(drive: Tensor, memory: Tensor, recurrent: Layer) -> tuple[Tensor, Gates]:
    """`drive` is the input's share of the reset gate, the update gate and the candidate, side by side."""
    size = memory.shape[1]
    echo = torch.addmm(recurrent.bias, memory, recurrent.weight.t())
    opened = (echo[:, : 2 * size] + drive[:, : 2 * size]).sigmoid_()
    candidate = torch.addcmul(drive[:, 2 * size :], opened[:, :size], echo[:, 2 * size :]).tanh_()
    return torch.lerp(candidate, memory, opened[:, size:]), Gates(opened, echo[:, 2 * size :], candidate)


def gru_cell_back(by_next: Tensor, memory: Tensor, gates: Gates, by_drive: Tensor, by_echo: Tensor) -> Tensor:
    """Fill in the gradients by both sets of sums. Returns that by the memory, along the path that skips them."""
    reset, update = gates.reset_and_update.chunk(2, 1)
    by_reset, by_update, by_candidate = by_drive.chunk(3, 1)
    carried = by_next * update
    torch.mul(by_next - carried, 1 - gates.candidate.square(), out=by_candidate)
    torch.mul(carried * (1 - update), memory - gates.candidate, out=by_update)
    by_recalled = by_candidate * reset
    torch.mul(by_recalled * (1 - reset), gates.recalled, out=by_reset)
    torch.cat([by_reset, by_update, by_recalled], 1, out=by_echo)
    return carried


class GruActor(Mlp):
    """As an `Mlp`, it gives the GRU's drive. `unrolled.py` flies it."""

    def __init__(self, dense: Mlp, recurrent: Layer, head: Layer) -> None:
        super().__init__(dense.layers, dense.activation)
        self.recurrent, self.head, self.size = recurrent, head, head.weight.shape[1]

    @property
    def hidden_weights(self) -> list[Tensor]:
        return [layer.weight for layer in (*self.layers, self.recurrent)]

    def tensors(self) -> dict[str, Tensor]:
        named = {"recurrent": self.recurrent, "head": self.head}.items()
        return super().tensors() | {f"{part}_{name}": x for part, layer in named for name, x in layer._asdict().items()}
