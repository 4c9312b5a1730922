"""A flight again, in the simulator of training.

With its logged commands and no controller, any multirotor tumbles within seconds. So the flight is cut into short
stretches, which fly side by side, each from the state that was logged at its start.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy.ndimage import gaussian_filter1d

from alula.identify.recording import DT_S
from alula.identify.result import Array
from alula.logs import FlightLog
from alula.report.differences import Differences
from alula.vehicle import Vehicle, World

STRETCH_S = 0.2
_SMOOTHING_S = 0.01  # of the gyro, against vibration
_CLEAR_M = 100.0  # of the ground, whose height a log does not give
_SURPRISE = 5.0  # times the median miss
_LEAST_M_S, _LEAST_RAD_S = 0.15, 0.5


@dataclass(frozen=True)
class Replay:
    """How far the simulator's velocity and body rates were from the log's, at the end of each stretch."""

    time_s: Array
    as_filed: Array  # [stretches, 2], in m/s and rad/s
    as_balanced: Array  # with the rotors' thrusts scaled to balance as the vehicle did
    logged: Array  # [stretches, 4]: the change of climb rate and of each body rate
    simulated: Array  # the same, as balanced

    @property
    def surprises(self) -> list[tuple[float, float, str]]:
        """From when to when something acted that the model lacks, as a gust or a strike does, and what it did."""
        limits = np.maximum(_SURPRISE * np.median(self.as_balanced, axis=0), (_LEAST_M_S, _LEAST_RAD_S))
        rows, found = np.flatnonzero((self.as_balanced > limits).any(axis=1)), []
        for run in np.split(rows, np.flatnonzero(np.diff(self.time_s[rows]) > 1) + 1) if len(rows) else ():
            text = "missed by up to {:.2f} m/s and {:.2f} rad/s".format(*self.as_balanced[run].max(axis=0))
            found.append((float(self.time_s[run[0]] - STRETCH_S), float(self.time_s[run[-1]]), text))
        return found


def replay(log: FlightLog, found: Differences, vehicle: Vehicle, world: World) -> Replay | str:
    """Or why it cannot be done."""
    recording, propulsion, steps = found.recording, vehicle.propulsion, round(STRETCH_S / DT_S)
    if not (log.vel_w and log.quat_wxyz and log.commands):
        return "The log has no velocity with attitude."
    if log.commands.rate_hz < 4 / STRETCH_S:
        return f"The motors are logged at {log.commands.rate_hz:.0f} Hz, and a replay takes {4 / STRETCH_S:g}."
    lead = round((4 * max(propulsion.lag_up_s, propulsion.lag_down_s) + world.delay_s) / DT_S)
    usable = recording.airborne & np.isfinite(recording.vel_b[:, 0])
    starts = np.array([at for at in range(lead, len(usable) - steps, steps) if usable[at : at + steps + 1].all()], int)
    if not len(starts):
        return "The log has no unbroken stretch of free flight."

    import torch

    from alula.hil.plant import BenchPlant
    from alula.hil.scenario import Start
    from alula.sim.settings import RunSettings

    settings = RunSettings(engine="fused", world=world.nominal())
    plant, ends = BenchPlant(vehicle, DT_S, settings, 2 * len(starts)), starts + steps
    plant.restart([Start(pos_w=(0, 0, _CLEAR_M))])
    plant.disturb(0.0, np.repeat([np.ones_like(found.rotor_factors), found.rotor_factors], len(starts), axis=0))
    throttles = recording.commands.clip(min=propulsion.idle_throttle)
    motors = (polyval(throttles, propulsion.thrust_curve_n) / propulsion.full_thrust_n).astype(np.float32)
    omega_b, vel_w = gaussian_filter1d(recording.gyro_b, _SMOOTHING_S / DT_S, axis=0), log.vel_w.at(recording.time_s)
    quat_wxyz = log.quat_wxyz.at(recording.time_s[starts])
    quat_wxyz /= np.linalg.norm(quat_wxyz, axis=1, keepdims=True)
    for step in range(-lead, steps):
        if step == 0:  # the rotors and the commands under way are now as they were
            for name, values in (("vel_w", vel_w[starts]), ("quat_wxyz", quat_wxyz), ("omega_b", omega_b[starts])):
                plant.engine.batch.write(f"state.plant.body.{name}", torch.from_numpy(np.tile(values, (2, 1))))
        plant.step(motors[np.tile(starts + step, 2)])

    reached = plant.truths.astype(float).reshape(2, len(starts), -1)[..., [3, 4, 5, 10, 11, 12]]
    state = np.hstack([vel_w, omega_b])
    as_filed, as_balanced = np.linalg.norm((reached - state[ends]).reshape(2, -1, 2, 3), axis=3)
    logged, simulated = ((each - state[starts])[:, 2:] for each in (state[ends], reached[1]))
    return Replay(recording.time_s[ends], as_filed, as_balanced, logged, simulated)
