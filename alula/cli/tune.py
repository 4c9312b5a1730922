from pathlib import Path
from typing import Annotated, Any

import typer

from alula.cli.common import Detach, Json, Result, destination, detached, parse_lists, reporting
from alula.cli.sweep import Out, Resume, Sbatch, Slurm, Variables, Workers, where_from


def describe(summary: dict[str, Any], out: Path) -> Result:
    from alula.train.stored_settings import words

    def figures(result: dict[str, Any]) -> str:
        if result["error"]:
            return f"failed: {result['error']}"
        return (
            f"shortfall {1e3 * result['shortfall_m']:.2f} mm, least success {result['least_success']:.4f}, "
            f"{result['learn_cpu_s']:.1f} s of learning"
        )

    lines = []
    for study in summary["studies"]:
        lines.append(f"task={study['task']} learner={study['learner']}, after {study['trials']} trials:")
        lines.append(f"  Baseline: {figures(study['baseline'])}")
        if study["changes"]:
            lines.append(f"  Tuned: {figures(study['tuned'])}\n  {words(study['changes'])}")
            lines.append(f"  To use it, add preset={study['preset']}")
        else:
            lines.append("  Nothing beat it on fresh seeds.")
    return Result("\n".join([*lines, f"History: {out / 'history.jsonl'}"]), summary | {"tuning": str(out)})


def command(
    settings: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="The baseline's settings. task and learner may be comma lists."),
    ] = None,
    out: Out = None,
    resume: Resume = None,
    rounds: Annotated[int | None, typer.Option(help="Rounds of hyperparameters, at most. Default: 20.")] = None,
    patience: Annotated[int | None, typer.Option(help="Stop after this many without a gain. Default: 3.")] = None,
    candidates: Annotated[int | None, typer.Option(help="In each such round. Default: 8.")] = None,
    seeds: Annotated[int | None, typer.Option(help="For each candidate. Default: 2.")] = None,
    fresh_seeds: Annotated[int | None, typer.Option(help="On which a round's best must win again. Default: 5.")] = None,
    converged: Annotated[float | None, typer.Option(help="The least success on any seed. Default: 0.95.")] = None,
    workers: Workers = None,
    slurm: Slurm = None,
    sbatch: Sbatch = None,
    env: Variables = None,
    detach: Detach = False,
    as_json: Json = False,
) -> None:
    """Search with Optuna for options and hyperparameters that beat the default, for each task and learner."""
    with reporting(as_json) as results:
        from alula.errors import AlulaError, require_extra

        require_extra("optuna", "tune", "Tuning")
        from alula.train.process import Claim
        from alula.train.search.launchers import Where
        from alula.train.search.sweep import Design
        from alula.train.search.tune import Budget, resume_tuning, tune

        directory, where = destination(out, resume), where_from(workers, slurm, sbatch, env)
        limits: dict[str, float | None] = {
            "rounds": rounds,
            "patience": patience,
            "candidates": candidates,
            "seeds": seeds,
        }
        limits |= {"fresh_seeds": fresh_seeds, "converged": converged}
        given, claim = {key: value for key, value in limits.items() if value is not None}, Claim(expendable=True)
        if resume and (settings or given):
            raise AlulaError("A resumed tuning keeps its settings and its budget. Only its workers can change.")
        if detach:
            results.append(detached("tuning", directory, bool(out or resume)))
        elif resume:
            results.append(describe(resume_tuning(directory, where, claim), directory))
        else:
            design, budget = Design().under(parse_lists(settings)), Budget.parse(given, "Options")
            results.append(describe(tune(design, directory, budget, Where.parse(where, "Options"), claim), directory))
