"""The propellers-off check: what parameters cannot show, which is how the motors and the board are really fitted."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

from alula.errors import CheckFailedError
from alula.field.autopilot import Autopilot, Check, Telemetry, Where
from alula.field.preflight import Preflight, flown_module, rotor_check
from alula.vehicle import Rotor

# It asks until it has one of the choices. It should go on polling the autopilot meanwhile.
Ask = Callable[[str, Sequence[str]], str]
Say = Callable[[str], None]

CONFIRMATION = "propellers are off"
_SPIN_S, _PATIENCE_S = 2.0, 30.0
_SECTORS = ("front", "front left", "left", "rear left", "rear", "rear right", "right", "front right")
_TURN_RAD, _CARRY_M = math.radians(20), 0.5
_TURNS = ("Tip it so that its right side goes down", "Tip its nose down", "Turn it to its left, keeping it level")
_CARRIES = ("Carry it a metre forward, the way its nose points", "Carry it a metre to its left", "Lift it a metre")


def _place_names(rotors: Sequence[Rotor]) -> list[str]:
    """In words where those tell the rotors apart, and otherwise in degrees. A coaxial pair shares its name."""
    left_deg = [round(math.degrees(math.atan2(rotor.pos_b[1], rotor.pos_b[0]))) for rotor in rotors]
    words = [_SECTORS[round(degrees / 45) % 8] for degrees in left_deg]
    if len(set(words)) == len(set(left_deg)):
        return words
    return [f"{abs(degrees)} {'left' if degrees > 0 else 'right'}" for degrees in left_deg]


def _motor(autopilot: Autopilot, ask: Ask, motor: int, rotors: Sequence[Rotor]) -> Check:
    name, places = f"motor {motor + 1}", _place_names(rotors)
    place = "again"
    while place == "again":
        if ask(f"Spin {name} slowly for {_SPIN_S:g} s?", ("yes", "no")) != "yes":
            raise CheckFailedError(f"Stopped before {name}.")
        autopilot.wait(autopilot.spin_motor(motor, _SPIN_S))
        # The right answer is not offered first, or shown: people see what they expect.
        place = ask("Which motor turned?", (*sorted(set(places)), "none", "again"))
    if place != places[motor]:
        fix = f"Connect the {places[motor]} motor to this output, or assign the outputs again in the autopilot."
        return Check(name, False, f"{place} turned, where the autopilot expects {places[motor]}", fix)
    spin, wanted = ask("Which way, seen from above?", ("cw", "ccw")), rotors[motor].spin
    fix = "Swap two of its three wires, or reverse it in its ESC."
    return Check(name, spin == wanted, f"{place} turns {spin}" + f", and should turn {wanted}" * (spin != wanted), fix)


def _turn_b(start: Sequence[float], now: Sequence[float]) -> list[float]:
    """From one attitude to another, as a rotation vector in the first one's body frame."""
    (a, b, c, d), (w, x, y, z) = start, now
    real = a * w + b * x + c * y + d * z
    axis = a * x - b * w - c * z + d * y, a * y + b * z - c * w - d * x, a * z - b * y + c * x - d * w
    return [math.copysign(2, real) * part for part in axis]


def _shift_b(start: Telemetry, now: Telemetry) -> list[float]:
    """Forward, left and up, by the heading at the start."""
    w, x, y, z = start.quat_wxyz
    heading_rad = math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
    north, west, up = (after - before for before, after in zip(start.pos_w, now.pos_w, strict=True))
    cos, sin = math.cos(heading_rad), math.sin(heading_rad)
    return [cos * north + sin * west, cos * west - sin * north, up]


def _axis(autopilot: Autopilot, ask: Ask, say: Say, axis: int, *, turning: bool) -> Check:
    names = ("roll", "pitch", "yaw") if turning else ("forward", "left", "up")
    if ask("Hold the vehicle level and still. Ready?", ("yes", "no")) != "yes":
        raise CheckFailedError(f"Stopped before the check of {names[axis]}.")
    now = autopilot.telemetry
    start = Telemetry(pos_w=now.pos_w, quat_wxyz=now.quat_wxyz)
    say(f"{(_TURNS if turning else _CARRIES)[axis]}.")

    def change() -> list[float]:
        return _turn_b(start.quat_wxyz, now.quat_wxyz) if turning else _shift_b(start, now)

    fix = (
        "Correct the board's rotation (PX4's SENS_BOARD_ROT, ArduPilot's AHRS_ORIENTATION)."
        if turning
        else "Correct the position source's axes, and its heading or the compass's."
    )
    if not autopilot.wait_until(lambda: math.hypot(*change()) > (_TURN_RAD if turning else _CARRY_M), _PATIENCE_S):
        return Check(names[axis], False, f"the autopilot saw no movement in {_PATIENCE_S:g} s", "Check its estimator.")
    seen = change()
    passed = seen[axis] > math.cos(math.radians(30)) * math.hypot(*seen)
    parts = ", ".join(f"{part / math.hypot(*seen):+.1f} {name}" for name, part in zip(names, seen, strict=True))
    return Check(names[axis], passed, "as asked" if passed else f"the autopilot saw {parts}", fix)


def props_off(autopilot: Autopilot, directory: Path, ask: Ask, say: Say) -> Preflight:
    vehicle = flown_module(directory, Where.ONBOARD)[1].vehicle
    autopilot.wait(autopilot.prepare(vehicle, Where.ONBOARD, 10))
    setup = autopilot.wait(autopilot.setup(vehicle, Where.ONBOARD))
    checks = [rotor_check(vehicle, setup)]
    if not checks[0].passed:
        return Preflight(tuple(checks), None)
    if autopilot.telemetry.armed:
        raise CheckFailedError("The vehicle is armed. Disarm it first.")
    if ask("This check spins each motor. Take every propeller off, and confirm.", (CONFIRMATION, "no")) != CONFIRMATION:
        raise CheckFailedError("Stopped. No motor was spun.")
    checks += [_motor(autopilot, ask, motor, setup.rotors) for motor in range(len(setup.rotors))]
    checks += [_axis(autopilot, ask, say, axis, turning=turning) for turning in (True, False) for axis in range(3)]
    return Preflight(tuple(checks), None)
