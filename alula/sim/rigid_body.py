"""One free body above a flat ground stop, as the fused engine moves it."""

from alula.control.rotation import turned
from alula.control.state import Motion
from alula.kernels import Scalar, Vec, choose, concat, cross
from alula.sim.dynamics import Wrench
from alula.vehicle import GRAVITY_M_S2


def integrate(body: Motion, wrench: Wrench, mass_kg: Scalar, inertia: Vec, dt_s: float) -> Motion:
    """As Genesis does it: semi-implicit Euler for translation, and the midpoint rule for rotation."""
    vel_w = body.vel_w + (wrench.force_w / mass_kg + Vec([0.0, 0.0, -GRAVITY_M_S2])) * dt_s
    half_step = inertia.map(lambda moment: 0.5 * dt_s / moment)
    midpoint_b = body.omega_b
    for _ in range(2):
        midpoint_b = body.omega_b + half_step * (wrench.torque_b - cross(midpoint_b, inertia * midpoint_b))
    quat_wxyz = turned(body.quat_wxyz, midpoint_b * dt_s)
    return Motion(body.pos_w + vel_w * dt_s, vel_w, quat_wxyz, 2 * midpoint_b - body.omega_b)


def stop_at_ground(before: Motion, after: Motion, rest_height_m: float) -> Motion:
    resting = Motion(concat(before.pos_w[:2], rest_height_m), Vec.zeros(3), before.quat_wxyz, Vec.zeros(3))
    return choose(after.pos_w[2] < rest_height_m, resting, after)
