"""The fallback: a geometric controller that gives thrust and body rates. Gains come from the vehicle."""

import math
from dataclasses import dataclass

from alula.control.actions import MAX_RATES_RAD_S
from alula.control.observation import heading_b
from alula.control.path import Path
from alula.control.rate_loop import RateLoop
from alula.control.reckoning import Trim
from alula.control.rotation import rotation_matrix
from alula.control.state import Goal, Motion
from alula.kernels import Mat, Scalar, Vec, choose, clamp, concat, limited, maximum, minimum, norm, sqrt, where
from alula.vehicle import GRAVITY_M_S2, Vehicle

LANDING_M_S = 0.5
_CRUISE_M_S = 1.5
_MAX_TILT_RAD = math.radians(40)
_MIN_LEAN = 0.35
_MIN_LIFT_M_S2 = 0.4 * GRAVITY_M_S2  # some thrust always stays, to steer with


@dataclass(frozen=True)
class Aim:
    level: Scalar  # stay upright instead of steering
    descend: Scalar
    turn: Scalar  # to the goal's heading
    unload: Scalar  # from 0 to 1: how much of the weight to give up, on touching down


class Fallback:
    def __init__(self, vehicle: Vehicle) -> None:
        # Each loop is well under half as fast as the one inside it.
        self.tilt_gain = RateLoop(vehicle).bandwidth / 2.2
        self.velocity_gain = self.tilt_gain / 2.4
        self.position_gain = self.velocity_gain / 2.2
        self.drag_per_s = Vec(vehicle.drag_n_per_m_s) / vehicle.mass_kg
        self.max_lift_m_s2 = 0.95 * min(vehicle.thrust_to_weight, 2) * GRAVITY_M_S2

    def steer(self, seen: Motion, trim: Trim, goal: Goal, aim: Aim) -> dict[str, object]:
        wanted_w = self.position_gain * (goal.pos_w - seen.pos_w)
        climb_m_s = where(aim.descend, -LANDING_M_S, clamp(wanted_w[2], -_CRUISE_M_S, _CRUISE_M_S))
        wanted_w = concat(limited(wanted_w[:2], _CRUISE_M_S), climb_m_s)
        hover_w = Vec([0.0, 0.0, GRAVITY_M_S2]) - trim.disturbance_w
        if isinstance(goal, Path):
            # Leaning takes about two spacings, so it starts that early.
            now_w, _, later_w, _ = goal.accelerations_w
            wanted_w, hover_w = wanted_w + goal.vel_w, hover_w + concat(later_w[:2], now_w[2])
            hover_w += self.drag_per_s * goal.vel_w
        # Height needs no tilting, so its loop can be faster.
        lift_w = hover_w + self.velocity_gain * Vec([1.0, 1.0, 2.0]) * (wanted_w - seen.vel_w)

        up_m_s2 = clamp(lift_w[2], _MIN_LIFT_M_S2, self.max_lift_m_s2)
        # It leans only with the thrust that height leaves over.
        spare = self.max_lift_m_s2 / up_m_s2
        max_lean = sqrt(clamp(spare * spare - 1, _MIN_LEAN**2, math.tan(_MAX_TILT_RAD) ** 2))
        lean = choose(aim.level, Vec.zeros(2), limited(lift_w[:2] / up_m_s2, max_lean))
        world_to_body = rotation_matrix(seen.quat_wxyz).T
        axis_b = world_to_body @ (concat(lean, 1.0) / norm(concat(lean, 1.0)))

        # Height comes first: tilted, it pushes harder, and overturned, not at all.
        up_z = world_to_body.rows[2][2]
        thrust_m_s2 = up_m_s2 * up_z / maximum(up_z * up_z, math.cos(_MAX_TILT_RAD) ** 2)
        thrust_m_s2 = where(aim.unload > 0, minimum(thrust_m_s2, (1 - aim.unload) * hover_w[2]), thrust_m_s2)

        tilt_b = _turn(Vec([-axis_b[1], axis_b[0]]), axis_b[2])
        yaw_rad_s = where(aim.turn, self.yaw_rate_rad_s(goal, world_to_body), 0.0)
        rates_b = (1 - aim.unload) * concat(self.tilt_gain * tilt_b, yaw_rad_s)
        action = concat(thrust_m_s2 / GRAVITY_M_S2 - 1, rates_b / Vec(MAX_RATES_RAD_S))
        return {"action": action.map(clamp, -1.0, 1.0)}

    def yaw_rate_rad_s(self, goal: Goal, world_to_body: Mat) -> Scalar:
        ahead_b = heading_b(goal, world_to_body)
        return self.tilt_gain / 4 * _turn(ahead_b[1:], ahead_b[0])[0]


def _turn(axis_sine: Vec, cosine: Scalar) -> Vec:
    """Twice the sine of half the angle, along the axis. It grows up to half a turn, where any way round will do."""
    axis_sine = concat(axis_sine[0] + where(cosine < -0.999, 0.1, 0.0), axis_sine[1:])
    return axis_sine * sqrt(2 * maximum(1 - cosine, 0.0)) / maximum(norm(axis_sine), 1e-6)
