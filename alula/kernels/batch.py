"""A batch of environments, and programs of graphs that run over it in either form."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from alula.kernels.graph import Graph
from alula.kernels.layout import LANES, Layout, Stage
from alula.kernels.template import template
from alula.kernels.torch_form import TORCH_DTYPES, evaluate
from alula.toolchain import host_library

Form = Literal["tvm", "torch", "torch_compiled"]
_CPUS = {"AVX512": "x86-64-v4", "AVX2": "x86-64-v3"}
_MIN_PARALLEL_BLOCKS = 16


class Batch:
    """`ports` are [environments, size] tensors: fill the inputs in place, call a program, and read the outputs."""

    def __init__(self, programs: Mapping[str, Sequence[Stage]], num_envs: int, form: Form, device: str = "cpu") -> None:
        self.num_envs = num_envs
        self.layout = Layout.of(stage.graph for stages in programs.values() for stage in stages)
        blocks, lanes = (-(-num_envs // LANES), LANES) if form == "tvm" else (1, num_envs)
        self._state = torch.zeros(blocks, self.layout.channels, lanes, device=device)
        self._padded = {
            name: torch.zeros(blocks * lanes, port.size, dtype=TORCH_DTYPES[port.dtype], device=device)
            for name, port in self.layout.ports.items()
        }
        self.ports = {name: tensor[:num_envs] for name, tensor in self._padded.items()}
        self._slots = {name: slot for slot, name in enumerate(self.ports, start=3)}
        bits: list[int] = []
        if form == "tvm":
            programs = {
                name: [replace(stage, graph=template(stage.graph, bits)) for stage in stages]
                for name, stages in programs.items()
            }
        self._numbers = torch.tensor(bits, dtype=torch.uint32, device="cpu")
        addresses = [tensor.data_ptr() for tensor in (self._numbers, self._state, *self.ports.values())]
        self._arguments = (ctypes.c_int64 * (1 + len(addresses)))(blocks, *addresses)
        self.run = {
            name: self._tvm_program(stages) if form == "tvm" else self._torch_program(stages, form == "torch_compiled")
            for name, stages in programs.items()
        }

    def renew(self, name: str) -> Tensor:
        """Give an output port new memory. A caller can keep what the next program writes there, with no copy."""
        tensor = torch.empty_like(self._padded[name])
        self._arguments[self._slots[name]] = tensor.data_ptr()
        self.ports[name] = tensor if tensor.shape[0] == self.num_envs else tensor[: self.num_envs]
        return self.ports[name]

    def _channels(self, name: str) -> Tensor:
        field = self.layout.state[name]
        channels = self._state[:, field.first_channel : field.first_channel + field.size]
        return channels if field.dtype == "float32" else channels.view(torch.int32)

    def split_state(self, name: str) -> tuple[Tensor, Tensor]:
        """Views of the state's memory before this field, and from it on."""
        first = self.layout.state[name].first_channel
        return self._state[:, :first], self._state[:, first:]

    def read(self, name: str) -> Tensor:
        """A copy of part of the state, as [environments, size]."""
        rows = self._channels(name).transpose(1, 2).flatten(0, 1)[: self.num_envs]
        return rows.to(TORCH_DTYPES[self.layout.state[name].dtype], copy=True)

    def write(self, name: str, values: Tensor) -> None:
        channels = self._channels(name).transpose(1, 2)
        rows = channels.flatten(0, 1).clone()
        rows[: self.num_envs] = values.to(rows)
        channels.copy_(rows.view(channels.shape))

    def _tvm_program(self, stages: Sequence[Stage]) -> Callable[[], None]:
        cpu = _CPUS.get(torch.backends.cpu.get_cpu_capability(), "generic")

        def write_object(scratch: Path) -> list[str | Path]:
            from alula.kernels.simd import write_kernel  # a cached kernel needs no TVM

            write_kernel(scratch / "kernel.o", stages, self.layout, cpu)
            return ["kernel.o"]

        lowering = [Path(__file__).with_name(name).read_bytes() for name in ("simd.py", "tir.py", "layout.py")]
        graphs = [f"{stage.repeats} {stage.skip_unless} {stage.graph.model_dump_json()}" for stage in stages]
        kernel = host_library([cpu, version("apache-tvm"), repr(self.layout), *graphs, *lowering], write_object).kernel
        if len(self._state) < _MIN_PARALLEL_BLOCKS:
            return partial(kernel, self._arguments)
        # torch's own OpenMP threads: a second pool would fight them for the cores.
        parallel, arguments = ctypes.CDLL(None).GOMP_parallel, self._arguments
        return lambda: parallel(kernel, arguments, torch.get_num_threads(), 0)

    def _torch_program(self, stages: Sequence[Stage], compiled: bool) -> Callable[[], None]:
        steps = [step for stage in stages for step in [self._torch_stage(stage.graph, compiled)] * stage.repeats]

        def run() -> None:
            for step in steps:
                step()

        return run

    def _torch_stage(self, graph: Graph, compiled: bool) -> Callable[[], None]:
        graph = graph.model_copy(update={"outputs": graph.changed_outputs})
        state = {name: self._channels(name)[0] for name in self.layout.state}
        dtypes = {name: TORCH_DTYPES[graph.nodes[port[0]].dtype] for name, port in graph.inputs.items()}

        def view(name: str) -> Tensor:
            return state[name] if name in state else self.ports[name].T

        def inputs() -> dict[str, Tensor]:
            return {name: view(name).to(dtype) for name, dtype in dtypes.items()}

        function: Callable[[dict[str, Tensor]], dict[str, Tensor]] = partial(evaluate, graph)
        if compiled:
            from torch.fx.experimental.proxy_tensor import make_fx

            # One flat graph for each stage; torch.compile would otherwise recompile the interpreter's loop for each.
            function = torch.compile(make_fx(lambda values: evaluate(graph, values))(inputs()), dynamic=False)

        def step() -> None:
            for name, value in function(inputs()).items():
                view(name).copy_(value)

        return step
