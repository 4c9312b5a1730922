from pathlib import Path
from typing import Annotated, Any

import typer

from alula.cli.common import Detach, Json, Result, destination, detached, parse_settings, reporting
from alula.cli.sweep import Out, Resume, Sbatch, Slurm, Variables, Workers, where_from


def describe(summary: dict[str, Any], out: Path) -> Result:
    def line(design: dict[str, Any]) -> str:
        shape = " ".join(f"{key}={value:g}" for key, value in design["shape"].items())
        found = design["error"] or f"{1e3 * design['shortfall_m']:.2f} mm, {design['shaft_power_w']:.1f} W"
        return f"  {design['name']:>5}  {found}  {shape}"

    best = summary["best"]
    lines = [
        f"Trained {summary['trained']} designs, of which {summary['failed']} failed, and passed over "
        f"{summary['impossible']} that cannot be built. The front, by shortfall and shaft power:",
        *map(line, summary["front"]),
        f"On {len(summary['start']['runs'])} fresh seeds:",
        *map(line, (summary["start"], *summary["finalists"])),
        f"{best['name']} beats the start: {out / best['vehicle']}\n"
        f"Next: alula compile {out / best['runs'][0]} --out MODULE"
        if best
        else "None clearly beats the start.",
        f"Plot: {out / 'pareto.png'}",
    ]
    return Result("\n".join(lines), summary | {"codesign": str(out)})


def command(
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="As in bounds.arm_m=[0.2,0.4] start.rotors=6 parts.payload_kg=1 candidates=50, and train's settings.",
        ),
    ] = None,
    out: Out = None,
    resume: Resume = None,
    workers: Workers = None,
    slurm: Slurm = None,
    sbatch: Sbatch = None,
    env: Variables = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Search a multirotor's shape and its controller together, for task score and power."""
    with reporting(as_json) as results:
        from alula.errors import AlulaError, require_extra

        require_extra("optuna", "tune", "Co-design")
        from alula.train.process import Claim
        from alula.train.search.codesign import codesign, resume_codesign
        from alula.train.search.launchers import Where

        directory, where, claim = (
            destination(out, resume),
            where_from(workers, slurm, sbatch, env),
            Claim(expendable=True),
        )
        if resume and settings:
            raise AlulaError("A resumed co-design keeps its settings. Only its workers can change.")
        if detach:
            results.append(detached("co-design", directory, bool(out or resume)))
        elif resume:
            results.append(describe(resume_codesign(directory, where, claim), directory))
        else:
            summary = codesign(parse_settings(settings), directory, Where.parse(where, "Options"), claim)
            results.append(describe(summary, directory))
