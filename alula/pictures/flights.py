"""Flights to look at: a task's own episodes, or a tour of waypoints, one moment at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from alula.control.gates import reach_m
from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.sim.env import Env
from alula.sim.goto import SUCCESS_RADIUS_M
from alula.sim.task import TOUCHING_M
from alula.train.evaluate import Subject, open_subject
from alula.train.score import SCORING

Array = NDArray[np.float64]
Mark = Literal["waiting", "active", "reached", "missed"]

# From the episode's own goal. A small vehicle's tour is smaller, so that both are in sight.
TOUR_M = np.array([[0, 0, 0], [0.9, -0.9, 0.4], [1.9, 0.1, 0.6], [0.9, 1.0, 0.3]])
_HOLD_S, _PATIENCE_S = 0.4, 5.0  # at a waypoint, and for one
_WAITING: Mark = "waiting"
_TOURING_TASKS = ("goto", "goto_plain")
_TRIES_FOR_THE_GROUND = 100
_FRAME_S = 0.04


@dataclass(frozen=True)
class Moment:
    time_s: float  # in its episode
    pose_w: Array  # 4 by 4
    vel_w: Array
    throttle: Array
    action: Array
    goal_w: Array
    waypoints_w: Array  # of a tour, and otherwise none
    marks: tuple[Mark, ...]  # of the waypoints
    gates_passed: int | None
    outcome: Literal["succeeded", "failed", "ran out of time"] | None = None  # on an episode's last moment

    @property
    def pos_w(self) -> Array:
        return self.pose_w[:3, 3]

    @property
    def goals(self) -> list[tuple[Array, Mark]]:
        return list(zip(self.waypoints_w, self.marks, strict=True)) or [(self.goal_w, "active")]

    @property
    def distance_m(self) -> float:
        return float(np.linalg.norm(self.goal_w - self.pos_w))


def open_for_pictures(path: Path, choices: Mapping[str, Any]) -> Subject:
    """Pictures are flown on the fused engine unless asked otherwise: it builds in seconds on any machine."""
    if "episodes" in choices:
        raise AlulaError("episodes= is for `alula eval`. Here, --seconds sets the length, and --swarm a swarm's size.")
    return open_subject(path, {"engine": "fused", **choices})


def frame_stride(task: TaskGraphs) -> int:
    """Policy steps in a frame."""
    return max(round(_FRAME_S / task.control_dt), 1)


def poses_of(state: Mapping[str, torch.Tensor]) -> Array:
    """[vehicles, 4, 4]."""
    poses = np.tile(np.eye(4), (len(state["pos_w"]), 1, 1))
    poses[:, :3, :3] = Rotation.from_quat(state["quat_wxyz"].cpu().numpy()[:, [1, 2, 3, 0]]).as_matrix()
    poses[:, :3, 3] = state["pos_w"].cpu().numpy()
    return poses


class _Tour:
    def __init__(self, first_w: Array, task: TaskGraphs) -> None:
        self.waypoints_w = first_w + TOUR_M * min(0.3 + 2.5 * reach_m(task.vehicle), 1.2)
        self._dt_s = task.control_dt
        self.passed: list[Mark] = []
        self._held_s = self._tried_s = 0.0

    @property
    def over(self) -> bool:
        return len(self.passed) == len(TOUR_M)

    @property
    def goal_w(self) -> Array:
        return self.waypoints_w[min(len(self.passed), len(TOUR_M) - 1)]

    @property
    def marks(self) -> tuple[Mark, ...]:
        marks: tuple[Mark, ...] = (*self.passed, "active", *(_WAITING for _ in TOUR_M))
        return marks[: len(TOUR_M)]

    def see(self, pos_w: Array) -> None:
        near = np.linalg.norm(self.goal_w - pos_w) <= SUCCESS_RADIUS_M
        self._held_s, self._tried_s = (self._held_s + self._dt_s) * near, self._tried_s + self._dt_s
        if self._held_s >= _HOLD_S or self._tried_s >= _PATIENCE_S:
            self.passed.append("reached" if self._held_s >= _HOLD_S else "missed")
            self._held_s = self._tried_s = 0.0


class Flight:
    """One vehicle, flying one episode after another. By default a go-to policy tours, and others do their task."""

    def __init__(self, subject: Subject, tour: bool | None = None) -> None:
        self.subject, task = subject, subject.task
        self.tours = task.name in _TOURING_TASKS if tour is None else tour
        if self.tours and (task.follows_path or task.track):
            raise AlulaError(f"A tour needs a task whose goal stands still, which '{task.name}' is not.")
        self.env = Env(task, 1, subject.settings)
        self._seeds = ((subject.settings.seed, SCORING, number) for number in count())

    def _begin(self) -> None:
        """A tour takes off from the ground, if the task ever starts there."""
        on_ground_m = self.subject.task.vehicle.rest_height_m + TOUCHING_M
        for _ in range(_TRIES_FOR_THE_GROUND if self.tours else 1):
            self.env.reset(next(self._seeds))
            if self.env.state()["pos_w"][0, 2] < on_ground_m:
                break
        if hasattr(self.subject.policy, "forget"):
            self.subject.policy.forget(None)

    def episode(self) -> Iterator[Moment]:
        self._begin()
        task, batch, ports = self.subject.task, self.env.engine.batch, self.env.ports
        tour = _Tour(_row(self.env.state()["goal_w"]), task) if self.tours else None
        if tour:
            batch.write("state.last_step", torch.tensor(torch.inf))
        for step in count():
            state, action = self.env.state(), self.subject.policy(ports["observation"])
            pose_w = poses_of(state)[0]
            if tour:
                tour.see(pose_w[:3, 3])
                batch.write("state.goal.pos_w", torch.from_numpy(tour.goal_w))
            moment = Moment(
                time_s=step * task.control_dt,
                pose_w=pose_w,
                vel_w=_row(state["vel_w"]),
                throttle=_row(state["throttle"]),
                action=_row(action),
                goal_w=tour.goal_w if tour else _row(state["goal_w"]),
                waypoints_w=tour.waypoints_w if tour else np.empty((0, 3)),
                marks=tour.marks if tour else (),
                gates_passed=int(batch.read("state.memory.course.passed")) if task.races else None,
            )
            self.env.advance(action)
            if ports["done"] or (tour and tour.over):
                succeeded = ports["success"] if ports["done"] else "missed" not in moment.marks
                failed = ports["done"] and not ports["time_outs"]
                yield replace(moment, outcome="succeeded" if succeeded else "failed" if failed else "ran out of time")
                return
            yield moment


def _row(values: torch.Tensor) -> Array:
    return values[0].cpu().numpy().astype(np.float64)
