"""Judge a flight by the vehicle's true state."""

import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from alula.hil.flight import DISARMED, FlightLog
from alula.hil.scenarios import Scenario
from alula.schema import Schema
from alula.sim.goto import AIRBORNE_M, TOUCHING_M
from alula.vehicle import Vehicle, World

_MAX_TILT_DEG = 80.0


class Check(Schema):
    name: str
    passed: bool
    found: str
    limit: str


class ScenarioResult(Schema):
    passed: bool
    bit_exact: bool
    final_error_m: float
    policy_fraction: float  # of the ticks with the vehicle armed
    waypoint_errors_m: tuple[float, ...]
    checks: tuple[Check, ...]


class HilResult(Schema):
    format_version: Literal[1] = 1
    passed: bool
    bit_exact: bool
    realtime_factor: float
    module_hash: str
    link: str
    plant: str
    seed: int
    scenarios: dict[str, ScenarioResult]


def goals_w(scenario: Scenario, log: FlightLog) -> NDArray[np.float64]:
    return np.array([leg.goal_w for leg in scenario.legs])[np.maximum(log.leg, 0)]


def errors_m(scenario: Scenario, log: FlightLog) -> NDArray[np.float64]:
    distances: NDArray[np.float64] = np.linalg.norm(log.truth[:, :3] - goals_w(scenario, log), axis=1)
    return distances


def tilts_deg(log: FlightLog) -> NDArray[np.float64]:
    tilts: NDArray[np.float64] = np.degrees(2 * np.arcsin(np.hypot(log.truth[:, 7], log.truth[:, 8]).clip(max=1)))
    return tilts


def judge(scenario: Scenario, log: FlightLog, vehicle: Vehicle, world: World) -> ScenarioResult:
    last_second, distances_m = round(1 / log.time_s[1]), errors_m(scenario, log)
    waypoint_errors_m = [float(distances_m[log.leg == leg][-last_second:].mean()) for leg in range(len(scenario.legs))]
    # No controller can see its position source drift, so three deviations of that are allowed for.
    limit_m = scenario.max_error_m + 3 * world.drift_m_per_sqrt_s * math.sqrt(log.time_s[-1])

    armed, idle = log.leg != DISARMED, np.float32(vehicle.propulsion.idle)
    differing = int((log.motors.view(np.uint32) != log.host_motors.view(np.uint32)).any(axis=1).sum())
    heights_m = log.truth[:, 2] - vehicle.rest_height_m
    touches = int((np.maximum.accumulate(heights_m > AIRBORNE_M) & (heights_m < TOUCHING_M)).sum())
    low, high, tilt_deg = log.motors[armed].min(), log.motors[armed].max(), tilts_deg(log).max()
    while_disarmed = np.abs(log.motors[~armed]).max()

    rows = [
        (
            "Firmware and host build agree bit for bit",
            not differing,
            f"{differing} of {len(armed):,} ticks differ",
            "0",
        ),
        ("Motors are off until armed", while_disarmed == 0, f"{while_disarmed:g}", "0"),
        ("Motors stay in range", idle <= low and high <= 1, f"{low:.3f} to {high:.3f}", f"{idle:.3f} to 1"),
        ("No touch of the ground after take-off", not touches, f"{touches} ticks", "0"),
        ("Largest tilt", tilt_deg <= _MAX_TILT_DEG, f"{tilt_deg:.0f}°", f"{_MAX_TILT_DEG:.0f}°"),
    ]
    for index, error_m in enumerate(waypoint_errors_m):
        name = f"Error at waypoint {index}" if index else "Error after take-off"
        rows.append((name, error_m <= limit_m, f"{1e3 * error_m:.1f} mm", f"{1e3 * limit_m:.0f} mm"))
    checks = tuple(
        Check(name=name, passed=bool(passed), found=found, limit=limit) for name, passed, found, limit in rows
    )
    return ScenarioResult(
        passed=all(check.passed for check in checks),
        bit_exact=not differing,
        final_error_m=waypoint_errors_m[-1],
        policy_fraction=float(log.by_policy[armed].mean()),
        waypoint_errors_m=tuple(waypoint_errors_m),
        checks=checks,
    )
