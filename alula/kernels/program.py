"""A network as the back end takes it: vectors, each made from earlier ones by one step.

Each definition here is exact, so every target gives the same bits; `reference.py` computes them in NumPy. Floats are
float32, rounded after every operation. The lowering chooses order, padding, memory and which loops to fuse.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from alula.kernels.graph import Graph
from alula.kernels.trace import trace

Floats = NDArray[np.float32]

WEIGHT_MAX = {8: 127, 16: 32767}  # by bits
# Activations use 15 of their 16 bits, so that an activation plus a weight, which the Cortex-M4 kernel forms, fits too.
ACTIVATION_BITS = 14  # and a sign
ACTIVATION_MIN, ACTIVATION_MAX = -(2**ACTIVATION_BITS), 2**ACTIVATION_BITS - 1
OVERLAP_ORDER = (0, 2, 1, 3)  # in which each four columns lie in memory
PAIRED_SHIFT = 16  # after which a Cortex-M can saturate and store two results at once
SEGMENT_BITS, FRACTION_BITS = 8, 16


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    name: str = field(default="", kw_only=True)  # of the layer that its cycles are reported under
    size: int = field(init=False)
    dtype: str = field(init=False)  # float32, int16 for activations, or int32 for sums
    sources: tuple[Value, ...] = field(init=False)
    limits: tuple[int, int] = field(init=False)  # of integers

    def _define(self, size: int, dtype: str, *sources: Value, limits: tuple[int, int] = (0, 0)) -> None:
        self._require(size > 0, "it is empty")
        self._require(dtype != "int16" or 0 < limits[1] <= ACTIVATION_MAX, "its bits are out of range")
        vars(self).update(size=size, dtype=dtype, sources=sources, limits=limits)

    def _require(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__} '{self.name}' is malformed: {otherwise}")

    def _require_arrays(self, dtype: str, size: int, *arrays: NDArray[Any] | None) -> None:
        fit = all(array is None or (array.dtype.name, array.shape) == (dtype, (size,)) for array in arrays)
        self._require(fit, f"it needs {dtype} arrays of {size}")


@dataclass(frozen=True, eq=False, repr=False)
class Input(Value):
    port: Literal["observation", "memory"]
    width: int

    def __post_init__(self) -> None:
        self._define(self.width, "float32")


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Value):
    values: Floats

    def __post_init__(self) -> None:
        self._require_arrays("float32", self.values.size, self.values)
        self._define(self.values.size, "float32")


@dataclass(frozen=True, eq=False, repr=False)
class Slice(Value):
    source: Value
    start: int
    stop: int

    def __post_init__(self) -> None:
        self._require(self.start >= 0 and self.stop <= self.source.size, "it reaches outside its source")
        self._define(self.stop - self.start, self.source.dtype, self.source, limits=self.source.limits)


@dataclass(frozen=True, eq=False, repr=False)
class Concat(Value):
    parts: tuple[Value, ...]

    def __post_init__(self) -> None:
        self._require(len({part.dtype for part in self.parts}) == 1, "its parts must have one type")
        limits = min(part.limits[0] for part in self.parts), max(part.limits[1] for part in self.parts)
        self._define(sum(part.size for part in self.parts), self.parts[0].dtype, *self.parts, limits=limits)


@dataclass(frozen=True, eq=False, repr=False)
class Map(Value):
    """A law from scalar floats to `y`, element by element. An operand of size one applies to every element."""

    law: Graph
    operands: Mapping[str, Value]

    def __post_init__(self) -> None:
        size = max(operand.size for operand in self.operands.values())
        self._require((set(self.law.inputs), set(self.law.outputs)) == (set(self.operands), {"y"}), "wrong ports")
        fit = all(operand.dtype == "float32" and operand.size in (1, size) for operand in self.operands.values())
        self._require(fit, "its operands must be floats of one size")
        self._define(size, "float32", *(self.operands[port] for port in self.ports))

    @cached_property
    def ports(self) -> list[str]:
        """Those that the law reads, which are its sources."""
        read = {*self.law.outputs["y"], *(arg for node in self.law.nodes for arg in node.args)}
        return [port for port in self.operands if self.law.inputs[port][0] in read]


@dataclass(frozen=True, eq=False, repr=False)
class Sum(Value):
    """Zero plus each float, from left to right."""

    source: Value

    def __post_init__(self) -> None:
        self._require(self.source.dtype == "float32", "it takes floats")
        self._define(1, "float32", self.source)


@dataclass(frozen=True, eq=False, repr=False)
class Table(Value):
    """slope * x + intercept, from line number int(x) >> SEGMENT_BITS. Line zero is the first of the upper half.

    The outermost lines go on for ever. `tabulate` makes one.
    """

    source: Value
    lines: Floats  # [a power of two, 2]

    def __post_init__(self) -> None:
        self._require(self.source.dtype == self.lines.dtype == "float32", "it takes floats")
        self._require(self.lines.shape[1:] == (2,) and len(self.lines) in 2 ** np.arange(1, 13), "wrong table size")
        self._define(self.source.size, "float32", self.source)


@dataclass(frozen=True, eq=False, repr=False)
class FloatDense(Value):
    """bias + weight @ x, summed from left to right."""

    source: Value
    weight: Floats  # [outputs, inputs]
    bias: Floats

    def __post_init__(self) -> None:
        self._require(self.source.dtype == self.weight.dtype == "float32", "it takes floats")
        self._require(self.weight.shape[1:] == (self.source.size,), "its weights do not fit its source")
        self._require_arrays("float32", len(self.weight), self.bias)
        self._define(len(self.weight), "float32", self.source)


@dataclass(frozen=True, eq=False, repr=False)
class Encode(Value):
    """Floats to activations: int((x - centre) * fine_scale) >> FRACTION_BITS, saturated. NaN gives zero."""

    source: Value
    scale: Floats
    centre: Floats | None = None
    bits: int = ACTIVATION_BITS

    def __post_init__(self) -> None:
        self._require(self.source.dtype == "float32", "it takes floats")
        self._require_arrays("float32", self.source.size, self.scale, self.centre)
        self._define(self.source.size, "int16", self.source, limits=(-(2**self.bits), 2**self.bits - 1))

    @property
    def fine_scale(self) -> Floats:
        """The shift then rounds down, which a bias can make up for. Cutting towards zero would double the error."""
        return self.scale * np.float32(2**FRACTION_BITS)


@dataclass(frozen=True, eq=False, repr=False)
class IntegerDense(Value):
    """(bias + coefficients @ x) >> shift, saturated to `result`. For rounding, put half of 2**shift into the bias."""

    source: Value
    weight: NDArray[np.int8] | NDArray[np.int16]  # [outputs, inputs]
    bias: NDArray[np.int64]
    shift: int = 0
    result: Literal["sums", "activations", "rectified"] = "sums"
    bits: int = ACTIVATION_BITS
    overlapped: bool = False  # see `overlap`

    def __post_init__(self) -> None:
        self._require(self.source.dtype == "int16" and self.weight.dtype in ("int8", "int16"), "wrong types")
        self._require(self.weight.shape[1:] == (self.source.size,), "its weights do not fit its source")
        self._require(self.weight.dtype == "int8" or not self.overlapped, "only bytes overlap")
        self._require_arrays("int64", len(self.weight), self.bias)
        self._require(0 <= self.shift < 32, "its shift is out of range")
        self._require(self.worst_sum < 2 ** (31 + self.shift * (self.weight.dtype == "int16")), "a sum can overflow")
        dtype, end = ("int32", 2**31) if self.result == "sums" else ("int16", 2**self.bits)
        self._define(len(self.weight), dtype, self.source, limits=(0 if self.result == "rectified" else -end, end - 1))

    @cached_property
    def coefficients(self) -> NDArray[np.int8] | NDArray[np.int16]:
        return overlap(self.weight) if self.overlapped else self.weight

    @cached_property
    def worst_sum(self) -> float:
        return float(worst_sums(self.coefficients, self.bias, self.source.limits).max())


@dataclass(frozen=True, eq=False, repr=False)
class Decode(Value):
    """Sums or activations to floats: float(x) * scale."""

    source: Value
    scale: Floats

    def __post_init__(self) -> None:
        self._require(self.source.dtype != "float32", "it takes integers")
        self._require_arrays("float32", self.source.size, self.scale)
        self._define(self.source.size, "float32", self.source)


@dataclass(frozen=True, eq=False)
class Program:
    observation: Input
    action: Value
    memory: Input | None = None  # all recurrent state, end to end; zero at a reset
    next_memory: Value | None = None

    def __post_init__(self) -> None:
        if any(result.dtype != "float32" for result in self.results):
            raise ValueError("a program's results must be floats")
        if self.memory_size != (self.next_memory.size if self.next_memory else 0):
            raise ValueError("a program's memory must keep its size")
        if {value for value in self.values if isinstance(value, Input)} - {self.observation, self.memory}:
            raise ValueError("a program reads an input that is not its own")

    @property
    def memory_size(self) -> int:
        return self.memory.size if self.memory else 0

    @property
    def results(self) -> tuple[Value, ...]:
        return (self.next_memory, self.action) if self.next_memory else (self.action,)

    @cached_property
    def values(self) -> list[Value]:
        """All that the results need, each after its sources."""
        ordered: dict[Value, None] = {}
        pending = list(reversed(self.results))
        while pending:
            if missing := [source for source in pending[-1].sources if source not in ordered]:
                pending += reversed(missing)
            else:
                ordered[pending.pop()] = None
        return list(ordered)


def worst_sums(
    weight: NDArray[np.number], bias: NDArray[np.number], limits: tuple[int, int] = (ACTIVATION_MIN, ACTIVATION_MAX)
) -> NDArray[np.float64]:
    """A bound on the size of each row's sum, and of every partial sum, for any activations within their limits."""
    up, down = (np.maximum(sign * weight.astype(np.float64), 0).sum(axis=1) for sign in (1, -1))
    low, high = limits
    worst: NDArray[np.float64] = np.maximum(bias + up * high - down * low, down * high - up * low - bias)
    return worst


def lower_neighbour(column: int, columns: int) -> int | None:
    """The column whose byte lies below this one's in their word."""
    place = OVERLAP_ORDER.index(column % 4)
    below = column - column % 4 + OVERLAP_ORDER[place - 1]
    return below if place and below < columns else None


def overlap(weight: NDArray[np.integer]) -> NDArray[np.int16]:
    """Bytes read in place as 16-bit weights, which saves unpacking them: each has its neighbour for a low byte.

    A quantiser that knows this loses nothing by it, but the sums are 256 times larger and leave activations fewer bits.
    """
    coefficients = weight.astype(np.int16) << 8
    for column in range(weight.shape[1]):
        if (below := lower_neighbour(column, weight.shape[1])) is not None:
            coefficients[:, column] |= weight[:, below].astype(np.uint8)
    return coefficients


def tabulate(
    source: Value,
    function: Callable[[NDArray[np.float64]], NDArray[np.float64]],
    reach: float = 8.0,
    segments: int = 256,
    name: str = "",
) -> Table:
    """`function` of each float, as straight lines. Beyond ±`reach` it must be as good as straight."""
    width, counts = 2 * reach / segments, 2**SEGMENT_BITS * segments / (2 * reach)
    knots = width * (np.arange(segments + 1.0) - segments // 2)
    heights, far = function(knots), function(np.array([-2e3, -1e3, 1e3, 2e3]) * reach)
    slopes = np.diff(heights) / width
    # Half the gap to the chord halves the worst error. The lines that meet at zero keep their value there.
    lift = (function(knots[:-1] + width / 2) - (heights[:-1] + heights[1:]) / 2) / 2
    lift[segments // 2 - 1 : segments // 2 + 1] = 0
    intercepts = heights[:-1] + lift - slopes * knots[:-1]
    slopes[[0, -1]] = np.diff(far)[::2] / (1e3 * reach)
    intercepts[[0, -1]] = heights[[0, -1]] - slopes[[0, -1]] * knots[[0, -1]]
    scaled: Value
    if isinstance(source, Decode):
        scaled = replace(source, scale=source.scale * np.float32(counts))
    else:
        scaled = Map(trace(lambda x: {"y": x * counts}, x=0.0), {"x": source}, name=name)
    return Table(scaled, np.column_stack([slopes / counts, intercepts]).astype(np.float32), name=name)
