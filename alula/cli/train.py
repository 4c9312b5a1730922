import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from alula.cli.common import Detach, Json, Result, Settings, destination, detached, parse_settings, reporting

if TYPE_CHECKING:
    from alula.train.trainer import Summary


def describe(summary: "Summary", run: Path) -> Result:
    steps = " and ".join(f"{count:,} {engine}" for engine, count in summary.steps.items() if count)
    measures = "".join(f"  {name}: {value:.4g}\n" for name, value in summary.measures.items())
    levels = f" It cleared {summary.levels_cleared} of {summary.levels} levels." * bool(summary.levels)
    text = (
        f"Trained for {steps} steps in {summary.learn_s:.1f} s.{levels}\n"
        f"  The best checkpoint (step {summary.checkpoint_step:,}) has success {summary.success:.4f} and final error "
        f"{1e3 * summary.final_error_m:.1f} mm over {summary.episodes:,} {summary.scored_in} episodes.\n"
        f"{measures}  Run: {run}"
    )
    return Result(text, summary.model_dump() | {"run": str(run)})


def checked(choices: dict[str, Any], out: Path | None) -> tuple[dict[str, Any], Path]:
    """Report a mistake now, before torch takes seconds to load."""
    from alula.files import require_unused, timestamped
    from alula.train.settings import resolve_training

    resolve_training(choices)
    out = out or timestamped(Path("runs"))
    require_unused(out)
    return choices, out


def command(
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(help="A new directory for the run. Default: under runs/.")] = None,
    resume: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Go on with this run. With settings, begin it if it is not there."),
    ] = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Train a policy. Main settings: task=goto|track|race|FOLDER vehicle=crazyflie engine=genesis seed=0 steps=N."""
    with reporting(as_json) as results:
        from alula.files import require_unused
        from alula.terminal import console
        from alula.train.process import Claim
        from alula.train.run import RECORD, Run
        from alula.train.settings import resolve_training
        from alula.train.stored_settings import stored_settings

        choices, run = parse_settings(settings), destination(out, resume)
        if resume and ((run / RECORD).exists() or not choices):
            render = stored_settings(Run(run).directory, choices).render
        else:
            render = resolve_training(choices)[0].render
            require_unused(run)
        if detach:
            results.append(detached("run", run, bool(out or resume)))
            return
        from alula.train.trainer import train

        claim = Claim(expendable=not render)  # never closed, so `alula wait` sees this process until it has gone
        result = describe(train(choices, run, resume=bool(resume), claim=claim), run)
        if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
            raise typer.Exit  # the first process reports
        if render:
            from alula.pictures.video import render_run

            console.print(result.text)  # which stands even if the video fails its checks
            video = render_run(run)
            result = Result(f"{result.text}\n  Video: {video}", result.values | {"video": str(video)})
            claim.become_expendable(run)
        results.append(result)
