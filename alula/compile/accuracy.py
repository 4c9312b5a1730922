"""Calibration data, and the checks that compare the compiled network with the float one."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from alula.errors import AlulaError

Floats = NDArray[np.float32]
ArrayPolicy = Callable[[Floats], Floats]

MAX_CALIBRATION_ROWS = 50_000  # more are thinned evenly
MIN_CALIBRATION_ROWS = 16


def reference_policy(model: onnx.ModelProto) -> ArrayPolicy:
    """The float network, run by onnxruntime rather than by anything of ours."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's exceptions share no narrower base
        raise AlulaError(f"onnxruntime, the reference, cannot load this network: {error}") from None
    (port,) = session.get_inputs()
    if port.type != "tensor(float)":
        raise AlulaError(f"The network's input is a {port.type}; export it with float32 input.")
    if len(port.shape) == 2 and not isinstance(port.shape[0], int):
        return lambda observations: session.run(None, {port.name: observations})[0].reshape(len(observations), -1)

    shape = [size if isinstance(size, int) else 1 for size in port.shape]

    def one(observation: Floats) -> Floats:
        batch = np.ascontiguousarray(np.broadcast_to(observation, shape))
        actions: Floats = session.run(None, {port.name: batch})[0].reshape(batch.size // shape[-1], -1)
        return actions[0]

    return lambda observations: np.stack([one(observation) for observation in observations])


def load_calibration(path: Path, inputs: int) -> Floats:
    try:
        samples = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise AlulaError(f"Cannot read {path} as a .npy file of numbers: {error}. Write it with numpy.save.") from None
    if (
        samples.ndim != 2
        or samples.shape[1] != inputs
        or len(samples) < MIN_CALIBRATION_ROWS
        or samples.dtype.kind not in "fiu"
    ):
        raise AlulaError(
            f"{path} holds {samples.dtype} of shape {list(samples.shape)}. "
            f"It must be float32 of shape [N, {inputs}], with N at least {MIN_CALIBRATION_ROWS}."
        )
    rows = np.linspace(0, len(samples) - 1, min(len(samples), MAX_CALIBRATION_ROWS)).astype(int)
    chosen = np.asarray(samples[rows], np.float32)
    spoiled = rows[~np.isfinite(chosen).all(axis=1)]
    if len(spoiled):
        raise AlulaError(f"Row {spoiled[0]} of {path} has a value that is not finite.")
    return chosen


def action_error(reference: ArrayPolicy, compiled: ArrayPolicy, observations: Floats) -> dict[str, float]:
    expected = reference(observations).astype(np.float64)
    error = compiled(observations) - expected
    return {
        "action_error_rms": float(np.sqrt(np.mean(error**2))),
        "action_error_max": float(np.abs(error).max()),
        "action_spread": float(np.sqrt(expected.var(axis=0).mean())),
    }
