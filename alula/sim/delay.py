"""A delay that differs between environments and need not be a whole number of ticks."""

import math
from dataclasses import dataclass

from alula.kernels import Random, Scalar, Vec, lift, maximum


@dataclass(frozen=True)
class DelayLine:
    """Each value is shared between the two ticks nearest to its arrival, which needs no indexing by lane."""

    weights: Vec
    arriving: tuple[Vec, ...]  # what is due so far on each coming tick

    @staticmethod
    def draw(random: Random, delay_s: float, spread_s: float, dt_s: float, fill: Vec) -> tuple["DelayLine", Scalar]:
        """A line that has always carried `fill`, and its delay in seconds."""
        longest_s = delay_s + spread_s
        drawn_s = random.uniform(max(delay_s - spread_s, 0.0), longest_s) if spread_s else lift(delay_s)
        slots = math.ceil(longest_s / dt_s - 1e-9) + 1
        weights = Vec(maximum(1 - abs(drawn_s / dt_s - slot), 0.0) for slot in range(slots))
        return DelayLine(weights, tuple(fill * weights[slot:].sum() for slot in range(1, slots))), drawn_s

    def push(self, value: Vec) -> tuple["DelayLine", Vec]:
        slots = zip((*self.arriving, Vec.zeros(len(value))), self.weights, strict=True)
        arrived, *arriving = (due + weight * value for due, weight in slots)
        return DelayLine(self.weights, tuple(arriving)), arrived
