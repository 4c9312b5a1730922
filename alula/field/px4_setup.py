"""What PX4's parameters have to be, from 1.14 on."""

import math

from alula.field.autopilot import Check, Setup, Telemetry, Where
from alula.field.fence import Fence, Zone
from alula.field.setup_checks import LONGEST_TIMEOUT_S, Parameters, linearisation, rotors_of, rule, shown
from alula.field.thrust import ThrustScale
from alula.vehicle import Vehicle
from alula.vehicle.world import PositionSource

_SLOTS = [f"COM_FLTMODE{slot}" for slot in range(1, 7)]
_PILOT_SLOTS = (0, 1, 2, 6, 8, 9)  # Manual, Altitude, Position, Acro, Stabilized, Position Slow
_LAND, _HOLD = 4, 5
_SOURCES: dict[PositionSource, str] = {"gps": "EKF2_GPS_CTRL", "flow": "EKF2_OF_CTRL", "mocap": "EKF2_EV_CTRL"}
_MOST_LEAN = math.radians(10)


def thrust_scale(vehicle: Vehicle, parameters: Parameters) -> ThrustScale | None:
    """An output's range is taken to run from the vehicle's idle to its full throttle, as the adapter takes it."""
    factor, propulsion = parameters.get("THR_MDL_FAC", math.nan), vehicle.propulsion
    return ThrustScale(propulsion, factor, propulsion.idle_throttle, 1.0) if 0 <= factor <= 1 else None


def px4_set_up(vehicle: Vehicle) -> dict[str, int | float]:
    """Every parameter that preflight reads, with values that suit this vehicle."""
    scale = ThrustScale(vehicle.propulsion, 0.0, vehicle.propulsion.idle_throttle, 1.0)
    parameters: dict[str, int | float] = {
        "SYS_AUTOSTART": 4001,
        "SYS_HITL": 0,
        "CA_AIRFRAME": 0,
        "CA_R_REV": 0,
        "CA_ROTOR_COUNT": len(vehicle.rotors),
        "THR_MDL_FAC": round(scale.true_factor, 2),
        "RC_MAP_FLTMODE": 5,
        "RC_MAP_KILL_SW": 6,
        "COM_RC_IN_MODE": 0,
        "COM_RC_OVERRIDE": 3,
        "COM_OF_LOSS_T": 0.3,
        "COM_OBL_RC_ACT": _HOLD,
        "COM_DISARM_LAND": -1.0,
        "EKF2_GPS_CTRL": 0,
        "EKF2_OF_CTRL": 0,
        "EKF2_EV_CTRL": 15,
        "GF_ACTION": 2,
        "GF_MAX_HOR_DIST": 1000.0,
        "GF_MAX_VER_DIST": 120.0,
    }
    parameters |= dict(zip(_SLOTS, (8, -1, -1, 2, -1, 11), strict=True))
    for index, rotor in enumerate(vehicle.rotors):
        own = {"PX": rotor.pos_b[0], "PY": -rotor.pos_b[1], "KM": 0.05 * rotor.spin_sign}
        parameters |= {
            f"CA_ROTOR{index}_{key}": value for key, value in (own | {"AX": 0.0, "AY": 0.0, "AZ": -1.0}).items()
        }
    return parameters


def names(vehicle: Vehicle) -> list[str]:
    return list(px4_set_up(vehicle))


def _is_plain_multirotor(parameters: Parameters, rotors: int) -> bool:
    axes = [[parameters.get(f"CA_ROTOR{index}_A{axis}", math.nan) for axis in "XYZ"] for index in range(rotors)]
    upright = all(math.atan2(math.hypot(forward, right), -down) < _MOST_LEAN for forward, right, down in axes)
    plain = parameters.get("CA_AIRFRAME") == 0 and not parameters.get("CA_R_REV")
    return upright and plain and parameters.get("CA_ROTOR_COUNT") == rotors


def _position_source(parameters: Parameters, telemetry: Telemetry) -> PositionSource | None:
    """GPS is on by default, and counts only while it has a fix."""
    used = (source for source, name in _SOURCES.items() if int(parameters.get(name, 0)) & 1)
    return next((source for source in used if source != "gps" or telemetry.has_gps_fix), None)


def _mode_switch(parameters: Parameters) -> Check:
    slots = [parameters.get(name) for name in _SLOTS]
    passed = parameters.get("RC_MAP_FLTMODE", 0) > 0 and any(slot in _PILOT_SLOTS for slot in slots)
    found = f"{shown(parameters, 'RC_MAP_FLTMODE')}, with {sum(slot in _PILOT_SLOTS for slot in slots)} manual mode(s)"
    return Check("mode switch", passed, found, "Set RC_MAP_FLTMODE to a channel, and a COM_FLTMODEn to 2 (Position).")


def judge(
    parameters: Parameters, vehicle: Vehicle, where: Where, telemetry: Telemetry, zones: tuple[Zone, ...]
) -> Setup:
    weight = float(vehicle.hover_motors.mean())
    checks = [
        linearisation(thrust_scale(vehicle, parameters), where, "THR_MDL_FAC", "MPC_THR_HOVER", weight),
        rule(
            parameters,
            "HITL",
            "Choose the real airframe, set SYS_HITL to 0, and reboot. HITL's airframes turn safety checks off.",
            SYS_HITL=lambda value: value == 0,
            SYS_AUTOSTART=lambda value: not 1000 <= value < 2000,
        ),
        _mode_switch(parameters),
        rule(parameters, "kill switch", "Set RC_MAP_KILL_SW to a switch's channel.", RC_MAP_KILL_SW=lambda n: n > 0),
        rule(
            parameters,
            "stick override",
            "Set COM_RC_OVERRIDE to 3, and COM_RC_IN_MODE to 0. By default PX4 ignores the sticks in Offboard.",
            COM_RC_OVERRIDE=lambda bits: int(bits) & 3 == 3,
            COM_RC_IN_MODE=lambda mode: mode not in (1, 4),  # a joystick only, or nothing
        ),
        rule(
            parameters,
            "offboard time-out",
            f"Set COM_OF_LOSS_T to 0.3, and COM_OBL_RC_ACT to {_HOLD} (Hold) or {_LAND} (Land). "
            "Until the time-out, PX4 holds the last setpoint.",
            COM_OF_LOSS_T=lambda seconds: 0 < seconds <= LONGEST_TIMEOUT_S,
            COM_OBL_RC_ACT=lambda action: action in (_HOLD, _LAND),
        ),
        rule(
            parameters,
            "land detector",
            "Set COM_DISARM_LAND to -1: a policy's low thrust can pass for a landing. Alula disarms after its own.",
            COM_DISARM_LAND=lambda seconds: seconds <= 0,
        ),
    ]
    limits_m = (parameters.get(f"GF_MAX_{axis}_DIST") or math.inf for axis in ("HOR", "VER"))
    return Setup(
        rotors=rotors_of(parameters) if _is_plain_multirotor(parameters, len(vehicle.rotors)) else [],
        position_source=_position_source(parameters, telemetry),
        fence=Fence(zones, *limits_m) if parameters.get("GF_ACTION", 0) > 1 else Fence(),  # 1 only warns
        checks=checks,
        rotors_fix="Correct CA_ROTOR_COUNT and each CA_ROTORn_PX, _PY and _KM (positive is ccw). CA_AIRFRAME and "
        "CA_R_REV have to be 0, and every rotor has to point up.",
        position_fix="Turn the better source on and the worse off, in EKF2_EV_CTRL, EKF2_OF_CTRL and EKF2_GPS_CTRL.",
        fence_fix="Set GF_MAX_HOR_DIST and GF_MAX_VER_DIST, and GF_ACTION to 2 (Hold).",
    )
