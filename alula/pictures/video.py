"""A video of a policy's flight."""

from collections.abc import Mapping
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import matplotlib
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw, ImageFont, ImageOps

from alula.errors import CheckFailedError
from alula.pictures.flights import Flight, Moment, frame_stride, open_for_pictures
from alula.pictures.outputs import Output
from alula.pictures.scene import Scene, caption
from alula.pictures.shapes import model_for
from alula.schema import Schema
from alula.terminal import progress_bar, waiting
from alula.train.run import Run
from alula.train.score import torch_threads

_BRISK_SIZE = (768, 432)  # without a GPU, time goes by pixels
_USUAL_S = (4.0, 30.0)  # whole episodes up to the first, and no more than the second
_LINGER_S = 0.6  # on an episode's outcome
_SAMPLES = 8
_CHANGED_LEVELS, _CHANGED_SHARE = 8, 1e-4  # a pixel has changed, and a frame has
_INK, _FOOT = (52, 62, 78), (212, 221, 234)


class Video(Schema):
    video: str
    frames: int
    seconds: float
    flown_in: str
    checkpoint: str
    outcomes: list[str]  # of the episodes that ended


def render_run(run: Path) -> Path:
    """For a run that has just been trained, on the engine that scored it."""
    return Path(render(run, {"engine": Run(run).record.engine}).video)


def render(
    path: Path,
    choices: Mapping[str, Any],
    out: Path | None = None,
    *,
    seconds: float | None = None,
    size: tuple[int, int] = _BRISK_SIZE,
    tour: bool | None = None,
    mesh: Path | None = None,
) -> Video:
    output, subject = Output(out, path / "flight.mp4"), open_for_pictures(path, choices)
    task, settings = subject.task, subject.settings
    output.require_writable()
    model = model_for(path, task.vehicle, mesh)
    with waiting("Flying"), torch_threads(1):
        moments = _fly(Flight(subject, tour), seconds)
    if not any(moment.action.any() for moment in moments):
        raise CheckFailedError(f"Every action of checkpoint '{settings.checkpoint}' is zero: no policy is flying.")

    stride = frame_stride(task)
    frame_s, frames, samples = stride * task.control_dt, 0, []
    sampled = np.linspace(0, (len(moments) - 1) // stride, _SAMPLES).round() * stride
    finish = _Finish(size, f"{task.vehicle.name}  ·  {task.name}  ·  simulated ({settings.engine})")
    scene = Scene(task, model, size)
    with (
        closing(scene.studio),
        output.draft() as draft,
        closing(_encoder(draft, size, 1 / frame_s)) as encoder,
        progress_bar("Rendering", len(moments)) as show,
    ):
        for index, moment in enumerate(moments):
            scene.follow(moment)
            if index % stride and not moment.outcome:
                continue
            scene.pose(moment)
            picture = scene.studio.picture()
            if index in sampled:  # before the caption, whose clock would make any two differ
                samples.append(picture)
            lettered = finish(picture, caption(moment, task))
            for _ in range(round(_LINGER_S / frame_s) if moment.outcome and not seconds else 1):
                encoder.send(lettered)
                frames += 1
            show(index + 1, "")
        require_motion(samples)
    return Video(
        video=str(output.path),
        frames=frames,
        seconds=frames * frame_s,
        flown_in=settings.engine,
        checkpoint=settings.checkpoint,
        outcomes=[moment.outcome for moment in moments if moment.outcome],
    )


def _fly(flight: Flight, seconds: float | None) -> list[Moment]:
    least, most = (round((seconds or usual_s) / flight.subject.task.control_dt) for usual_s in _USUAL_S)
    moments: list[Moment] = []
    while len(moments) < least:
        moments += (moment for _, moment in zip(range(most - len(moments)), flight.episode(), strict=False))
    return moments


def require_motion(samples: list[NDArray[np.uint8]]) -> None:
    changes = (np.abs(a.astype(np.int16) - b).max(-1) > _CHANGED_LEVELS for a, b in pairwise(samples))
    if not any(changed.mean() > _CHANGED_SHARE for changed in changes):
        raise CheckFailedError(
            f"{len(samples)} frames from across the video are all the same, so it was not kept. "
            "Either nothing moves or OpenGL draws nothing; `alula doctor` checks the second."
        )


def _encoder(file: Path, size: tuple[int, int], per_s: float) -> Any:
    options = ["-preset", "veryfast", "-crf", "21", "-movflags", "+faststart"]
    encoder = imageio_ffmpeg.write_frames(
        str(file), size, fps=per_s, quality=None, macro_block_size=2, ffmpeg_log_level="error", output_params=options
    )
    encoder.send(None)
    return encoder


class _Finish:
    """Shades a picture towards its foot, which a floor would do at twice the cost of a frame, and letters it."""

    def __init__(self, size: tuple[int, int], title: str) -> None:
        self._shade = ImageOps.colorize(Image.linear_gradient("L").resize(size), "white", _FOOT)
        self._font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size[1] / 32)
        self._margin = size[1] // 27
        ImageDraw.Draw(self._shade).text((self._margin, self._margin), title, _INK, self._font)

    def __call__(self, picture: NDArray[np.uint8], line: str) -> bytes:
        image = ImageChops.multiply(Image.fromarray(picture), self._shade)
        ImageDraw.Draw(image).text((self._margin, image.height - self._margin), line, _INK, self._font, anchor="ls")
        return image.tobytes()
