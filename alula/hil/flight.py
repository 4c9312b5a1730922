"""Fly one scenario, and log every tick."""

import time
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from alula.control.task_graphs import TaskGraphs
from alula.firmware_bridge.status import Phase
from alula.hil.pilot import Answer, Pilot
from alula.hil.reference import legs_of
from alula.hil.scenario import Scenario
from alula.hil.script import Script

if TYPE_CHECKING:
    from alula.hil.plant import BenchPlant

DISARMED = -1


@dataclass(frozen=True)
class FlightLog:
    """A row for each tick. `truth` and `estimate` are pos_w, vel_w, quat_wxyz, omega_b."""

    time_s: NDArray[np.float64]
    leg: NDArray[np.int64]  # the waypoint, or DISARMED before the first
    goal_w: NDArray[np.float64]  # the reference
    on_curve: NDArray[np.bool_]
    truth: NDArray[np.float32]
    estimate: NDArray[np.float32]
    estimate_error_m: NDArray[np.float64]  # of an autopilot's own estimate
    motors: NDArray[np.float32]  # as the vehicle got them
    host_motors: NDArray[np.float32]  # NaN where the host build gave none
    compared: NDArray[np.bool_]
    differs: NDArray[np.bool_]  # the target and the host build disagreed
    by_policy: NDArray[np.bool_]
    phase: NDArray[np.int64]
    reason: NDArray[np.int64]
    refusal: NDArray[np.str_]  # of a curve or a race
    gates_passed: NDArray[np.int64]  # by the true state, as is the next
    struck: NDArray[np.bool_]

    @property
    def errors_m(self) -> NDArray[np.float64]:
        return np.linalg.norm(self.truth[:, :3] - self.goal_w, axis=1)

    @property
    def tilts_deg(self) -> NDArray[np.float64]:
        return tilts_deg(self.truth)

    @property
    def flying(self) -> NDArray[np.bool_]:
        return np.array([phase.is_flying for phase in Phase])[self.phase]


def tilts_deg(states: NDArray[np.float32]) -> NDArray[np.float64]:
    return np.degrees(2 * np.arcsin(np.hypot(states[:, 7], states[:, 8]).clip(max=1)))


def fly(
    scenario: Scenario, task: TaskGraphs, pilot: Pilot, plant: "BenchPlant", *, baseline: bool = False
) -> tuple[FlightLog, float]:
    """Returns the log, and the wall-clock seconds that the flight took."""
    ticks, period = round(scenario.duration_s / task.sim_dt), round(task.control_dt / task.sim_dt)
    truth, estimate = np.zeros((2, ticks, 13), np.float32)
    gates_passed, struck = np.zeros(ticks, np.int64), np.zeros(ticks, bool)
    answers: list[Answer] = []
    plant.restart([scenario.start])
    pilot.begin(plant, scenario.fence_w)
    script, started = Script(scenario, task, plant, baseline), time.perf_counter()
    try:
        for tick in range(ticks):
            cue = script.cue(tick)
            answers.append(pilot.step(cue))
            truth[tick], estimate[tick] = plant.truth, cue.estimate
            gates_passed[tick], struck[tick] = plant.gates_passed[0], plant.struck[0]
            if plant.world.offboard_share and tick % period == 0:
                plant.stream(answers[-1].rates)
            plant.step(answers[-1].motors)
        wall_s = time.perf_counter() - started
    finally:
        pilot.end()

    legs, pairs = legs_of(scenario, task), [answer.compared for answer in answers]
    motors, phase = np.array([answer.motors for answer in answers]), np.array([answer.phase for answer in answers])
    goal_w, on_curve = np.tile(legs[0].end_w, (ticks, 1)), np.zeros(ticks, bool)
    for leg in legs:
        unbroken = takewhile(lambda tick: phase[tick] in (Phase.POLICY, Phase.GUIDED), leg.ticks)
        steered_w = np.array([answers[tick].steered_w for tick in unbroken]).reshape(-1, 3)
        goal_w[leg.ticks], on_curve[leg.ticks] = leg.reference(steered_w)
    none = np.full_like(motors[0], np.nan)
    return FlightLog(
        time_s=np.arange(ticks, dtype=float) * task.sim_dt,
        leg=np.searchsorted([leg.ticks.start for leg in legs], np.arange(ticks), "right") - 1,
        goal_w=goal_w,
        on_curve=on_curve,
        truth=truth,
        estimate=estimate,
        estimate_error_m=np.array([answer.estimate_error_m for answer in answers]),
        motors=motors,
        host_motors=np.array([pair[1] if pair and pilot.compares == "motors" else none for pair in pairs]),
        compared=np.array([bool(pair) for pair in pairs]),
        differs=np.array([bool(pair and pair[0].tobytes() != pair[1].tobytes()) for pair in pairs]),
        by_policy=phase == Phase.POLICY,
        phase=phase,
        reason=np.array([answer.reason for answer in answers]),
        refusal=np.array([answer.refusal for answer in answers]),
        gates_passed=gates_passed,
        struck=struck,
    ), wall_s
