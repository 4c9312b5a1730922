"""Choose each dense layer's kernel by running candidates in the emulator. Nothing is timed, so the choice repeats."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from alula.compile.cycles import Profiler
from alula.firmware_bridge.module import C_DIRECTORY
from alula.kernels.matrix import Dense, candidates
from alula.kernels.microkernel import Shape, Tiling
from alula.kernels.network import network_function, trial_function
from alula.kernels.program import PAIRED_SHIFT, IntegerDense, Program, Value
from alula.kernels.tir import Function
from alula.toolchain import zig

# The emulator's flash has no wait states. On a chip, code costs time to fetch as well as room, so its size counts too.
_BYTES_PER_CYCLE = 16
_SCRATCH, _PAGE = 0x60000000, 0x1000

_chosen: dict[Hashable, Tiling] = {}


def tuned_network(name: str, program: Program, target: dict[str, Any]) -> Function:
    """name(observation, action, memory), for C or a Cortex-M."""
    return network_function(name, program, target, {} if target["kind"] == "c" else choose_tilings(program))


def choose_tilings(program: Program) -> dict[Value, Tiling]:
    layers = [value for value in program.values if isinstance(value, Dense)]
    untried = {_kind(layer): layer for layer in layers if _kind(layer) not in _chosen}
    trials = [(layer, tiling) for layer in untried.values() for tiling in candidates(layer)]
    for index in sorted(range(len(trials)), key=score_trials(trials).__getitem__):
        layer, tiling = trials[index]
        _chosen.setdefault(_kind(layer), tiling)
    return {layer: _chosen[_kind(layer)] for layer in layers}


def _kind(layer: Dense) -> Hashable:
    """Layers of one kind take the same cycles."""
    if isinstance(layer, IntegerDense):
        return Shape.of(layer)._replace(shift=layer.shift if layer.shift in (0, PAIRED_SHIFT) else 1)
    return layer.weight.shape


def score_trials(trials: Sequence[tuple[Dense, Tiling]]) -> list[float]:
    if not trials:
        return []
    with TemporaryDirectory() as scratch:
        profiler = Profiler(link_alone(trial_function("trials", trials), Path(scratch)), by_block=True)
    most_bytes = max(4 * (layer.size + 2) * (layer.source.size + 2) for layer, _ in trials)
    profiler.cpu.mem_map(_SCRATCH, 2 * (room := most_bytes + -most_bytes % _PAGE))
    cycles, marks = profiler.call("trials", _SCRATCH, _SCRATCH, _SCRATCH + room).parts, profiler.marks
    return [cycles[k] + (marks[k + 1] - marks[k]) / _BYTES_PER_CYCLE for k in range(len(trials))]


def link_alone(function: Function, directory: Path) -> Path:
    function.write_object(directory / "alone.o")
    script = C_DIRECTORY / "stm32f405.ld"
    zig("ld.lld", "-T", script, f"--entry={function.name}", "alone.o", "-o", "alone.elf", cwd=directory)
    return directory / "alone.elf"
