"""Thrust and torque to motor commands, for any number of rotors."""

from alula.kernels import Mat, Scalar, Vec, clamp, maximum, minimum
from alula.vehicle import Vehicle


def mix(thrust_n: Scalar, torque_b: Vec, vehicle: Vehicle) -> Vec:
    """Fractions of full thrust in [idle, 1]. Where not all can be had, yaw gives way, then thrust, then tilt."""
    allocation, idle = vehicle.allocation, vehicle.propulsion.idle
    per_thrust, per_yaw = allocation[:, 0], allocation[:, 3]

    # Measured in newtons of collective thrust, a change of thrust shifts every rotor alike.
    tilt_n = Mat(allocation[:, 1:3] / per_thrust[:, None]) @ torque_b[:2]
    floor_n, ceiling_n = idle / per_thrust, 1 / per_thrust
    room_n = float(ceiling_n.min() - floor_n.max())
    tilt_n = tilt_n * (room_n / maximum(tilt_n.reduce(maximum) - tilt_n.reduce(minimum), room_n))
    thrust_n = clamp(thrust_n, (Vec(floor_n) - tilt_n).reduce(maximum), (Vec(ceiling_n) - tilt_n).reduce(minimum))
    motors = Vec(per_thrust) * (thrust_n + tilt_n)

    yaw_torque = torque_b[2]
    for motor, gain in zip(motors, per_yaw, strict=True):
        if gain:
            to_idle, to_full = (idle - motor) / gain, (1.0 - motor) / gain
            yaw_torque = clamp(yaw_torque, *((to_idle, to_full) if gain > 0 else (to_full, to_idle)))
    return (motors + Vec(per_yaw) * yaw_torque).map(clamp, idle, 1.0)
