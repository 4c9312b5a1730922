"""Which of an ONNX graph's inputs and outputs are the observation, the action and the recurrent state."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import NDArray

from alula.compile.onnx_operators import MOVES
from alula.errors import AlulaError, suggest

_TENSES = {"in", "out", "input", "output", "next", "new", "prev", "previous", "initial", "init", "final", "old", "n"}


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]  # with 1 for a dynamic size
    dtype: int
    batch_axis: int | None = None  # of a batch whose size is fixed, and over 1

    @property
    def size(self) -> int:
        """Of one member of the batch."""
        return math.prod(size for axis, size in enumerate(self.shape) if axis != self.batch_axis)

    def tensor(self, rows: NDArray[np.generic]) -> NDArray[np.generic]:
        """From [batch, size] to the file's own shape."""
        if self.batch_axis is None:
            return rows.reshape(self.shape)
        member = [size for axis, size in enumerate(self.shape) if axis != self.batch_axis]
        return np.moveaxis(rows.reshape(-1, *member), 0, self.batch_axis)

    def rows(self, tensor: NDArray[np.generic]) -> NDArray[np.generic]:
        if self.batch_axis is None:
            return tensor.reshape(1, -1)
        return np.moveaxis(tensor.reshape(self.shape), self.batch_axis, 0).reshape(-1, self.size)


@dataclass(frozen=True)
class Ports:
    observations: list[Port]  # laid end to end
    states: dict[str, Port]  # by the output that gives each one's next value
    unused: list[Port]
    action: str
    dropped: list[str]
    batch: int

    def notes(self) -> Iterator[str]:
        if len(self.observations) > 1:
            yield f"The observation is {_listed(self.observations)}, end to end."
        if self.states:
            pairs = ", ".join(f"'{port.name}' ({port.size}) from '{name}'" for name, port in self.states.items())
            yield f"Its memory is {pairs}."
        if self.dropped:
            yield f"The action is '{self.action}'. Left out: {', '.join(self.dropped)}; --output chooses another."
        if self.unused:
            yield f"The action does not depend on {_listed(self.unused)}, so that is left out."


def _listed(ports: list[Port]) -> str:
    return ", ".join(f"'{port.name}' ({port.size})" for port in ports)


def inputs_of(node: onnx.NodeProto) -> list[str]:
    """With all that its branches read."""
    inner = [name for attribute in node.attribute for each in attribute.g.node for name in inputs_of(each)]
    return [name for name in (*node.input, *inner) if name]


def ancestors(graph: onnx.GraphProto, names: Iterable[str]) -> set[str]:
    found = set(names)
    for node in reversed(graph.node):
        if found.intersection(node.output):
            found.update(inputs_of(node))
    return found


def _stem(name: str) -> str:
    """What h_in and h_out, h0 and hn, or memory and nextMemory have in common."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return re.sub(r"^([hc])[01nx]$", r"\1", "".join(word for word in words if word not in _TENSES))


def _renewed_by(graph: onnx.GraphProto, output: str, to_action: set[str]) -> set[str]:
    """What this output may renew: nothing, unless the action is computed from it, as it is from a new state."""
    pending, sources = {output}, list[str]()
    for node in reversed(graph.node):
        if not pending.intersection(node.output):
            continue
        if node.op_type in (*MOVES, "If"):
            pending.update(inputs_of(node) if node.op_type in ("Concat", "If") else node.input[:1])
        elif node.op_type in ("Gemm", "MatMul") or not to_action.intersection(node.output):
            return set()
        elif node.op_type == "LSTM":  # its h and its c are alike in shape, but each has a slot of its own
            slots = [4 + max(index, 1) for index, name in enumerate(node.output) if name in pending]
            sources += [node.input[slot] for slot in slots if slot < len(node.input)]
        else:
            sources += node.input
    return ancestors(graph, sources)


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    return Port(value.name, tuple(max(dim.dim_value, 1) for dim in tensor.shape.dim), tensor.elem_type)


def find_ports(graph: onnx.GraphProto, action: str | None = None) -> Ports:
    """A state's input and output are matched by name, or else by their order, sizes and place in the graph."""
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [_port(value) for value in graph.input if value.name not in constants]
    outputs = {value.name: _port(value) for value in graph.output}
    if not inputs or not outputs:
        raise AlulaError(f"The network has {len(inputs)} inputs and {len(outputs)} outputs; it needs one of each.")
    if action is not None and action not in outputs:
        raise AlulaError(f"The network has no output '{action}'. {suggest(action, list(outputs))}")

    stems = [_stem(port.name) for port in inputs] * (len(inputs) > 1)
    telling = {stem for stem in stems if stems.count(stem) == 1 and re.search("[a-z]", stem)}  # input_1 tells nothing
    by_name = {name: inputs[stems.index(_stem(name))] for name in outputs if _stem(name) in telling}
    action = action or min(outputs, key=lambda name: (_stem(name) not in ("action", "actions"), name in by_name))
    to_action, states = ancestors(graph, [action]), dict[str, Port]()
    for name in [*by_name, *(name for name in reversed(outputs) if name not in by_name)]:
        free = [port for port in inputs if port not in states.values()]
        if name == action or len(free) == 1:
            continue
        if name in by_name:
            free = [port for port in free if port == by_name[name]]
        else:
            sources, made = _renewed_by(graph, name, to_action), outputs[name]
            free = [port for port in free if port.name in sources and port.size % made.size == 0]
            free = [port for port in free if made.shape[-1:] in (port.shape[-1:], (1,))]  # it may be declared dynamic
        if free:
            states[name] = free[-1]

    needed = ancestors(graph, [action, *states])
    others = [port for port in inputs if port not in states.values()]
    observations = [port for port in others if port.name in needed] or others[:1]
    for port in (*observations, *states.values()):
        if port.dtype not in (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE):
            raise AlulaError(f"The network's input '{port.name}' is not a tensor of floats. Export it with float32.")

    first = observations[0].shape  # [steps, 1, inputs] is one sequence, and not a batch
    batch = first[0] if len(first) == 2 or (len(first) > 2 and first[1] > 1) else 1

    def batched(port: Port, axis: int) -> Port:
        if batch > 1 and port.shape[axis : axis + 1] != (batch,):
            raise AlulaError(f"The network's input '{port.name}' has no batch of {batch}. Export it with a batch of 1.")
        return Port(port.name, port.shape, port.dtype, axis if batch > 1 else None)

    ordered = sorted(states.items(), key=lambda pair: inputs.index(pair[1]))
    return Ports(
        observations=[batched(port, 0) for port in observations],
        states={name: batched(port, int(len(port.shape) == 3 and port.shape[1] == batch)) for name, port in ordered},
        unused=[port for port in others if port not in observations],
        action=action,
        dropped=[name for name in outputs if name != action and name not in states],
        batch=batch,
    )
