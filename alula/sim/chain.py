"""A free body that carries a chain of hinged links, by Kane's method. Every vector is in the free body's axes.

The speeds are its velocity, its rates, and then the joints' rates. A load is the force that goes with each speed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from alula.control.state import Motion
from alula.kernels import Mat, Number, Scalar, Vec, concat, cos, cross, dot, sin
from alula.vehicle.submersible import Link

_AXES = Mat([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]).rows
_NONE = Vec.zeros(3)


@dataclass(frozen=True)
class Jointed(Motion):
    joints_rad: Vec
    joint_rates: Vec


@dataclass(frozen=True)
class Part:
    axes: Mat  # its own, as rows
    linear: Mat  # the velocity of its centre for one unit of each speed, as rows
    angular: Mat
    omega: Vec
    # What its accelerations would be if no speed changed.
    coasting: Vec
    coasting_angular: Vec

    def load(self, force: Vec, torque: Vec = _NONE) -> Vec:
        """Of a force through its centre, and a torque."""
        return self.linear @ force + self.angular @ torque


def _rotated(vector: Vec, axis: Vec, angle_rad: Scalar) -> Vec:
    along = axis * dot(axis, vector)
    return along + (vector - along) * cos(angle_rad) + cross(axis, vector) * sin(angle_rad)


def parts(body: Jointed, links: Sequence[Link]) -> list[Part]:
    """The free body, and then each link."""
    axes, origin, omega, accel, alpha = Mat(_AXES), _NONE, body.omega_b, _NONE, _NONE
    hinges = [(axis, _NONE) for axis in _AXES]

    def carried(offset: Vec) -> Vec:
        return accel + cross(alpha, offset) + cross(omega, cross(omega, offset))

    def part(offset: Vec) -> Part:
        beyond = [_NONE] * (3 + len(links) - len(hinges))
        linear = Mat([*_AXES, *(cross(axis, origin + offset - at) for axis, at in hinges), *beyond])
        angular = Mat([*[_NONE] * 3, *(axis for axis, _ in hinges), *beyond])
        return Part(axes, linear, angular, omega, carried(offset), alpha)

    found = [part(_NONE)]
    for link, angle_rad, rate in zip(links, body.joints_rad, body.joint_rates, strict=True):
        offset, axis = axes.T @ Vec(link.joint_pos), axes.T @ Vec(link.axis)
        origin, accel = origin + offset, carried(offset)
        omega, alpha = omega + axis * rate, alpha + cross(omega, axis * rate)
        axes = Mat(axes.T @ _rotated(unit, Vec(link.axis), angle_rad) for unit in _AXES)
        hinges.append((axis, origin))
        found.append(part(axes.T @ Vec(link.centre)))
    return found


def accelerations(
    chain: Sequence[Part], masses_kg: Sequence[Number], inertias: Sequence[Vec], armatures: Vec, load: Vec
) -> Vec:
    """Of each speed, without gravity. The free body's is that in the world, and only expressed in its axes."""
    size = len(load)
    diagonal = concat(Vec.zeros(size - len(armatures)), armatures)
    matrix = [Vec(diagonal[row] * (row == column) for column in range(size)) for row in range(size)]
    for part, mass_kg, inertia in zip(chain, masses_kg, inertias, strict=True):

        def momentum(omega: Vec, part: Part = part, inertia: Vec = inertia) -> Vec:
            return part.axes.T @ (inertia * (part.axes @ omega))

        units = zip(matrix, part.linear.rows, part.angular.rows, strict=True)
        matrix = [row + part.load(mass_kg * linear, momentum(angular)) for row, linear, angular in units]
        torque = momentum(part.coasting_angular) + cross(part.omega, momentum(part.omega))
        load -= part.load(mass_kg * part.coasting, torque)
    return _solved(matrix, load)


def _solved(rows: Sequence[Vec], right: Vec) -> Vec:
    """Gaussian elimination of a symmetric, positive definite matrix. It reads only the upper triangle."""
    if len(rows) == 1:
        return right / rows[0]
    top, pivot = rows[0][1:], 1 / rows[0][0]
    shares = top * pivot
    rest = _solved(
        [row[1:] - top * share for row, share in zip(rows[1:], shares, strict=True)], right[1:] - shares * right[0]
    )
    return concat(right[0] * pivot - dot(shares, rest), rest)
