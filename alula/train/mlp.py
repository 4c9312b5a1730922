"""Dense networks. At these sizes autograd costs more than the arithmetic, so `backward` is written out."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from alula.train.options import Activation

_aten = torch.ops.aten
# Each activation, and the step that carries a gradient back through it given its output. Both work in place.
ACTIVATIONS: dict[Activation, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "relu": (torch.relu_, lambda grad, y: _aten.threshold_backward.grad_input(grad, y, 0, grad_input=grad)),
    "elu": (
        torch.nn.functional.elu_,
        lambda grad, y: _aten.elu_backward.grad_input(grad, 1, 1, 1, True, y, grad_input=grad),
    ),
    "tanh": (torch.tanh_, lambda grad, y: _aten.tanh_backward.grad_input(grad, y, grad_input=grad)),
}


class Layer(NamedTuple):
    weight: Tensor  # [outputs, inputs]
    bias: Tensor

    def become_gradient(self, inputs: Tensor, delta: Tensor) -> None:
        torch.mm(delta.t(), inputs, out=self.weight)
        torch.sum(delta, 0, out=self.bias)


def flat_layers(shapes: Sequence[tuple[int, int]], spare: int, device: str) -> tuple[Tensor, list[Layer]]:
    """One tensor of zeros, with `spare` values at its end, and views into it for layers of (inputs, outputs)."""
    sizes = [(inputs + 1) * outputs for inputs, outputs in shapes]
    flat = torch.zeros(sum(sizes) + spare, device=device)
    blocks = flat.split([*sizes, spare])
    return flat, [Layer(block[:-n].view(n, -1), block[-n:]) for block, (_, n) in zip(blocks, shapes, strict=False)]


class Mlp:
    def __init__(self, layers: Sequence[Layer], activation: Activation) -> None:
        self.layers, self.activation = layers, activation
        self.input_size, self.head = layers[0].weight.shape[1], layers[-1]
        self._activate, self._through_activation = ACTIVATIONS[activation]
        self._hidden = [(bias, weight.t()) for weight, bias in layers[:-1]]
        self._head = layers[-1].bias.unsqueeze(1), layers[-1].weight
        self._scratch: dict[int, list[Tensor]] = {}

    @property
    def hidden_weights(self) -> list[Tensor]:
        return [layer.weight for layer in self.layers[:-1]]

    def tensors(self) -> dict[str, Tensor]:
        """The parameters themselves, by their names in a checkpoint."""
        return {
            f"{name}{index}": tensor
            for index, layer in enumerate(self.layers)
            for name, tensor in layer._asdict().items()
        }

    def scratch(self, rows: int) -> list[Tensor]:
        """A tensor for each hidden layer, reused: fresh memory of this size is paged in on every call."""
        if rows not in self._scratch:
            self._scratch[rows] = [bias.new_empty(rows, len(bias)) for bias, _ in self._hidden]
        return self._scratch[rows]

    def __call__(self, inputs: Tensor, hidden: Sequence[Tensor] = ()) -> Tensor:
        """The hidden layers' outputs are left in `hidden`, or else in the scratch."""
        for (bias, weight), output in zip(self._hidden, hidden or self.scratch(inputs.shape[0]), strict=True):
            inputs = self._activate(torch.addmm(bias, inputs, weight, out=output))
        # BLAS is several times faster on a few long rows than on many short ones, and so is what follows.
        return torch.addmm(*self._head, inputs.t()).t()

    def carry_back(self, hidden: Sequence[Tensor], deltas: Sequence[Tensor]) -> None:
        """`deltas` are gradients by each layer's sums. Given the last, fill in the others."""
        for index in reversed(range(len(hidden))):
            torch.mm(deltas[index + 1], self.layers[index + 1].weight, out=deltas[index])
            self._through_activation(deltas[index], hidden[index])

    def become_gradient(self, inputs_by_layer: Sequence[Tensor], deltas: Sequence[Tensor]) -> None:
        for layer, inputs, delta in zip(self.layers, inputs_by_layer, deltas, strict=True):
            layer.become_gradient(inputs, delta)

    def backward(self, inputs: Tensor, grad: Tensor, into: "Mlp") -> None:
        """After a call on `inputs`, turn a gradient at the output into one at the parameters, the layers of `into`."""
        hidden, deltas = self.scratch(inputs.shape[0]), [*into.scratch(inputs.shape[0]), grad]
        self.carry_back(hidden, deltas)
        into.become_gradient([inputs, *hidden], deltas)
