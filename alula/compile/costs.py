"""What a module costs on its target, taken from running its machine code. The same run checks it against the host."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from alula.compile.cycles import Call, Profiler
from alula.compile.stack import stack_bound
from alula.compile.worst_tick import worst_tick
from alula.control.task_graphs import TaskGraphs
from alula.errors import CheckFailedError
from alula.firmware_bridge.manifest import FIRMWARE, OBJECT, Costs
from alula.firmware_bridge.module import HostBuild
from alula.firmware_bridge.trials import trial_ticks
from alula.kernels.placement import Placement
from alula.kernels.program import Program

_ENTRIES = ("policy", "step", "arm_for", "request", "fly_figure", "fly_spline")  # the others call none of note


def measure_costs(
    module: Path, host: HostBuild, task: TaskGraphs | None, observations: NDArray[np.float32]
) -> tuple[Costs, Call]:
    """With the dearest call of the network."""
    with (module / OBJECT).open("rb") as file:
        sections = [section for section in ELFFile(file).iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    flash_bytes = sum(section["sh_size"] for section in sections if section["sh_type"] != "SHT_NOBITS")
    static_bytes = sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_WRITE)

    profiler = Profiler(module / FIRMWARE)
    call = max(
        (_call_policy(profiler, host, observation) for observation in observations), key=lambda call: call.cycles
    )
    stack_bytes = stack_bound(module / FIRMWARE, [f"alula_{name}" for name in _ENTRIES])
    if call.stack_bytes > stack_bytes:
        raise CheckFailedError(
            f"The network used {call.stack_bytes:,} bytes of stack, past its bound of {stack_bytes:,}."
        )
    costs = Costs(
        flash_bytes=flash_bytes,
        ram_bytes=static_bytes + (host.constant("module_bytes") if task else 0),
        stack_bytes=stack_bytes,
        policy_cycles=call.cycles,
        step_cycles=worst_tick(module / FIRMWARE, trial_ticks(host, task), call.cycles) if task else None,
    )
    return costs, call


def cycles_by_layer(program: Program, call: Call, names: Sequence[str]) -> list[int]:
    """A loop counts for the first layer that it works on, or else for the one before it. So all cycles are counted."""
    placement, numbers = Placement(program), {name: number for number, name in enumerate(names)}
    cycles, number = [0] * len(names), 0
    for part, value in enumerate(placement.stored if names else ()):
        steps = [*filter(placement.is_fused, placement.reached(value)), value]
        number = next((numbers[step.name] for step in steps if step.name in numbers), number)
        cycles[number] += call.parts.get(part, 0)
    return cycles


def _call_policy(profiler: Profiler, host: HostBuild, observation: NDArray[np.float32]) -> Call:
    state = np.zeros(host.memory_size, np.float32)
    expected = np.append(host.policy(observation, state), state)
    results = profiler.allocate(bytes(expected.nbytes))
    memory = results + expected.nbytes - state.nbytes
    call = profiler.call("alula_policy", profiler.allocate(observation.tobytes()), results, memory)
    if profiler.cpu.mem_read(results, expected.nbytes) != expected.tobytes():
        raise CheckFailedError("The network gives different bits on the Cortex-M4 and on this host.")
    return call
