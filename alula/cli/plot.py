from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...|DIR|SPEC.yaml", help="Runs, directories that hold runs, or one YAML file."),
    ],
    metric: Annotated[list[str] | None, typer.Option(help="Repeat it for more. Default: train/success.")] = None,
    x: Annotated[str, typer.Option(metavar="steps|time", help="Default: steps.", show_default=False)] = "",
    log: Annotated[bool, typer.Option("--log", help="A logarithmic y axis.")] = False,
    out: Annotated[Path | None, typer.Option(help="A new .png, .svg or .pdf file. Default: plot.png.")] = None,
    as_json: Json = False,
) -> None:
    """Draw learning curves, as mean and standard deviation over seeds: a panel a task, and a curve a baseline."""
    with reporting(as_json) as results:
        from alula.pictures.plot import plot

        made = plot(paths, out, metrics=metric or (), x=x, log=log)
        lines = [
            f"{end.panel}, {end.label}: {end.metric} ends at {end.mean:.4g} ± {end.std:.2g} (n = {end.runs})"
            for end in made.curves
        ]
        results.append(Result("\n".join([*lines, f"Plot: {made.plot}"]), made.model_dump()))
