"""A program as one TIR function."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from tvm import tirx

from alula.kernels.conversion import SPOILED, Conversion
from alula.kernels.graph import float_bits
from alula.kernels.matrix import PLAIN, Dense, Place, blocks, clamped, plain_integer_dense, tiled_dense
from alula.kernels.microkernel import OUTPUTS, Tiling
from alula.kernels.placement import MARK, Placement
from alula.kernels.program import (
    FRACTION_BITS,
    SEGMENT_BITS,
    Concat,
    Constant,
    Decode,
    Encode,
    FloatDense,
    Floats,
    IntegerDense,
    Map,
    Program,
    Slice,
    Sum,
    Table,
    Value,
)
from alula.kernels.schedule import INPUTS
from alula.kernels.tir import CORTEX_M4, Expr, Function

_MOST_UNROLLED = 72  # operations in one turn of a loop, which then stays well inside the instruction cache


def network_function(name: str, program: Program, target: dict[str, Any], tilings: Mapping[Value, Tiling]) -> Function:
    """name(observation, action, memory). A Cortex-M needs a tiling for each integer layer; C needs none."""
    function = Function(name, target)
    _Lowering(function, program, tilings).run()
    return function


def trial_function(name: str, trials: Sequence[tuple[Dense, Tiling]]) -> Function:
    """name(inputs, weights, outputs) runs each in turn, after a mark, so that the emulator can count its cycles."""
    function = Function(name, CORTEX_M4)
    x, weights, y = (function.array_parameter(part, "float32") for part in ("inputs", "weights", "outputs"))
    for index, (layer, tiling) in enumerate(trials):
        function.assembly([f"{MARK}{index}:"])
        tiled_dense(function, layer, tiling, Place(x), Place(y), weights)
    function.assembly([f"{MARK}{len(trials)}:"])
    return function


class _Lowering:
    def __init__(self, function: Function, program: Program, tilings: Mapping[Value, Tiling]) -> None:
        self.function, self.program, self.tilings, self.placement = function, program, tilings, Placement(program)
        observation = Place(function.array_parameter("observation", "float32", read_only=True))
        self.places: dict[Value, Place] = {program.observation: observation}
        self.action = Place(function.array_parameter("action", "float32"))
        self.memory = Place(function.array_parameter("memory", "float32", opaque=True))
        self.single: dict[Value, Expr] = {}  # values of size one, which are read before the loop that they apply to

    def run(self) -> None:
        function, program, placement = self.function, self.program, self.placement
        arrays = [Place(function.local_array(size, dtype)) for dtype, size in placement.arrays]
        self.places |= {value: arrays[index] for value, index in placement.homes.items()}
        if program.memory:
            self.places[program.memory] = self.memory
        for index, value in enumerate(placement.stored):
            if function.is_thumb:
                function.assembly([f"{MARK}{index}:"])
            self.compute(value, self.places.setdefault(value, self.action))
        if self.places.get(program.action) is not self.action:
            self.fill(self.action, program.action)
        if program.next_memory and program.next_memory is not program.memory:
            self.fill(self.memory, program.next_memory)

    def place(self, value: Value) -> Place:
        return Place(self.function.constant_array(value.values)) if isinstance(value, Constant) else self.places[value]

    def compute(self, value: Value, place: Place) -> None:
        function = self.function
        match value:
            case IntegerDense() if not function.is_thumb:
                plain_integer_dense(function, value, self.place(value.source), place)
            case IntegerDense() | FloatDense():
                tiled_dense(function, value, self.tilings.get(value, PLAIN), self.place(value.source), place)
            case Sum():
                total = function.local_array(1, "float32")
                function.store(total, 0, function.constant("float32", 0))
                for first, count in self.loop(value.source, own=False):
                    for element in self.read(value.source, first, count):
                        function.store(total, 0, total[0] + element)
                place.put(function, 0, total[0])
            case Concat():
                start = place.start
                for part in value.parts:
                    self.fill(Place(place.array, start), part)
                    start += part.size
            case _ if function.is_thumb and (conversion := Conversion.ending_in(value, self.placement)):
                self.convert(conversion, place)
            case _:
                self.fill(place, value, own=True)
        if function.is_thumb and value.dtype == "int16" and value.size % 4 == 3:
            place.put(function, value.size, tirx.const(0, "int16"))  # a micro-kernel reads it

    def convert(self, conversion: Conversion, place: Place) -> None:
        pointers = {INPUTS: self.place(conversion.source).address, OUTPUTS: place.address}
        self.function.assembly(conversion.lines, pointers, conversion.tables, SPOILED)

    def loop(self, value: Value, own: bool) -> Iterator[tuple[Expr, int]]:
        """Over a value's elements: those that it computes if it is its `own`, else those that are read from it.

        A Cortex-M takes a block of them at once, so that they hide each other's latency.
        """
        function, placement = self.function, self.placement
        steps = [*placement.reached(value), value] if own or placement.is_fused(value) else [value]
        computed = [step for step in steps if placement.is_fused(step) or (own and step is value)]
        singles = dict.fromkeys(step for step in steps if step.size == 1 and step not in computed)
        self.single = {step: function.let(self.place(step).at(0)) for step in singles if not isinstance(step, Constant)}
        work = 2 + sum(len(step.law.nodes) if isinstance(step, Map) else 5 for step in computed)
        width = next((width for width in (8, 4, 2) if width * work <= _MOST_UNROLLED), 1)
        for block in blocks(function, value.size, width if function.is_thumb else 1):
            yield block
            function.fence()

    def fill(self, place: Place, value: Value, own: bool = False) -> None:
        for first, count in self.loop(value, own):
            for k, element in enumerate((self.elements if own else self.read)(value, first, count)):
                place.put(self.function, first + k, element)

    def read(self, value: Value, first: Expr, count: int) -> list[Expr]:
        if self.placement.is_fused(value):
            return self.elements(value, first, count)
        if value in self.single:
            return [self.single[value]] * count
        if isinstance(value, Constant):
            return self.constants(value.values, first, count)
        return [self.function.let(self.places[value].at(first + k)) for k in range(count)]

    def constants(self, values: Floats, first: Expr, count: int) -> list[Expr]:
        function, bits = self.function, values.view(np.uint32)
        if (bits == bits[0]).all():
            return [function.constant("float32", int(bits[0]))] * count
        table = function.constant_array(values)
        return [function.let(table[first + k]) for k in range(count)]

    def elements(self, value: Value, first: Expr, count: int) -> list[Expr]:
        function, let = self.function, self.function.let
        if isinstance(value, Slice):
            return self.read(value.source, first + value.start, count)
        sources = [self.read(source, first, count) for source in value.sources]
        if isinstance(value, Map):
            ports = dict(zip(value.ports, sources, strict=True))
            return [self.apply(value, {port: items[k] for port, items in ports.items()}) for k in range(count)]
        (x,) = sources

        def combined(operation: Any, items: list[Expr], constants: Floats) -> list[Expr]:
            return [let(operation(*pair)) for pair in zip(items, self.constants(constants, first, count), strict=True)]

        match value:
            case Decode():
                return combined(tirx.Mul, [let(tirx.Cast("float32", item)) for item in x], value.scale)
            case Encode():
                x = combined(
                    tirx.Mul, x if value.centre is None else combined(tirx.Sub, x, value.centre), value.fine_scale
                )
                return [tirx.Cast("int16", self.whole(item, *value.limits, FRACTION_BITS)) for item in x]
            case Table():
                half, table = len(value.lines) // 2, function.constant_array(value.lines)
                at = [2 * (self.whole(item, -half, half - 1, SEGMENT_BITS) + half) for item in x]
                lines = [(let(table[index]), let(table[index + 1])) for index in at]
                x = [let(slope * item) for (slope, _), item in zip(lines, x, strict=True)]
                return [let(item + intercept) for (_, intercept), item in zip(lines, x, strict=True)]
        raise TypeError(f"{type(value).__name__} is no step")

    def apply(self, value: Map, operands: dict[str, Expr]) -> Expr:
        results: list[Expr] = []
        self.function.inline(value.law, lambda port, _: operands[port], lambda _port, _, y: results.append(y))
        return results[0] if results else operands["y"]

    def whole(self, x: Expr, low: int, high: int, shift: int) -> Expr:
        """int(x) >> shift, within the limits. NaN gives zero."""
        function = self.function
        if function.is_thumb:  # the processor's own conversion does so
            x = tirx.call_llvm_pure_intrin("int32", "llvm.fptosi.sat", x)
            return clamped(function, x >> shift, tirx.const(low), tirx.const(high))
        zero, *ends = (function.constant("float32", float_bits(end)) for end in (0, low << shift, high << shift))
        return function.let(tirx.Cast("int32", tirx.Select(tirx.EQ(x, x), clamped(function, x, *ends), zero)) >> shift)
