from pathlib import Path
from typing import Annotated, Any

import typer

from alula.cli.common import Detach, Json, Result, destination, detached, parse_lists, reporting

Out = Annotated[Path | None, typer.Option(help="A new directory. Default: under runs/.")]
Resume = Annotated[Path | None, typer.Option(metavar="DIR", help="Go on with the one in this directory.")]
Workers = Annotated[int | None, typer.Option(help="Trials at once. Default: one a core or GPU, or 8 on SLURM.")]
Slurm = Annotated[bool | None, typer.Option("--slurm/--local", help="Where the workers run.", show_default=False)]
Sbatch = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="An option of sbatch, as in partition=gpu. Implies --slurm."),
]
Variables = Annotated[list[str] | None, typer.Option(metavar="NAME", help="An environment variable for the jobs.")]

_SHOWN = 20


def where_from(
    workers: int | None, slurm: bool | None, sbatch: list[str] | None, env: list[str] | None
) -> dict[str, Any]:
    """Only what was given."""
    from alula.errors import AlulaError

    if any("=" in name for name in env or ()):
        raise AlulaError("--env takes a variable's name alone, so that its value is never stored. Export it first.")
    if sbatch and slurm is False:
        raise AlulaError("--sbatch does not go with --local.")
    pairs = (option.partition("=") for option in sbatch or ())
    given = {
        "workers": workers,
        "slurm": True if sbatch else slurm,
        "sbatch": {key.lstrip("-").replace("_", "-"): value for key, _, value in pairs} or None,
        "env": [name for names in env or () for name in names.split(",")] or None,
    }
    return {key: value for key, value in given.items() if value is not None}


def describe(summary: dict[str, Any], out: Path) -> Result:
    from alula.train.stored_settings import words

    ranking, groups, failed = summary["ranking"], summary["groups"], summary["failed"]
    lines = [f"{len(ranking)} of {len(ranking) + len(failed)} trials finished."]
    if summary["rescored"]:
        lines.append("All are scored without the swept changes to episode_s, world and level.")
    lines.append(f"  {'shortfall, mm':>16} {'success':>8} {'learn, s':>9} {'seeds':>6}  settings")
    for group in groups[:_SHOWN]:
        spread = "" if group["shortfall_std_m"] is None else f" ± {1e3 * group['shortfall_std_m']:.1f}"
        shortfall, lost = (
            f"{1e3 * group['shortfall_m']:.1f}{spread}",
            f" ({group['failed']} failed)" * bool(group["failed"]),
        )
        lines.append(
            f"  {shortfall:>16} {group['success']:8.4f} {group['learn_s']:9.1f} {len(group['trials']):6}  "
            f"{words(group['changes']) or 'baseline'}{lost}"
        )
    lines += [f"  Trial {row['trial']} ({words(row['changes'])}) failed: {row['error']}" for row in failed[:_SHOWN]]
    lines += [f"  Best run: {row['run']}" for row in {row["task"]: row for row in reversed(ranking)}.values()]
    lines.append(f"  All: {out / 'summary.json'}")
    return Result("\n".join(lines), summary | {"sweep": str(out)}, passed=not failed)


def command(
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[FILE.yaml] [KEY=A,B]...", help="Settings of `train`, any of them a comma list."),
    ] = None,
    out: Out = None,
    resume: Resume = None,
    rerun: Annotated[
        tuple[Path, int] | None, typer.Option(metavar="DIR N", help="Train trial N of this sweep again, into --out.")
    ] = None,
    workers: Workers = None,
    slurm: Slurm = None,
    sbatch: Sbatch = None,
    env: Variables = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Train every combination of some settings, and rank them. As in: task=goto_plain seed=0,1,2 ppo.clip=0.1,0.2"""
    with reporting(as_json) as results:
        from alula.errors import AlulaError
        from alula.train.process import Claim
        from alula.train.search.launchers import Where
        from alula.train.search.sweep import Design, resume_sweep, stored_trial, sweep

        directory, where = destination(out, resume), where_from(workers, slurm, sbatch, env)
        if sum(map(bool, (settings, resume, rerun))) != 1:
            raise AlulaError("Give either settings, as in seed=0,1,2, or --resume DIR, or --rerun DIR N.")
        claim = Claim(expendable=not rerun)  # a rerun may be scored again after its record
        if detach:
            results.append(detached("run" if rerun else "sweep", directory, bool(out or resume)))
        elif rerun:
            if where:
                raise AlulaError("--rerun trains in this process, so it takes no options for workers.")
            trial = stored_trial(*rerun)
            from alula.cli import train
            from alula.train.search.worker import train_trial

            results.append(train.describe(train_trial(trial, directory, claim=claim), directory))
        elif settings:
            has_file = "=" not in settings[0]
            design = (Design.read(Path(settings[0])) if has_file else Design()).under(parse_lists(settings[has_file:]))
            results.append(describe(sweep(design, directory, Where.parse(where, "Options"), claim), directory))
        else:
            results.append(describe(resume_sweep(directory, where, claim), directory))
