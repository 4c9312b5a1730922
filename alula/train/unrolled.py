"""An actor over a stretch of steps, with the tape that carries a gradient back along it."""

import torch
from torch import Tensor

from alula.train.gru import Gates, GruActor, gru_cell, gru_cell_back
from alula.train.mlp import Mlp

_BOUND_PENALTY = 0.1


def bound_slope(actions: Tensor) -> Tensor:
    """The gradient of a penalty on actions outside -1..1, where clipping leaves none to come back by."""
    return (actions - actions.clamp(-1.0, 1.0)).mul_(_BOUND_PENALTY)


class Unrolled:
    """Fill `inputs[step]` and `act` for each step; then `back` in reverse; then `gradient`."""

    def __init__(self, actor: Mlp, steps: int, rows: int) -> None:
        self.actor, self._shape = actor, (steps, rows)
        widths = [len(layer.bias) for layer in actor.layers]
        # Every layer's input, and the gradient by every layer's sums.
        self._values = [self._tape(width) for width in (actor.input_size, *widths[:-1])]
        self._deltas = [self._tape(width) for width in widths]
        self._value_rows, self._delta_rows = (list(zip(*x, strict=True)) for x in (self._values, self._deltas))
        self.inputs, self.by_actions = self._values[0], self._deltas[-1]
        self.memory = self._tape(0)[0]  # as the next step begins

    def _tape(self, width: int) -> Tensor:
        return self.actor.layers[0].bias.new_zeros(*self._shape, width)

    def act(self, step: int) -> Tensor:
        inputs, *hidden = self._value_rows[step]
        return self.actor(inputs, hidden)

    def forget(self, step: int, done: Tensor) -> None:
        """After a step: the episodes of these rows, a column of flags, ended with it."""

    def back(self, step: int) -> Tensor:
        """From `by_actions[step]` to the gradient by the first layer's sums."""
        deltas = self._delta_rows[step]
        self.actor.carry_back(self._value_rows[step][1:], deltas)
        return deltas[0]

    def gradient(self, into: Mlp) -> None:
        into.become_gradient(*([tape.flatten(0, 1) for tape in tapes] for tapes in (self._values, self._deltas)))


class UnrolledGru(Unrolled):
    actor: GruActor

    def __init__(self, actor: GruActor, steps: int, rows: int) -> None:
        super().__init__(actor, steps, rows)
        self.memory, self._by_memory = self._tape(actor.size)[0].clone(), torch.empty(0)
        self._before, self._after, self._goes_on = self._tape(actor.size), self._tape(actor.size), self._tape(1)
        self._by_echo, self.by_actions = self._tape(3 * actor.size), self._tape(len(actor.head.bias))
        self._gates: dict[int, Gates] = {}

    def act(self, step: int) -> Tensor:
        before = self._before[step].copy_(self.memory)
        after, self._gates[step] = gru_cell(super().act(step), before, self.actor.recurrent)
        self._after[step] = after
        return torch.nn.functional.linear(after, *self.actor.head)

    def forget(self, step: int, done: Tensor) -> None:
        torch.mul(self._after[step], self._goes_on[step].copy_(~done), out=self.memory)

    def back(self, step: int) -> Tensor:
        by_after, by_echo = self.by_actions[step] @ self.actor.head.weight, self._by_echo[step]
        if step + 1 < len(self.inputs):
            by_after.addcmul_(self._by_memory, self._goes_on[step])
        carried = gru_cell_back(by_after, self._before[step], self._gates[step], self._deltas[-1][step], by_echo)
        self._by_memory = carried.addmm_(by_echo, self.actor.recurrent.weight)
        return super().back(step)

    def gradient(self, into: Mlp) -> None:
        assert isinstance(into, GruActor)
        super().gradient(into)
        into.recurrent.become_gradient(self._before.flatten(0, 1), self._by_echo.flatten(0, 1))
        into.head.become_gradient(self._after.flatten(0, 1), self.by_actions.flatten(0, 1))


def unroll(actor: Mlp, steps: int, rows: int) -> Unrolled:
    return UnrolledGru(actor, steps, rows) if isinstance(actor, GruActor) else Unrolled(actor, steps, rows)
