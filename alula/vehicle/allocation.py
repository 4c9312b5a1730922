"""From where a vehicle's propellers are to how hard each must push."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray


def effectiveness(propellers: Iterable[tuple[Sequence[float], Sequence[float], float]]) -> NDArray[np.float64]:
    """[6, propellers]: body force and torque for each newton of each, given its place, axis and torque about that."""
    pos_b, axis_b, torque_m = (np.array(values, float) for values in zip(*propellers, strict=True))
    return np.hstack([axis_b, np.cross(pos_b, axis_b) + torque_m[:, None] * axis_b]).T


def allocation(effect: NDArray[np.float64], full_thrust_n: float) -> NDArray[np.float64]:
    """[propellers, axes]: fractions of full thrust for each unit of the rows of an effectiveness."""
    # Rounding drops the last bits, in which linear algebra libraries differ, and makes true zeros exact.
    return np.round(np.linalg.pinv(effect), 9) / full_thrust_n
