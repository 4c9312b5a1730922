"""Unit quaternions, scalar first."""

from alula.kernels import Mat, Scalar, Vec, concat, cos, cross, dot, sin


def rotation_matrix(quat_wxyz: Vec) -> Mat:
    w, x, y, z = quat_wxyz
    x2, y2, z2 = x + x, y + y, z + z
    return Mat(
        [
            [1 - y * y2 - z * z2, x * y2 - w * z2, x * z2 + w * y2],
            [x * y2 + w * z2, 1 - x * x2 - z * z2, y * z2 - w * x2],
            [x * z2 - w * y2, y * z2 + w * x2, 1 - x * x2 - y * y2],
        ]
    )


def quat_multiply(a: Vec, b: Vec) -> Vec:
    return concat(a[0] * b[0] - dot(a[1:], b[1:]), a[0] * b[1:] + b[0] * a[1:] + cross(a[1:], b[1:]))


def quat_about(axis: Vec, angle_rad: Scalar) -> Vec:
    return concat(cos(0.5 * angle_rad), sin(0.5 * angle_rad) * axis)


def turned(quat_wxyz: Vec, rotation_b: Vec) -> Vec:
    """The attitude after a small turn, given as a rotation vector in the body frame."""
    angle_squared = dot(rotation_b, rotation_b)
    quat = quat_multiply(quat_wxyz, concat(1 - angle_squared / 8, (0.5 - angle_squared / 48) * rotation_b))
    return quat * (1.5 - 0.5 * dot(quat, quat))  # one Newton step holds the length at 1
