import math
from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting


def command(
    directory: Annotated[Path, typer.Argument(help="A run, a sweep or a tuning.")],
    timeout: Annotated[float, typer.Option(help="Seconds to wait for it.")] = math.inf,
    grace: Annotated[float, typer.Option(help="Seconds that its process has to exit, once it is complete.")] = 10.0,
    as_json: Json = False,
) -> None:
    """Wait for a run, a sweep or a tuning. Exits 0 once it is complete, 1 if its process died, and 3 on time-out."""
    with reporting(as_json) as results:
        from alula.errors import AlulaError
        from alula.train.process import SUMMARY, wait

        if not (timeout >= 0 and grace >= 0):
            raise AlulaError("--timeout and --grace are seconds, from 0 up.")
        summary, cleared = wait(directory, timeout, grace)
        text = f"{directory} is complete: {directory / SUMMARY}"
        note = f"\n  Its process {cleared} hung while exiting, and was ended." * bool(cleared)
        results.append(Result(text + note, summary | {"complete": True, "cleared_pid": cleared}))
