"""Between an autopilot's thrust, from 0 to 1, and fractions of the vehicle file's full thrust.

PX4 and ArduPilot both take thrust to be f s² + (1 - f) s, where s runs from 0 to 1 between two throttles.
"""

import math
from dataclasses import dataclass

from alula.vehicle import Propulsion


def _rising_root(a: float, b: float, y: float) -> float:
    """The x at which a x² + b x rises through y, in whichever form loses no digits."""
    root = math.sqrt(max(b * b + 4 * a * y, 0.0))
    return 2 * y / (b + root) if b > 0 else (root - b) / (2 * a)


@dataclass(frozen=True)
class ThrustScale:
    propulsion: Propulsion
    factor: float  # f
    lowest: float  # the throttle at s = 0
    highest: float

    def _fraction_at(self, throttle: float) -> float:
        c0, c1, c2 = self.propulsion.thrust_curve_n
        return (c0 + throttle * (c1 + throttle * c2)) / self.propulsion.full_thrust_n

    def command(self, fraction: float) -> float:
        c0, c1, c2 = self.propulsion.thrust_curve_n
        throttle = _rising_root(c2, c1, fraction * self.propulsion.full_thrust_n - c0)
        s = min(max((throttle - self.lowest) / (self.highest - self.lowest), 0.0), 1.0)
        return s * (self.factor * s + 1 - self.factor)

    def fraction(self, command: float) -> float:
        s = _rising_root(self.factor, 1 - self.factor, min(max(command, 0.0), 1.0))
        return self._fraction_at(self.lowest + s * (self.highest - self.lowest))

    @property
    def true_factor(self) -> float:
        """The f with which the autopilot's thrust is linear in the vehicle's."""
        bend = self.propulsion.thrust_curve_n[2] / self.propulsion.full_thrust_n * (self.highest - self.lowest) ** 2
        span = self._fraction_at(self.highest) - self._fraction_at(self.lowest)
        return min(bend / span, 1.0) if span > 0 else 1.0
