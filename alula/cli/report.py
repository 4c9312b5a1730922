from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting


def command(
    log: Annotated[Path, typer.Argument(metavar="LOG", help="A flight's .tlog, or an autopilot's own log.")],
    vehicle: Annotated[
        str | None, typer.Option(metavar="MODULE|NAME|FILE", help="The model. Default: the one in the .tlog.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Default: under reports/.")] = None,
    replay: Annotated[bool, typer.Option(help="Fly it again in the simulator, if that is installed.")] = True,
    as_json: Json = False,
) -> None:
    """Show what happened in a flight, and where the vehicle differed from its model."""
    with reporting(as_json) as results:
        from alula.report.job import run

        results.append(Result(*run(log, vehicle, out, simulate=replay)))
