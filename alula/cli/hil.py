from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from alula.cli.common import Json, Result, reporting

if TYPE_CHECKING:
    from alula.hil.verdict import HilResult


def describe(result: "HilResult", directory: Path) -> Result:
    from alula.hil.bench import REPORT

    agreement = "match" if result.bit_exact else "DIFFER from"
    lines = [
        f"HIL {'passed' if result.passed else 'FAILED'}, at {result.realtime_factor:.1f} times real time. "
        f"The firmware's motor commands {agreement} the host build's, bit for bit."
    ]
    for name, outcome in result.scenarios.items():
        lines.append(
            f"{name}: {'passed' if outcome.passed else 'FAILED'}, final error {1e3 * outcome.final_error_m:.1f} mm."
        )
        lines += [f"  {c.name}: {c.found} (limit {c.limit})" for c in outcome.checks if not c.passed]
    report = directory / REPORT
    return Result(
        "\n  ".join([*lines, f"Report: {report}"]), result.model_dump() | {"report": str(report)}, result.passed
    )


def command(
    module: Annotated[Path, typer.Argument(metavar="MODULE", help="A module directory.")],
    scenario: Annotated[str, typer.Option(help="A scenario's name, or all.")] = "all",
    link: Annotated[str, typer.Option(help="Where the firmware runs.")] = "emulator",
    seed: Annotated[int, typer.Option(help="Seeds the sensor noise.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="A new directory for the report. Default: under MODULE/evidence/.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fly a module's firmware in Genesis over MAVLink, and write a report."""
    with reporting(as_json) as results:
        from alula.hil.bench import run_bench

        results.append(describe(*run_bench(module, scenario=scenario, link=link, out=out, seed=seed)))
