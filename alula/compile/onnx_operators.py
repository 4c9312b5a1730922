"""ONNX's arithmetic operators, on tensors that depend on the network's inputs."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from alula.compile.elements import Elements, Flow


class Node:
    """An operator's view of one node. An operand is a `Flow`, a constant array, or None where it is left out."""

    def __init__(self, name: str, operands: list[Any], attributes: dict[str, Any], elements: Elements) -> None:
        self.name, self.operands, self.attributes, self.elements = name, operands, attributes, elements
        self.get = attributes.get

    def given(self, index: int, default: Any = None) -> Any:
        return default if index >= len(self.operands) or self.operands[index] is None else self.operands[index]

    def __getitem__(self, index: int) -> Flow:
        return Flow.of(self.elements, self.operands[index])

    def constant(self, index: int, default: Any = None) -> Any:
        if isinstance(value := self.given(index, default), Flow):
            raise ValueError(f"its input {index + 1} must be a constant")
        return value


def _product(node: Node, left: Any, right: Any) -> Flow:
    if isinstance(left, Flow) == isinstance(right, Flow):
        raise ValueError("one of its factors must be constant, and the other not")
    if isinstance(right, Flow):
        return (
            _product(node, right, left.T) if len(right.shape) == 1 else _turned(_product(node, _turned(right), left.T))
        )
    weight = right.reshape(right.shape[-2:]).T if right.ndim > 1 else right[None]
    product: Flow = left.dense(weight, node.name)
    return product if right.ndim > 1 else product[..., 0]


def _turned(value: Any) -> Any:
    return value.like(value.indices.swapaxes(-1, -2)) if isinstance(value, Flow) else value.T


def _gemm(node: Node) -> Flow:
    left, right = (_turned(x) if node.get(f"trans{name}") else x for name, x in zip("AB", node.operands, strict=False))
    return _product(node, left, right) * node.get("alpha", 1.0) + node.given(2, 0.0) * node.get("beta", 1.0)


def _clip(x: Flow, low: Any, high: Any) -> Flow:
    for op, limit in (("Max", low), ("Min", high)):
        if limit is not None:
            x = x.call(op, limit)
    return x


def _hard_sigmoid(x: Flow, slope: float, offset: float) -> Flow:
    return _clip(x * slope + offset, 0.0, 1.0)


def _gelu(node: Node) -> Flow:
    x = node[0]
    if node.get("approximate") == b"tanh":
        return x * (0.5 + 0.5 * (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).call("Tanh"))
    return x * (0.5 + 0.5 * (x / math.sqrt(2)).call("Erf"))


def _power(node: Node) -> Flow:
    power, *others = np.unique(node.constant(1)).tolist()
    if others or abs(power) not in (0.5, *range(1, 9)):
        raise ValueError("its exponent must be 0.5 or a whole number from 1 to 8, of either sign")
    result = node[0].call("Sqrt") if abs(power) == 0.5 else reduce(Flow.__mul__, [node[0]] * int(abs(power)))
    return 1 / result if power < 0 else result


def _reduction(reduced: Callable[[Flow, list[int]], Flow]) -> Callable[[Node], Flow]:
    def operator(node: Node) -> Flow:
        axes = list(node.constant(1, node.get("axes", ())))
        if not axes and not node.get("noop_with_empty_axes"):
            axes = list(range(len(node[0].shape)))
        result = reduced(node[0], axes)
        return result if node.get("keepdims", 1) else result.like(result.indices.squeeze(tuple(axes)))

    return operator


def _normalisation(node: Node, *, centred: bool) -> Flow:
    x = node[0]
    axes = range(len(x.shape))[node.get("axis", -1) :]
    x = x - x.mean(axes) if centred else x
    gain = 1 / ((x * x).mean(axes) + node.get("epsilon", 1e-5)).call("Sqrt")
    return x * gain * node[1] + node.given(2, 0.0)


def _batch_normalisation(node: Node) -> Flow:
    if node.get("training_mode"):
        raise ValueError("it is in training mode; export the network after calling eval()")
    by_channel = (slice(None), *[None] * (len(node[0].shape) - 2))
    gain, offset, mean, variance = (node[index][by_channel] for index in range(1, 5))
    return (node[0] - mean) * (gain / (variance + node.get("epsilon", 1e-5)).call("Sqrt")) + offset


def _dropout(node: Node) -> Flow:
    if node.constant(2, False):
        raise ValueError("it is in training mode; export the network after calling eval()")
    return node[0]


def _cast(node: Node) -> Flow:
    if node.get("to") not in (1, 11):
        raise ValueError("it casts to a type other than float32 or float64")
    return node[0]


def _recurrent(cell: Callable[..., list[Flow]], activations: list[str], states: int) -> Callable[[Node], list[Flow]]:
    """The cell runs once for each step of the sequence. It takes the step's input sums and its states."""

    def operator(node: Node) -> list[Flow]:
        named = [name.decode().capitalize() for name in node.get("activations", ())] or activations
        unusual = [key for key in ("clip", "input_forget") if node.get(key)]
        unusual += ["direction"] * (node.get("direction", b"forward") != b"forward")
        unusual += ["activations"] * (not set(named) <= {"Sigmoid", "Tanh", "Relu"})
        if unusual:
            raise ValueError(f"its attribute '{unusual[0]}' has a value that is not supported")

        def time_first(value: Flow) -> Flow:
            return value.like(value.indices.swapaxes(0, 1)) if node.get("layout") else value

        sequence, weight, memory_weight = time_first(node[0]), node.constant(1)[0], node.constant(2)[0]
        if np.any(node.constant(4, sequence.shape[0]) != sequence.shape[0]):
            raise ValueError("its sequences differ in length")
        bias, memory_bias = np.split(node.constant(3, np.zeros((1, 2 * len(weight))))[0], 2)
        zeros = Flow.of(node.elements, np.zeros((sequence.shape[1], memory_weight.shape[1])))
        state = [zeros if node.given(5 + k) is None else time_first(node[5 + k])[0] for k in range(states)]

        def recalled(h: Flow, rows: slice = slice(None)) -> Flow:
            recollection: Flow = h.dense(memory_weight[rows], node.name) + memory_bias[rows]
            return recollection

        outputs = []
        for step in range(sequence.shape[0]):
            state = cell(node, named, sequence[step].dense(weight, node.name) + bias, recalled, *state)
            outputs.append(state[0].indices)
        every = np.stack(outputs, axis=1)[:, :, None] if node.get("layout") else np.stack(outputs)[:, None]
        return [zeros.like(every), *(time_first(each[None]) for each in state)]

    return operator


def _gru(node: Node, activations: list[str], sums: Flow, recalled: Callable[..., Flow], h: Flow) -> list[Flow]:
    (gate, squash), size = activations, h.shape[1]
    gating, renewing = slice(2 * size), slice(2 * size, None)
    gates = (sums[:, gating] + recalled(h, gating)).call(gate)
    update, reset = gates[:, :size], gates[:, size:]
    recollection = reset * recalled(h, renewing) if node.get("linear_before_reset") else recalled(reset * h, renewing)
    new = (sums[:, renewing] + recollection).call(squash)
    return [new + update * (h - new)]


def _lstm(
    node: Node, activations: list[str], sums: Flow, recalled: Callable[..., Flow], h: Flow, c: Flow
) -> list[Flow]:
    if np.any(node.constant(7, 0)):
        raise ValueError("it has peepholes")
    gate, squash, squash_out = activations
    admit, emit, keep, new = map(h.like, np.split((sums + recalled(h)).indices, 4, axis=1))
    c = keep.call(gate) * c + admit.call(gate) * new.call(squash)
    return [emit.call(gate) * c.call(squash_out), c]


def _plain(op: str) -> Callable[[Node], Flow]:
    return lambda node: node[0].call(op, *node.operands[1:])


def _chained(op: str) -> Callable[[Node], Flow]:
    return lambda node: reduce(lambda left, right: left.call(op, right), node.operands[1:], node[0])


_PLAIN = "Add Sub Mul Div Abs Less Where Relu Tanh Sigmoid Softplus Exp Log Sqrt Erf Sin Cos"
OPERATORS: dict[str, Callable[[Node], Flow | list[Flow]]] = {op: _plain(op) for op in _PLAIN.split()} | {
    "Gemm": _gemm,
    "MatMul": lambda node: _product(node, *node.operands),
    "Sum": _chained("Add"),
    "Max": _chained("Max"),
    "Min": _chained("Min"),
    "Neg": lambda node: node[0] * -1.0,
    "Reciprocal": lambda node: 1 / node[0],
    "Pow": _power,
    "Greater": lambda node: node[1].call("Less", node[0]),
    "LessOrEqual": lambda node: 1 - node[1].call("Less", node[0]),
    "GreaterOrEqual": lambda node: 1 - node[0].call("Less", node[1]),
    "Sign": lambda node: Flow.of(node.elements, 0.0).call("Less", node[0]) - node[0].call("Less", 0.0),
    "Clip": lambda node: _clip(node[0], node.given(1, node.get("min")), node.given(2, node.get("max"))),
    "LeakyRelu": lambda node: node[0].call("LeakyRelu", node.get("alpha", 0.01)),
    "PRelu": _plain("LeakyRelu"),
    "Elu": lambda node: node[0].call("Elu", node.get("alpha", 1.0)),
    "Selu": lambda node: node[0].call("Elu", node.get("alpha", 1.6732632)) * node.get("gamma", 1.050701),
    "Celu": lambda node: (node[0] / node.get("alpha", 1.0)).call("Elu", 1.0) * node.get("alpha", 1.0),
    "Gelu": _gelu,
    "Swish": lambda node: node[0] * (node[0] * node.get("alpha", 1.0)).call("Sigmoid"),
    "Mish": lambda node: node[0] * node[0].call("Softplus").call("Tanh"),
    "Softsign": lambda node: node[0] / (1 + node[0].call("Abs")),
    "HardSigmoid": lambda node: _hard_sigmoid(node[0], node.get("alpha", 0.2), node.get("beta", 0.5)),
    "HardSwish": lambda node: node[0] * _hard_sigmoid(node[0], 1 / 6, 0.5),
    "ReduceSum": _reduction(Flow.sum),
    "ReduceMean": _reduction(Flow.mean),
    "ReduceSumSquare": _reduction(lambda x, axes: (x * x).sum(axes)),
    "ReduceL2": _reduction(lambda x, axes: (x * x).sum(axes).call("Sqrt")),
    "GlobalAveragePool": lambda node: node[0].mean(range(2, len(node[0].shape))),
    "LayerNormalization": lambda node: _normalisation(node, centred=True),
    "RMSNormalization": lambda node: _normalisation(node, centred=False),
    "BatchNormalization": _batch_normalisation,
    "Dropout": _dropout,
    "Cast": _cast,
    "RNN": _recurrent(lambda _, named, sums, recalled, h: [(sums + recalled(h)).call(named[0])], ["Tanh"], states=1),
    "GRU": _recurrent(_gru, ["Sigmoid", "Tanh"], states=1),
    "LSTM": _recurrent(_lstm, ["Sigmoid", "Tanh", "Tanh"], states=2),
}
# These only move values about. onnxruntime runs them on the values' indices.
MOVES = (
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Concat", "Split", "Slice", "Gather", "GatherND", "GatherElements"),
)
