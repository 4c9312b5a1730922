"""A resume point: all that a run needs to go on exactly where it was, in one file that is replaced whole."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import safetensors.torch
from pydantic import Field
from safetensors import SafetensorError, safe_open
from torch import Tensor

from alula.errors import AlulaError
from alula.files import write
from alula.schema import Schema
from alula.train.ranks import rank, ranks
from alula.train.score import Score
from alula.train.stateful import within


class Best(Schema):
    checkpoint: str
    step: int
    score: Score


class Progress(Schema):
    format_version: Literal[1] = 1
    run_id: str
    ranks: int
    iterations: int = 0
    steps: dict[str, int] = Field(default={"fused": 0, "genesis": 0})
    seconds: dict[str, float] = Field(default={"fused": 0.0, "genesis": 0.0})
    cpu_s: float = 0.0
    best: Best | None = None
    level: int = 0
    recent: tuple[tuple[float, float], ...] = ()  # the curriculum's window
    log_bytes: dict[str, int] = Field(default={})  # whatever the logs hold beyond this will be written again


def save_point(path: Path, progress: Progress, states_by_rank: Sequence[Mapping[str, Tensor]]) -> None:
    tensors = {f"{index}.{name}": x for index, state in enumerate(states_by_rank) for name, x in state.items()}
    write(path, safetensors.torch.save(tensors, {"progress": progress.model_dump_json()}))


def load_point(path: Path) -> tuple[Progress, dict[str, Tensor]]:
    """With this rank's state."""
    if not path.exists():
        raise AlulaError(
            f"{path.parent} cannot be resumed: it has no {path.name}. To build on it: start_from={path.parent}"
        )
    try:
        with safe_open(path, "pt") as file:
            progress = Progress.parse(json.loads(file.metadata()["progress"]), path)
        tensors = safetensors.torch.load(path.read_bytes())
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise AlulaError(f"{path} is damaged: {error}. To build on a checkpoint: start_from={path.parent}") from None
    if progress.ranks != ranks():
        raise AlulaError(f"{path.parent} was trained by {progress.ranks} process(es). Resume it with as many.")
    return progress, within(tensors, str(rank()))
