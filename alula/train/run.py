"""A run directory. Its files are JSON, YAML, safetensors and ONNX, so reading one executes nothing from it."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError, suggest
from alula.files import read_json, read_json_lines, write
from alula.schema import Schema
from alula.train.onnx_policy import to_onnx
from alula.train.process import SUMMARY

RECORD, CONFIG, TASK, METRICS, POINT = "run.json", "config.yaml", "task.json", "metrics.jsonl", "resume.safetensors"


class Record(Schema):
    """Written first. It marks a directory as a run, and says how the run is scored."""

    format_version: Literal[1] = 1
    alula_version: str
    engine: str
    seed: int
    episodes: int
    activation: Literal["relu", "elu", "tanh"]


class Run:
    def __init__(self, directory: Path) -> None:
        if not (directory / RECORD).is_file():
            hint = f" Did you mean {directory / 'run'}?" if (directory / "run" / RECORD).is_file() else ""
            raise AlulaError(f"{directory} is not a run: it has no {RECORD}.{hint}")
        self.directory = directory
        self.record = Record.parse(read_json(directory / RECORD), directory / RECORD)
        self.task = TaskGraphs.parse(read_json(directory / TASK), directory / TASK)

    @property
    def complete(self) -> bool:
        """The summary is written last, so how the process ended does not matter."""
        return (self.directory / SUMMARY).is_file()

    def metrics(self) -> list[dict[str, Any]]:
        """A row for each iteration so far."""
        return read_json_lines(self.directory / METRICS)

    def _path(self, checkpoint: str) -> Path:
        return self.directory / "checkpoints" / f"{checkpoint}.safetensors"

    def save(self, checkpoint: str, tensors: dict[str, NDArray[np.float32]]) -> None:
        write(self._path(checkpoint), safetensors.numpy.save(tensors))

    def load(self, checkpoint: str) -> dict[str, NDArray[np.float32]]:
        """The policy's tensors alone."""
        tensors = self.tensors(checkpoint).items()
        return {name.removeprefix("policy."): values for name, values in tensors if name.startswith("policy.")}

    def tensors(self, checkpoint: str) -> dict[str, NDArray[np.float32]]:
        names = sorted(path.stem for path in self._path(checkpoint).parent.glob("[!.]*.safetensors"))
        if checkpoint not in names:
            early = f"It has not come that far. If it has stopped: alula train --resume {self.directory}"
            advice = early if checkpoint in ("best", "final") else suggest(checkpoint, names)
            raise AlulaError(f"{self.directory} has no checkpoint '{checkpoint}'. {advice}")
        try:
            return safetensors.numpy.load_file(self._path(checkpoint))
        except SafetensorError as error:
            raise AlulaError(f"{self._path(checkpoint)} is damaged: {error}") from None

    def onnx_model(self, checkpoint: str = "best") -> onnx.ModelProto:
        return to_onnx(self.load(checkpoint), self.record.activation, self.task, checkpoint)
