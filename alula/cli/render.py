import re
from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, Settings, parse_settings, reporting
from alula.cli.eval import Stored

Size = Annotated[str, typer.Option(metavar="WIDTHxHEIGHT", help="In pixels.")]
Tour = Annotated[
    bool | None,
    typer.Option("--tour/--episodes", help="Fly to waypoints, or the task's own episodes. Default: goto tours."),
]
MeshFile = Annotated[Path | None, typer.Option(help="The vehicle's glTF file, if it is not where training found it.")]

_SIDES = (64, 4096)
_LONGEST_S = 3600


def checked(size: str, seconds: float | None) -> tuple[int, int]:
    from alula.errors import AlulaError

    if seconds is not None and not 0.2 <= seconds <= _LONGEST_S:
        raise AlulaError(f"--seconds must be from 0.2 to {_LONGEST_S:,}, not {seconds:g}.")
    given = re.fullmatch(r"(\d{1,5})x(\d{1,5})", size.lower())
    if not given or not all(_SIDES[0] <= int(side) <= _SIDES[1] and int(side) % 2 == 0 for side in given.groups()):
        raise AlulaError(
            f"--size takes two even numbers from {_SIDES[0]} to {_SIDES[1]}, as in 1280x720, not '{size}'."
        )
    return int(given[1]), int(given[2])


def command(
    path: Stored,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(help="A new .mp4 file. Default: flight.mp4 in RUN|MODULE.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Of flight. Default: whole episodes, for 4 to 30 s.")] = None,
    size: Size = "960x540",
    tour: Tour = None,
    mesh: MeshFile = None,
    as_json: Json = False,
) -> None:
    """Write a video of a run's or a module's flight. Needs no display. Takes the settings of `eval`."""
    with reporting(as_json) as results:
        choices, pixels = parse_settings(settings), checked(size, seconds)
        from alula.pictures.video import render

        made = render(path, choices, out, seconds=seconds, size=pixels, tour=tour, mesh=mesh)
        ends = f" It {', then '.join(made.outcomes)}." if 0 < len(made.outcomes) <= 3 else ""
        text = f"Rendered {made.seconds:.1f} s of checkpoint '{made.checkpoint}'.{ends}\n  Video: {made.video}"
        results.append(Result(text, made.model_dump()))
