"""A delay that differs between environments and need not be a whole number of ticks."""

import math
from dataclasses import dataclass

from alula.errors import AlulaError
from alula.kernels import Scalar, Vec, maximum

_MAX_SLOTS = 128


@dataclass(frozen=True)
class DelayLine:
    """Each value is shared between the two ticks nearest to its arrival, which needs no indexing by lane."""

    weights: Vec
    arriving: tuple[Vec, ...]  # what is due so far on each coming tick

    @staticmethod
    def filled(fill: Vec, delay_s: Scalar, longest_s: float, dt_s: float) -> "DelayLine":
        slots = math.ceil(longest_s / dt_s - 1e-9) + 1
        if slots > _MAX_SLOTS:
            raise AlulaError(
                f"A delay of {longest_s:g} s is more than {_MAX_SLOTS} steps. Shorten it, or raise sim_dt."
            )
        weights = Vec(maximum(1 - abs(delay_s / dt_s - slot), 0.0) for slot in range(slots))
        return DelayLine(weights, tuple(fill * weights[slot:].sum() for slot in range(1, slots)))

    def push(self, value: Vec) -> tuple["DelayLine", Vec]:
        slots = zip((*self.arriving, Vec.zeros(len(value))), self.weights, strict=True)
        arrived, *arriving = (due + weight * value for due, weight in slots)
        return DelayLine(self.weights, tuple(arriving)), arrived
