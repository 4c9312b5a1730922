"""Counter-based random numbers: a draw depends only on its key, so every form of a law sees the same one."""

import math

from alula.kernels.functions import maximum
from alula.kernels.scalar import Scalar, operation
from alula.kernels.vector import Vec, norm

_GOLDEN_RATIO = 0x9E3779B9
_BYTE_SUM_STD = math.sqrt(4 * (256**2 - 1) / 12)


def _scramble(x: Scalar) -> Scalar:
    """A one-to-one mix of 32 bits, with the constants of Chris Wellons's lowbias32."""
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return x ^ (x >> 16)


class Random:
    """The draws under one key. They are numbered as a law asks for them, while it is traced."""

    def __init__(self, key: Scalar) -> None:
        self._key = key
        self._draws = 0

    @property
    def next_key(self) -> Scalar:
        """The key whose draws follow those made so far."""
        return self._key + self._draws * _GOLDEN_RATIO

    def bits(self) -> Scalar:
        self._draws += 1
        return _scramble(self.next_key)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Scalar:
        return low + operation("to_float", self.bits() >> 8) * ((high - low) / 2**24)

    def around(self, centre: float, spread: float) -> Scalar:
        return self.uniform(centre - spread, centre + spread)

    def normal(self, std: float, size: int) -> Vec:
        """Each is a sum of four bytes: close to Gaussian, within 3.45 deviations, and needs no logarithm."""
        draws = [self.bits() for _ in range(size)]
        pairs = [(bits & 0x00FF00FF) + ((bits >> 8) & 0x00FF00FF) for bits in draws]
        sums = Vec(operation("to_float", (pair * 0x00010001) >> 16) for pair in pairs)
        return (sums - 510.0) * (std / _BYTE_SUM_STD)

    def direction(self, size: int) -> Vec:
        vector = self.normal(1.0, size) + 1e-3  # off the lattice, so never of length zero
        return vector / norm(vector)

    def in_ball(self, radius: float) -> Vec:
        """Uniform by volume: the largest of three uniform draws is distributed as the cube root of one."""
        return self.direction(3) * Vec(self.uniform(0.0, radius) for _ in range(3)).reduce(maximum)
