import os
import shlex
import sys
from typing import Annotated

import typer

from alula.cli.common import Json, Result, Settings, parse_settings, reporting
from alula.cli.eval import Stored
from alula.cli.render import MeshFile, Size, Tour, checked


def command(
    path: Stored,
    settings: Settings = None,
    seconds: Annotated[float | None, typer.Option(help="Of flight. Default: until the window is closed.")] = None,
    size: Size = "960x540",
    tour: Tour = None,
    mesh: MeshFile = None,
    as_json: Json = False,
) -> None:
    """Watch a run or a module fly, live. Drag to orbit, and scroll to zoom. Takes the settings of `eval`."""
    with reporting(as_json) as results:
        from alula.errors import AlulaError

        choices, pixels = parse_settings(settings), checked(size, seconds)
        if sys.platform == "linux" and not os.environ.get("DISPLAY"):
            raise AlulaError(f"There is no display. For a video instead: alula render {shlex.quote(str(path))}")
        from alula.pictures.viewer import view

        seen = view(path, choices, pixels, seconds=seconds, tour=tour, mesh=mesh)
        ended = f" {seen.outcomes.count('succeeded')} of {len(seen.outcomes)} episodes succeeded." * bool(seen.outcomes)
        results.append(Result(f"Showed {seen.seconds:.1f} s of flight in {seen.frames:,} frames.{ended}", dict(seen)))
