"""What a module costs on its target, taken from running its machine code. The same run checks it against the host."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from alula.compile.cycles import Call, Profiler
from alula.compile.laws import goal_kind
from alula.control.task_graphs import TaskGraphs
from alula.errors import CheckFailedError
from alula.firmware_bridge.manifest import FIRMWARE, OBJECT, Costs
from alula.firmware_bridge.module import HostBuild
from alula.firmware_bridge.status import Reason
from alula.firmware_bridge.structs import FIGURE, SETPOINT, STATE, pointer

_LEAD_IN_TICKS = 35  # of 50 ms, by which the first lap has begun
_TRIAL_TICKS = (  # the request before it, the setpoint's coordinates, and the state's noise
    (Reason.NONE, 0, 0.01),
    (Reason.NONE, 2, 0.01),  # take-off
    (Reason.NONE, 2, 0.01),
    (Reason.USE_FALLBACK, 2, 0.01),
    (Reason.USE_POLICY, 2, 0.01),
    (Reason.NONE, 2, np.nan),
)


def measure_costs(module: Path, host: HostBuild, task: TaskGraphs | None, observations: NDArray[np.float32]) -> Costs:
    with (module / OBJECT).open("rb") as file:
        sections = [section for section in ELFFile(file).iter_sections() if section["sh_flags"] & SH_FLAGS.SHF_ALLOC]
    flash_bytes = sum(section["sh_size"] for section in sections if section["sh_type"] != "SHT_NOBITS")
    static_bytes = sum(section["sh_size"] for section in sections if section["sh_flags"] & SH_FLAGS.SHF_WRITE)

    profiler = Profiler(module / FIRMWARE)
    policy_calls = [_call_policy(profiler, host, observation) for observation in observations]
    arming, steps = _call_steps(profiler, host) if task else (policy_calls[0], [])
    if task and goal_kind(task) != "point":
        starting, switching = _call_own_goal(profiler, host, task)
        arming, steps = max(arming, starting, key=lambda call: call.stack_bytes), [*steps, switching]
    return Costs(
        flash_bytes=flash_bytes,
        ram_bytes=static_bytes + (host.constant("module_bytes") if task else 0),
        stack_bytes=max(call.stack_bytes for call in [*policy_calls, arming, *steps]),
        policy_cycles=max(call.cycles for call in policy_calls),
        step_cycles=max((call.cycles for call in steps), default=None),
    )


def _call_policy(profiler: Profiler, host: HostBuild, observation: NDArray[np.float32]) -> Call:
    expected = host.policy(observation, np.zeros(host.memory_size, np.float32)).tobytes()
    memory = profiler.allocate(bytes(4 * host.memory_size))
    action = profiler.allocate(bytes(len(expected)))
    call = profiler.call("alula_policy", profiler.allocate(observation.tobytes()), action, memory)
    if profiler.cpu.mem_read(action, len(expected)) != expected:
        raise CheckFailedError("The network gives different bits on the Cortex-M4 and on this host.")
    return call


def _call_steps(profiler: Profiler, host: HostBuild) -> tuple[Call, list[Call]]:
    """Arming, and the dearest ticks: each is fenced and follows another controller, and most begin a phase."""
    module = profiler.allocate(bytes(host.constant("module_bytes")))
    motors = profiler.allocate(np.full(host.constant("rotors"), 0.5, "f4").tobytes())
    profiler.call("alula_set_fence", module, *(profiler.allocate(np.full(3, m, "f4").tobytes()) for m in (-9, 9)))
    arming = profiler.call("alula_arm_for", module, 0, host.constant("layout_id"))
    rng, steps = np.random.default_rng(0), []
    for tick, (request, goal_m, noise) in enumerate(_TRIAL_TICKS):
        state, setpoint = np.zeros((), STATE), np.zeros((), SETPOINT)
        state["motion"], setpoint["pos_w"] = np.eye(13)[6] + noise * rng.normal(size=13), goal_m
        profiler.call("alula_request", module, request)
        profiler.call("alula_follow", module, motors)
        inputs = profiler.allocate(state.tobytes()), profiler.allocate(setpoint.tobytes())
        steps.append(profiler.call("alula_step", module, 20_000 * tick, *inputs, motors))
    return arming, steps


def _call_own_goal(profiler: Profiler, host: HostBuild, task: TaskGraphs) -> tuple[Call, Call]:
    """Starting a figure or a race, and the tick on which the policy takes it over. The host flies up to each."""
    module, motors = np.zeros(host.constant("module_bytes"), "u1"), np.full(host.constant("rotors"), 0.5, "f4")
    state, setpoint, start_w = np.zeros((), STATE), np.zeros((), SETPOINT), task.track.start_w if task.track else 1.0
    state["motion"][:3], state["motion"][6], setpoint["pos_w"] = start_w, 1.0, start_w
    figure = np.array((1, setpoint["pos_w"], (0.01, 0.01), 0.0, 9.0, 3), FIGURE)
    fence_w, clock_us = np.full((2, 3), [[-2e3], [2e3]], "f4"), count(0, 50_000)

    def on_host(name: str, *arguments: Any) -> None:
        getattr(host.library, name)(*(pointer(a) if isinstance(a, np.ndarray) else a for a in (module, *arguments)))

    def on_target(name: str, *arguments: Any) -> Call:
        given = (module, *arguments)
        return profiler.call(name, *(profiler.allocate(a.tobytes()) if isinstance(a, np.ndarray) else a for a in given))

    on_host("alula_set_fence", *fence_w)
    on_host("alula_request", Reason.USE_FALLBACK)
    on_host("alula_host_arm", 1)
    on_host("alula_step", next(clock_us), state, setpoint, motors)
    start = ("alula_request", Reason.USE_POLICY) if task.races else ("alula_fly_figure", figure)
    starting = on_target(*start)
    if not task.races:
        on_host(*start)
        for _ in range(_LEAD_IN_TICKS):
            on_host("alula_step", next(clock_us), state, setpoint, motors)
    on_host("alula_request", Reason.USE_POLICY)
    on_host("alula_follow", motors)
    return starting, on_target("alula_step", next(clock_us), state, setpoint, motors)
