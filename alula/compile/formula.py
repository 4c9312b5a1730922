"""Element-wise formulas. Each function is given twice: as the law that flies, and in NumPy, which calibration runs."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from alula.kernels import Graph, Scalar, cos, exp, lift, maximum, minimum, sin, sqrt, tanh, trace, where
from alula.kernels.functions import polynomial
from alula.kernels.scalar import operation


def _log(x: Scalar) -> Scalar:
    """For positive, normal numbers: the exponent's bits, and a series in what is left."""
    bits = operation("to_bits", x)
    mantissa = operation("from_bits", (bits & 0x007FFFFF) | 0x3F800000)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = ratio * polynomial([2 / (2 * k + 1) for k in range(7)], ratio * ratio)
    return (operation("to_float", bits >> 23) - 127) * math.log(2) + series


def _erf(x: Scalar) -> Scalar:
    """Abramowitz and Stegun, 7.1.26."""
    terms = 0.0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429
    tail = polynomial(terms, 1 / (1 + 0.3275911 * abs(x))) * exp(-x * x)
    return where(x < 0, tail - 1, 1 - tail)


def _erf_of_array(x: Any) -> Any:
    from scipy.special import erf  # slow to import, and seldom needed

    return erf(x)


class Function(NamedTuple):
    law: Callable[..., Scalar]
    on_arrays: Callable[..., Any]


def _alike(function: Callable[..., Any]) -> Function:
    return Function(function, function)


FUNCTIONS = {
    "Add": _alike(operator.add),
    "Sub": _alike(operator.sub),
    "Mul": _alike(operator.mul),
    "Div": _alike(operator.truediv),
    "Affine": _alike(lambda x, scale, shift: x * scale + shift),
    "Abs": _alike(abs),
    "Max": Function(maximum, np.maximum),
    "Min": Function(minimum, np.minimum),
    "Less": Function(lambda a, b: where(a < b, 1.0, 0.0), lambda a, b: np.less(a, b).astype(np.result_type(a, b))),
    "Where": Function(lambda truth, a, b: where(truth > 0, a, b), np.where),
    "Relu": Function(lambda x: maximum(x, 0.0), lambda x: np.maximum(x, 0)),
    "LeakyRelu": Function(lambda x, alpha: where(x > 0, x, alpha * x), lambda x, alpha: np.where(x > 0, x, alpha * x)),
    "Elu": Function(
        lambda x, alpha: where(x > 0, x, alpha * (exp(x) - 1)),
        lambda x, alpha: np.maximum(x, 0) + alpha * (np.exp(np.minimum(x, 0)) - 1),
    ),
    "Tanh": Function(tanh, np.tanh),
    "Sigmoid": Function(lambda x: 1 / (1 + exp(-x)), lambda x: (1 + np.tanh(x / 2)) / 2),
    "Softplus": Function(lambda x: maximum(x, 0.0) + _log(1 + exp(-abs(x))), lambda x: np.logaddexp(x, 0)),
    "Exp": Function(exp, np.exp),
    "Log": Function(_log, np.log),
    "Sqrt": Function(sqrt, np.sqrt),
    "Erf": Function(_erf, _erf_of_array),
    "Sin": Function(sin, np.sin),
    "Cos": Function(cos, np.cos),
}


class Term(NamedTuple):
    op: str  # a function of earlier terms; or "operand" or "const", which have a value
    args: tuple[int, ...] = ()
    value: float = 0


Formula = tuple[Term, ...]  # the last term is the result

IDENTITY: Formula = (Term("operand"),)
RELU: Formula = (*IDENTITY, Term("Relu", (0,)))


def evaluate(formula: Formula, *operands: Any) -> Any:
    """On arrays, or on the scalars of a law."""
    traced = isinstance(operands[0], Scalar)
    values: list[Any] = []
    for op, args, value in formula:
        if op == "operand":
            values.append(operands[int(value)])
        elif op == "const":
            values.append(lift(value) if traced else value)
        else:
            values.append(FUNCTIONS[op][not traced](*(values[arg] for arg in args)))
    return values[-1]


def as_graph(formula: Formula, names: Sequence[str] = ("x",)) -> Graph:
    """The law from operands of these names to `y`."""
    return trace(lambda **operands: {"y": evaluate(formula, *operands.values())}, **dict.fromkeys(names, 0.0))
