import shlex
from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, Settings, parse_settings, reporting
from alula.cli.eval import Stored
from alula.cli.render import MeshFile

_MOST_VEHICLES = 1024


def command(
    path: Stored,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(help="A new .rrd file. Default: training.rrd in RUN|MODULE.")] = None,
    swarm: Annotated[int, typer.Option(help="How many vehicles.")] = 64,
    mesh: MeshFile = None,
    as_json: Json = False,
) -> None:
    """Write a Rerun recording of a swarm at successive checkpoints, and of a tour. Takes the settings of `eval`."""
    with reporting(as_json) as results:
        from alula.errors import AlulaError, require_extra

        choices = parse_settings(settings)
        if not 1 <= swarm <= _MOST_VEHICLES:
            raise AlulaError(f"--swarm must be from 1 to {_MOST_VEHICLES:,}, not {swarm}.")
        require_extra("rerun", "rerun", "A recording")
        from alula.pictures.recording import record

        made = record(path, choices, out, vehicles=swarm, mesh=mesh)
        lines = [
            f"Recorded {made.seconds:.0f} s of {swarm} vehicles:",
            *(f"  {each.checkpoint}: success {each.success:.2f}, failure {each.failure:.2f}" for each in made.swarm),
            f"  To watch: rerun {shlex.quote(made.recording)}",
        ]
        results.append(Result("\n".join(lines), made.model_dump()))
