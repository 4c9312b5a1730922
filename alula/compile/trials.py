"""Try a network at given precisions, and find which of its layers the error comes from."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from alula.compile.accuracy import MAX_ERROR, Error, Policy, actions_of, significant
from alula.compile.elements import Array
from alula.compile.network import Network
from alula.compile.quantise import WEIGHT_BYTES, Precision, Quantised, overlap_choices, quantise
from alula.kernels.program import Floats

Precisions = dict[int, Precision]
Group = tuple[tuple[int, Precision], ...]

_RAISED: dict[Precision, Precision] = {"int8": "int16", "int16": "float32"}
_MAX_GROUPS = 8  # each takes a trial, so the layers of a deep network answer together
_BLAMED = np.s_[:100, :512]  # steps and episodes
_REPORTED_ROWS = 1024


class Trial(NamedTuple):
    result: Quantised
    actions: Floats
    error: Error


class Trials:
    def __init__(self, network: Network, exact: list[Array] | None, episodes: Floats, expected: Floats) -> None:
        self.network, self.exact, self.episodes, self.expected = network, exact, episodes, expected
        self._alone: dict[Group, float] = {}  # the variance that a group causes when all else is in float32

    def of(self, precisions: Precisions, overlapped: Collection[int] = (), part: Any = ...) -> Trial:
        result = quantise(self.network, precisions, self.exact, overlapped)
        actions = actions_of(Policy(result), self.episodes[part])
        return Trial(result, actions, Error.between(self.expected[part], actions))

    def quickest(self, plain: Trial, precisions: Precisions, limit: float) -> Trial:
        """With overlapped weights if they pass the gate. Where flights decide: within 1%, or 2% for the last."""
        choices = overlap_choices(self.network, precisions) if plain.error.excess <= limit else []
        for choice in choices:
            found = self.of(precisions, choice)
            if found.error.excess <= min(limit, (0.02 if choice is choices[-1] else 0.01) / MAX_ERROR):
                return found
        return plain

    def raised(self, precisions: Precisions, kept: float) -> Precisions:
        """With the cheapest layers raised that leave only this fraction of the error."""
        integers = [pair for pair in precisions.items() if pair[1] != "float32"]
        size, layers = -(-len(integers) // _MAX_GROUPS), self.network.layers
        groups = [tuple(integers[first : first + size]) for first in range(0, len(integers), size)]
        self._alone |= {x: self.of(dict(x), part=_BLAMED).error.excess ** 2 for x in groups if x not in self._alone}

        def reward(group: Group) -> float:
            return self._alone[group] / sum(layers[key].weight.size * WEIGHT_BYTES[each] for key, each in group)

        *others, best = sorted(groups, key=reward)
        chosen, allowed = [*best], kept**2 * sum(self._alone[group] for group in groups)
        for group in others:  # the least rewarding first, each stays as it is while there is room for its error
            if self._alone[group] <= allowed:
                allowed -= self._alone[group]
            else:
                chosen += group
        return precisions | {key: _RAISED[each] for key, each in chosen}

    def by_layer(self, result: Quantised, precisions: Precisions) -> list[dict[str, Any]]:
        """The RMS error of each layer's result against double precision, in each form that the network takes."""

        def results(form: Network | Quantised) -> list[Array]:
            policy, episodes = Policy(form), self.episodes[:, : _REPORTED_ROWS // len(self.episodes)]
            return [np.stack(layer) for layer in zip(*(policy.step(x)[1]() for x in episodes), strict=True)]

        exact, in_float = results(self.network), results(quantise(self.network, {}))
        unrounded = set(precisions.values()) == {"float32"}
        rounded, compiled = (exact, in_float) if unrounded else (results(result.rounded), results(result))
        rows = []
        for number, (key, layer) in enumerate(self.network.layers.items()):
            outputs, inputs = layer.weight.shape
            row = {"name": layer.name, "inputs": inputs, "outputs": outputs, "precision": precisions[key]}
            for name, form in {"float": in_float, "quantised": rounded, "compiled": compiled}.items():
                error = Error.between(exact[number], form[number])
                row |= {"spread": significant(error.total_spread), f"{name}_error": significant(error.total)}
            rows.append(row)
        return rows
