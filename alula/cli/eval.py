from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from alula.cli.common import Json, Result, Settings, parse_settings, reporting

if TYPE_CHECKING:
    from alula.train.evaluate import Evaluation

Stored = Annotated[Path, typer.Argument(metavar="RUN|MODULE", help="A run or a module directory.")]


def describe(found: "Evaluation") -> str:
    def line(label: str, key: str, value: float, form: str, scale: float = 1.0) -> str:
        ends = found.intervals[key]
        within = f"  ({scale * ends[0]:{form}} to {scale * ends[1]:{form}})" if ends else ""
        return f"  {label}: {scale * value:{form}}{within}"

    lines = [
        f"Checkpoint '{found.checkpoint}' over {found.episodes:,} {found.scored_in} episodes, "
        f"with {found.confidence:.0%} confidence intervals:",
        line("success", "success", found.success, ".4f"),
        line("failure", "failure", found.failure, ".4f"),
        line("final error, mm", "final_error_m", found.final_error_m, ".2f", 1e3),
        *(line(name, f"measures.{name}", value, ".4g") for name, value in found.measures.items()),
    ]
    return "\n".join(lines)


def command(
    path: Stored,
    settings: Settings = None,
    out: Annotated[Path | None, typer.Option(help="A new .json file. Default: metrics.json in RUN|MODULE.")] = None,
    as_json: Json = False,
) -> None:
    """Score a run's best checkpoint, or a module. Main settings: engine= seed= checkpoint= world.KEY= level.KEY=."""
    with reporting(as_json) as results:
        from alula.pictures.outputs import Output

        choices, output = parse_settings(settings), Output(out, path / "metrics.json")
        if out:
            output.require_writable()
        from alula.train.evaluate import evaluate

        found = evaluate(path, choices)
        values = found.model_dump(mode="json")
        kept = str(output.keep_json(values)) if output.writable else None
        place = f"Metrics: {kept}" if kept else f"{path} is read-only, so nothing was written; --out names a file."
        results.append(Result(f"{describe(found)}\n  {place}", values | {"metrics": kept}))
