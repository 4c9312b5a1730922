"""Where a vehicle differed from its file: steadily, by its balance, and in motion, by identification."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial.polynomial import polyval

from alula.identify.fitting import LEAST_FLIGHT_S
from alula.identify.flights import analyse_flights, in_rotor_order, lacks
from alula.identify.motors import lagged, sagged
from alula.identify.recording import DT_S, Recording, record
from alula.identify.regression import Rows, jackknife_half_width
from alula.identify.result import Array, Estimate
from alula.identify.verdicts import DRAG, INERTIA, Verdict
from alula.logs import FlightLog
from alula.logs.autopilots import ASSUMED_RANGE
from alula.vehicle import Vehicle, World
from alula.vehicle.draft import parse_draft

_BLOCKS = 8
_ONE_ROTOR = 0.92  # the least cosine with one rotor's own torque. A load that is off centre reaches 0.82.
_CAUTION = 2.0  # on identification's intervals: most flights are gentler than it wants, and many values are judged
# Smaller differences are within what air, sensors and the log's rate can do to a true model.
_LOAD, _ROTOR, _CENTRE_ARMS, _YAW, _MOTION, _DRAG = 0.05, 0.05, 0.03, 0.05, 0.15, 0.3


@dataclass(frozen=True)
class Comparison:
    name: str
    unit: str
    model: float
    flown: float
    low: float
    high: float
    differs: bool
    beyond_training: bool
    text: str  # what to tell the user, if it differs


@dataclass(frozen=True)
class Differences:
    comparisons: list[Comparison]
    unseen: dict[str, str]  # what the flight does not show, and why
    recording: Recording  # in the order of the vehicle's rotors, and in its throttles
    rotor_factors: Array  # on each rotor's thrust, with which the model balances as the vehicle did


def _compare(
    name: str, unit: str, model: float, flown: Estimate, tolerance: float, trained: float, text: str
) -> Comparison:
    """It differs if the estimate is beyond the tolerance from the model, and its whole interval beyond half that."""
    off = abs(flown.value - model)
    differs = bool(off > tolerance and not flown.low - tolerance / 2 <= model <= flown.high + tolerance / 2)
    figures = float(flown.value), float(flown.low), float(flown.high)
    return Comparison(name, unit, model, *figures, differs, bool(differs and off > trained), text if differs else "")


def _in_throttles(log: FlightLog, vehicle: Vehicle) -> FlightLog:
    """The throttles of the vehicle's curve. Each of PX4's outputs starts at the vehicle's idle."""
    if not (commands := log.commands):
        return log
    propulsion, values = vehicle.propulsion, commands.values
    if log.command_kind == "thrust":
        throttles = np.linspace(propulsion.idle_throttle, 1, 500)
        values = np.interp(values, polyval(throttles, propulsion.thrust_curve_n) / propulsion.full_thrust_n, throttles)
    elif log.stack == "px4":
        values = np.where(values > 0, propulsion.idle_throttle + (1 - propulsion.idle_throttle) * values, 0.0)
    return replace(log, commands=replace(commands, values=values), command_kind="throttle")


class _Balance:
    """Over a flight the torques cancel, and thrust gives the force that was measured. The model should say so too."""

    def __init__(self, recording: Recording, vehicle: Vehicle) -> None:
        propulsion, rows, self._vehicle = vehicle.propulsion, recording.airborne, vehicle
        felt = sagged(recording.commands, vehicle, DT_S)
        throttles = lagged(felt, propulsion.lag_up_s, propulsion.lag_down_s, DT_S)
        climb_m_s = np.nan_to_num(recording.vel_b[:, 2])
        lift_n = vehicle.mass_kg * recording.accel_b[:, 2] + vehicle.drag_n_per_m_s[2] * climb_m_s
        forces_n = np.column_stack([polyval(throttles, propulsion.thrust_curve_n), lift_n])[rows]
        blocks = np.array([block.mean(axis=0) for block in np.array_split(forces_n, _BLOCKS)])
        self._means, self._without = blocks.mean(axis=0), (blocks.sum(axis=0) - blocks) / (_BLOCKS - 1)
        # From thrusts to the part of them that makes torque.
        self._turning = vehicle.allocation[:, 1:] @ vehicle.effectiveness[1:] * propulsion.full_thrust_n
        surplus_n = self._turning @ self._means[:-1]
        cosines = (
            surplus_n @ self._turning / (np.linalg.norm(self._turning, axis=0) * np.linalg.norm(surplus_n) + 1e-12)
        )
        self.rotor = int(cosines.argmax()) if cosines.max() > _ONE_ROTOR else None
        balanced_n = self._means[:-1] - surplus_n
        self.rotor_factors = balanced_n / self._means[:-1] * self._means[-1] / balanced_n.sum()

    def _quantities(self, means: Array) -> dict[str, float]:
        vehicle, thrusts_n, rotor = self._vehicle, means[:-1], self.rotor or 0
        own = self._turning[:, rotor]
        lost_n = 0.0 if self.rotor is None else own @ self._turning @ thrusts_n / (own @ own)
        rest_n = thrusts_n - lost_n * (np.arange(len(thrusts_n)) == rotor)
        total_n, roll, pitch, yaw = vehicle.effectiveness @ rest_n
        return {
            "load": total_n / means[-1],
            "rotor": 1 - lost_n / thrusts_n[rotor],
            "forward": -pitch / total_n,
            "left": roll / total_n,
            "yaw": yaw / total_n / vehicle.propulsion.torque_per_thrust_m,
        }

    def estimates(self) -> dict[str, Estimate]:
        replicates, found = [self._quantities(means) for means in self._without], {}
        for name, value in self._quantities(self._means).items():
            half = jackknife_half_width(np.array([each[name] for each in replicates]))
            found[name] = Estimate(value, value - half, value + half)
        return found


def _steady(balance: _Balance, vehicle: Vehicle, world: World, motor_of: Rows) -> Iterator[Comparison]:
    found = balance.estimates()
    load = found["load"].value
    yield _compare(
        "load",
        "of the model's",
        1.0,
        found["load"],
        _LOAD,
        abs((1 + math.copysign(world.mass_spread, load - 1)) / (1 - math.copysign(world.thrust_spread, load - 1)) - 1),
        f"It flew as if its mass were {load * vehicle.mass_kg:.3g} kg, not {vehicle.mass_kg:.3g}: "
        f"{abs(load - 1):.0%} {'heavier' if load > 1 else 'lighter'}, or with all motors that much "
        f"{'weaker' if load > 1 else 'stronger'}. A scale tells which.",
    )
    if balance.rotor is not None:
        motor, (forward, left, _) = motor_of[balance.rotor] + 1, vehicle.rotors[balance.rotor].pos_b
        place = f"{'front' if forward > 0 else 'rear'} {'left' if left > 0 else 'right' if left else 'middle'}"
        text = f"Motor {motor} ({place}) gave {1 - found['rotor'].value:.0%} less thrust than the others. "
        text += "Look at its propeller and its bearings."
        yield _compare(
            f"motor {motor}", "of the others'", 1.0, found["rotor"], _ROTOR, 2 * world.rotor_thrust_spread, text
        )
    arm_m = float(np.mean([math.hypot(*rotor.pos_b[:2]) for rotor in vehicle.rotors]))
    for axis, other in (("forward", "back"), ("left", "right")):
        side, mm = axis if found[axis].value > 0 else other, 1e3 * abs(found[axis].value)
        text = f"Its centre of mass was {mm:.1f} mm further {side}, or the motors on that side were weak."
        yield _compare(f"centre of mass, {axis}", "m", 0.0, found[axis], _CENTRE_ARMS * arm_m, 0.0, text)
    pair = "clockwise" if found["yaw"].value > 0 else "anticlockwise"
    text = f"The {pair} rotors worked {2 * abs(found['yaw'].value):.0%} harder. Look for a twisted arm or motor."
    yield _compare("yaw trim", "of the rotors' torque", 0.0, found["yaw"], _YAW, 0.0, text)


def _in_motion(
    found: Mapping[str, Verdict], vehicle: Vehicle, world: World, load: float, unseen: dict[str, str]
) -> Iterator[Comparison]:
    """Forces come out in proportion to the file's mass. If the load is off, either reading of that has to differ."""
    propulsion, (roll, pitch, yaw), drag = vehicle.propulsion, vehicle.inertia_kg_m2, vehicle.drag_n_per_m_s
    lag_s, turning = math.sqrt(propulsion.lag_up_s * propulsion.lag_down_s), propulsion.torque_per_thrust_m / yaw
    wanted = {  # what identification calls it; then its unit, the model, the tolerance, the spread, the power of mass
        "motor lag": ("motor_lag_s", "s", lag_s, _MOTION, world.motor_lag_spread, 0),
        "roll inertia": (INERTIA[0], "kg m²", roll, _MOTION, world.inertia_spread, 1),
        "pitch inertia": (INERTIA[1], "kg m²", pitch, _MOTION, world.inertia_spread, 1),
        "yaw response": ("yaw_torque_per_inertia", "1/(kg m)", turning, _MOTION, world.inertia_spread, -1),
        "forward drag": (DRAG[0], "N s/m", drag[0], _DRAG, world.drag_spread, 1),
        "sideways drag": (DRAG[1], "N s/m", drag[1], _DRAG, world.drag_spread, 1),
    }
    for name, (key, unit, model, tolerance, spread, power) in wanted.items():
        if not isinstance(verdict := found[key], Estimate):
            unseen[name] = verdict.reason
            continue
        factors = 1.0, load**power
        nearest = min((verdict.value * factor for factor in factors), key=lambda value: abs(value - model))
        half = _CAUTION * (verdict.high - verdict.value)
        flown = Estimate(nearest, (verdict.value - half) * min(factors), (verdict.value + half) * max(factors))
        text = f"Its {name} was {nearest:.3g} {unit}, not {model:.3g}."
        yield _compare(name, unit, model, flown, tolerance * model, spread * model, text)
    if isinstance(delay := found["delay_s"], Estimate):
        text = f"Its motors answered after {1e3 * delay.value:.0f} ms, not {1e3 * world.delay_s:.0f}."
        yield _compare("delay", "s", world.delay_s, delay, max(world.delay_spread_s, world.delay_s), 0.0, text)
    else:
        unseen["delay"] = delay.reason


def differences(log: FlightLog, vehicle: Vehicle, world: World) -> Differences | str:
    """Or why the log cannot be compared."""
    if lacks(log) or not log.commands:
        return f"The log has no {lacks(log) or 'motor commands'}."
    if ASSUMED_RANGE in log.notes:
        return "The log does not give the range of the motors' outputs, so their thrust is not known."
    draft, log = parse_draft(vehicle.model_dump(mode="json"), vehicle.name, "The vehicle"), _in_throttles(log, vehicle)
    (ordered,), (motor_of,), _ = in_rotor_order([log], draft)
    recording = record([ordered])
    if not recording or recording.airborne.sum() * DT_S < LEAST_FLIGHT_S:
        return f"The log has less than {LEAST_FLIGHT_S:g} s of free flight."
    balance, unseen = _Balance(recording, vehicle), dict[str, str]()
    found, load = analyse_flights([log], draft).estimates, float(1 / balance.rotor_factors.mean())
    comparisons = [*_steady(balance, vehicle, world, motor_of), *_in_motion(found, vehicle, world, load, unseen)]
    return Differences(comparisons, unseen, recording, balance.rotor_factors)
