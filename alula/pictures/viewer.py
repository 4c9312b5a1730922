"""A window in which a policy flies, in real time."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from alula.errors import AlulaError
from alula.pictures.flights import Flight, Moment, open_for_pictures
from alula.pictures.scene import Scene, caption
from alula.pictures.shapes import model_for
from alula.schema import Schema
from alula.train.score import torch_threads

_LONGEST_SKIP_S = 0.2  # a slow screen drops frames, and a very slow one slows the flight


class Viewing(Schema):
    frames: int
    seconds: float  # of flight
    outcomes: list[str]


def view(
    path: Path,
    choices: Mapping[str, Any],
    size: tuple[int, int],
    *,
    seconds: float | None = None,
    tour: bool | None = None,
    mesh: Path | None = None,
) -> Viewing:
    """Until the window is closed, Ctrl-C, or `seconds` of flight."""
    subject = open_for_pictures(path, choices)
    if subject.settings.engine == "genesis":  # its physics makes an OpenGL context that cannot live beside a window's
        raise AlulaError("The viewer flies on the fused engine. For engine=genesis, use `alula render`.")
    task, frames, flown_s = subject.task, 0, 0.0
    outcomes: list[str] = []
    scene = Scene(task, model_for(path, task.vehicle, mesh), size, window=True)
    with closing(scene.studio), torch_threads(1), suppress(KeyboardInterrupt):
        moments, began_s = _endless(Flight(subject, tour)), time.monotonic()
        while seconds is None or flown_s < seconds:
            late_s = time.monotonic() - began_s - flown_s
            time.sleep(max(-late_s, 0))
            began_s += max(late_s - _LONGEST_SKIP_S, 0)
            for _ in range(max(int(min(late_s, _LONGEST_SKIP_S) / task.control_dt), 1)):
                scene.follow(moment := next(moments))
                flown_s += task.control_dt
                outcomes += [moment.outcome] if moment.outcome else []
            scene.pose(moment)
            if not scene.studio.show(f"Alula  ·  {task.vehicle.name}  ·  {caption(moment, task)}"):
                break
            frames += 1
    return Viewing(frames=frames, seconds=flown_s, outcomes=outcomes)


def _endless(flight: Flight) -> Iterator[Moment]:
    while True:
        yield from flight.episode()
