"""What a module costs on its target, taken from running its machine code. The same run checks it against the host."""

from pathlib import Path

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from alula.compile.cycles import Call, Profiler
from alula.control.task_graphs import TaskGraphs
from alula.errors import CheckFailedError
from alula.firmware_bridge.manifest import FIRMWARE, OBJECT, Costs
from alula.firmware_bridge.module import HostBuild

_TRIAL_STATES = 8


def measure_costs(module: Path, host: HostBuild, task: TaskGraphs | None, observations: NDArray[np.float32]) -> Costs:
    with (module / OBJECT).open("rb") as file:
        sections = [section for section in ELFFile(file).iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    flash_bytes = sum(section["sh_size"] for section in sections if section["sh_type"] != "SHT_NOBITS")
    static_bytes = sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_WRITE)

    profiler = Profiler(module / FIRMWARE)
    policy_calls = [_call_policy(profiler, host, observation) for observation in observations]
    steps = _call_steps(profiler, host) if task else []
    return Costs(
        flash_bytes=flash_bytes,
        ram_bytes=static_bytes + (host.constant("module_bytes") if task else 0),
        stack_bytes=max(call.stack_bytes for call in policy_calls + steps),
        policy_cycles=max(call.cycles for call in policy_calls),
        step_cycles=max((call.cycles for call in steps), default=None),
    )


def _call_policy(profiler: Profiler, host: HostBuild, observation: NDArray[np.float32]) -> Call:
    expected = host.policy(observation).tobytes()
    action = profiler.allocate(bytes(len(expected)))
    call = profiler.call("alula_policy", profiler.allocate(observation.tobytes()), action, 0)
    if profiler.cpu.mem_read(action, len(expected)) != expected:
        raise CheckFailedError("The network gives different bits on the Cortex-M4 and on this host.")
    return call


def _call_steps(profiler: Profiler, host: HostBuild) -> list[Call]:
    """The worst tick is the first after arming, which runs every law. Data changes only which way selects go."""
    module = profiler.allocate(bytes(host.constant("module_bytes")))
    motors = profiler.allocate(bytes(4 * host.constant("rotors")))
    calls = []
    for values in np.random.default_rng(0).normal(size=(_TRIAL_STATES, 17)).astype(np.float32):
        profiler.call("alula_arm", module, 1)
        state, setpoint = profiler.allocate(values[:13].tobytes()), profiler.allocate(values[13:].tobytes())
        calls.append(profiler.call("alula_step", module, 0, state, setpoint, motors))
    return calls
