"""Fly one scenario in lockstep, with the module's host build shadowing the firmware on every tick."""

import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from alula.firmware_bridge.bench_link import BenchLink
from alula.firmware_bridge.module import Module
from alula.hil.scenarios import Scenario

if TYPE_CHECKING:
    from alula.hil.plant import BenchPlant

DISARMED = -1


@dataclass(frozen=True)
class FlightLog:
    """A row for each tick. `truth` and `estimate` are pos_w, vel_w, quat_wxyz, omega_b."""

    time_s: NDArray[np.float64]
    leg: NDArray[np.int64]  # or DISARMED
    truth: NDArray[np.float32]
    estimate: NDArray[np.float32]
    motors: NDArray[np.float32]  # from the firmware
    host_motors: NDArray[np.float32]
    by_policy: NDArray[np.bool_]


def fly(scenario: Scenario, link: BenchLink, shadow: Module, plant: "BenchPlant") -> tuple[FlightLog, float]:
    """Returns the log, and the wall-clock seconds that the flight took."""
    dt_s, rotors = shadow.require_flight().sim_dt, len(shadow.vehicle.rotors)
    durations_s = [scenario.disarmed_s, *(leg.duration_s for leg in scenario.legs)]
    legs = np.repeat(np.arange(DISARMED, len(scenario.legs)), [round(duration / dt_s) for duration in durations_s])
    truth, estimate, motors, host_motors = (
        np.zeros((len(legs), size), np.float32) for size in (13, 13, rotors, rotors)
    )
    by_policy = np.zeros(len(legs), bool)

    shadow.disarm()
    goal_w, current = (0.0, 0.0, 0.0), DISARMED
    started = time.perf_counter()
    for tick, leg in enumerate(legs.tolist()):
        time_us = round(tick * dt_s * 1e6)
        if leg != current:
            if current == DISARMED:
                link.set_armed(True)
                shadow.reset(flying=False)
            current, goal_w = leg, scenario.legs[leg].goal_w
            link.set_goal(time_us, goal_w, 0.0)

        truth[tick], estimate[tick] = plant.truth, plant.estimate
        seen = plant.estimate.tolist()
        state = {"pos_w": seen[:3], "vel_w": seen[3:6], "quat_wxyz": seen[6:10], "omega_b": seen[10:]}
        commands, by_policy[tick] = link.step(time_us, **state)
        motors[tick] = commands[:rotors]
        host_motors[tick] = shadow.step(time_s=time_us / 1e6, setpoint=goal_w, **state)
        plant.step(motors[tick])
    wall_s = time.perf_counter() - started
    link.set_armed(False)
    return FlightLog(
        np.arange(len(legs), dtype=float) * dt_s, legs, truth, estimate, motors, host_motors, by_policy
    ), wall_s
