"""Find the cheapest precision for each layer at which the network passes its accuracy gate."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from alula.compile.accuracy import ArrayPolicy, Error, Policy, actions_of
from alula.compile.calibration import EPISODE_STEPS, calibrate, share_out
from alula.compile.network import Network
from alula.compile.quantise import WEIGHT_BYTES, Precision
from alula.compile.trials import Precisions, Trials
from alula.errors import AlulaError, CheckFailedError
from alula.firmware_bridge.cortex import FLASH_BYTES
from alula.kernels.program import Floats, Program

if TYPE_CHECKING:
    from alula.compile.closed_loop import ClosedLoop

_BENCH_FLASH_BYTES = 96 * 1024
_NAMED_LAYERS = 6
_CHECKED_STEPS = 4  # few, since some recurrent networks magnify any rounding


Reference = Callable[[Floats], Floats]  # the file's own actions, for episodes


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


def _prepare(
    network: Network, reference: Reference, precision: Precision, samples: Floats, flown: Floats | None
) -> Trials:
    episodes, tried = share_out(samples, network)
    if flown is not None and flown is not samples:
        tried = share_out(flown, network)[1]
    expected = reference(tried)
    if Error.between(expected[:_CHECKED_STEPS], actions_of(Policy(network), tried[:_CHECKED_STEPS])).share > 0.02:
        raise AlulaError(
            "Cannot compile this network: taken one observation at a time, it differs from what onnxruntime gives. "
            "If it mixes the rows of its input, export it with the shape [1, inputs]."
        )
    return Trials(network, None if precision == "float32" else calibrate(network, episodes, samples), tried, expected)


def fit(
    network: Network,
    reference: Reference,
    precision: Precision,
    samples: Floats | None,
    closed_loop: "ClosedLoop | None" = None,
    *,
    gate_actions: bool = True,
) -> Fitted:
    """With `closed_loop`, the policy must also fly as well as it did."""
    flown = closed_loop.observations() if closed_loop else None
    samples = flown if samples is None else samples
    if samples is None:
        samples = np.random.default_rng(0).normal(size=(4 * EPISODE_STEPS, network.inputs)).astype(np.float32)
    trials = _prepare(network, reference, precision, samples, flown)

    limit = 1 / (1 + len(samples) ** -0.5) if gate_actions else np.inf  # few samples flatter a fit
    precisions, faults, scores, may_overlap = dict.fromkeys(network.layers, precision), [], dict[str, float](), True
    while True:
        plain = trials.of(precisions)
        trial = trials.quickest(plain, precisions, limit) if may_overlap else plain
        in_float = set(precisions.values()) <= {"float32"}
        if trial.error.excess > limit and not in_float:
            faults.append(f"the action error was {trial.error}")
        elif closed_loop:
            scores, fault = closed_loop.compare(Policy(trial.result))
            if not fault:
                break
            if trial is not plain:
                may_overlap = False
                continue
            if in_float:
                raise CheckFailedError(f"Even in float32 the policy flew worse: {fault}. No module was written.")
            faults.append(fault)
            limit = trial.error.excess / 3
        else:
            break
        precisions = trials.raised(precisions, limit / (trial.error.excess + 1e-30))
        require_room(network, precisions, f"At less precision, {faults[-1]}.", CheckFailedError)

    notes = []
    if faults:
        raised = [f"'{network.layers[key].name}' to {each}" for key, each in precisions.items() if each != precision]
        named = ", ".join(raised[:_NAMED_LAYERS]) + f" and {len(raised) - _NAMED_LAYERS} more" * (
            len(raised) > _NAMED_LAYERS
        )
        notes.append(f"At {precision} {faults[0]}, so the precision was raised: {named}.")
    if in_float and trial.error.excess > 1:
        notes.append(f"Even in float32 the action error is {trial.error}: the network magnifies rounding.")
    label, *others = set(precisions.values()) or {"float32"}
    return Fitted(
        program=trial.result.program,
        precision="mixed" if others else label,
        trials=trials.episodes,
        actions=trial.actions,
        accuracy=trial.error.figures() | scores,
        layers=trials.by_layer(trial.result, precisions),
        notes=notes,
    )
