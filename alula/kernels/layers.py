"""Dense layers as the network kernels take them. Each definition here is exact: every target gives the same bits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from alula.kernels.graph import Graph

WEIGHT_MAX = 127
# Activations use 15 of their 16 bits, so that an activation plus a weight, which the Cortex-M4 kernel forms, fits too.
ACTIVATION_MIN, ACTIVATION_MAX = -(2**14), 2**14 - 1
TILE = 4  # integer layers are padded with zeros to multiples of this, both ways


@dataclass(frozen=True)
class FloatLayer:
    """activation(bias + weight @ x), summed from left to right."""

    weight: NDArray[np.float32]
    bias: NDArray[np.float32]
    activation: Graph  # x -> y


@dataclass(frozen=True)
class Encode:
    """Floats to activations: (x - centre) * scale, saturated, then cut towards zero. NaN gives zero."""

    centre: NDArray[np.float32]
    scale: NDArray[np.float32]


@dataclass(frozen=True)
class Rectify:
    """Sums to the next layer's activations: (sum * multiplier + 2**31) >> 32, clamped to 0..ACTIVATION_MAX."""

    multiplier: NDArray[np.int32]


@dataclass(frozen=True)
class Decode:
    """Sums to floats: activation(sum * scale)."""

    scale: NDArray[np.float32]
    activation: Graph


@dataclass(frozen=True)
class IntegerLayer:
    encode: Encode | None  # None after a layer that rectifies
    weight: NDArray[np.int8]
    bias: NDArray[np.int32]
    finish: Rectify | Decode

    def __post_init__(self) -> None:
        if worst_sums(self.weight, self.bias).max() >= 2**31:
            raise ValueError("a row's sum can overflow 32 bits")


def worst_sums(weight: NDArray[np.number], bias: NDArray[np.number]) -> NDArray[np.float64]:
    """A bound on the size of each row's sum, and of every partial sum, for any activations at all."""
    return np.abs(bias.astype(np.float64)) + np.abs(weight.astype(np.float64)).sum(axis=1) * -ACTIVATION_MIN
