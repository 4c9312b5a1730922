"""The state estimate that an autopilot would hand to the controller: late, filtered and noisy."""

import math
from dataclasses import dataclass, replace

from alula.control.rotation import turned
from alula.control.state import Motion
from alula.kernels import Random, Scalar, Vec, choose, concat, lift, maximum, where
from alula.sim.delay import DelayLine
from alula.vehicle import World
from alula.vehicle.rotors import lag_gain


@dataclass(frozen=True)
class SensorState:
    estimate: Motion
    history: DelayLine  # of position and velocity
    filtered_omega_b: Vec
    drift_w: Vec
    ticks_to_fix: Scalar


class Sensors:
    def __init__(self, world: World, gyro_cutoff_hz: float, dt_s: float) -> None:
        self.world, self.dt_s = world, dt_s
        self.gyro_lag_s = 1 / (math.tau * gyro_cutoff_hz)
        self.ticks_per_fix = round(world.estimate_period_s / dt_s)

    def start(self, body: Motion, random: Random) -> SensorState:
        world, fix = self.world, concat(body.pos_w, body.vel_w)
        age_s = maximum(random.around(world.estimate_age_s, world.estimate_age_spread_s), 0.0)
        history = DelayLine.filled(fix, age_s, world.estimate_age_s + world.estimate_age_spread_s, self.dt_s)
        return self.sense(SensorState(body, history, body.omega_b, Vec.zeros(3), lift(0.0)), body, random)

    def sense(self, state: SensorState, body: Motion, random: Random) -> SensorState:
        world = self.world
        history, aged = state.history.push(concat(body.pos_w, body.vel_w))
        drift_w = state.drift_w + random.normal(world.drift_m_per_sqrt_s * math.sqrt(self.dt_s), 3)
        pos_w = aged[:3] + drift_w + random.normal(world.position_noise_m, 3)
        vel_w = aged[3:] + random.normal(world.velocity_noise_m_s, 3)

        ticks_to_fix = state.ticks_to_fix
        if self.ticks_per_fix > 1:
            due = ticks_to_fix <= 0
            pos_w, vel_w = choose(due, (pos_w, vel_w), (state.estimate.pos_w, state.estimate.vel_w))
            ticks_to_fix = where(due, self.ticks_per_fix, ticks_to_fix) - 1

        # The gyro's noise figure is what remains after its filter.
        omega_b = state.filtered_omega_b
        omega_b = omega_b + lag_gain(self.gyro_lag_s, self.dt_s) * (body.omega_b - omega_b)
        quat_wxyz = turned(body.quat_wxyz, random.normal(world.attitude_noise_rad, 3))
        noisy_omega_b = omega_b + random.normal(world.gyro_noise_rad_s, 3)
        estimate = replace(body, pos_w=pos_w, vel_w=vel_w, quat_wxyz=quat_wxyz, omega_b=noisy_omega_b)
        return SensorState(estimate, history, omega_b, drift_w, ticks_to_fix)
