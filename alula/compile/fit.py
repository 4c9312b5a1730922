"""Find the cheapest precision for each layer at which the network passes its accuracy gate."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from alula.compile.accuracy import MAX_ERROR, ArrayPolicy, Error, Policy, actions_of, significant
from alula.compile.calibration import EPISODE_STEPS, calibrate, share_out
from alula.compile.network import Network
from alula.compile.quantise import WEIGHT_BYTES, Precision, Quantised, overlap_choices, quantise
from alula.errors import AlulaError, CheckFailedError
from alula.firmware_bridge.cortex import FLASH_BYTES
from alula.kernels.program import Floats, Program

if TYPE_CHECKING:
    from alula.compile.closed_loop import ClosedLoop

_BENCH_FLASH_BYTES = 96 * 1024
_RAISED: dict[Precision, Precision] = {"int8": "int16", "int16": "float32"}
_REPORTED_ROWS = 1024
_BLAMED_STEPS = 100
_CHECKED_STEPS = 4  # few, since some recurrent networks magnify any rounding

Precisions = dict[int, Precision]


@dataclass(frozen=True)
class Fitted:
    program: Program
    precision: str
    trials: Floats  # [steps, episodes, inputs]
    actions: Floats  # the program's, on those
    accuracy: dict[str, float]
    layers: list[dict[str, Any]]
    notes: list[str]

    def require_same_bits(self, compiled: ArrayPolicy) -> None:
        """What was measured here holds for compiled code only if that gives the same results."""
        if not np.array_equal(actions_of(compiled, self.trials), self.actions, equal_nan=True):
            raise CheckFailedError("The compiled network differs from its exact reference. No module was written.")


def require_room(
    network: Network, precisions: Precisions, advice: str = "", error: type[AlulaError] = AlulaError
) -> None:
    layers = network.layers.items()
    needed = sum(layer.weight.size * WEIGHT_BYTES[precisions[key]] + 12 * len(layer.bias) for key, layer in layers)
    if needed > (room := FLASH_BYTES - _BENCH_FLASH_BYTES):
        raise error(
            f"The network is too large: it needs about {needed:,} bytes of flash, and an STM32F405 has {room:,} "
            f"for it. {advice}".strip()
        )


def _at_fault(shares: dict[int, float], costs: dict[int, int], kept: float) -> list[int]:
    """The cheapest layers without whose shares of the error's variance only the fraction `kept` is left."""
    chosen, allowed = sorted(shares, key=lambda key: shares[key] / costs[key]), kept * sum(shares.values())
    for key in chosen[:-1]:  # leave each as it is, the least rewarding first, while there is room for its error
        if shares[key] <= allowed:
            allowed -= shares[key]
            chosen.remove(key)
    return chosen


def _layer_errors(network: Network, result: Quantised, precisions: Precisions, trials: Floats) -> list[dict[str, Any]]:
    """The RMS error of each layer's result against double precision, in each form that the network takes."""

    def results(form: Network | Quantised) -> list[np.ndarray]:
        policy = Policy(form)
        steps = [policy.step(observations)[1]() for observations in trials[:, : _REPORTED_ROWS // len(trials)]]
        return [np.stack(layer) for layer in zip(*steps, strict=True)]

    exact, in_float = results(network), results(quantise(network, {}))
    forms = [in_float] + (
        [None, in_float] if set(precisions.values()) == {"float32"} else [results(result.rounded), results(result)]
    )
    rows = []
    for number, (key, layer) in enumerate(network.layers.items()):
        errors = [Error.between(exact[number], (form or exact)[number]) for form in forms]
        figures = {"spread": errors[0].total_spread}
        figures |= {
            f"{name}_error": x.total for name, x in zip(("float", "quantised", "compiled"), errors, strict=True)
        }
        rows.append(
            {
                "name": layer.name,
                "inputs": layer.weight.shape[1],
                "outputs": len(layer.bias),
                "precision": precisions[key],
            }
            | {name: significant(value) for name, value in figures.items()}
        )
    return rows


def fit(
    network: Network,
    reference: Callable[[Floats], Floats],
    precision: Precision,
    samples: Floats | None,
    closed_loop: "ClosedLoop | None" = None,
    *,
    gate_actions: bool = True,
) -> Fitted:
    """`reference` gives the file's own actions for episodes. With `closed_loop`, the policy must also fly as well."""
    flown = closed_loop.observations() if closed_loop else None
    samples = flown if samples is None else samples
    if samples is None:
        samples = np.random.default_rng(0).normal(size=(16 * EPISODE_STEPS, network.inputs)).astype(np.float32)
    episodes, trials = share_out(samples, network)
    if flown is not None and flown is not samples:
        trials = share_out(flown, network)[1]
    expected = reference(trials)
    if Error.between(expected[:_CHECKED_STEPS], actions_of(Policy(network), trials[:_CHECKED_STEPS])).share > 0.02:
        raise AlulaError(
            "Cannot compile this network: taken one observation at a time, it differs from what onnxruntime gives. "
            "If it mixes the rows of its input, export it with the shape [1, inputs]."
        )
    exact = None if precision == "float32" else calibrate(network, episodes, samples)

    def tried(
        precisions: Precisions, steps: int = EPISODE_STEPS, overlapped: Collection[int] = ()
    ) -> tuple[Quantised, Floats, Error]:
        result = quantise(network, precisions, exact, overlapped)
        actions = actions_of(Policy(result), trials[:steps])
        return result, actions, Error.between(expected[:steps], actions)

    def quickest(plain: tuple[Quantised, Floats, Error], limit: float) -> tuple[Quantised, Floats, Error]:
        """With overlapped weights if they pass the gate. Where flights decide: within 1%, or 2% for the last."""
        choices = overlap_choices(network, precisions) if plain[2].excess <= limit else []
        for choice in choices:
            found = tried(precisions, overlapped=choice)
            if found[2].excess <= min(limit, (0.02 if choice is choices[-1] else 0.01) / MAX_ERROR):
                return found
        return plain

    precisions, faults = dict.fromkeys(network.layers, precision), []
    alone: dict[tuple[int, Precision], float] = {}  # the error that a layer causes when all others are in float32
    limit, scores = 1.0 if gate_actions else np.inf, dict[str, float]()
    may_overlap = True
    while True:
        plain = tried(precisions)
        result, actions, error = quickest(plain, limit) if may_overlap else plain
        integers = {key: each for key, each in precisions.items() if each != "float32"}
        if error.excess > limit and integers:
            worst = (
                "" if error.share > 0.01 else f", and {(error.rms / (error.spread + 1e-30)).max():.2%} in one output"
            )
            faults.append(f"the action error was {error.share:.2%} of the spread{worst}")
        elif closed_loop:
            scores, fault = closed_loop.compare(Policy(result))
            if not fault:
                break
            if result is not plain[0]:
                may_overlap = False
                continue
            if not integers:
                raise CheckFailedError(f"Even in float32 the policy flew worse: {fault}. No module was written.")
            faults.append(fault)
            limit = error.excess / 3
        else:
            break
        alone |= {
            pair: tried(dict([pair]), _BLAMED_STEPS)[2].excess ** 2 for pair in integers.items() if pair not in alone
        }
        shares = {key: alone[key, each] for key, each in integers.items()}
        costs = {key: network.layers[key].weight.size * WEIGHT_BYTES[each] for key, each in integers.items()}
        for key in _at_fault(shares, costs, (limit / (error.excess + 1e-30)) ** 2):
            precisions[key] = _RAISED[precisions[key]]
        require_room(network, precisions, f"At less precision, {faults[-1]}.", CheckFailedError)

    notes = []
    if faults:
        raised = [f"'{network.layers[key].name}' to {each}" for key, each in precisions.items() if each != precision]
        notes.append(f"At {precision} {faults[0]}, so the precision was raised: {', '.join(raised)}.")
    if error.excess > 1 and not integers:
        notes.append(
            f"Even in float32 the action error is {error.share:.2%} of the spread: the network magnifies rounding."
        )
    label, *others = set(precisions.values()) or {"float32"}
    layers = _layer_errors(network, result, precisions, trials)
    return Fitted(
        result.program, "mixed" if others else label, trials, actions, error.figures() | scores, layers, notes
    )
