"""Run a network in each of its forms, and measure how far they differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from alula.compile.elements import Array
from alula.compile.network import Network, gather
from alula.compile.onnx_ports import Port, Ports
from alula.compile.onnx_reader import session
from alula.compile.quantise import Quantised
from alula.errors import AlulaError
from alula.kernels.program import Floats
from alula.kernels.reference import evaluate

ArrayPolicy = Callable[[Floats], Floats]

MAX_ERROR = 0.009  # of the actions' spread; short of 1%, so that other samples stay under that
MAX_OUTPUT_ERROR = 0.03  # of any one output's own spread


class Policy:
    """A network in double precision, or a program in its own exact arithmetic. Each row keeps its memory."""

    def __init__(self, form: Network | Quantised) -> None:
        self.form = form
        self.memory: NDArray[Any] | None = None

    def forget(self, _rows: None = None) -> None:
        self.memory = None

    def step(self, observations: Floats) -> tuple[NDArray[Any], Callable[[], list[Array]]]:
        """The action, and a way to each dense layer's result."""
        form = self.form
        if isinstance(form, Network):
            memory = np.zeros((len(observations), form.memory_size)) if self.memory is None else self.memory
            vectors = form.run(observations, memory)
            self.memory = gather(vectors, form.next_memory)
            return gather(vectors, form.action), lambda: [vectors[vector] for vector in form.layers]
        found = evaluate(form.program, observations, self.memory)
        self.memory = found[form.program.next_memory] if form.program.next_memory else None
        return found[form.program.action], lambda: [found[value].astype(float) * unit for value, unit in form.layers]

    def __call__(self, observations: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.array(self.step(observations)[0], np.float32)


def actions_of(policy: ArrayPolicy, episodes: Floats) -> Floats:
    """Both are [steps, episodes, size]. The policy must be fresh."""
    return np.stack([policy(observations) for observations in episodes])


def onnxruntime_actions(model: onnx.ModelProto, ports: Ports, episodes: Floats) -> Floats:
    """What the file itself gives, run by nothing of ours."""

    def fed(port: Port, rows: NDArray[Any]) -> NDArray[Any]:
        return np.ascontiguousarray(port.tensor(rows), onnx.helper.tensor_dtype_to_np_dtype(port.dtype))

    steps, count, inputs = episodes.shape
    batches = np.resize(episodes.swapaxes(0, 1), (-(-count // ports.batch), ports.batch, steps, inputs))
    cuts, actions = np.cumsum([port.size for port in ports.observations])[:-1], []
    try:
        runtime = session(model)
        for batch in batches:
            feed = {port.name: fed(port, np.zeros((ports.batch, port.size))) for port in ports.states.values()}
            feed |= {port.name: fed(port, np.zeros(port.shape)) for port in ports.unused}
            for rows in batch.swapaxes(0, 1):
                feed |= {
                    port.name: fed(port, x) for port, x in zip(ports.observations, np.hsplit(rows, cuts), strict=True)
                }
                action, *states = runtime.run([ports.action, *ports.states], feed)
                feed |= {
                    port.name: x.reshape(port.shape) for port, x in zip(ports.states.values(), states, strict=True)
                }
                actions.append(action)
    except Exception as error:  # onnxruntime's exceptions share no narrower base
        raise AlulaError(f"onnxruntime, the reference, cannot run this network: {str(error).splitlines()[0]}") from None
    by_batch = np.asarray(actions, np.float32).reshape(len(batches), steps, ports.batch, -1)
    return by_batch.swapaxes(0, 1).reshape(steps, len(batches) * ports.batch, -1)[:, :count]


def significant(value: float) -> float:
    """Few enough digits that the order of a sum cannot change a module's hash."""
    return float(f"{np.nan_to_num(value):.4g}")


@dataclass(frozen=True)
class Error:
    """Of each output, over the rows for which the reference is finite."""

    rms: Array
    largest: float
    spread: Array
    size: float

    @classmethod
    def between(cls, expected: NDArray[Any], found: NDArray[Any]) -> "Error":
        usable = np.isfinite(expected).all(axis=-1)
        if not usable.any():
            raise AlulaError("The network's results are not finite on any sample. Give typical ones in --calibration.")
        wanted = expected[usable].astype(np.float64)
        error = np.nan_to_num(found[usable] - wanted, nan=1e40).clip(-1e40, 1e40)
        return cls(np.sqrt((error**2).mean(0)), np.abs(error).max(), wanted.std(0), np.abs(wanted).mean())

    @property
    def total(self) -> float:
        return float(np.sqrt((self.rms**2).mean()))

    @property
    def total_spread(self) -> float:
        return float(np.sqrt((self.spread**2).mean()))

    @property
    def share(self) -> float:
        """Of the spread. That of a constant action is taken to be a ten-thousandth of its size."""
        return self.total / max(self.total_spread, 1e-4 * self.size, 1e-30)

    @property
    def worst_share(self) -> float:
        """Of an output's own spread, so that a wide one cannot hide the error of a narrow one."""
        return float((self.rms / self.spread.clip(max(1e-3 * self.total_spread, 1e-4 * self.size, 1e-30))).max())

    @property
    def excess(self) -> float:
        """Over 1 fails the gate."""
        return max(self.share / MAX_ERROR, self.worst_share / MAX_OUTPUT_ERROR)

    def __str__(self) -> str:
        one = self.worst_share / MAX_OUTPUT_ERROR > self.share / MAX_ERROR
        return f"{self.worst_share:.2%} of one output's spread" if one else f"{self.share:.2%} of the spread"

    def figures(self) -> dict[str, float]:
        found = {"action_error_rms": self.total, "action_error_max": self.largest, "action_spread": self.total_spread}
        return {name: significant(value) for name, value in found.items()}
