"""The batch environment that learners see."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.kernels import Vec, is_finite, trace, where
from alula.kernels.batch import Form
from alula.kernels.layout import Stage
from alula.sim.differentiable import DifferentiableEngine
from alula.sim.engine import Engine, Loop, State
from alula.sim.episode import Episodes, Totals
from alula.sim.fused import FusedEngine
from alula.sim.genesis_engine import GenesisEngine
from alula.sim.genesis_scene import require_system_libraries
from alula.sim.registry import resolve
from alula.sim.settings import MAX_ENVS, EnvSettings, RunSettings, chosen_level
from alula.sim.tasks import trace_task

_RETURNED = ("observation", "privileged", "reward", "done", "time_outs", "success")
_FINAL = {"final_observation": "observation", "final_privileged": "privileged"}
_RAW_STATE = {
    **{name: f"plant.body.{name}" for name in ("pos_w", "vel_w", "quat_wxyz", "omega_b")},
    "throttle": "plant.throttle",
    "motors": "motors",
    "goal_w": "goal.pos_w",
    "steps": "step",
}


def require_machine(settings: RunSettings) -> None:
    if settings.device == "cuda" and not torch.cuda.is_available():
        raise AlulaError(
            "device=cuda was asked for, but torch finds no GPU. "
            "Check the driver and that torch is a CUDA build, or use device=cpu."
        )
    if settings.engine == "genesis":
        require_system_libraries()


def make_engine(loop: Loop, num_envs: int, settings: RunSettings, *, differentiable: bool = False) -> Engine:
    require_machine(settings)
    automatic: Form = "tvm" if settings.device == "cpu" else "torch_compiled"
    form = automatic if settings.kernels == "auto" else settings.kernels
    fused = DifferentiableEngine if differentiable else FusedEngine
    return (GenesisEngine if settings.engine == "genesis" else fused)(loop, num_envs, form, settings.device)


def _with_final_observations(loop: Loop, episodes: Episodes) -> Loop:
    """Observe once more before finished rows restart. The state is left alone, so episodes are the same."""

    def observe(state: State) -> dict[str, Vec]:
        seen: dict[str, Any] = episodes.observe(state)
        return {final: seen[name].map(lambda x: where(is_finite(x), x, 0.0)) for final, name in _FINAL.items()}

    return replace(loop, after_ticks=[*loop.after_ticks, Stage(trace(observe, state=loop.state))])


class Env:
    """Many episodes at once. What `reset` and `step` return is the caller's to keep."""

    def __init__(
        self,
        task: TaskGraphs,
        num_envs: int,
        settings: RunSettings,
        *,
        differentiable: bool = False,
        final_observations: bool = False,
    ) -> None:
        if not 1 <= num_envs <= MAX_ENVS:
            raise AlulaError(f"num_envs must be from 1 to {MAX_ENVS:,}, not {num_envs}.")
        episodes = Episodes(task, settings.world, settings.episode_s)
        self.task, self.num_envs, self.device = task, num_envs, torch.device(settings.device)
        self.episode_steps, self._plant = episodes.steps, episodes.plant
        self._final = tuple(_FINAL) if final_observations else ()
        loop = _with_final_observations(episodes.loop(), episodes) if final_observations else episodes.loop()
        self.engine = make_engine(loop, num_envs, settings, differentiable=differentiable)
        self.ports = self.engine.batch.ports
        self.observation_size, self.action_size = task.observation_size, len(task.actions)
        self._seed, self._resets = settings.seed, 0
        self.set_level(settings.level)
        self.engine.reset([self._seed, 0])

    @property
    def observation_layout(self) -> dict[str, slice]:
        """The columns of each named part of an observation."""
        sizes = self.task.observation_layout
        return {
            name: slice(end - sizes[name], end) for name, end in zip(sizes, accumulate(sizes.values()), strict=True)
        }

    def state(self) -> dict[str, Tensor]:
        """A copy of the truth behind the latest observation, each as [num_envs, size]."""
        read = self.engine.batch.read
        common = {name: read(f"state.{path}") for name, path in _RAW_STATE.items()}
        return common | self._plant.truth(lambda path: read(f"state.plant.{path}"))

    def finished_episodes(self) -> dict[str, Tensor]:
        """The totals of the episodes that the latest step ended, in the order of their rows."""
        totals = Totals.of(self.ports["episode"][self.ports["done"][:, 0]].T, self.task)
        return {
            "success": totals.success,
            "final_error_m": totals.final_error_m,
            "length": totals.length,
            "return": sum(totals.returns.values()),
            **{f"reward/{name}": values for name, values in totals.returns.items()},
        }

    def snapshot(self) -> dict[str, Tensor]:
        """A copy of all that the laws keep, on the CPU. Genesis's bodies are to be placed from it."""
        batch = self.engine.batch
        ports = {name: port.to("cpu", copy=True) for name, port in self.ports.items()}
        return ports | {name: batch.read(name).cpu().contiguous() for name in batch.layout.state}

    @torch.inference_mode()
    def load_snapshot(self, snapshot: Mapping[str, Tensor]) -> None:
        for name, port in self.ports.items():
            port.copy_(snapshot[name])
        for name in self.engine.batch.layout.state:
            self.engine.batch.write(name, snapshot[name])

    def set_level(self, changes: Mapping[str, float]) -> None:
        """Episodes that begin from now on have the task's level with these changes."""
        for name, value in chosen_level(self.task.level, changes).items():
            self.engine.batch.write(f"state.level.{name}", torch.tensor(float(value)))

    def reset(self, seed: int | Sequence[int] | None = None) -> Tensor:
        """Start every episode afresh. The same seed gives the same episodes; none gives new ones."""
        observation = self.engine.batch.renew("observation")
        self.engine.batch.renew("privileged")
        self.engine.reset([self._seed, self._resets] if seed is None else seed)
        self._resets += 1
        return observation

    def stagger(self) -> None:
        """Cut the first episodes to evenly spread lengths, so that a learner always sees every phase of one."""
        self.end_by(torch.linspace(1, self.episode_steps, self.num_envs).round())

    def end_by(self, steps: Tensor) -> None:
        """Each row's present episode times out once it is this long. Later ones are whole."""
        self.engine.batch.write("state.last_step", steps[:, None].clamp(max=self.episode_steps))

    def advance(self, actions: Tensor) -> None:
        """`step` for our learners: it overwrites the tensors in `ports`."""
        self.ports["command"].copy_(actions)
        self.engine.step()

    def step(self, actions: Any) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
        """Apply [num_envs, actions] in -1..1. A finished row already shows its next episode's first observation."""
        # NumPy's are copied, since torch refuses a reversed array and warns of a read-only one.
        actions = actions.detach() if isinstance(actions, Tensor) else torch.from_numpy(np.array(actions, np.float32))
        if actions.shape != (self.num_envs, self.action_size):
            raise AlulaError(
                f"actions must have shape {(self.num_envs, self.action_size)}, not {tuple(actions.shape)}."
            )
        observation, privileged, reward, done, time_outs, success = map(self.engine.batch.renew, _RETURNED)
        final = {name: self.engine.batch.renew(name) for name in self._final}
        self.advance(actions)
        info = {"time_outs": time_outs.view(-1), "success": success.view(-1), "privileged": privileged, **final}
        return observation, reward.view(-1), done.view(-1), info


def make_env(num_envs: int = 2048, *, final_observations: bool = False, **settings: Any) -> Env:
    """An environment from the settings that `alula train` takes, as in `task="goto", world={"wind_m_s": 4}`."""
    resolved, vehicle = resolve(EnvSettings, settings)
    return Env(trace_task(resolved, vehicle), num_envs, resolved, final_observations=final_observations)
