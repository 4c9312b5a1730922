"""How far a score could be from that of endlessly many episodes."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from alula.sim.episode import Totals

CONFIDENCE = 0.95
_TAILS = ((1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2)
_RESAMPLES = 1000

Interval = tuple[float, float]


def share_interval(count: int, trials: int) -> Interval:
    """Clopper and Pearson's, which holds even when every trial ends the same way."""
    low = betaincinv(count, trials - count + 1, _TAILS[0]) if count else 0.0
    high = betaincinv(count + 1, trials - count, _TAILS[1]) if count < trials else 1.0
    return float(low), float(high)


def mean_interval(values: NDArray[np.float64]) -> Interval | None:
    """By the bootstrap: a few failures among errors of millimetres are far from normally distributed."""
    if len(values) < 2:
        return None
    random = np.random.default_rng(0)
    low, high = np.quantile([random.choice(values, len(values)).mean() for _ in range(_RESAMPLES)], _TAILS)
    return float(low), float(high)


def intervals_of(totals: Totals) -> dict[str, Interval | None]:
    succeeded, episodes = totals.success > 0, len(totals.success)
    measures = {name: values[succeeded] for name, values in totals.measures.items() if succeeded.any()}
    return {
        "success": share_interval(int(succeeded.sum()), episodes),
        "failure": share_interval(int(totals.failed.sum()), episodes),
        "final_error_m": mean_interval(totals.final_error_m.cpu().numpy()),
        **{f"measures.{name}": mean_interval(values.cpu().numpy()) for name, values in measures.items()},
    }
