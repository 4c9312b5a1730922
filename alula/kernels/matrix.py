"""Dense layers as TIR: plain loops for any target, and micro-kernels for the integer layers of a Cortex-M."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tvm import tirx

from alula.kernels.microkernel import OUTPUTS, PARKING, MicroKernel, Shape, Tiling, tilings
from alula.kernels.program import FloatDense, IntegerDense
from alula.kernels.schedule import INPUTS, REGISTERS, STREAM
from alula.kernels.tir import Expr, Function

Dense = FloatDense | IntegerDense
PLAIN = Tiling(rows=8, groups=1)  # for floats where nothing was tried


class Place(NamedTuple):
    """Where a vector starts."""

    array: Expr
    start: int = 0

    @property
    def address(self) -> Expr:
        return tirx.address_of(self.at(0))

    def at(self, index: Expr) -> Expr:
        return self.array[index + self.start]

    def put(self, function: Function, index: Expr, value: Expr) -> None:
        function.store(self.array, index + self.start, value)


def blocks(function: Function, size: int, width: int) -> Iterator[tuple[Expr, int]]:
    """The start and length of each block, in a loop if there are several, and then of what is left over."""
    turns = size // width if size >= 2 * width else 0
    if turns:
        with function.loop(turns) as turn:
            yield turn * width, width
    for start in range(turns * width, size, width):
        yield tirx.const(start), min(width, size - start)


def clamped(function: Function, value: Expr, low: Expr, high: Expr) -> Expr:
    value = function.let(value)
    value = function.let(tirx.Select(value < high, value, high))
    return function.let(tirx.Select(value > low, value, low))


def candidates(layer: Dense) -> list[Tiling]:
    if isinstance(layer, IntegerDense):
        return list(tilings(Shape.of(layer)))
    return [Tiling(rows, groups=columns) for rows, columns in ((4, 4), (8, 2), (12, 2), (16, 1))]


def tiled_dense(function: Function, layer: Dense, tiling: Tiling, x: Place, y: Place, weights: Expr = None) -> None:
    """A trial, which only counts cycles, passes any readable memory for `weights`."""
    if isinstance(layer, FloatDense):
        stream = Place(function.constant_array(_float_stream(layer, tiling)) if weights is None else weights)
        _float_dense(function, layer, tiling, x, y, stream)
        return
    kernel = MicroKernel(Shape.of(layer), tiling)
    pointers = {INPUTS: x.address, OUTPUTS: y.address} | ({} if weights is None else {STREAM: Place(weights).address})
    tables = {STREAM: kernel.stream(layer)} if weights is None else {}
    function.assembly(kernel.lines, pointers, tables, spoils=(*REGISTERS, *PARKING.values()))


def _float_stream(layer: FloatDense, tiling: Tiling) -> NDArray[Any]:
    """For each tile of rows: their biases, and then each column."""
    rows = np.column_stack([layer.bias, layer.weight])
    return np.concatenate([rows[first : first + tiling.rows].T.ravel() for first in range(0, len(rows), tiling.rows)])


def _float_dense(function: Function, layer: FloatDense, tiling: Tiling, x: Place, y: Place, stream: Place) -> None:
    columns = layer.source.size
    for first, rows in blocks(function, layer.size, tiling.rows):
        start, totals = first * (1 + columns), [function.local_array(1, "float32") for _ in range(rows)]
        for row, total in enumerate(totals):
            function.store(total, 0, stream.at(start + row))
        for left, count in blocks(function, columns, tiling.groups):
            for column in (left + k for k in range(count)):
                value = function.let(x.at(column))
                weights = [function.let(stream.at(start + (1 + column) * rows + row)) for row in range(rows)]
                for total, product in zip(totals, [function.let(w * value) for w in weights], strict=True):
                    function.store(total, 0, total[0] + product)
            function.fence()
        for row, total in enumerate(totals):
            y.put(function, first + row, total[0])


def plain_integer_dense(function: Function, layer: IntegerDense, x: Place, y: Place) -> None:
    """Overlapped weights are written out at 16 bits, since only a Cortex-M gains by reading them in place."""
    dtype, columns = "int32" if layer.worst_sum < 2**31 else "int64", layer.source.size
    weight, bias = function.constant_array(layer.coefficients), function.constant_array(layer.bias.astype(dtype))
    total = function.local_array(1, dtype)
    with function.loop(layer.size) as row:
        function.store(total, 0, bias[row])
        with function.loop(columns) as column:
            product = function.let(
                tirx.Cast("int32", weight[row * columns + column]) * tirx.Cast("int32", x.at(column))
            )
            function.store(total, 0, total[0] + tirx.Cast(dtype, product))
        result = tirx.Cast("int32", total[0] >> layer.shift)
        if layer.dtype == "int16":
            result = clamped(function, result, *map(tirx.const, layer.limits))
        y.put(function, row, tirx.Cast(layer.dtype, result))
