"""Whether a candidate counts: it converged, it was not too slow, and it wins again on seeds that did not pick it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean, stdev

from scipy.special import stdtrit

from alula.train.search.trials import Outcome

TIME_FACTOR, LEAST_GAIN, CONFIDENCE = 2.0, 0.02, 0.95
_FLOOR_M = 1e-9  # for the logarithm


@dataclass(frozen=True)
class Result:
    """One configuration on some seeds."""

    shortfalls_m: tuple[float, ...] = ()
    least_success: float = 0.0
    learn_cpu_s: float = 0.0  # processor time, which a busy machine does not stretch
    error: str | None = None

    @staticmethod
    def of(outcomes: Sequence[Outcome]) -> "Result":
        if errors := [outcome.error for outcome in outcomes if outcome.error]:
            return Result(error=errors[0])
        return Result(
            tuple(max(outcome.shortfall_m or 0.0, _FLOOR_M) for outcome in outcomes),
            min(outcome.summary["success"] for outcome in outcomes),
            fmean(outcome.summary["learn_cpu_s"] for outcome in outcomes),
        )

    @property
    def shortfall_m(self) -> float:
        return geometric_mean(self.shortfalls_m) if self.shortfalls_m else math.inf

    def fault(self, baseline: "Result", converged: float) -> str | None:
        if self.error:
            return "failed"
        if self.learn_cpu_s > TIME_FACTOR * baseline.learn_cpu_s:
            return "too slow"
        return "not converged" if self.least_success < converged else None

    def beats(self, other: "Result") -> bool:
        if self.error or other.error:
            return not self.error
        return is_clear_gain(self.shortfalls_m, other.shortfalls_m)


def is_clear_gain(ours: Sequence[float], theirs: Sequence[float]) -> bool:
    """Of positive costs on the same seeds: a one-sided, paired t-test of the logarithms, and a gain worth having."""
    gains = [math.log(their / our) for our, their in zip(ours, theirs, strict=True)]
    doubt = stdtrit(len(gains) - 1, CONFIDENCE) * stdev(gains) / math.sqrt(len(gains))
    return bool(fmean(gains) > max(doubt, -math.log(1 - LEAST_GAIN)))
