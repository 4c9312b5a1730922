"""Logs of simulated vehicles whose parameters are hidden, flown from the ground and back by a plain PD controller."""

from pathlib import Path

import numpy as np
from scipy.signal import lfilter
from scipy.spatial.transform import Rotation

from alula.hil.plant import BenchPlant
from alula.hil.scenario import Start
from alula.logs import FlightLog, Signal
from alula.sim.settings import RunSettings
from alula.vehicle import GRAVITY_M_S2, Vehicle

UP = np.array([0.0, 0.0, 1.0])
GROUND_S, CLIMB_S = 2.0, 3.0  # at each end of the flight


def _waves(random, time_s, shape, low_hz, high_hz):
    """Sums of sines, with a standard deviation of 1."""
    hz = np.exp(random.uniform(np.log(low_hz), np.log(high_hz), (8, *shape)))
    return sum(np.sin(2 * np.pi * (np.multiply.outer(time_s, each) + random.random(shape))) for each in hz) / 2


def fly(vehicle: Vehicle, count, seconds, *, seed=0, dt_s=0.002, excitation=1.0, rotor_factors=1.0, **world):
    """A log and the true values for each of `count` draws. `excitation`, for each or for all, is 0 in a hover."""
    spreads = {"torque_spread": 0.25, "drag_spread": 0.4, "turbulence_m_s": 0.2}
    world = vehicle.default_world.model_copy(update=spreads | world)
    plant = BenchPlant(vehicle, dt_s, RunSettings(engine="fused", seed=seed, world=world), count)
    plant.restart([Start(pos_w=(0, 0, 0))])
    plant.disturb(0.0, rotor_factors)
    random, propulsion = np.random.default_rng(seed), vehicle.propulsion

    time_s = np.arange(round(seconds / dt_s)) * dt_s
    from_end_s = np.minimum(time_s, seconds - time_s) - GROUND_S
    height_m = 4 * np.sin(np.clip(from_end_s / CLIMB_S, 0, 1) * np.pi / 2) ** 2
    effort = np.clip(from_end_s - CLIMB_S / 2, 0, 1)[:, None, None] * np.reshape(excitation, (-1, 1))
    pushes_w = effort * _waves(random, time_s, (count, 3), 0.15, 1.5) * (2.0, 2.0, 2.2)
    rocks_b = effort * _waves(random, time_s, (count, 3), 0.5, 4.0) * (1.2, 1.2, 0.8)

    rate_gain = 1 / (propulsion.lag_down_s + 0.05)
    rate_gains, allocation = np.array([rate_gain, rate_gain, rate_gain / 3]), vehicle.allocation.T
    motors, estimates, truths = [], [], []
    for step in range(len(time_s)):
        state = plant.estimates.astype(float)
        turn = Rotation.from_quat(np.roll(state[:, 6:10], -1, axis=1))
        wanted_w = 2 * (height_m[step] * UP - state[:, :3]) - 2 * state[:, 3:6] + pushes_w[step] + GRAVITY_M_S2 * UP
        wanted_b = turn.apply(wanted_w, inverse=True)
        tilt = np.stack([-wanted_b[:, 1], wanted_b[:, 0], np.zeros(count)], axis=1) / GRAVITY_M_S2
        torque_b = vehicle.inertia_kg_m2 * rate_gains * (rate_gain / 3 * tilt + rocks_b[step] - state[:, 10:])
        shares = np.column_stack([vehicle.mass_kg * wanted_b[:, 2], torque_b]) @ allocation
        motors.append(np.clip(shares, propulsion.idle, 1 if from_end_s[step] > 0 else propulsion.idle))
        estimates.append(state)
        truths.append(plant.truths.copy())
        plant.step(motors[-1])

    c0, c1, c2 = propulsion.thrust_curve_n
    throttles = (np.sqrt(c1**2 - 4 * c2 * (c0 - np.array(motors) * propulsion.full_thrust_n)) - c1) / (2 * c2)
    estimates, truths = np.array(estimates), np.array(truths, float)
    logs = [_log(row, time_s, throttles[:, row], estimates[:, row], truths[:, row], random) for row in range(count)]
    return list(zip(logs, _hidden_values(vehicle, plant, dt_s), strict=True))


def _log(row, time_s, throttles, estimates, truths, random):
    force_w = np.diff(truths[:, 3:6], axis=0, append=truths[-1:, 3:6]) / time_s[1] + GRAVITY_M_S2 * UP
    force_b = Rotation.from_quat(np.roll(truths[:, 6:10], -1, axis=1)).apply(force_w, inverse=True)
    gain = -np.expm1(-time_s[1] * 2 * np.pi * 30)
    # An accelerometer with a 30 Hz filter, vibration and a bias, and a gyro with a bias.
    force_b = lfilter([gain], [1, gain - 1], force_b, axis=0) + random.normal(0, 0.4, force_b.shape)
    signals = {
        "commands": throttles,
        "accel_b": force_b + random.normal(0, 0.05, 3),
        "gyro_b": estimates[:, 10:] + random.normal(0, 0.01, 3),
        "pos_w": estimates[:, :3],
        "vel_w": estimates[:, 3:6],
        "quat_wxyz": estimates[:, 6:10],
    }
    signals = {name: Signal(time_s, values, name) for name, values in signals.items()}
    return FlightLog(Path(f"draw{row}"), "simulated", "unknown", **signals)


def _hidden_values(vehicle, plant, dt_s):
    propulsion, rotors = vehicle.propulsion, len(vehicle.rotors)
    scalars = ("mass_kg", "delay_s", "gain_up", "gain_down", "scales.torque", "scales.drag")
    mass_kg, delay_s, up, down, torque, drag = (plant.airframe(name)[:, 0].astype(float) for name in scalars)
    inertia, full_n = plant.airframe("inertia_kg_m2"), plant.airframe("full_thrust_n").mean(axis=1)
    up_s, down_s = -dt_s / np.log1p(-up), -dt_s / np.log1p(-down)
    c0, c1, c2 = np.outer(propulsion.thrust_curve_n, full_n / propulsion.full_thrust_n)
    values = {
        "mass_kg": mass_kg,
        "full_thrust_n": full_n,
        "hover_command": (np.sqrt(c1**2 - 4 * c2 * (c0 - mass_kg * GRAVITY_M_S2 / rotors)) - c1) / (2 * c2),
        "motor_lag_s": np.sqrt(up_s * down_s),
        "motor_lag_up_s": up_s,
        "motor_lag_down_s": down_s,
        "delay_s": delay_s,
        **{f"inertia_{axis * 2}_kg_m2": inertia[:, index] for index, axis in enumerate("xyz")},
        "yaw_torque_per_inertia": propulsion.torque_per_thrust_m * torque / inertia[:, 2],
        "torque_per_thrust_m": propulsion.torque_per_thrust_m * torque,
        **{f"drag_{axis}_n_per_m_s": each * drag for axis, each in zip("xyz", vehicle.drag_n_per_m_s, strict=True)},
        "gyro_noise_rad_s": np.full(len(mass_kg), plant.world.gyro_noise_rad_s),
        "accel_noise_m_s2": np.full(len(mass_kg), 0.4),
    }
    return [{name: float(each[row]) for name, each in values.items()} for row in range(len(mass_kg))]
