"""A float network as the compiler sees it: a list of steps, each of which makes one vector from earlier ones."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from alula.compile.elements import Array
from alula.compile.formula import IDENTITY, Formula, evaluate

OBSERVATION, MEMORY, FIRST_STEP = range(3)  # the vectors' numbers


class Span(NamedTuple):
    vector: int
    start: int
    stop: int


Spans = tuple[Span, ...]  # laid end to end


def gather(vectors: list[Array], spans: Spans) -> Array:
    parts = [vectors[vector][:, start:stop] for vector, start, stop in spans]
    return parts[0] if len(parts) == 1 else np.hstack([vectors[OBSERVATION][:, :0], *parts])


@dataclass(frozen=True)
class Dense:
    name: str
    source: Spans
    weight: Array  # [outputs, inputs]
    bias: Array
    activation: Formula = IDENTITY
    centre: Array | None = None  # of inputs so far from zero that float32 must subtract it first

    def sums(self, inputs: Array) -> Array:
        sums: Array = inputs @ self.weight.T
        sums += self.bias
        return sums

    def run(self, vectors: list[Array]) -> Array:
        outputs: Array = evaluate(self.activation, self.sums(gather(vectors, self.source)))
        return outputs


@dataclass(frozen=True)
class Elementwise:
    formula: Formula
    operands: tuple[Span | Array, ...]  # a span of one value applies to every element
    size: int

    @property
    def source(self) -> Spans:
        return tuple(operand for operand in self.operands if isinstance(operand, Span))

    def run(self, vectors: list[Array]) -> Array:
        operands = (gather(vectors, (x,)) if isinstance(x, Span) else x for x in self.operands)
        return np.broadcast_to(evaluate(self.formula, *operands), (len(vectors[OBSERVATION]), self.size))


@dataclass(frozen=True)
class Total:
    source: Spans

    def run(self, vectors: list[Array]) -> Array:
        return gather(vectors, self.source).sum(axis=1, keepdims=True)


Step = Dense | Elementwise | Total


@dataclass(frozen=True)
class Network:
    inputs: int
    steps: tuple[Step, ...]
    action: Spans
    next_memory: Spans = ()

    @property
    def outputs(self) -> int:
        return sum(span.stop - span.start for span in self.action)

    @property
    def memory_size(self) -> int:
        return sum(span.stop - span.start for span in self.next_memory)

    @cached_property
    def layers(self) -> dict[int, Dense]:
        """By the number of the vector that each makes."""
        return {vector: step for vector, step in enumerate(self.steps, FIRST_STEP) if isinstance(step, Dense)}

    def run(self, observations: ArrayLike, memory: ArrayLike) -> list[Array]:
        """Every vector of one step, as [rows, size] and in double precision."""
        vectors = [np.asarray(observations, np.float64), np.asarray(memory, np.float64)]
        with np.errstate(all="ignore"):
            for step in self.steps:
                vectors.append(step.run(vectors))
        return vectors
