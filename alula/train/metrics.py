"""A run's metrics, as JSON lines and TensorBoard events."""

import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor

from alula.control.task_graphs import TaskGraphs
from alula.sim.episode import Totals
from alula.train.run import METRICS


def episode_metrics(ended: Tensor, task: TaskGraphs) -> dict[str, float]:
    """Means over rows of the `episode` port, flown in the training world with any exploration noise."""
    ended = ended[Totals.of(ended.T, task).whole > 0]
    if not len(ended):
        return {}
    mean = Totals.of(ended.mean(0).tolist(), task)
    return {
        "train/episodes": len(ended),
        "train/success": mean.success,
        "train/failure": mean.failed,
        "train/final_error_m": mean.final_error_m,
        "train/episode_length": mean.length,
        "train/episode_return": sum(mean.returns.values()),
    } | {f"reward/{term}/episodic_return_mean": value for term, value in mean.returns.items()}


class MetricsLog:
    """It has no thread, so a full disk is an error where the run can report it."""

    def __init__(self, directory: Path, kept_bytes: Mapping[str, int], step: int) -> None:
        """Go on after `step`, where the files had these sizes."""
        events = directory / "tensorboard"
        events.mkdir(exist_ok=True)
        self._paths = [directory / METRICS, *events.glob("events.out.tfevents.*.alula")]
        for path in self._paths:
            if path.exists() and path.stat().st_size > (size := kept_bytes.get(path.name, 0)):
                os.truncate(path, size)
        # A TensorBoard that is watching reads only onwards: in a new file, and after this event, it drops what was cut.
        self._paths.append(events / f"events.out.tfevents.{int(time.time())}.{len(self._paths):04d}.alula")
        self._lines, self._events = self._paths[0].open("ab"), self._paths[-1].open("ab")
        self._records = RecordWriter(self._events)
        start = SessionLog(status=SessionLog.START)
        for event in ({"file_version": "brain.Event:2"}, {"step": step + 1, "session_log": start}):
            self._records.write(Event(wall_time=time.time(), **event).SerializeToString())

    def add(self, row: Mapping[str, Any]) -> None:
        self._lines.write(json.dumps(row).encode() + b"\n")
        event = Event(wall_time=time.time(), step=row["step"])
        for key, value in row.items():
            if "/" in key:
                event.summary.value.add(tag=key, simple_value=value)
        self._records.write(event.SerializeToString())
        self._lines.flush()
        self._events.flush()

    def secured(self) -> dict[str, int]:
        """The files' sizes, once that much is safely on the disk."""
        for file in (self._lines, self._events):
            file.flush()
            os.fsync(file.fileno())
        return {path.name: path.stat().st_size for path in self._paths}

    def close(self) -> None:
        with self._lines, self._events:
            pass
