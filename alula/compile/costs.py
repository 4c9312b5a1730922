"""What a module costs on its target, taken from running its machine code. The same run checks it against the host."""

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

_ENTRIES = ("policy", "step", "arm_for", "request", "fly_figure", "fly_spline")  # the others call none of note


def measure_costs(module: Path, host: HostBuild, task: TaskGraphs | None, observations: NDArray[np.float32]) -> Costs:
    with (module / OBJECT).open("rb") as file:
        sections = [section for section in ELFFile(file).iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    flash_bytes = sum(section["sh_size"] for section in sections if section["sh_type"] != "SHT_NOBITS")
    static_bytes = sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_WRITE)

    profiler = Profiler(module / FIRMWARE)
    policy_cycles = max(_call_policy(profiler, host, observation).cycles for observation in observations)
    return Costs(
        flash_bytes=flash_bytes,
        ram_bytes=static_bytes + (host.constant("module_bytes") if task else 0),
        stack_bytes=stack_bound(module / FIRMWARE, [f"alula_{name}" for name in _ENTRIES]),
        policy_cycles=policy_cycles,
        step_cycles=worst_tick(module / FIRMWARE, trial_ticks(host, task), policy_cycles) if task else None,
    )


def _call_policy(profiler: Profiler, host: HostBuild, observation: NDArray[np.float32]) -> Call:
    expected = host.policy(observation, np.zeros(host.memory_size, np.float32)).tobytes()
    memory = profiler.allocate(bytes(4 * host.memory_size))
    action = profiler.allocate(bytes(len(expected)))
    call = profiler.call("alula_policy", profiler.allocate(observation.tobytes()), action, memory)
    if profiler.cpu.mem_read(action, len(expected)) != expected:
        raise CheckFailedError("The network gives different bits on the Cortex-M4 and on this host.")
    return call
