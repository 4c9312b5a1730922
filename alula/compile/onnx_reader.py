"""Read an ONNX graph as one step of one policy. Whatever does not depend on the inputs is worked out on the way."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from google.protobuf.message import DecodeError

from alula.compile.elements import FLOAT32_MAX, MAX_ELEMENTS, Elements, Flow
from alula.compile.network import MEMORY, OBSERVATION, Network
from alula.compile.onnx_operators import MOVES, OPERATORS, Node
from alula.compile.onnx_ports import Port, Ports, ancestors, find_ports, inputs_of
from alula.compile.vectorise import vectorise
from alula.errors import AlulaError
from alula.files import read_bytes

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_NODES = 10_000
_MAX_VALUES = MAX_FILE_BYTES // 4  # in all that is worked out while reading
_SHAPES = ("Shape", "Size")
_NEVER_CONSTANT = re.compile("Random.*|Bernoulli|Multinomial|Loop|Scan|.*Sequence.*|Optional.*")


def load_onnx(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(read_bytes(path, MAX_FILE_BYTES))
        _require_small_external_data(model, path)
        onnx.load_external_data_for_model(model, str(path.parent))
        onnx.checker.check_model(model)
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (DecodeError, onnx.checker.ValidationError, ValueError, RuntimeError, TypeError) as error:
        advice = " Export the checkpoint to ONNX first." * (path.suffix.lower() in (".pt", ".pth", ".zip", ".h5"))
        raise AlulaError(f"{path} is not a valid ONNX file: {_first_line(error)}.{advice}") from None


def _require_small_external_data(model: onnx.ModelProto, path: Path) -> None:
    entries = [entry for tensor in model.graph.initializer for entry in tensor.external_data]
    for location in {entry.value for entry in entries if entry.key == "location"}:
        file = (path.parent / location).resolve()
        if not file.is_relative_to(path.parent.resolve()):
            raise AlulaError(f"{path} keeps weights outside its own folder, in {location}. Save them beside it.")
        if not file.is_file():
            raise AlulaError(f"{path} keeps its weights in {location}, which is missing. Copy that beside it.")
        if file.stat().st_size > MAX_FILE_BYTES:
            raise AlulaError(f"The network is too large: {file} is over the limit of {MAX_FILE_BYTES:,} bytes.")
    if sum(math.prod(tensor.dims) for tensor in model.graph.initializer) > _MAX_VALUES:
        raise AlulaError(f"The network in {path} is too large: it has over {_MAX_VALUES:,} weights.")


def _first_line(error: Exception) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")


def session(model: onnx.ModelProto) -> onnxruntime.InferenceSession:
    """Without onnxruntime's rewrites, so that it runs the file as it is written."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _require_supported(nodes: Iterable[onnx.NodeProto], varying: set[str]) -> None:
    unsupported = set()
    for node in nodes:
        if node.domain not in ("", "ai.onnx"):
            unsupported.add(f"{node.domain}.{node.op_type}")
        elif _NEVER_CONSTANT.fullmatch(node.op_type):
            unsupported.add(node.op_type)
        elif node.op_type not in _SHAPES and varying.intersection(inputs_of(node)):
            varying.update(node.output)
            if node.op_type not in (*OPERATORS, *MOVES, "If"):
                unsupported.add(node.op_type)
    if unsupported:
        samples = any(name.startswith(("Random", "Multinomial")) for name in unsupported)
        advice = (
            "Export the policy's deterministic action." if samples else f"Supported: {', '.join(sorted(OPERATORS))}."
        )
        raise AlulaError(f"Cannot compile the ONNX operator {', '.join(sorted(unsupported))}. {advice}")


class _Reader:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.elements, self.worked_out = model, Elements(), 0
        self.values: dict[str, Any] = {"": None}

    def read(self, graph: onnx.GraphProto, wanted: list[str]) -> list[Any]:
        needed = ancestors(graph, wanted)
        nodes = [node for node in graph.node if needed.intersection(node.output)]
        _require_supported(nodes, {name for name, value in self.values.items() if isinstance(value, Flow)})
        try:
            self.values |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
        except (ValueError, TypeError, KeyError) as error:
            raise AlulaError(f"The network's weights are corrupt: {_first_line(error)}.") from None
        for node in nodes:
            try:
                results = self._results(node)
                if needed.intersection(node.output[len(results) :]):
                    raise ValueError("only its first output is supported")
            except AlulaError:
                raise
            except Exception as error:  # a malformed node fails in many ways, and onnxruntime's share no narrower base
                what = f"the {node.op_type} that gives '{next(filter(None, node.output))}'"
                raise AlulaError(f"Cannot compile {what}: {_first_line(error)}.") from None
            self.values |= {name: value for name, value in zip(node.output, results, strict=False) if name}
        return [self.values[name] for name in wanted]

    def _results(self, node: onnx.NodeProto) -> list[Any]:
        op, operands = node.op_type, [self.values[name] for name in node.input]
        attributes = {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}
        view = Node(_layer_name(node), operands, attributes, self.elements)
        if op == "If":
            branch = attributes["then_branch" if view.constant(0) else "else_branch"]
            return self.read(branch, [value.name for value in branch.output])
        if op in _SHAPES or not any(isinstance(operand, Flow) for operand in operands):
            return self._run(node, [x.indices if isinstance(x, Flow) else x for x in operands])
        for index, operand in enumerate(operands):
            if isinstance(operand, np.ndarray) and operand.dtype.kind == "f":
                limit = FLOAT32_MAX if op in ("Clip", "Min", "Max") else np.inf  # a bound may be infinite
                operands[index] = np.asarray(operand.astype(np.float64).clip(-limit, limit))
                if not np.isfinite(operands[index]).all():
                    raise ValueError(f"its weights '{node.input[index]}' are not finite")
        if op in MOVES:
            moved = range(len(operands) if op == "Concat" else 1)
            given = [view[k].indices.astype("f4") if k in moved else view.constant(k) for k in range(len(operands))]
            return [Flow(self.elements, result) for result in self._run(node, given)]
        if op == "Clip":
            attributes.update({key: np.clip(limit, -FLOAT32_MAX, FLOAT32_MAX) for key, limit in attributes.items()})
        results = OPERATORS[op](view)
        return results if isinstance(results, list) else [results]

    def _run(self, node: onnx.NodeProto, operands: list[Any]) -> list[Any]:
        """One node on constants, by onnxruntime, which knows every version of every operator."""
        given = {name: value for name, value in zip(node.input, operands, strict=True) if name}
        tensors = [onnx.numpy_helper.from_array(value, name) for name, value in given.items()]
        outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name]
        graph = onnx.helper.make_graph([node], "node", [], outputs, tensors)
        model = onnx.helper.make_model(
            graph, ir_version=max(self.model.ir_version, 4), opset_imports=self.model.opset_import
        )
        for output in onnx.shape_inference.infer_shapes(model).graph.output:
            self.worked_out += math.prod(max(dim.dim_value, 1) for dim in output.type.tensor_type.shape.dim)
        if self.worked_out > 4 * _MAX_VALUES:
            raise ValueError("its result is too large")
        results = iter(session(model).run(None, {}))
        return [next(results) if name else None for name in node.output]

    def add_inputs(self, ports: Iterable[Port], buffer: int, batch: int) -> int:
        start = 0
        for port in ports:
            if start + port.size > MAX_ELEMENTS // 8 or port.size * batch > 8 * MAX_ELEMENTS:
                raise AlulaError(f"The network's input '{port.name}' is too large, with shape {list(port.shape)}.")
            row = [self.elements.add("input", data=(buffer, start + k)) for k in range(port.size)]
            self.values[port.name] = Flow(self.elements, port.tensor(np.tile(row, (batch, 1))))
            start += port.size
        return start


def _layer_name(node: onnx.NodeProto) -> str:
    """Its weights' name where that is a person's, as in actor.0.weight."""
    weights = node.input[1] if len(node.input) > 1 else ""
    name = weights.removesuffix(".weight") if weights.endswith(".weight") else node.name or node.output[0]
    return re.sub(r"[^\w./:-]", "_", name or node.op_type).strip("/")[-48:]


def read_network(model: onnx.ModelProto, ports: Ports | None = None) -> Network:
    if len(model.graph.node) > MAX_NODES:
        raise AlulaError(
            f"The network is too large: it has {len(model.graph.node):,} nodes, and the limit is {MAX_NODES:,}."
        )
    ports, reader = ports or find_ports(model.graph), _Reader(model)
    inputs = reader.add_inputs(ports.observations, OBSERVATION, ports.batch)
    reader.add_inputs(ports.states.values(), MEMORY, ports.batch)
    try:
        with np.errstate(all="ignore"):
            action, *states = (
                Flow.of(reader.elements, x) for x in reader.read(model.graph, [ports.action, *ports.states])
            )
            memory = []
            for (name, port), state in zip(ports.states.items(), states, strict=True):
                if state.indices.size != math.prod(port.shape):
                    raise ValueError(f"its output '{name}' is not the size of the state '{port.name}' that it renews")
                memory += port.rows(state.indices)[0].reshape(-1, (port.shape or (1,))[-1]).tolist()
            if not action.indices.size or action.indices.size % ports.batch:
                raise ValueError(f"its output '{ports.action}' has the shape {list(action.shape)}")
            return vectorise(reader.elements, inputs, action.indices.reshape(ports.batch, -1)[0].tolist(), memory)
    except ValueError as error:
        raise AlulaError(f"Cannot compile this network: {error}.") from None
