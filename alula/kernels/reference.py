"""What a program computes, in NumPy and for a batch. Compiled code gives the same bits."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alula.kernels.graph import Graph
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

Array = NDArray[Any]

_OPERATIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "lt": np.less,
    "le": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.logical_not,
    "xor": np.bitwise_xor,
    "shift_right": np.right_shift,
    "select": np.where,
    "to_float": lambda x: x.astype(np.float32),
    "to_bits": lambda x: x.view(np.uint32),
    "from_bits": lambda x: x.view(np.float32),
    "lookup": lambda index, *table: np.concatenate(table)[_whole(index, 0, len(table) - 1)],
}


def _whole(x: Array, low: int, high: int, shift: int = 0) -> Array:
    """int(x) >> shift, within the limits. NaN gives zero."""
    return np.nan_to_num(x).clip(low << shift, high << shift).astype(np.int32) >> shift


def _run_law(law: Graph, operands: Mapping[str, Array]) -> Array:
    values = {law.inputs[port][0]: operand for port, operand in operands.items()}
    for index, node in enumerate(law.nodes):
        if node.op == "const":
            bits = np.array([node.bits], np.uint32)
            values[index] = bits.astype(bool) if node.dtype == "bool" else bits.view(node.dtype)
        elif node.op != "input":
            values[index] = _OPERATIONS[node.op](*(values[arg] for arg in node.args))
    return values[law.outputs["y"][0]]


def _compute(value: Value, *sources: Array) -> Array:
    x: Any = sources[0] if sources else None
    found: Array
    match value:
        case Constant():
            found = value.values
        case Slice():
            found = x[:, value.start : value.stop]
        case Concat():
            found = np.hstack(sources)
        case Map():
            found = _run_law(value.law, dict(zip(value.ports, sources, strict=True)))
        case Sum():
            found = sum(x.T, np.zeros(len(x), np.float32))[:, None]
        case Table():
            half = len(value.lines) // 2
            lines = value.lines[_whole(x, -half, half - 1, SEGMENT_BITS) + half]
            found = lines[..., 0] * x + lines[..., 1]
        case FloatDense():
            found = sum((column[:, None] * w for column, w in zip(x.T, value.weight.T, strict=True)), value.bias)
        case Encode():
            offsets = x if value.centre is None else x - value.centre
            found = _whole(offsets * value.fine_scale, *value.limits, FRACTION_BITS)
        case IntegerDense():  # doubles hold these sums exactly, and multiply far faster than integers
            products = x.astype(np.float64) @ value.coefficients.T.astype(np.float64)
            found = ((products.astype(np.int64) + value.bias) >> value.shift).clip(*value.limits)
        case Decode():
            found = x.astype(np.float32) * value.scale
        case _:
            raise TypeError(f"{type(value).__name__} is no step")
    return found.astype(value.dtype, copy=False)


def evaluate(program: Program, observations: Floats, memory: Floats | None = None) -> dict[Value, Array]:
    """Every value, as [rows, size], for one step from `memory`, or from a reset."""
    rows = len(observations)
    found: dict[Value, Array] = {program.observation: np.asarray(observations, np.float32)}
    if program.memory:
        found[program.memory] = np.zeros((rows, program.memory_size), np.float32) if memory is None else memory
    with np.errstate(all="ignore"):
        for value in program.values:
            if value not in found:
                result = _compute(value, *(found[source] for source in value.sources))
                found[value] = np.broadcast_to(result, (rows, value.size))
    return found
