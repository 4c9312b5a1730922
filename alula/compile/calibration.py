"""Sample observations: reading them, and sharing them out between fitting a network and trying it."""

from pathlib import Path

import numpy as np

from alula.compile.elements import FLOAT32_MAX, Array
from alula.compile.network import Network, gather
from alula.errors import AlulaError
from alula.kernels.program import Floats

MIN_ROWS, MAX_ROWS = 16, 50_000  # more are thinned evenly
EPISODE_STEPS = 500  # for which a recurrent network runs from a reset
_FITTED_ROWS, _TRIED_ROWS = 8192, 4096
_FEW_ROWS = 256
_MAX_VALUES = 16_000_000  # held at once; a network with many neurons gets fewer rows


def load_calibration(path: Path, network: Network) -> Floats:
    """As [rows, inputs]. For a recurrent network, stretches of rows stay in their order."""
    try:
        samples = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise AlulaError(f"Cannot read {path} as a .npy file of numbers: {error}. Write it with numpy.save.") from None
    inputs = network.inputs
    fits = samples.ndim in (2, 3) and samples.shape[-1] == inputs and samples.dtype.kind in "fiu"
    if not fits or samples.size < MIN_ROWS * inputs:
        raise AlulaError(
            f"{path} holds {samples.dtype} of shape {list(samples.shape)}. It must be float32 of shape [N, {inputs}], "
            f"with N at least {MIN_ROWS}, or [episodes, steps, {inputs}]."
        )
    rows, stretch = (
        np.arange(min(count := samples.size // inputs, MAX_ROWS)),
        EPISODE_STEPS if network.memory_size else 1,
    )
    if count > MAX_ROWS:
        starts = np.linspace(0, count // stretch - 1, MAX_ROWS // stretch).astype(int) * stretch
        rows = (starts[:, None] + np.arange(stretch)).ravel()
    with np.errstate(over="ignore"):
        chosen = np.asarray(samples[np.unravel_index(rows, samples.shape[:-1])], np.float32)
    spoiled = rows[~np.isfinite(chosen).all(axis=1)]
    if len(spoiled):
        raise AlulaError(f"Row {spoiled[0]} of {path} has a value that is not finite.")
    return chosen


def _blends(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    """New rows with the range, the correlations and the order in time of the given ones, as far as those show them."""
    mean, places = rows.mean(axis=0, dtype=float), np.arange(count)
    partners = places + rng.integers(1, len(rows), count // len(rows) + 1)[places // len(rows)]
    offsets, doubt = rows - mean, rows.shape[1] / (rows.shape[1] + len(rows))
    blends = 0.8 * offsets[places % len(rows)] + 0.6 * offsets[partners % len(rows)]
    blends = np.sqrt(1 - doubt) * blends + np.sqrt(doubt) * offsets.std(axis=0) * rng.normal(size=blends.shape)
    clipped: Floats = (mean + blends).clip(rows.min(axis=0), rows.max(axis=0)).astype(np.float32)
    return clipped


def _affordable(rows: int, network: Network) -> int:
    width = sum(
        vector.size for vector in network.run(np.zeros((1, network.inputs)), np.zeros((1, network.memory_size)))
    )
    return max(min(rows, rows * _MAX_VALUES // (_FITTED_ROWS * width)), _FEW_ROWS)


def share_out(samples: Floats, network: Network) -> tuple[Floats, Floats]:
    """Episodes to fit on, and others to try, each [steps, episodes, inputs]. With no memory, one step is an episode."""
    rng, steps = np.random.default_rng(0), EPISODE_STEPS if network.memory_size else 1

    def episodes(rows: Floats, least: int) -> Floats:
        count = -(-max(len(rows), least) // steps)
        rows = np.vstack([rows, _blends(rows, count * steps - len(rows), rng)])
        return rows.reshape(count, steps, -1).swapaxes(0, 1)

    whole = len(samples) // steps
    if len(samples) < max(_FEW_ROWS, 4 * steps):  # too few to hold any back
        fitted, tried = samples, _blends(samples, _TRIED_ROWS // 2, rng)
    else:
        count = min(whole // 4, _TRIED_ROWS // steps if network.memory_size else _affordable(_TRIED_ROWS, network))
        held = np.isin(np.arange(len(samples)) // steps, rng.permutation(whole)[:count])
        fitted, tried = samples[~held], samples[held]
    return episodes(fitted, _FITTED_ROWS), episodes(tried, _TRIED_ROWS // 4)


def calibrate(network: Network, episodes: Floats, samples: Floats) -> list[Array]:
    """Every vector of the network, on rows from the episodes and on those samples that hold each input's extremes."""
    rng, memories = np.random.default_rng(0), [np.zeros((episodes.shape[1], network.memory_size))]
    for observations in episodes[:-1]:
        memories.append(gather(network.run(observations, memories[-1]), network.next_memory))
    observations, memory = np.concatenate(episodes), np.concatenate(memories)
    rows = rng.permutation(len(observations))[: _affordable(_FITTED_ROWS, network)]
    extremes = samples[np.unique([samples.argmin(axis=0), samples.argmax(axis=0)])]
    vectors = network.run(np.vstack([observations[rows], extremes]), memory[[*rows, *rng.choice(rows, len(extremes))]])
    if not all((np.abs(vector) <= FLOAT32_MAX).all() for vector in vectors):
        raise AlulaError("On the calibration data the network computes values that are not finite.")
    return vectors
