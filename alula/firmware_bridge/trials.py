"""Ticks that take a module's host build down its many branches. Targets are priced on them, and compared."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from alula.control.task_graphs import TaskGraphs
from alula.firmware_bridge.module import HostBuild
from alula.firmware_bridge.status import Phase, Reason
from alula.firmware_bridge.structs import FIGURE, SETPOINT, STATE, module_struct, pointer

_PARTS = slice(0, 3), slice(6, 10), slice(10, 13)  # position, attitude and gyro
_LONGEST_TICK_US = 25_000  # in which a gyro that repeats once is not yet stale
_CURVE_TICKS, _CURVE_TRIALS = 300, 16


@dataclass(frozen=True)
class Tick:
    """The arguments of one `alula_step`, and the module as it left it."""

    before: bytes
    time_us: int
    state: bytes
    setpoint: bytes
    after: bytes
    phase: Phase  # before it
    first: bool  # since arming
    runs_policy: bool


class _Stand:
    """It feeds a module states that mostly trip no guard, since the dearest ticks are those that run the policy."""

    def __init__(self, host: HostBuild, task: TaskGraphs, rng: np.random.Generator, flying: bool) -> None:
        self.library, self.rng, self.flying, self.rotors = host.library, rng, flying, len(task.vehicle.rotors)
        self.module = np.zeros((), module_struct(host.inputs, host.outputs, 0, host.constant("module_bytes"), None))
        self.home_w = np.array(task.track.start_w if task.track else (0.0, 0.0, 2.0))
        self.tilt_rad = rng.choice([0.0, 0.0, 0.8, 1.35]) * flying
        self.tick_us, self.ticks = min(round(1e6 * task.control_dt), _LONGEST_TICK_US), 0
        self.motion, self.repeated = np.zeros(13), np.ones(3, bool)
        self.call("set_fence", *np.full((2, 3), [[-2e3], [2e3]], "f4"))
        self.call("host_arm", int(flying))

    def call(self, name: str, *arguments: Any) -> None:
        given = (pointer(each) if isinstance(each, np.ndarray) else each for each in (self.module, *arguments))
        getattr(self.library, f"alula_{name}")(*given)

    def _draw(self, *scales: float) -> Any:
        return self.rng.choice(scales) * self.rng.normal(size=3)

    def step(self, *, calm: bool = False, faulty: bool = False) -> Tick:
        rng, state, setpoint = self.rng, np.zeros((), STATE), np.zeros((), SETPOINT)
        quat_wxyz = np.array([np.cos(self.tilt_rad / 2), np.sin(self.tilt_rad / 2), 0, 0]) + 0.005 * rng.normal(size=4)
        vel_w = self._draw(0.01) if calm else self._draw(0, 0.1, 1) - rng.choice([0, 0, 1]) * np.eye(3)[2]
        motion = np.concatenate([self.home_w + self._draw(0.005, 0.03), vel_w, quat_wxyz, self._draw(0, 0.1, 1)])
        self.repeated = ~self.repeated & (rng.random(3) < 0.5)
        for part in (part for part, repeats in zip(_PARTS, self.repeated, strict=True) if repeats):
            motion[part] = self.motion[part]
        state["motion"] = self.motion = motion
        state["battery_spent"] = rng.choice([0.0, 0.99]) * (self.flying and not calm)
        if faulty:
            state["motion"][_PARTS[rng.integers(3)]], state["resets"] = rng.choice([np.nan, 0.5]), rng.integers(2)

        offset_w = self._draw(0.01, 0.5, 3) + rng.choice([-1, 0, 1]) * np.eye(3)[2]
        setpoint["pos_w"] = self.home_w + (offset_w if self.flying or self.ticks else np.abs(offset_w) + 0.4)
        setpoint["heading_rad"], setpoint["vel_w"], setpoint["accel_w"] = rng.normal(), *map(self._draw, (0.3, 1))
        if not calm and self.ticks and rng.random() < 0.4:
            self.call("request", Reason.USE_FALLBACK)
            self.call("request", Reason.USE_POLICY)
        if rng.random() < 0.7:
            self.call("follow", rng.uniform(0.0, 1.2, self.rotors).astype("f4"))

        before, phase, runs = self.module.tobytes(), Phase(int(self.module["mode"])), int(self.module["policy_runs"])
        time_us, self.ticks = self.ticks * self.tick_us, self.ticks + 1
        self.call("step", ctypes.c_uint32(time_us), state, setpoint, np.zeros(self.rotors, "f4"))
        given = time_us, state.tobytes(), setpoint.tobytes()
        return Tick(before, *given, self.module.tobytes(), phase, self.ticks == 1, self.module["policy_runs"] != runs)


def trial_ticks(host: HostBuild, task: TaskGraphs, flights: int = 24, seed: int = 0) -> Iterator[Tick]:
    rng = np.random.default_rng(seed)
    for flight in range(flights):
        stand = _Stand(host, task, rng, flying=flight % 4 > 0)
        yield from (stand.step() for _ in range(3))
        if flight % 6 == 1:
            yield from (stand.step(faulty=faulty) for faulty in (True, True, False))
            stand.call("request", Reason.LAND_NOW)
            yield stand.step(faulty=True)
    if task.follows_path:
        yield from _on_curves(host, task, rng)


def _on_curves(host: HostBuild, task: TaskGraphs, rng: np.random.Generator) -> Iterator[Tick]:
    """Each is so small that a vehicle which stays put does not stray from it."""
    for curve in ("figure", "spline"):
        stand = _Stand(host, task, rng, flying=True)
        stand.tilt_rad = 0.0
        stand.step(calm=True)
        if curve == "figure":
            stand.call("fly_figure", np.array((1, stand.home_w, (0.01, 0.01), 0.0, 1.5, 3), FIGURE))
        else:
            waypoints_w = (stand.home_w + 0.02 * rng.normal(size=(8, 3))).astype("f4")
            stand.call("fly_spline", waypoints_w, len(waypoints_w), ctypes.c_float(0.5))
        for tick in range(_CURVE_TICKS):
            tried = tick % (_CURVE_TICKS // _CURVE_TRIALS) == 0
            if (stepped := stand.step(calm=not tried)) and tried:
                yield stepped
