"""All that some flight logs of one vehicle say about it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from alula.errors import AlulaError
from alula.identify.equations import Setup
from alula.identify.fitting import LEAST_FLIGHT_S, Check, Fit, long_stretches
from alula.identify.layout import Layout, layout_of_log, layout_of_vehicle, motor_of_each_rotor
from alula.identify.motors import sagged
from alula.identify.noise import white_noise
from alula.identify.quantities import quantities
from alula.identify.recording import DT_S, Recording, faulty_speeds, record, renewal_hz, specific_force, throttle_of
from alula.identify.regression import Rows
from alula.identify.result import CURVE, Findings, Panel, Unknown
from alula.identify.verdicts import DRAG, INERTIA, LAGS, LEAST_HZ, THRUST, Judge, product, scaled, too_slow
from alula.logs import FlightLog
from alula.vehicle import GRAVITY_M_S2, Draft, Vehicle, missing, vehicle_from

NAMES = (
    *("thrust_coefficient", *THRUST, "hover_command", *LAGS, "delay_s"),
    *(*INERTIA, "yaw_torque_per_inertia", "torque_per_thrust_m", *DRAG, "gyro_noise_rad_s", "accel_noise_m_s2"),
)
_POWER_OF_MASS = dict.fromkeys(("thrust_coefficient", *CURVE, "full_thrust_n", *INERTIA, *DRAG), 1) | {
    "yaw_torque_per_inertia": -1
}
_PLOTS = {
    "thrust": ("Vertical specific force", "m/s²"),
    "roll": ("Roll acceleration", "rad/s²"),
    "pitch": ("Pitch acceleration", "rad/s²"),
    "yaw": ("Yaw acceleration", "rad/s²"),
    "drag_x": ("Forward specific force", "m/s²"),
    "drag_y": ("Leftward specific force", "m/s²"),
}


def _nothing(reason: str, notes: list[str]) -> Findings:
    return Findings(dict.fromkeys(NAMES, Unknown(reason)), notes=notes)


def lacks(log: FlightLog) -> str:
    needed = {"motor commands": throttle_of(log), "gyro": log.gyro_b, "accelerometer": specific_force(log)}
    return " and no ".join(name for name, signal in needed.items() if signal is None)


def _stuck_command(log: FlightLog) -> str:
    """No vehicle flies with one motor's command still, so that column holds something else."""
    still = np.ptp(log.commands.values, axis=0) == 0 if log.commands else np.zeros(1, bool)
    if still.all() or not still.any():
        return ""
    return (
        f"In {log.path} the command of motor {still.argmax() + 1} never changes, though the others do. "
        "Log every motor's command, and no other output among them."
    )


def _rate_hz(log: FlightLog) -> float:
    throttle, force_b = throttle_of(log), specific_force(log)
    assert throttle and log.gyro_b and force_b
    return min(renewal_hz(signal) or signal.rate_hz for signal in (throttle, log.gyro_b, force_b))


def _best(logs: Sequence[FlightLog], notes: list[str]) -> list[FlightLog]:
    """Logs of one grade, since a poor one would blur what a good one shows."""
    grades = [(_rate_hz(log) >= LEAST_HZ, log.commands is not None, log.command_kind == "throttle") for log in logs]
    for log, grade in zip(logs, grades, strict=True):
        if grade < max(grades):
            notes.append(f"{log.path} was left out: the other logs record their motors faster or more directly.")
    return [log for log, grade in zip(logs, grades, strict=True) if grade == max(grades)]


def in_rotor_order(logs: Sequence[FlightLog], draft: Draft) -> tuple[list[FlightLog], list[Rows], Layout]:
    """Also gives, for each log, the motor of each rotor."""
    counts = [(log.commands or log.rotor_speeds).values.shape[1] for log in logs]  # type: ignore[union-attr]
    rotors = len(draft["rotors"] or ()) or counts[0]
    for log, count in zip(logs, counts, strict=True):
        if count != rotors:
            raise AlulaError(f"{log.path} has {count} motors, but the vehicle has {rotors}. Give logs of one vehicle.")
    stated = [layout_of_log(log, rotors) for log in logs]
    layout = next((each for each in (layout_of_vehicle(draft), *stated) if each.spins is not None), Layout())
    orders = [motor_of_each_rotor(layout, each, log, rotors) for log, each in zip(logs, stated, strict=True)]

    def reordered(log: FlightLog, order: Rows) -> FlightLog:
        commands, speeds = (
            replace(signal, values=signal.values[:, order]) if signal and signal.values.shape[1] == rotors else None
            for signal in (log.commands, log.rotor_speeds)
        )
        return replace(log, commands=commands, rotor_speeds=speeds)

    return list(map(reordered, logs, orders)), orders, layout


def _drop_faulty_speeds(recording: Recording, logs: Sequence[FlightLog], orders: Sequence[Rows]) -> list[str]:
    faults = []
    for index, (log, order) in enumerate(zip(logs, orders, strict=True)):
        if faulty := faulty_speeds(recording, index):
            motors = ", ".join(str(motor + 1) for motor in sorted(order[faulty]))
            faults.append(
                f"In {log.path} the rpm channel of motor {motors} is dead or faulty, so no rotor speeds were used. "
                "Check the sensor, and that all read alike in hover."
            )
            recording.rotor_speeds[recording.log == index] = np.nan
            recording.airborne[recording.log == index] &= log.commands is not None
    return faults


def _judge(recording: Recording, layout: Layout, rate_hz: float, smoothing_s: float, draft: Draft) -> Judge:
    cutoff_hz = draft.get("gyro_cutoff_hz", Vehicle.model_fields["gyro_cutoff_hz"].default)
    for rise_and_fall in (True, False) if rate_hz >= LEAST_HZ else (False,):
        fit = Fit(recording, Setup(smoothing_s, 1 / (2 * np.pi * cutoff_hz), layout.spins), rise_and_fall)
        # Thrust for each step of throttle shows in the accelerometer, and also in the rotors' speeds.
        options = (False, True) if "speeds" in fit.best.linear else (False,)
        assessed = [fit.assess(partial(quantities, layout=layout, slope_by_speeds=option)) for option in options]
        fitted, checks = min(assessed, key=lambda each: each[0]["slope"].spread)
        if fitted["log_fall_to_rise"].high - fitted["log_fall_to_rise"].value < 0.4:
            break
    return Judge(fit, fitted, checks, layout, rate_hz)


def _panel(name: str, check: Check, recording: Recording, logs: Sequence[FlightLog]) -> Panel:
    """The liveliest six seconds."""
    rows, measured = check.equation.rows, check.equation.measured
    windows = np.unique(recording.log[rows] * 1e6 + recording.time_s[rows] // 6, return_inverse=True)[1]
    shown = windows == np.argmax(np.bincount(windows, measured**2))
    title, unit = _PLOTS[name]
    label = f"s in {logs[recording.log[rows[shown][0]]].path.name}"
    title = f"{title}, not fitted: R² {check.explained:.2f} over all flights"
    return Panel(title, label, unit, recording.time_s[rows[shown]], measured[shown], check.predicted[shown])


def analyse_flights(logs: Sequence[FlightLog], draft: Draft) -> Findings:
    """`draft` gives the mass, the rotors and the gyro's filter, as far as they are known."""
    notes = [f"{log.path} has no {lacks(log)}, which identification needs." for log in logs if lacks(log)]
    if len(notes) == len(logs):
        return _nothing(f"{notes[0]} Log the motors and the IMU at 200 Hz or more.", notes)
    logs = _best([log for log in logs if not lacks(log)], notes)
    if stuck := next(filter(None, map(_stuck_command, logs)), ""):
        return _nothing(stuck, notes)
    logs, orders, layout = in_rotor_order(logs, draft)
    rate_hz = min(map(_rate_hz, logs))
    smoothing_s = float(np.clip(0.75 / rate_hz, 0.01, 0.1))

    recording = record(logs)
    faults = _drop_faulty_speeds(recording, logs, orders) if recording else []
    notes += faults
    if recording:
        recording.airborne[:] = long_stretches(recording.airborne, max(0.5, 20 * smoothing_s))
        flown_s = np.bincount(recording.log, recording.airborne, len(logs)) * DT_S
        notes += [f"{log.path}: {seconds:.1f} s of free flight." for log, seconds in zip(logs, flown_s, strict=True)]
    least_s = max(LEAST_FLIGHT_S, 100 * smoothing_s)
    if not recording or recording.airborne.sum() * DT_S < least_s:
        reason = (
            f"No flight was found, or less than {least_s:.0f} s of it. Log a minute in the air, clear of the ground."
        )
        findings = _nothing(faults[0] if faults and logs[0].commands is None else reason, notes)
        if recording and recording.airborne.any() and (slow := too_slow(rate_hz)):
            findings.estimates |= dict.fromkeys((*LAGS, "delay_s", *INERTIA), slow)
        return findings

    if draft.get("battery") and logs[0].commands and not missing(draft):
        with suppress(AlulaError):  # a vehicle that cannot fly as it stands says nothing of its battery's load
            recording.commands[:] = sagged(recording.commands, vehicle_from(draft, "the vehicle"), DT_S)
    with np.errstate(all="ignore"):  # a refit without the one block that fixes a value may give anything
        judge = _judge(recording, layout, rate_hz, smoothing_s, draft)
    if judge.held_down:
        return _nothing(
            "No flight was found: the throttle changes, but the vehicle does not. Log it flying free.", notes
        )
    found = judge.thrust() | judge.timing() | judge.rotation() | judge.drag()
    found["thrust_coefficient"] = (
        Unknown(faults[0]) if faults and "speeds" not in judge.checks else judge.thrust_coefficient()
    )
    found["thrust_to_weight"] = scaled(found["thrust_to_weight"], recording.commands.shape[1] / GRAVITY_M_S2)
    found["gyro_noise_rad_s"] = white_noise([log.gyro_b for log in logs], recording, "gyro")
    found["accel_noise_m_s2"] = white_noise([log.accel_b for log in logs], recording, "accelerometer")
    found["torque_per_thrust_m"] = product(found["yaw_torque_per_inertia"], found[INERTIA[2]])

    if logs[0].commands is None:
        indirect = Unknown("The logs have rotor speeds but no motor commands. Log those too.")
        found |= dict.fromkeys((*THRUST, "hover_command", *LAGS, "delay_s"), indirect)
    elif any(log.command_kind == "thrust" and "THR_MDL_FAC" not in log.parameters for log in logs):
        indirect = Unknown("The logs' commands are shares of thrust, not throttles. Log the motor outputs too.")
        found |= dict.fromkeys((*CURVE, "hover_command"), indirect)
    no_mass = Unknown("The mass is not known, and motion alone cannot show it. Weigh the vehicle, and give --mass.")
    for name, power in _POWER_OF_MASS.items():
        if not isinstance(found[name], Unknown):
            found[name] = scaled(found[name], draft["mass_kg"] ** power) if draft["mass_kg"] else no_mass

    return Findings(
        {name: found[name] for name in NAMES},
        {f"{name}_r2": check.explained for name, check in judge.checks.items() if np.isfinite(check.explained)},
        [_panel(name, check, recording, logs) for name, check in judge.checks.items() if name in _PLOTS],
        notes + [fault for fault in (judge.wrong_order, judge.wrong_spins) if fault],
    )
