"""Checks of the chosen device: that the engines agree, how fast they are, and where training's time goes."""

import time
from collections.abc import Mapping
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import torch
from trimesh import creation

from alula.doctor import Check, Finding
from alula.doctor.installation import REINSTALL
from alula.pictures.shapes import BLUE, painted
from alula.sim.env import Env, require_machine
from alula.sim.genesis_studio import Studio
from alula.sim.tasks import trace_task
from alula.train.score import torch_threads
from alula.train.settings import resolve_training
from alula.train.stages import Stage, build_stages

PARITY_M = 1e-3
_PARITY_S, _CLEAR_M = 0.5, 0.3  # of flight, and above the ground, where the engines differ by design
_TIMED_S = 1.5
_REBUILD = f"Delete the cache, which `cache` above names. If that does not help: {REINSTALL}"


def parity(fused: Env, genesis: Env) -> Finding:
    """The same episodes under the same random actions."""
    rows, random = min(fused.num_envs, genesis.num_envs), torch.Generator().manual_seed(0)
    free, gap_m = torch.ones(rows, dtype=torch.bool), torch.zeros(rows)
    for env in (fused, genesis):
        env.reset((0, 0))
    for _ in range(round(_PARITY_S / fused.task.control_dt)):
        actions = 0.6 * torch.rand(max(fused.num_envs, genesis.num_envs), fused.action_size, generator=random) - 0.3
        places_w = []
        for env in (fused, genesis):
            env.advance(actions[: env.num_envs])
            places_w.append(env.state()["pos_w"][:rows].cpu())
            clear = ~(places_w[-1][:, 2] < fused.task.vehicle.rest_height_m + _CLEAR_M)
            free &= clear & ~env.ports["done"][:rows, 0].cpu()
        gap_m = torch.maximum(gap_m, (places_w[0] - places_w[1]).norm(dim=1))
    if not free.any():
        return Finding("no vehicle stayed in free flight in both engines", "failed", _REBUILD)
    worst_m = gap_m[free].max().item()
    found = f"{int(free.sum())} vehicles part by at most {1e3 * worst_m:.2g} mm in {_PARITY_S} s of free flight"
    if not worst_m <= PARITY_M:
        return Finding(f"{found}; the limit is {1e3 * PARITY_M:g} mm", "failed", _REBUILD)
    return Finding(found, values={"gap_m": worst_m})


def speed(stage: Stage) -> Finding:
    """PPO's own iterations, with a clock around each step of the engine."""
    step, simulator_s, steps = stage.env.engine.step, 0.0, 0

    def now_s() -> float:
        if stage.env.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def timed_step() -> None:
        nonlocal simulator_s
        before_s = now_s()
        step()
        simulator_s += now_s() - before_s

    stage.iterate(0.0)  # the first may compile
    stage.env.engine.step = timed_step  # type: ignore[method-assign]
    began_s = now_s()
    while (total_s := now_s() - began_s) < _TIMED_S:
        stage.iterate(0.0)
        steps += stage.batch_size
    share = simulator_s / total_s
    return Finding(
        f"{steps / simulator_s:,.0f} policy steps/s with {stage.env.num_envs:,} vehicles, and {steps / total_s:,.0f} "
        f"while PPO learns: {share:.0%} of the time in the simulator, {1 - share:.0%} in the network",
        values={
            "simulator_steps_per_s": steps / simulator_s,
            "training_steps_per_s": steps / total_s,
            "simulator_share": share,
            "network_share": 1 - share,
        },
    )


def renderer() -> Finding:
    with closing(Studio((64, 64), (1.0, 1.0, 1.0))) as studio:
        studio.add(painted(creation.icosphere(1, 0.2), BLUE))
        picture = studio.picture().astype(int)
    if picture[32, 32, 2] - picture[32, 32, 0] < 30 or picture[0, 0].min() < 250:
        raise ValueError("a blue ball on white came out otherwise")
    return Finding("Genesis draws off screen")


class Examination:
    """It takes the settings of `train`, and raises for a mistake in them."""

    def __init__(self, choices: Mapping[str, Any]) -> None:
        self.settings, self._vehicle = resolve_training({**choices, "learner": "ppo", "warm_start": True})

    @cached_property
    def _stages(self) -> dict[str, Stage]:
        _, stages = build_stages(self.settings, trace_task(self.settings, self._vehicle))
        return {stage.engine: stage for stage in stages}

    def _device(self) -> Finding:
        require_machine(self.settings)
        on_cpu = f"a CPU with {torch.backends.cpu.get_cpu_capability()}, threads={self.settings.threads}"
        name = torch.cuda.get_device_name() if self.settings.device == "cuda" else on_cpu
        return Finding(f"torch {torch.__version__} on {name}; built the engines {' and '.join(self._stages)}")

    def _speed(self, engine: str) -> Finding:
        with torch_threads(self.settings.threads):
            return speed(self._stages[engine])

    def _parity(self) -> Finding:
        return parity(self._stages["fused"].env, self._stages["genesis"].env)

    def checks(self) -> list[Check]:
        """The others need the first."""
        fused = [Check("device", self._device), Check("fused speed", partial(self._speed, "fused"), _REBUILD)]
        genesis = [
            Check("genesis speed", partial(self._speed, "genesis"), _REBUILD),
            Check("engine parity", self._parity, _REBUILD),
            Check("renderer", renderer, "On Debian or Ubuntu: sudo apt-get install libegl1 libgl1 libgl1-mesa-dri"),
        ]
        return fused if self.settings.engine == "fused" else [*fused, *genesis]
