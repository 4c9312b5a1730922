from pathlib import Path
from typing import Annotated

import typer

from alula.cli import compile, hil, train
from alula.cli.common import Json, Result, Settings, parse_settings, reporting


def command(
    settings: Settings = None,
    out: Annotated[
        Path | None, typer.Option(help="A new directory for run/, module/ and hil/. Default: under runs/.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train, compile, fly in HIL and render, in one go. Takes the settings of `train`; render=false skips that."""
    with reporting(as_json) as results:
        choices, out = train.checked(parse_settings(settings), out)
        from alula.pipeline import run_pipeline

        outcome = run_pipeline(choices, out)
        stages = {
            "train": train.describe(outcome.train, out / "run"),
            "compile": compile.describe(outcome.compile, out / "module"),
            "hil": hil.describe(outcome.hil, out / "hil"),
        }
        video = outcome.video and str(outcome.video)
        text = "\n".join(stage.text for stage in stages.values()) + f"\nVideo: {video}" * bool(video)
        values = {name: stage.values for name, stage in stages.items()}
        results.append(Result(text, values | {"video": video}, outcome.hil.passed))
