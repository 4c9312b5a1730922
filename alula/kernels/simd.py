"""Graphs as one CPU kernel, with an environment in each SIMD lane.

The state is laid out [block, channel, lane], so a kernel streams through memory and fits any environment count.
Ports are the [environment, value] rows that torch wants, transposed in registers.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from tvm import tirx

from alula.kernels.graph import Graph, Node
from alula.kernels.layout import LANES, Field, Layout, Stage
from alula.kernels.tir import Expr, Function

_PORT_DTYPES = {"float32": "float32", "uint32": "uint32", "bool": "uint8"}


class _Kernel(Function):
    numbers: Expr

    def _operation(self, node: Node, args: Sequence[Expr]) -> Expr:
        if node.op == "number":  # loaded at each use, which costs less than keeping it
            return tirx.Broadcast(self.numbers[node.bits], LANES)
        if node.op == "look_up_numbers":
            index, last = args[0], int(args[1].value.value)  # a broadcast constant
            return self.let(self.numbers[self._table_index(index, last) + node.bits])
        return super()._operation(node, args)


def write_kernel(path: Path, stages: Sequence[Stage], layout: Layout, cpu: str) -> None:
    """An object file with `kernel(arguments)`: the block count, then the addresses of numbers, state and ports.

    The stages are templates, as `template.py` makes them.

    Every thread of an OpenMP team calls it, and runs all stages on one block after another of its own share.
    """
    function = _Kernel("kernel", {"kind": "llvm", "mcpu": cpu}, LANES)
    arguments = function.array_parameter("arguments", "int64")
    function.numbers, state = (function.array_at(arguments[index], "float32") for index in (1, 2))
    ports = {
        name: function.array_at(arguments[index], _PORT_DTYPES[port.dtype])
        for index, (name, port) in enumerate(layout.ports.items(), start=3)
    }
    thread, threads = (
        function.let(tirx.call_extern("int32", f"omp_get_{name}")) for name in ("thread_num", "num_threads")
    )
    blocks = tirx.Cast("int32", arguments[0])
    first, end = (function.let(tirx.Div(blocks * share, threads)) for share in (thread, thread + 1))
    with function.loop(end - first) as index:
        block = _Block(function, layout, state, ports, tirx.Cast("int64", first + index))
        for stage in stages:
            guard = function.only_if(block.any_lane(stage.skip_unless)) if stage.skip_unless else nullcontext()
            with guard, function.loop(stage.repeats):
                block.run(stage.graph)
    function.write_object(path)


def _ramp(start: Expr, stride: int, lanes: int) -> Expr:
    return tirx.Ramp(start, tirx.const(stride, "int64"), lanes) if lanes > 1 else start


class _Block:
    def __init__(self, function: Function, layout: Layout, state: Expr, ports: dict[str, Expr], index: Expr) -> None:
        self.function, self.layout, self.state, self.ports = function, layout, state, ports
        self.first_env = function.let(index * LANES)
        self.state_start = function.let(self.first_env * layout.channels)

    def _channel(self, field: Field, element: int) -> Expr:
        return _ramp(self.state_start + (field.first_channel + element) * LANES, 1, LANES)

    def load(self, name: str, element: int) -> Expr:
        if name in self.ports:
            field = self.layout.ports[name]
            value = self.ports[name][_ramp(self.first_env * field.size + element, field.size, LANES)]
        else:
            field = self.layout.state[name]
            value = self.state[self._channel(field, element)]
            if field.dtype != "float32":
                value = tirx.reinterpret(self.function.wide("uint32"), value)
        return tirx.Cast(self.function.wide(field.dtype), self.function.let(value))

    def store_state(self, name: str, element: int, value: Expr) -> None:
        field, wide = self.layout.state[name], self.function.wide
        if field.dtype != "float32":
            value = tirx.reinterpret(wide("float32"), tirx.Cast(wide("uint32"), value))
        self.function.store(self.state, self._channel(field, element), value)

    def store_port(self, name: str, columns: list[Expr]) -> None:
        field, buffer = self.layout.ports[name], self.ports[name]
        columns = [tirx.Cast(self.function.wide(_PORT_DTYPES[field.dtype]), column) for column in columns]
        if field.size == 1:
            self.function.store(buffer, _ramp(self.first_env, 1, LANES), columns[0])
            return
        for start in range(0, field.size, LANES):
            tile = columns[start : start + LANES]
            for lane, row in enumerate(self._transposed(tile)):
                self.function.store(buffer, _ramp((self.first_env + lane) * field.size + start, 1, len(tile)), row)

    def _transposed(self, columns: list[Expr]) -> list[Expr]:
        """One vector for each lane. Interleaving the two halves of a list, log2(width) times, transposes it."""
        rounds = (len(columns) - 1).bit_length()
        width, half = 2**rounds, LANES // 2
        vectors = columns + [columns[-1]] * (width - len(columns))
        for _ in range(rounds):
            vectors = [
                self.function.let(tirx.Shuffle([a, b], [start + k // 2 + k % 2 * LANES for k in range(LANES)]))
                for a, b in zip(vectors[: width // 2], vectors[width // 2 :], strict=True)
                for start in (0, half)
            ]
        places = [divmod(lane * width, LANES) for lane in range(LANES)]
        return [tirx.Shuffle([vectors[which]], list(range(at, at + len(columns)))) for which, at in places]

    def any_lane(self, name: str) -> Expr:
        mask = tirx.Cast(self.function.wide("int32"), self.load(name, 0))
        return sum(tirx.Shuffle([mask], [lane]) for lane in range(LANES)) > 0

    def run(self, graph: Graph) -> None:
        columns: dict[str, dict[int, Expr]] = defaultdict(dict)

        def store(name: str, element: int, value: Expr) -> None:
            if name in self.ports:
                columns[name][element] = value
            else:
                self.store_state(name, element, value)

        self.function.inline(graph, self.load, store)
        for name, values in columns.items():
            self.store_port(name, [values[element] for element in sorted(values)])
