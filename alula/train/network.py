"""The actor and the critic. At these sizes autograd costs more than the arithmetic, so `backward` is written out."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from alula.train.settings import Activation, NetworkSettings

_aten = torch.ops.aten
# Each activation, applied in place, and its gradient given the gradient and value of its output.
_ACTIVATIONS: dict[Activation, tuple[Callable[[Tensor], Tensor], Callable[[Tensor, Tensor], Tensor]]] = {
    "relu": (torch.relu_, lambda grad, output: _aten.threshold_backward.default(grad, output, 0)),
    "elu": (torch.nn.functional.elu_, lambda grad, output: _aten.elu_backward.default(grad, 1, 1, 1, True, output)),
    "tanh": (torch.tanh_, _aten.tanh_backward.default),
}
_MIN_INPUT_STD = 0.05


@dataclass(frozen=True)
class Layer:
    weight: Tensor  # [inputs, outputs]
    bias: Tensor


class Mlp:
    def __init__(self, layers: Sequence[Layer], activation: Activation) -> None:
        self.layers, self.activation = layers, activation
        self._activate, self._activation_grad = _ACTIVATIONS[activation]

    def forward(self, inputs: Tensor) -> list[Tensor]:
        """The input of each layer, and last the output."""
        values = [inputs]
        for layer in self.layers:
            output = torch.addmm(layer.bias, values[-1], layer.weight)
            values.append(output if layer is self.layers[-1] else self._activate(output))
        return values

    def __call__(self, inputs: Tensor) -> Tensor:
        return self.forward(inputs)[-1]

    def backward(self, values: list[Tensor], grad: Tensor, into: "Mlp") -> None:
        """From the loss's gradient at the output, fill the layers of `into` with its gradient at the parameters."""
        for index in reversed(range(len(self.layers))):
            torch.mm(values[index].T, grad, out=into.layers[index].weight)
            torch.sum(grad, 0, out=into.layers[index].bias)
            if index:
                grad = self._activation_grad(grad @ self.layers[index].weight.T, values[index])


class ActorCritic:
    """Views into one flat tensor, so that an optimiser treats all parameters in a few operations.

    The critic sees the observation and then the privileged values. A second instance holds gradients.
    """

    def __init__(self, observations: int, privileged: int, actions: int, settings: NetworkSettings, device: str) -> None:
        actor_shapes = list(pairwise([observations, *settings.actor, actions]))
        shapes = [*actor_shapes, *pairwise([observations + privileged, *settings.critic, 1])]
        sizes = [(inputs + 1) * outputs for inputs, outputs in shapes]
        self.flat = torch.zeros(sum(sizes) + actions, device=device)
        *blocks, self.log_std = self.flat.split([*sizes, actions])
        tables = [block.view(-1, outputs) for block, (_, outputs) in zip(blocks, shapes, strict=True)]
        layers = [Layer(table[:-1], table[-1]) for table in tables]
        self.actor = Mlp(layers[: len(actor_shapes)], settings.activation)
        self.critic = Mlp(layers[len(actor_shapes) :], settings.activation)

    @property
    def hidden_weights(self) -> list[Tensor]:
        return [layer.weight for mlp in (self.actor, self.critic) for layer in mlp.layers[:-1]]

    def initialise(self, std: float, generator: torch.Generator) -> None:
        for weight in self.hidden_weights:
            weight.normal_(0, 1 / math.sqrt(len(weight)), generator=generator)
        for mlp in (self.actor, self.critic):  # a new policy hovers
            mlp.layers[-1].weight.normal_(0, 0.01, generator=generator)
        self.log_std.fill_(math.log(std))


class Normaliser:
    """The mean and spread of every input seen so far."""

    def __init__(self, size: int, device: str) -> None:
        self.mean, self.std = torch.zeros(size, device=device), torch.ones(size, device=device)
        self._variance, self._batches = torch.zeros(size, device=device), 0

    def update(self, inputs: Tensor) -> None:
        self._batches += 1
        share, mean = 1 / self._batches, inputs.mean(0)
        shift = mean - self.mean
        self._variance.lerp_((inputs - mean).square_().mean(0), share).addcmul_(shift, shift, value=share * (1 - share))
        self.mean.add_(shift, alpha=share)
        torch.sqrt(self._variance, out=self.std).clamp_(min=_MIN_INPUT_STD)


class Policy(torch.nn.Module):
    """The actor as it is stored and flown: raw observations in, actions in -1..1 out."""

    mean: Tensor
    std: Tensor

    def __init__(self, tensors: dict[str, Tensor], activation: Activation) -> None:
        super().__init__()
        self.activation = activation
        self.depth = sum(name.startswith("weight") for name in tensors)
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    @staticmethod
    def of(actor: Mlp, normaliser: Normaliser) -> "Policy":
        size = len(actor.layers[0].weight)
        tensors = {"mean": normaliser.mean[:size], "std": normaliser.std[:size]}
        for index, layer in enumerate(actor.layers):
            tensors |= {f"weight{index}": layer.weight, f"bias{index}": layer.bias}
        return Policy({name: tensor.clone() for name, tensor in tensors.items()}, actor.activation)

    @property
    def layers(self) -> list[Layer]:
        return [Layer(getattr(self, f"weight{index}"), getattr(self, f"bias{index}")) for index in range(self.depth)]

    def forward(self, observation: Tensor) -> Tensor:
        return Mlp(self.layers, self.activation)((observation - self.mean) / self.std).clamp(-1.0, 1.0)
