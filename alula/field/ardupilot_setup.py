"""What ArduPilot Copter's parameters have to be."""

import math

from alula.field.autopilot import Check, Setup, Telemetry, Where
from alula.field.fence import Fence, Zone
from alula.field.setup_checks import LONGEST_TIMEOUT_S, Parameters, linearisation, rotors_of, rule, shown
from alula.field.thrust import ThrustScale
from alula.logs.mavlink_frames import OURSELVES
from alula.vehicle import Vehicle
from alula.vehicle.world import PositionSource

THRUST_IS_THRUST = 8  # of GUID_OPTIONS
THRUST = ("MOT_THST_EXPO", "MOT_SPIN_MIN", "MOT_SPIN_MAX", "ATC_ANGLE_BOOST", "GUID_OPTIONS")
_SLOTS = [f"FLTMODE{slot}" for slot in range(1, 7)]
_OPTIONS = [f"RC{channel}_OPTION" for channel in range(5, 17)]
_STATION_IDS = ("SYSID_MYGCS", "MAV_GCS_SYSID")  # before 4.7, and from then on
NAMES = (
    *THRUST,
    *_SLOTS,
    *_OPTIONS,
    *_STATION_IDS,
    *("FRAME_CLASS", "FRAME_TYPE", "FLTMODE_CH", "AHRS_EKF_TYPE", "EK3_SRC1_POSXY", "EK3_SRC1_VELXY", "DISARM_DELAY"),
    *("GUID_TIMEOUT", "FS_GCS_ENABLE", "FS_GCS_TIMEOUT", "FS_OPTIONS"),
    *("FENCE_ENABLE", "FENCE_ACTION", "FENCE_TYPE", "FENCE_RADIUS", "FENCE_ALT_MAX"),
)
_PILOT_MODES = (0, 1, 2, 5, 16)
_STOPS_MOTORS = (31, 165)  # an emergency stop, alone or on the arming switch
_LAND, _BRAKE_OR_LAND = 5, 7
_PILOT_KEEPS_FLYING = 16  # of FS_OPTIONS


def thrust_scale(vehicle: Vehicle, parameters: Parameters) -> ThrustScale | None:
    factor, lowest, highest = (parameters.get(name, math.nan) for name in THRUST[:3])
    sound = -1 <= factor <= 1 and 0 <= lowest < highest <= 1
    return ThrustScale(vehicle.propulsion, factor, lowest, highest) if sound else None


def motor_test_order(parameters: Parameters) -> list[int]:
    """Its motor test counts clockwise from the nose, and not by output."""
    clockwise_deg = [round(math.degrees(math.atan2(-r.pos_b[1], r.pos_b[0]))) % 360 for r in rotors_of(parameters)]
    return sorted(range(len(clockwise_deg)), key=clockwise_deg.__getitem__)


def _position_source(parameters: Parameters, telemetry: Telemetry) -> PositionSource | None:
    position, velocity = parameters.get("EK3_SRC1_POSXY"), parameters.get("EK3_SRC1_VELXY")
    if position == 3:
        return "gps" if telemetry.has_gps_fix else None
    return "mocap" if position == 6 else "flow" if velocity == 5 else None


def _fence(parameters: Parameters, zones: tuple[Zone, ...]) -> Fence:
    acts = parameters.get("FENCE_ENABLE") and parameters.get("FENCE_ACTION")
    kinds = int(parameters.get("FENCE_TYPE", 0)) if acts else 0
    return Fence(
        zones if kinds & 4 else (),
        parameters.get("FENCE_RADIUS", math.inf) if kinds & 2 else math.inf,
        parameters.get("FENCE_ALT_MAX", math.inf) if kinds & 1 else math.inf,
    )


def judge(parameters: Parameters, vehicle: Vehicle, telemetry: Telemetry, zones: tuple[Zone, ...]) -> Setup:
    weight = float(vehicle.hover_motors.mean())
    manual = sum(parameters.get(name) in _PILOT_MODES for name in _SLOTS)
    stops = [name for name in _OPTIONS if parameters.get(name) in _STOPS_MOTORS]
    station = _STATION_IDS[_STATION_IDS[1] in parameters]
    checks = [
        linearisation(thrust_scale(vehicle, parameters), Where.OFFBOARD, "MOT_THST_EXPO", "MOT_THST_HOVER", weight),
        rule(
            parameters,
            "thrust is thrust",
            f"Add {THRUST_IS_THRUST} to GUID_OPTIONS. Without it ArduPilot takes thrust for a rate of climb.",
            GUID_OPTIONS=lambda bits: int(bits) & THRUST_IS_THRUST,
        ),
        rule(
            parameters,
            "HITL",
            "Set AHRS_EKF_TYPE to 3, and reboot. 10 takes the state from a simulator.",
            AHRS_EKF_TYPE=lambda kind: kind == 3,
        ),
        Check(
            "mode switch",
            parameters.get("FLTMODE_CH", 0) > 0 and manual > 0,
            f"{shown(parameters, 'FLTMODE_CH')}, with {manual} manual mode(s). In Guided, only this takes over: "
            "ArduPilot has no stick override",
            "Set FLTMODE_CH to a channel, and a FLTMODEn to 5 (Loiter).",
        ),
        Check(
            "kill switch",
            bool(stops),
            shown(parameters, *stops) or "no RCn_OPTION stops the motors",
            "Set a switch's RCn_OPTION to 31 (motor emergency stop).",
        ),
        rule(
            parameters,
            "offboard time-out",
            "Set GUID_TIMEOUT to 0.3. Until the time-out, ArduPilot holds the last setpoint.",
            GUID_TIMEOUT=lambda seconds: seconds <= LONGEST_TIMEOUT_S,
        ),
        rule(
            parameters,
            "link failsafe",
            f"After GUID_TIMEOUT it only levels out, and drifts. Set FS_GCS_ENABLE to {_BRAKE_OR_LAND} (Brake) or "
            f"{_LAND} (Land), FS_GCS_TIMEOUT to 2, and {station} to {OURSELVES[0]}, which is Alula. Keep "
            f"{_PILOT_KEEPS_FLYING} in FS_OPTIONS, so that the failsafe leaves a pilot alone.",
            FS_GCS_ENABLE=lambda action: action in (_LAND, _BRAKE_OR_LAND),
            FS_GCS_TIMEOUT=lambda seconds: seconds <= 2,
            FS_OPTIONS=lambda bits: int(bits) & _PILOT_KEEPS_FLYING,
            **{station: lambda system: system == OURSELVES[0]},
        ),
        rule(
            parameters,
            "land detector",
            "Set DISARM_DELAY to 10, or to 0 for never. A policy's low thrust can pass for a landing for a moment.",
            DISARM_DELAY=lambda seconds: seconds == 0 or seconds >= 5,
        ),
    ]
    return Setup(
        rotors=rotors_of(parameters),
        position_source=_position_source(parameters, telemetry),
        fence=_fence(parameters, zones),
        checks=checks,
        rotors_fix="Correct FRAME_CLASS and FRAME_TYPE.",
        position_fix="Choose a better source in EK3_SRC1_POSXY and EK3_SRC1_VELXY.",
        fence_fix="Set FENCE_ENABLE to 1, with a FENCE_RADIUS, a FENCE_ALT_MAX and a FENCE_ACTION.",
    )
