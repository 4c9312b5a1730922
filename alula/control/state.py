"""What a controller is told. The world is z-up, the body is forward-left-up, and units are SI."""

from dataclasses import dataclass

from alula.kernels import Scalar, Vec, lift


@dataclass(frozen=True)
class Motion:
    """A rigid body's state, true or estimated."""

    pos_w: Vec
    vel_w: Vec
    quat_wxyz: Vec  # body to world
    omega_b: Vec

    @staticmethod
    def at_rest(pos_w: tuple[float, float, float] = (0.0, 0.0, 0.0)) -> "Motion":
        return Motion(Vec(pos_w), Vec.zeros(3), Vec([1.0, 0.0, 0.0, 0.0]), Vec.zeros(3))


@dataclass(frozen=True)
class Goal:
    pos_w: Vec
    heading_rad: Scalar  # anticlockwise from world x

    @staticmethod
    def origin() -> "Goal":
        return Goal(Vec.zeros(3), lift(0.0))
