"""Thrust and torque to motor commands, for any number of rotors."""

from collections import defaultdict
from collections.abc import Iterable

from alula.kernels import Mat, Scalar, Vec, clamp, dot, maximum, minimum
from alula.vehicle import Vehicle


def _extremes(rows: set[tuple[float, ...]], torque_b: Vec) -> tuple[Scalar, Scalar]:
    """The least and the most of rows @ torque_b. Rotors that lie opposite each other need no comparing."""
    if rows == {(-x, -y) for x, y in rows}:
        most = abs(Mat(sorted(rows)[len(rows) // 2 :]) @ torque_b).reduce(maximum)
        return -most, most
    values = Vec(dot(Vec(row), torque_b) for row in sorted(rows))
    return values.reduce(minimum), values.reduce(maximum)


def what_fits(wanted: Scalar, below: Vec, above: Vec, effects: Iterable[float]) -> Scalar:
    """As much of a force or torque as keeps each propeller within its room to go down and up.

    `effects` say how much there is of it when that propeller has moved by one, or are zero where it takes no part.
    """
    for least, most, effect in zip(below, above, effects, strict=True):
        if effect:
            wanted = clamp(
                wanted, *((least * effect, most * effect) if effect > 0 else (most * effect, least * effect))
            )
    return wanted


def mix(thrust_n: Scalar, torque_b: Vec, vehicle: Vehicle) -> Vec:
    """Fractions of full thrust in [idle, 1], whatever the inputs."""
    return allocate(thrust_n, torque_b, vehicle).map(clamp, vehicle.propulsion.idle, 1.0)


def allocate(thrust_n: Scalar, torque_b: Vec, vehicle: Vehicle) -> Vec:
    """The same but for rounding and NaN. Where not all can be had, yaw gives way, then thrust, then tilt."""
    allocation, idle = vehicle.allocation, vehicle.propulsion.idle
    per_thrust, per_yaw = allocation[:, 0], allocation[:, 3]

    # Measured in newtons of collective thrust, a change of thrust shifts every rotor alike.
    per_tilt = allocation[:, 1:3] / per_thrust[:, None]
    # Of the rotors that share thrust and yaw alike, only the lowest and the highest can reach a limit.
    alike = defaultdict(set)
    for share, gain, row in zip(per_thrust.tolist(), per_yaw.tolist(), per_tilt.tolist(), strict=True):
        alike[share, gain].add(tuple(row))
    lows_n, highs_n = map(Vec, zip(*(_extremes(rows, torque_b[:2]) for rows in alike.values()), strict=True))

    shares = Vec(share for share, _ in alike)
    room_n = float(1 / per_thrust.max() - idle / per_thrust.min())
    kept = room_n / maximum(highs_n.reduce(maximum) - lows_n.reduce(minimum), room_n)
    lows_n, highs_n = lows_n * kept, highs_n * kept
    floor_n, ceiling_n = Vec([idle] * len(alike)) / shares - lows_n, Vec([1.0] * len(alike)) / shares - highs_n
    thrust_n = clamp(thrust_n, floor_n.reduce(maximum), ceiling_n.reduce(minimum))

    effects = [gain and share / gain for share, gain in alike]
    yaw_torque = what_fits(torque_b[2], floor_n - thrust_n, ceiling_n - thrust_n, effects)
    motors = Vec(per_thrust) * thrust_n + Mat(allocation[:, 1:3]) @ (torque_b[:2] * kept)
    return motors + Vec(per_yaw) * yaw_torque
