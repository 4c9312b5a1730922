"""Float layers to 8-bit weights and 16-bit activations, fitted to sample observations."""

import numpy as np

from alula.compile.network import Array, Dense, Step
from alula.kernels.layers import (
    ACTIVATION_MAX,
    ACTIVATION_MIN,
    TILE,
    WEIGHT_MAX,
    Decode,
    Encode,
    FloatLayer,
    IntegerLayer,
    Rectify,
    worst_sums,
)

HEADROOM = 3.0  # values saturate at this multiple of the range seen in calibration
_DAMPING = 1e-3


def as_float32(network: list[Dense]) -> list[FloatLayer]:
    return [FloatLayer(d.weight.astype(np.float32), d.bias.astype(np.float32), d.activation_graph()) for d in network]


def quantise(network: list[Dense], samples: Array) -> list[IntegerLayer]:
    """Each value has a scale of its own, and so has each row of weights."""
    layers, values, unit = [], samples, None
    for dense in network:
        sums = values @ dense.weight.T + dense.bias
        encode, centre = None, np.zeros(values.shape[1])
        if unit is None:
            centre = ((values.max(axis=0) + values.min(axis=0)) / 2).astype(np.float32)
            unit = _input_unit(values - centre, dense.weight)
            encode = Encode(centre.astype(np.float32), (1 / unit).astype(np.float32))

        weight, bias, step = _round_layer(
            dense.weight * unit, dense.bias + dense.weight @ centre, (values - centre) / unit
        )
        if dense.steps == (Step("Relu"),) and dense is not network[-1]:
            # The range of both signs: a neuron that calibration rarely woke may wake in flight.
            unit = np.maximum(HEADROOM * np.abs(sums).max(axis=0) / ACTIVATION_MAX, 2.001 * step)
            finish: Rectify | Decode = Rectify(_padded(np.round(step / unit * 2**32)).astype(np.int32))
        else:
            unit, finish = None, Decode(step.astype(np.float32), dense.activation_graph())
        layers.append(IntegerLayer(encode, _padded(weight).astype(np.int8), _padded(bias).astype(np.int32), finish))
        values = dense.activate(sums)
    return layers


def _input_unit(offsets: Array, weight: Array) -> Array:
    """What one count of each input stands for."""
    reach, influence = np.abs(offsets).max(axis=0), np.abs(weight).max(axis=0) + 1e-20
    # An input that hardly moved in calibration still gets room to matter about as much as the others.
    typical = np.median(reach * influence) or (reach * influence).max() or 1.0
    unit: Array = HEADROOM * np.maximum(reach, 0.25 * typical / influence) / ACTIVATION_MAX
    return unit


def _round_layer(weight: Array, bias: Array, activations: Array) -> tuple[Array, Array, Array]:
    """Whole weights and biases, and what one count of each row's sum stands for."""
    # Rounding may add up to one count to each weight; the second term leaves the sum room for that.
    room = 2**31 - 2 * weight.shape[1] * -ACTIVATION_MIN
    step = np.maximum(np.abs(weight).max(axis=1) / WEIGHT_MAX, worst_sums(weight, bias) / room) + 1e-30
    exact, mean = weight / step[:, None], activations.mean(axis=0)
    rounded = _round_compensating(exact, activations - mean)
    while True:
        whole_bias = np.round(bias / step + (exact - rounded) @ mean)  # the mean error is removed too
        overflows = worst_sums(rounded, whole_bias) >= 2**31
        if not overflows.any():
            return rounded, whole_bias, step
        step[overflows] *= 2
        exact[overflows] /= 2
        rounded[overflows] = np.round(exact[overflows])


def _round_compensating(weight: Array, activations: Array) -> Array:
    """Round column by column, and let the columns still to come make up for each error (Frantar et al., GPTQ)."""
    covariance = activations.T @ activations / len(activations)
    covariance += (_DAMPING * covariance.diagonal().mean() + 1.0) * np.eye(len(covariance))
    spread = np.linalg.cholesky(np.linalg.inv(covariance)).T
    weight = weight.copy()
    for column in range(weight.shape[1]):
        rounded = np.round(weight[:, column]).clip(-WEIGHT_MAX, WEIGHT_MAX)
        error = (weight[:, column] - rounded) / spread[column, column]
        weight[:, column + 1 :] -= np.outer(error, spread[column, column + 1 :])
        weight[:, column] = rounded
    return weight


def _padded(values: Array) -> Array:
    return np.pad(values, [(0, -size % TILE) for size in values.shape])
