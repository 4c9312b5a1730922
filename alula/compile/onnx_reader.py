"""Read an ONNX chain of dense layers, folding its normalisers and scalings into the weights."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from alula.compile.network import ACTIVATIONS, Array, Dense, Step
from alula.errors import AlulaError
from alula.files import read_bytes

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_WIDTH = 2048
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_SUPPORTED = ("Gemm", "MatMul", "Add", "Sub", "Mul", "Div", *ACTIVATIONS, "Flatten", "Identity", "Constant")


def load_onnx(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(read_bytes(path, MAX_FILE_BYTES))
        onnx.load_external_data_for_model(model, str(path.parent))
        onnx.checker.check_model(model)
    except (DecodeError, onnx.checker.ValidationError, ValueError) as error:
        raise AlulaError(f"{path} is not a valid ONNX file: {str(error).splitlines()[0]}") from None
    return model


class _Chain:
    """The layers so far, then `scale * x + shift`, which waits to be folded into a layer."""

    def __init__(self, width: int) -> None:
        self.layers: list[Dense] = []
        self._start(width)

    def _start(self, width: int) -> None:
        if not 1 <= width <= MAX_WIDTH:
            raise AlulaError(f"A layer has {width} values; Alula compiles from 1 to {MAX_WIDTH}.")
        self.scale, self.shift = np.ones(width), np.zeros(width)

    def per_value(self, constant: Array) -> Array:
        return np.broadcast_to(constant.squeeze(), self.scale.shape)

    def affine(self, scale: Array | float, shift: Array | float) -> None:
        self.scale, self.shift = self.scale * scale, self.shift * scale + shift

    def dense(self, weight: Array) -> None:
        self.layers.append(Dense(weight * self.scale, weight @ self.shift))
        self._start(len(weight))

    def flush(self) -> None:
        if self.layers and (self.scale == 1).all() and not self.shift.any():
            return
        if self.layers and not self.layers[-1].steps:
            last = self.layers[-1]
            self.layers[-1] = Dense(last.weight * self.scale[:, None], last.bias * self.scale + self.shift)
            self._start(len(last.bias))
        else:
            self.dense(np.eye(len(self.scale)))

    def activate(self, step: Step) -> None:
        self.flush()
        self.layers[-1] = replace(self.layers[-1], steps=(*self.layers[-1].steps, step))


def _extend(chain: _Chain, op: str, operands: list[Any], flows_at: int, attributes: dict[str, Any]) -> None:
    """Add one node. Its `operands` are constants, except the one at `flows_at` and any left out, which are None."""
    if attributes.get("transA") or (flows_at and op not in ("Add", "Sub", "Mul")):
        raise ValueError("the observation must be its first operand, untransposed")
    if op in ("Gemm", "MatMul"):
        weight = np.atleast_2d(operands[1] if attributes.get("transB") else operands[1].T)
        chain.dense(weight * attributes.get("alpha", 1.0))
        if operands[2] is not None:
            chain.affine(1.0, chain.per_value(operands[2]) * attributes.get("beta", 1.0))
    elif op in ("Add", "Sub", "Mul", "Div"):
        constant = chain.per_value(operands[1 - flows_at])
        subtraction = (-1.0, constant) if flows_at else (1.0, -constant)
        forms: dict[str, tuple[Any, Any]] = {
            "Add": (1.0, constant),
            "Sub": subtraction,
            "Mul": (constant, 0.0),
            "Div": (1 / constant, 0.0),
        }
        chain.affine(*forms[op])
    elif op == "Clip":
        defaults = attributes.get("min", -np.inf), attributes.get("max", np.inf)
        limits = [
            default if given is None else given.item() for given, default in zip(operands[1:], defaults, strict=True)
        ]
        chain.activate(Step(op, tuple(np.clip(limits, -_FLOAT32_MAX, _FLOAT32_MAX))))
    elif op in ("Elu", "LeakyRelu"):
        chain.activate(Step(op, (attributes.get("alpha", 1.0 if op == "Elu" else 0.01),)))
    elif op in ACTIVATIONS:
        chain.activate(Step(op))


def read_network(model: onnx.ModelProto) -> list[Dense]:
    graph = model.graph
    unsupported = sorted({node.op_type for node in graph.node} - set(_SUPPORTED))
    if unsupported:
        raise AlulaError(
            f"Cannot compile the ONNX operator {', '.join(unsupported)}. Supported: {', '.join(_SUPPORTED)}."
        )
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor).astype(np.float64) for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    if len(inputs) != 1 or len(graph.output) != 1:
        raise AlulaError(
            f"The network has {len(inputs)} inputs and {len(graph.output)} outputs; it must have one of each."
        )
    shape = [dim.dim_value for dim in inputs[0].type.tensor_type.shape.dim]
    if not shape or any(size > 1 for size in shape[1:-1]):
        raise AlulaError(f"The network's input has shape {shape}; it must be [inputs] or [batch, inputs].")

    chain, flowing = _Chain(shape[-1]), inputs[0].name
    for node in graph.node:
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        try:
            if node.op_type == "Constant":
                (value,) = attributes.values()
                value = onnx.numpy_helper.to_array(value) if "value" in attributes else value
                constants[node.output[0]] = np.asarray(value, np.float64)
            elif node.op_type == "Identity" and node.input[0] in constants:
                constants[node.output[0]] = constants[node.input[0]]
            elif [name for name in node.input if name and name not in constants] != [flowing]:
                raise ValueError("the network must be one chain, with no branch or skip connection")
            else:
                operands = [constants.get(name) for name in (*node.input, "", "")][:3]
                with np.errstate(all="ignore"):
                    _extend(chain, node.op_type, operands, list(node.input).index(flowing), attributes)
                flowing = node.output[0]
        except ValueError as error:
            raise AlulaError(f"Cannot compile the {node.op_type} that gives '{node.output[0]}': {error}.") from None
    if flowing != graph.output[0].name:
        raise AlulaError("The network's output is not the end of its chain of layers.")
    chain.flush()
    for index, layer in enumerate(chain.layers):
        if not (np.abs(np.column_stack([layer.weight, layer.bias])) <= _FLOAT32_MAX).all():
            raise AlulaError(f"Layer {index + 1} of the network has weights that are not finite.")
    return chain.layers
