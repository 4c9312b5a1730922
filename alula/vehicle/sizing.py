"""From five numbers to a whole multirotor, by scaling the parts of a 10-inch quad. docs/codesign.md has the model."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from alula.errors import AlulaError
from alula.schema import Schema
from alula.vehicle.description import GRAVITY_M_S2, Battery, Vehicle
from alula.vehicle.plausibility import doubts
from alula.vehicle.propellers.description import Propeller
from alula.vehicle.propellers.solver import solve

Positive = Annotated[float, Field(gt=0, le=1e4)]

_DIAMETER_M, _PROPELLER_KG, _PROPELLER_SHAPE = 0.254, 0.0125, 0.033  # its inertia is the last, times m D²
_MOTOR_KG, _MOTOR_N_M, _BELL_KG_M2 = 0.068, 0.22, 5e-6
_STALL = 5.0  # a motor's stall torque, over its torque at full throttle
_ESC_KG_PER_W, _CELL_OHM_AH, _CELL_V = 7e-5, 0.025, 3.8
_EDGEWISE = 8.06e-5  # N for each m/s and rad/s, of the 10-inch propeller
_FRAME_DRAG = 0.05  # N for each m/s, of a kilogram
_HUB_HEIGHT, _BODY_KG_M3 = 0.1, 600.0  # the first is a share of the arm's length


class Shape(Schema):
    """What a search varies. The defaults are about those of an X500."""

    arm_m: Annotated[float, Field(ge=0.02, le=2)] = 0.25  # from the centre to a hub
    rotors: Annotated[int, Field(ge=4, le=16, multiple_of=2)] = 4
    diameter_m: Annotated[float, Field(ge=0.03, le=1.5)] = 0.254
    pitch_m: Annotated[float, Field(ge=0.005, le=1.5)] = 0.1143
    battery_wh: Positive = 74.0


class Parts(Schema):
    """What every candidate has in common."""

    payload_kg: Positive = 0.7  # with the avionics and the centre of the frame
    arm_kg_per_m: Positive = 0.2
    battery_wh_per_kg: Positive = 150.0
    cells: Annotated[int, Field(ge=1, le=24)] = 4
    tip_speed_m_s: Annotated[float, Field(ge=20, le=260)] = 140.0  # at full throttle; each motor is sized to reach it
    tip_gap: Annotated[float, Field(ge=0, le=1)] = 0.05  # the least between two propellers, in diameters
    least_thrust_to_weight: Annotated[float, Field(ge=1.1)] = 1.6
    least_hover_min: Annotated[float, Field(ge=0)] = 15.0  # on the whole battery
    turbulence_m_s: Annotated[float, Field(ge=0)] = 0.2


def sized(shape: Shape, parts: Parts, name: str) -> Vehicle:
    """An AlulaError says why it cannot be built."""
    count, scale = shape.rotors, shape.diameter_m / _DIAMETER_M
    if (apart_m := 2 * shape.arm_m * math.sin(math.pi / count)) < (1 + parts.tip_gap) * shape.diameter_m:
        raise AlulaError(f"Its propellers overlap or nearly touch: their hubs are {apart_m:.3f} m apart.")
    propeller = Propeller.parse({"diameter_m": shape.diameter_m, "pitch_m": shape.pitch_m}, "Its propeller")
    full_rad_s = parts.tip_speed_m_s / propeller.radius_m
    thrust_n, torque_n_m = map(float, solve(propeller, full_rad_s))

    motor_kg, propeller_kg = _MOTOR_KG * (torque_n_m / _MOTOR_N_M) ** 0.75, _PROPELLER_KG * scale**2.5
    tip_kg, arm_kg = motor_kg + propeller_kg, parts.arm_kg_per_m * shape.arm_m
    body_kg = parts.payload_kg + shape.battery_wh / parts.battery_wh_per_kg
    body_kg += count * _ESC_KG_PER_W * torque_n_m * full_rad_s
    mass_kg = body_kg + count * (tip_kg + arm_kg)
    hover = mass_kg * GRAVITY_M_S2 / (count * thrust_n)
    if hover * parts.least_thrust_to_weight > 1:
        raise AlulaError(f"It cannot hover with thrust to spare: its thrust is {1 / hover:.2f} times its weight.")
    voltage_v = parts.cells * _CELL_V
    battery = Battery(voltage_v=voltage_v, resistance_ohm=parts.cells * _CELL_OHM_AH * voltage_v / shape.battery_wh)
    full_w = count * torque_n_m * full_rad_s
    if (minutes := 60 * shape.battery_wh * battery.efficiency / (full_w * hover**1.5)) < parts.least_hover_min:
        raise AlulaError(f"Its battery lasts {minutes:.1f} minutes in a hover.")
    if battery.load(full_w) >= 1:
        raise AlulaError(f"Its battery cannot give the {full_w:.0f} W of full throttle.")

    body_m = (body_kg / _BODY_KG_M3) ** (1 / 3)  # the side of a cube
    cube, ring = body_kg * body_m**2 / 6, count * (tip_kg + arm_kg / 3) * shape.arm_m**2
    rotor_kg_m2 = _PROPELLER_SHAPE * propeller_kg * shape.diameter_m**2 + _BELL_KG_M2 * (motor_kg / _MOTOR_KG) ** (
        5 / 3
    )
    # The motor's torque falls with speed, and the propeller's rises with it.
    lag_s = rotor_kg_m2 * full_rad_s / (torque_n_m * (_STALL - 1 + 2 * math.sqrt(hover)))
    edgewise = _EDGEWISE * scale**3
    frame = _FRAME_DRAG * mass_kg ** (2 / 3)
    sideways = frame + edgewise * count * full_rad_s * math.sqrt(hover)
    climbing_n = solve(propeller, full_rad_s * math.sqrt(hover), [-0.5, 0.5]).thrust_n
    angles = math.tau * (np.arange(count) + 0.5) / count
    hubs = shape.arm_m * np.column_stack([np.cos(angles), np.sin(angles), np.full(count, _HUB_HEIGHT)]).round(12)
    values: dict[str, Any] = {
        "name": name,
        "description": "Sized by a model, and not measured: " + ", ".join(f"{key} {value:g}" for key, value in shape),
        "mass_kg": mass_kg,
        "inertia_kg_m2": [cube + ring / 2, cube + ring / 2, cube + ring],
        "rotors": [{"pos_b": hub, "spin": ("cw", "ccw")[index % 2]} for index, hub in enumerate(hubs.tolist())],
        "propulsion": {
            "thrust_curve_n": [0.0, 0.0, thrust_n],
            "thrust_coefficient": thrust_n / full_rad_s**2,
            "torque_per_thrust_m": torque_n_m / thrust_n,
            "lag_up_s": lag_s,
            "lag_down_s": lag_s,
            "rotor_inertia_kg_m2": rotor_kg_m2,
            "idle": 0.0225,
            "edgewise_drag": edgewise,
            "propeller": propeller,
        },
        "drag_n_per_m_s": [sideways, sideways, 2 * frame + count * float(climbing_n[0] - climbing_n[1])],
        "battery": battery,
        "rest_height_m": body_m,
        "gyro_cutoff_hz": 40.0,
        "world": {"turbulence_m_s": parts.turbulence_m_s},
    }
    vehicle = Vehicle.parse(values, "It")
    if found := doubts(vehicle):
        raise AlulaError(" ".join(found))
    return vehicle
