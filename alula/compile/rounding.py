"""Choose a layer's scales and whole weights so that its sums, on sample inputs, change as little as they can."""

import numpy as np

from alula.compile.elements import Array
from alula.kernels.program import OVERLAP_ORDER, PAIRED_SHIFT, lower_neighbour

HEADROOM = 3.0  # values saturate at this multiple of the range seen in calibration
_DAMPING = 1e-3
_SEARCH_BUDGET = 3e8  # multiply-adds that a layer may spend on trying row scales
_MAX_TRIED = 32
_MAX_SHIFT = 24


def input_units(offsets: Array, weight: Array, most_counts: int) -> Array:
    """What one count of each input stands for. Activations have bits to spare, which even out the weights' columns."""
    reach, influence = np.abs(offsets).max(axis=0), np.abs(weight).max(axis=0)
    influence = np.maximum(influence, 1e-6 * influence.max() or 1.0)
    # An input that hardly moved in calibration still gets room to matter about as much as the others.
    typical = np.median(reach * influence) or (reach * influence).max() or 1.0
    finest = (HEADROOM * np.maximum(reach, 0.25 * typical / influence) / most_counts).clip(1e-30, 1e30)
    sizes = np.abs(weight * finest) + 1e-200
    columns = (sizes / sizes.max(axis=1, keepdims=True)).max(axis=0).clip(1 / 16, 1)
    variance = offsets.var(axis=0)

    def noise(unit: Array) -> float:
        """Of rounding weights to 8 bits, and of cutting inputs to counts."""
        scaled = weight * unit
        steps = np.abs(scaled).max(axis=1) / 127
        return float((steps**2).sum() * (variance / unit**2).sum() / 12 + (scaled**2).sum() / 12)

    return min((finest / columns**power for power in (0, 0.25, 0.5, 0.75, 1)), key=noise)


class Inputs:
    """A layer's sample inputs, in counts."""

    def __init__(self, counts: Array) -> None:
        self.mean = counts.mean(axis=0)
        self.offsets = counts - self.mean
        covariance = self.offsets.T @ self.offsets / len(counts)
        # Few samples show correlations that are not there.
        variance, doubt = covariance.diagonal(), 0.5 * counts.shape[1] / len(counts)
        self.covariance = covariance + np.diag(doubt * variance + _DAMPING * variance.mean() + 1.0)

    def correction(self, shortfall: Array) -> Array:
        """The change of weights that best makes up for what earlier layers' rounding has taken from the sums."""
        return np.linalg.solve(self.covariance, self.offsets.T @ shortfall / len(shortfall)).T

    def best_shift(self, finest: Array, least_unit: Array, parts: int) -> int:
        """One shift turns all rows' sums into counts of at least `least_unit`.

        A larger one makes the counts coarser, and a smaller one makes some rows' steps coarser than `finest`.
        """
        unexplained = (np.linalg.cholesky(self.covariance).diagonal() ** 2).sum()  # what rounding cannot make up for
        divisors = 2.0 ** np.arange(_MAX_SHIFT + 1)[:, None]
        noise = np.maximum(finest, least_unit / divisors) ** 2 * (parts**2 * unexplained + divisors**2)
        noise[PAIRED_SHIFT] *= 0.8  # it is quicker, and worth a tenth more error
        return int(noise.sum(axis=1).argmin())

    def round(self, weight: Array, least_step: Array, largest: int, overlapped: bool) -> tuple[Array, Array]:
        """Whole weights, and what one stands for in each row: of several such steps, the one that rounds best."""
        rows, columns = weight.shape
        tried = int(np.clip(_SEARCH_BUDGET / (rows * columns**2), 1, _MAX_TRIED if largest < 128 else 1))
        factors = 1 + np.linspace(-1, 1, tried) * min(0.12, 0.01 * (tried - 1))
        steps = np.maximum(factors[:, None] * np.abs(weight).max(axis=1) / largest, least_step)
        rounded, loss = self._round_compensating((weight / steps[..., None]).reshape(-1, columns), largest, overlapped)
        best = (loss.reshape(tried, rows) * (steps / steps[0]) ** 2).argmin(axis=0), np.arange(rows)
        return rounded.reshape(tried, rows, columns)[best], steps[best]

    def _round_compensating(self, weight: Array, largest: int, overlapped: bool) -> tuple[Array, Array]:
        """Round column by column, and let the columns still to come make up for each error (Frantar et al., GPTQ)."""
        order = np.argsort(-self.covariance.diagonal(), kind="stable")
        if overlapped:  # each byte moves the grid of the one above it in their word, so it must come first
            words = dict.fromkeys(order // 4)
            order = np.array([4 * word + k for word in words for k in OVERLAP_ORDER if 4 * word + k < len(order)])
        spread = np.linalg.cholesky(np.linalg.inv(self.covariance[np.ix_(order, order)]))
        rounded, errors = np.empty(weight.shape[::-1]), np.empty(weight.shape[::-1])
        for turn, column in enumerate(order):
            wanted = weight[:, column] - spread[turn, :turn] @ errors[:turn]
            if overlapped and (below := lower_neighbour(column, len(order))) is not None:
                wanted -= rounded[below] % 256 / 256
            rounded[column] = np.round(wanted).clip(-largest, largest)
            errors[turn] = (wanted - rounded[column]) / spread[turn, turn]
        return rounded.T, (errors**2).sum(axis=0)
