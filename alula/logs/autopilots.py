"""Which of an autopilot's outputs are its motors, and what their values mean, in its own log or in telemetry."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from alula.errors import AlulaError
from alula.logs.records import Array
from alula.logs.signals import Collector

Parameters = dict[str, float]

_ROTORS_OF_MAV_TYPE = {2: 4, 13: 6, 14: 8, 29: 12, 35: 10}
_OTHER_MAV_TYPES = {1: "a plane", 4: "a helicopter", 10: "a rover", 11: "a boat", 12: "a submarine", 15: "a tricopter"}
_OTHER_MAV_TYPES |= dict.fromkeys(range(19, 26), "a VTOL plane")
_ARDUPILOT_MOTOR_FUNCTIONS = (*range(33, 41), *range(82, 86))
PX4_MOTOR_FUNCTIONS = range(101, 113)
_DSHOT_FULL = 1999
ASSUMED_RANGE = "The log does not give the motors' range, so 1000 to 2000 µs is assumed."


class Motor(NamedTuple):
    pin: int  # from 0
    stopped: float
    full: float


def require_multirotor(log: Collector, mav_type: float) -> None:
    if other := _OTHER_MAV_TYPES.get(int(mav_type)):
        raise AlulaError(f"{log.path} is the log of {other}. Alula models multirotors with 4 or more fixed rotors.")


def _pins(parameters: Parameters, pattern: str, functions: tuple[int, ...] | range) -> list[int]:
    pin_of = {parameters.get(pattern.format(pin + 1)): pin for pin in reversed(range(32))}
    return [pin_of[function] for function in functions if function in pin_of]


def px4_quad_x() -> Parameters:
    """PX4's numbering of a quad X, as the parameters of later versions give it: directions, and no dimensions."""
    parameters: Parameters = {"CA_ROTOR_COUNT": 4}
    for rotor, place in enumerate([(1, 1, 0.05), (-1, -1, 0.05), (1, -1, -0.05), (-1, 1, -0.05)]):
        parameters |= {f"CA_ROTOR{rotor}_{key}": value for key, value in zip(("PX", "PY", "KM"), place, strict=True)}
    return parameters


def px4_motors(log: Collector, parameters: Parameters, mav_type: float, simulated: bool) -> list[Motor]:
    """On the MAIN outputs, or else on AUX.

    Before 1.14 the motors are the first pins, and the geometry is a mixer file's, so it is added here.
    """
    main, aux = (_pins(parameters, f"PWM_{bank}_FUNC{{}}", PX4_MOTOR_FUNCTIONS) for bank in ("MAIN", "AUX"))
    if main and aux:  # each bank is logged on its own clock
        return []
    bank = "AUX" if aux else "MAIN"
    pins = main or aux or list(range(_ROTORS_OF_MAV_TYPE.get(int(mav_type), 0)))
    airframe = parameters.get("SYS_AUTOSTART", 0)
    if not parameters.get("CA_ROTOR_COUNT") and (4001 <= airframe < 5000 or 10015 <= airframe <= 10018):
        parameters |= px4_quad_x()
    if simulated:
        return [Motor(pin, 1000, 2000) for pin in pins]
    if parameters.get("DSHOT_CONFIG") or parameters.get(f"PWM_{bank}_TIM0", 0) < -1:
        return [Motor(pin, parameters.get("DSHOT_MIN", 0) * _DSHOT_FULL, _DSHOT_FULL) for pin in pins]

    def limit(pin: int, end: str, usual: float) -> float:
        for name in (f"PWM_{bank}_{end}{pin + 1}", f"PWM_{bank}_{end}", f"PWM_{end}"):
            if parameters.get(name, 0) > 0:
                return parameters[name]
        log.notes.append(ASSUMED_RANGE)
        return usual

    return [Motor(pin, limit(pin, "MIN", 1000), limit(pin, "MAX", 2000)) for pin in pins]


def liveliest(banks: Sequence[Mapping[int, Array]], motors: list[Motor]) -> int:
    """PX4 numbers its banks of outputs as their drivers start, so the motors' is the one in which they all move."""
    moves = [min((int(np.count_nonzero(np.diff(bank.get(m.pin, [0])))) for m in motors), default=0) for bank in banks]
    return int(np.argmax(moves))


def _rotors_that_spool(pulses: Mapping[int, Array]) -> int:
    """Copter before 3.5 names no motor pins, but they come first, and rise and fall together."""
    if not all(pin in pulses for pin in range(4)):
        return 0
    together = np.mean([pulses[pin] for pin in range(4)], axis=0)
    count = 4
    while count < 8 and all(
        pin in pulses and np.corrcoef(pulses[pin], together)[0, 1] > 0.7 for pin in (count, count + 1)
    ):
        count += 2
    return count


def ardupilot_motors(log: Collector, parameters: Parameters, pulses: Mapping[int, Array]) -> list[Motor]:
    """Adds the frame of an old version to `parameters`, under today's names."""
    for name, mav_type in (
        ("Q_ENABLE", 1),
        ("TECS_CLMB_MAX", 1),
        ("H_COL_MAX", 4),
        ("CRUISE_SPEED", 10),
        ("JS_GAIN_MAX", 12),
    ):
        if name in parameters:
            require_multirotor(log, mav_type)
    pins = _pins(parameters, "SERVO{}_FUNCTION", _ARDUPILOT_MOTOR_FUNCTIONS)
    if not pins:
        pins = list(range(_rotors_that_spool(pulses)))
        if pins and "FRAME" in parameters:
            parameters |= {"FRAME_CLASS": len(pins) // 2 - 1, "FRAME_TYPE": parameters["FRAME"]}
        elif pins:
            log.notes.append(f"The log does not name the motors' outputs, so the first {len(pins)} are assumed.")
    stopped, full = 1000.0, 2000.0  # as DShot is always logged
    if not 4 <= parameters.get("MOT_PWM_TYPE", 0) <= 7:
        ends = [(parameters.get(f"{name}_MIN", 0), parameters.get(f"{name}_MAX", 0)) for name in ("MOT_PWM", "RC3")]
        if given := [(low, high) for low, high in ends if 0 < low < high]:
            stopped, full = given[0]
        else:
            log.notes.append(ASSUMED_RANGE)
    return [Motor(pin, stopped, full) for pin in pins]


def note_ardupilot_filter(log: Collector, parameters: Parameters) -> None:
    if (cutoff_hz := parameters.get("INS_GYRO_FILTER", 0)) > 0:
        delay_ms = 1000 * np.sqrt(2) / (2 * np.pi * cutoff_hz)  # of a two-pole Butterworth filter
        log.notes.append(
            f"The gyro was logged after its {cutoff_hz:g} Hz filter, which delays it by {delay_ms:.0f} ms."
        )


def offer_throttles(
    log: Collector, time_s: Array, outputs: Mapping[int, Array], motors: list[Motor], source: str
) -> None:
    if motors and all(motor.pin in outputs for motor in motors):
        throttles = [(outputs[pin] - stopped).clip(min=0) / (full - stopped) for pin, stopped, full in motors]
        log.offer("commands", time_s, np.stack(throttles, axis=1), source)
    else:
        log.notes.append(f"The parameters do not say which channels of {source} are the motors.")
