"""A float network as the back end's program, with each layer at a precision of its own."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from alula.compile.elements import Array
from alula.compile.formula import RELU, Term
from alula.compile.network import FIRST_STEP, Dense, Elementwise, Network, Span, Spans, Step, gather
from alula.compile.rounding import HEADROOM, Inputs, input_units
from alula.compile.tables import apply_formula
from alula.kernels.program import (
    ACTIVATION_BITS,
    WEIGHT_MAX,
    Concat,
    Constant,
    Decode,
    Encode,
    FloatDense,
    Input,
    IntegerDense,
    Program,
    Slice,
    Sum,
    Value,
    overlap,
    worst_sums,
)

Precision = Literal["int8", "int16", "float32"]
WEIGHT_BYTES: dict[Precision, int] = {"int8": 1, "int16": 2, "float32": 4}
_SEGMENTS: dict[Precision, int | None] = {"int8": 256, "int16": 1024, "float32": None}
_LEAST_BITS = 12  # of activations
_DIFFERENCE = (Term("operand"), Term("operand", value=1), Term("Sub", (0, 1)))


@dataclass(frozen=True)
class Quantised:
    program: Program
    rounded: Network  # with the program's weights, and all else exact
    layers: list[tuple[Value, Array | float]]  # each dense layer's result, and what one count of it stands for


def _stays_whole(network: Network, precisions: Mapping[int, Precision], vector: int) -> bool:
    """A ReLU layer's result does, if only integer layers read it, and nothing else with it."""
    if precisions.get(vector, "float32") == "float32" or network.layers[vector].activation != RELU:
        return False
    readers = [(number, step.source) for number, step in enumerate(network.steps, FIRST_STEP)]
    readers += [(-1, network.action), (-1, network.next_memory)]
    return all(
        len(spans) == 1 and precisions.get(number, "float32") != "float32"
        for number, spans in readers
        if any(span.vector == vector for span in spans)
    )


def _overlap_bits(network: Network, precisions: Mapping[int, Precision], layer: Dense) -> int:
    """What overlapped weights of typical size leave a layer's inputs, so that its sums still fit."""
    signed = not _stays_whole(network, precisions, layer.source[0].vector)
    return min(int(18.7 - signed - math.log2(layer.weight.shape[1])), ACTIVATION_BITS)


def overlap_choices(network: Network, precisions: Mapping[int, Precision]) -> list[frozenset[int]]:
    """Sets of layers that would be quicker with overlapped weights, the boldest first.

    The second spares what is encoded from floats, whose range outliers often set. A small gain is not worth a trial.
    """
    layers = network.layers
    able = [key for key in layers if precisions[key] == "int8"]
    able = [key for key in able if _overlap_bits(network, precisions, layers[key]) >= _LEAST_BITS]
    hidden = [key for key in able if _stays_whole(network, precisions, layers[key].source[0].vector)]
    least = sum(layer.weight.size for layer in layers.values()) / 4
    choices = dict.fromkeys(map(frozenset, (able, hidden)))
    return [choice for choice in choices if choice and sum(layers[key].weight.size for key in choice) >= least]


class _Lowering:
    def __init__(self, network: Network, precisions: Mapping[int, Precision], overlapped: Collection[int]) -> None:
        self.network, self.precisions = network, precisions
        self.overlapped = {key: _overlap_bits(network, precisions, network.layers[key]) for key in overlapped}
        self.observation = Input("observation", network.inputs)
        self.memory = Input("memory", network.memory_size) if network.memory_size else None
        self.values: dict[int, Value] = dict(enumerate([self.observation, self.memory or self.observation]))
        self.units: dict[int, Array] = {}  # of the vectors that stay integers

    def joined(self, spans: Spans) -> Value:
        parts = [(self.values[vector], start, stop) for vector, start, stop in spans]
        sliced = [value if stop - start == value.size else Slice(value, start, stop) for value, start, stop in parts]
        return sliced[0] if len(sliced) == 1 else Concat(tuple(sliced))

    def result(self, vector: int) -> tuple[Value, Array | float]:
        value = self.values[vector]
        if isinstance(value, Decode):  # a table may have taken its place
            return value.source, value.scale.astype(float)
        return value, self.units.get(vector, 1.0)

    def elementwise(self, step: Elementwise, precision: Precision, name: str) -> Value:
        operands = [self.joined((x,)) if isinstance(x, Span) else Constant(x.astype("f4")) for x in step.operands]
        return apply_formula(step.formula, operands, _SEGMENTS[precision], name)

    def float_layer(self, layer: Dense) -> Value:
        source, bias = self.joined(layer.source), layer.bias
        if layer.centre is not None:
            centre = layer.centre.astype("f4")
            source, bias = apply_formula(_DIFFERENCE, [source, Constant(centre)], None, layer.name), layer.sums(centre)
        sums = FloatDense(source, layer.weight.astype("f4"), bias.astype("f4"), name=layer.name)
        return apply_formula(layer.activation, [sums], None, layer.name)

    def _encoded(self, layer: Dense, inputs: Array, bits: int) -> tuple[Value, Array, Array]:
        """The layer's input in counts, with their unit and their zero."""
        source, (vector, start, stop), centre = self.joined(layer.source), layer.source[0], np.zeros(inputs.shape[1])
        if vector in self.units:
            return source, self.units[vector][start:stop], centre
        low, high = inputs.min(axis=0), inputs.max(axis=0)
        if (np.abs(high + low) > 3 * (high - low)).any():  # centring takes cycles, so it must gain two bits
            centre = ((high + low) / 2).astype("f4")
        scale = (1 / input_units(inputs - centre, layer.weight, 2**bits - 1)).astype("f4")
        encoded = Encode(source, scale, centre.astype("f4") if centre.any() else None, bits, name=layer.name)
        unit = 1 / scale.astype(float)
        return encoded, unit, centre + unit / 2  # it rounds down

    def integer_layer(self, vector: int, layer: Dense, inputs: Array, sums: Array) -> tuple[Value, Dense]:
        """`inputs` come from the rounded layers before it. `sums` are what the exact network has."""
        precision = self.precisions[vector]
        largest = WEIGHT_MAX[8 * WEIGHT_BYTES[precision]]
        stays_whole = _stays_whole(self.network, self.precisions, vector)
        readers = [bits for key, bits in self.overlapped.items() if self.network.layers[key].source[0].vector == vector]
        overlapped, bits = vector in self.overlapped, min(readers, default=ACTIVATION_BITS)
        parts, most_counts = 256 if overlapped else 1, 2**bits - 1  # a sum counts in such parts of a weight's step
        source, unit, centre = self._encoded(layer, inputs, self.overlapped.get(vector, ACTIVATION_BITS))
        samples = Inputs((inputs - centre) / unit)
        weight = layer.weight * unit + samples.correction(sums - layer.sums(inputs))

        def bias_for(weight: Array) -> Array:
            bias: Array = sums.mean(axis=0) - weight @ samples.mean  # which leaves no mean error
            return bias

        # Past this step a row's sums would saturate. A neuron that calibration rarely woke may wake in flight.
        finest = np.abs(weight).max(axis=1) / largest / parts + 1e-30
        least_step, shift = np.full(len(weight), 1e-30), 0
        if stays_whole:
            top = np.maximum(sums.max(axis=0), 0) + (HEADROOM - 1) * np.ptp(sums, axis=0) / 2
            shift = samples.best_shift(finest, top / most_counts, parts)
            least_step += top / most_counts / 2**shift
        elif precision == "int16":
            shift = (weight.shape[1] * 2**15).bit_length() - 15
        room = 2 ** (31 + shift * (precision == "int16"))
        least_step = np.maximum(least_step, 1.02 * worst_sums(weight, bias_for(weight), source.limits) / room)
        while True:
            stored, step = samples.round(weight, parts * least_step, largest, overlapped)
            whole, step = overlap(stored.astype(int)).astype(float) if overlapped else stored, step / parts
            bias = np.round(bias_for(whole * step[:, None]) / step)
            if not (overflows := worst_sums(whole, bias + 2**shift // 2, source.limits) >= room).any():
                break
            least_step = np.where(overflows, 2 * step, least_step)

        real = whole * step[:, None] / unit
        rounded = replace(layer, weight=real, bias=bias * step - real @ centre)
        result: Literal["rectified", "sums"] = "rectified" if stays_whole else "sums"
        biases = bias.astype(np.int64) + 2**shift // 2
        value = IntegerDense(source, stored.astype(precision), biases, shift, result, bits, overlapped, name=layer.name)
        if stays_whole:
            self.units[vector] = step * 2**shift
            return value, rounded
        decoded = Decode(value, (step * 2**shift).astype("f4"), name=layer.name)
        return apply_formula(layer.activation, [decoded], _SEGMENTS[precision], layer.name), rounded


def quantise(
    network: Network,
    precisions: Mapping[int, Precision],
    exact: list[Array] | None = None,
    overlapped: Collection[int] = (),
) -> Quantised:
    """`exact` is the network's run on calibration data. A layer that `precisions` does not name stays in float32."""
    lowering, steps = _Lowering(network, precisions, overlapped), list[Step]()
    integers = [vector for vector, each in precisions.items() if each != "float32"]
    first_integer, last_integer = min(integers, default=0), max(integers, default=0)
    vectors = exact[:first_integer] if exact else []
    precision: Precision = "float32"
    name = "input"
    for vector, step in enumerate(network.steps, FIRST_STEP):
        if isinstance(step, Dense):  # the steps after a layer take its precision and its name
            precision, name = precisions.get(vector, "float32"), step.name
            if precision == "float32":
                value = lowering.float_layer(step)
            else:
                assert exact
                sums = step.sums(gather(exact, step.source))
                value, step = lowering.integer_layer(vector, step, gather(vectors, step.source), sums)
        elif isinstance(step, Elementwise):
            value = lowering.elementwise(step, precision, name)
            value = value if value.size == step.size else Concat((value,) * step.size)
        else:
            value = Sum(lowering.joined(step.source), name=name)
        lowering.values[vector] = value
        steps.append(step)
        if exact and first_integer <= vector < last_integer:
            with np.errstate(all="ignore"):
                result = step.run(vectors)
            vectors.append(np.where(np.isfinite(result), result, exact[vector]))

    next_memory = lowering.joined(network.next_memory) if lowering.memory else None
    return Quantised(
        Program(lowering.observation, lowering.joined(network.action), lowering.memory, next_memory),
        replace(network, steps=tuple(steps)),
        [lowering.result(vector) for vector in network.layers],
    )
