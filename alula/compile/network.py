"""A float network as the compiler sees it: dense layers, each followed by element-wise steps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from alula.kernels import Graph, Scalar, clamp, exp, maximum, tanh, trace, where

Array = NDArray[np.float64]

# By ONNX's names: the law that flies, and the reference that calibration runs.
ACTIVATIONS: dict[str, tuple[Callable[..., Scalar], Callable[..., Array]]] = {
    "Relu": (lambda x: maximum(x, 0.0), lambda x: np.maximum(x, 0)),
    "LeakyRelu": (lambda x, alpha: where(x > 0, x, alpha * x), lambda x, alpha: np.where(x > 0, x, alpha * x)),
    "Elu": (
        lambda x, alpha: where(x > 0, x, alpha * (exp(x) - 1)),
        lambda x, alpha: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0))),
    ),
    "Tanh": (tanh, np.tanh),
    "Sigmoid": (lambda x: 1 / (1 + exp(-x)), lambda x: (1 + np.tanh(x / 2)) / 2),
    "Clip": (clamp, np.clip),
}


class Step(NamedTuple):
    name: str
    parameters: tuple[float, ...] = ()


@dataclass(frozen=True)
class Dense:
    weight: Array  # [outputs, inputs]
    bias: Array
    steps: tuple[Step, ...] = ()

    def activate(self, sums: Array) -> Array:
        for step in self.steps:
            sums = ACTIVATIONS[step.name][1](sums, *step.parameters)
        return sums

    def activation_graph(self) -> Graph:
        def law(x: Scalar) -> dict[str, Scalar]:
            for step in self.steps:
                x = ACTIVATIONS[step.name][0](x, *step.parameters)
            return {"y": x}

        return trace(law, x=0.0)
