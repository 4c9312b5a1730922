"""The actor and the critic, their normaliser, and the policy that they give."""

import math
from itertools import pairwise
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from alula.train.gru import GruActor, gru_cell
from alula.train.mlp import ACTIVATIONS, Layer, Mlp, flat_layers
from alula.train.options import Activation, NetworkSettings
from alula.train.ranks import averaged_over_ranks
from alula.train.stateful import Stateful

if TYPE_CHECKING:
    from alula.train.run import Run

_MIN_INPUT_STD = 0.05
_SETTLED_BATCHES = 10_000


class ActorCritic(Stateful):
    """Views into one flat tensor, so that an optimiser treats all parameters in a few operations.

    The critic sees the observation and then the privileged values; on a shared trunk, only the observation. A second
    instance holds gradients.
    """

    kept = ("flat",)

    def __init__(
        self, observations: int, privileged: int, actions: int, settings: NetworkSettings, device: str
    ) -> None:
        memory, values = settings.memory, settings.quantiles
        if settings.shared_trunk:
            parts = {"trunk": list(pairwise([observations, *settings.actor, actions + values]))}
        else:
            parts = {
                "actor": list(pairwise([observations, *settings.actor, 3 * memory or actions])),
                "critic": list(pairwise([observations + privileged, *settings.critic, values])),
                "gru": [(memory, 3 * memory), (memory, actions)] if memory else [],
            }
        self.flat, views = flat_layers([shape for shapes in parts.values() for shape in shapes], actions, device)
        layers = {part: [views.pop(0) for _ in shapes] for part, shapes in parts.items()}
        self.log_std = self.flat[-actions:]

        self.trunk = Mlp(layers["trunk"], settings.activation) if settings.shared_trunk else None  # with both heads
        if self.trunk:
            *hidden, (weight, bias) = self.trunk.layers
            layers["actor"] = [*hidden, Layer(weight[:actions], bias[:actions])]
            layers["critic"] = [*hidden, Layer(weight[actions:], bias[actions:])]
        self.actor, self.critic = (Mlp(layers[part], settings.activation) for part in ("actor", "critic"))
        if memory:
            self.actor = GruActor(self.actor, *layers["gru"])
        self.networks = [self.trunk] if self.trunk else [self.actor, self.critic]

    def initialise(self, generator: torch.Generator) -> None:
        for weight in (weight for network in self.networks for weight in network.hidden_weights):
            weight.normal_(0, 1 / math.sqrt(weight.shape[1]), generator=generator)
        for network in self.networks:  # a new policy hovers
            network.head.weight.normal_(0, 0.01, generator=generator)


class Normaliser(Stateful):
    """The mean and spread of every input seen so far. One that is not `enabled` stays as it is."""

    kept = ("mean", "std", "_variance", "_batches")

    def __init__(self, size: int, device: str, enabled: bool = True) -> None:
        self.mean, self.std = torch.zeros(size, device=device), torch.ones(size, device=device)
        self._variance, self._batches, self.enabled = torch.zeros(size, device=device), 0, enabled

    def settle(self, mean: Tensor, std: Tensor) -> None:
        """Take these for the first inputs, and hardly move again: trained weights depend on them."""
        self.mean[: len(mean)], self.std[: len(std)] = mean, std
        self._variance, self._batches = self.std.square(), _SETTLED_BATCHES

    def update(self, inputs: Tensor) -> None:
        if not self.enabled:
            return
        self._batches += 1
        share, mean = 1 / self._batches, averaged_over_ranks(inputs.mean(0))
        shift, variance = mean - self.mean, averaged_over_ranks((inputs - mean).square_().mean(0))
        self._variance.lerp_(variance, share).addcmul_(shift, shift, value=share * (1 - share))
        self.mean.add_(shift, alpha=share)
        torch.sqrt(self._variance, out=self.std).clamp_(min=_MIN_INPUT_STD)


class Policy(torch.nn.Module):
    """The actor as it is stored and flown: raw observations in, actions in -1..1 out.

    One with a GRU remembers each row from call to call, unless it is given a `memory`; it then returns the next too.
    """

    mean: Tensor
    std: Tensor
    input_limit: Tensor  # optional, as is `squash`, whose presence puts a tanh after the head

    def __init__(self, tensors: dict[str, Tensor], activation: Activation) -> None:
        super().__init__()
        self.activation = activation
        self.depth = sum(name.startswith("weight") for name in tensors)
        self.memory_size = tensors["head_weight"].shape[1] if "head_weight" in tensors else 0
        self._memory: Tensor | None = None
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    @staticmethod
    def of(actor: Mlp, normaliser: Normaliser) -> "Policy":
        tensors = {"mean": normaliser.mean[: actor.input_size], "std": normaliser.std[: actor.input_size]}
        return Policy({name: tensor.clone() for name, tensor in (tensors | actor.tensors()).items()}, actor.activation)

    @staticmethod
    def stored(run: "Run", checkpoint: str) -> "Policy":
        tensors = {name: torch.tensor(array) for name, array in run.load(checkpoint).items()}
        return Policy(tensors, run.record.activation)

    @property
    def layers(self) -> list[Layer]:
        return [Layer(getattr(self, f"weight{index}"), getattr(self, f"bias{index}")) for index in range(self.depth)]

    def forget(self, rows: Tensor | None = None) -> None:
        """These rows, or all, begin new episodes."""
        self._memory = None if rows is None or self._memory is None else self._memory * ~rows.view(-1, 1)

    def forward(self, observation: Tensor, memory: Tensor | None = None) -> Tensor | tuple[Tensor, Tensor]:
        *hidden, last = self.layers
        values = (observation - self.mean) / self.std
        if hasattr(self, "input_limit"):
            values = values.clamp(-self.input_limit, self.input_limit)
        for layer in hidden:
            values = ACTIVATIONS[self.activation][0](torch.nn.functional.linear(values, *layer))
        values = torch.nn.functional.linear(values, *last)
        if not self.memory_size:
            return values.tanh() if hasattr(self, "squash") else values.clamp(-1.0, 1.0)

        recurrent, head = (
            Layer(self.get_buffer(f"{part}_weight"), self.get_buffer(f"{part}_bias")) for part in ("recurrent", "head")
        )
        before = self._memory if memory is None else memory
        after, _ = gru_cell(
            values, values.new_zeros(len(values), self.memory_size) if before is None else before, recurrent
        )
        action = torch.nn.functional.linear(after, *head).clamp(-1.0, 1.0)
        if memory is not None:
            return action, after
        self._memory = after
        return action

    def program(self) -> torch.export.ExportedProgram:
        """For any batch size, with any memory as a second argument and result."""
        example = tuple(self.mean.new_zeros(2, size) for size in (len(self.mean), self.memory_size) if size)
        return torch.export.export(self, example, dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}] * len(example))
