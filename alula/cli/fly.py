from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting
from alula.cli.preflight import KeyFile, SystemId

Yes = Annotated[bool, typer.Option("--yes", help="Arm and take off without asking.")]
Log = Annotated[Path | None, typer.Option(help="A new .tlog file. Default: under flights/.")]


def new_log(log: Path | None) -> Path:
    from alula.errors import AlulaError
    from alula.files import timestamped

    if log and log.exists():
        raise AlulaError(f"{log} already exists, and Alula never overwrites. Choose another --log.")
    return log or timestamped(Path("flights")).with_suffix(".tlog")


def command(
    module: Annotated[Path, typer.Argument(metavar="MODULE", help="A module directory.")],
    link: Annotated[
        str, typer.Option(help="sim for a rehearsal, or as in serial:///dev/ttyACM0, udpin://:14540, radio://0/80/2M.")
    ],
    mode: Annotated[str, typer.Option(help="Where the module runs: onboard or offboard.")] = "onboard",
    step: Annotated[
        str | None, typer.Option(help="shadow, switch or mission. Default: the first that it has not flown.")
    ] = None,
    mission: Annotated[Path | None, typer.Option(help="A .plan or .waypoints file.")] = None,
    trajectory: Annotated[
        str | None, typer.Option(help="square (default), circle, figure_eight or a CSV file.")
    ] = None,
    height: Annotated[float | None, typer.Option(help="Of the take-off, in m. Default: the mission's, or 1.5.")] = None,
    switch: Annotated[
        int | None, typer.Option(help="For the switch step: the transmitter's channel. Default: the space bar.")
    ] = None,
    yes: Yes = False,
    log: Log = None,
    system_id: SystemId = 1,
    key_file: KeyFile = None,
    as_json: Json = False,
) -> None:
    """Check a vehicle, take off, let a module fly it, and land."""
    with reporting(as_json) as results:
        from contextlib import ExitStack

        from alula.field.connect import connect
        from alula.field.job import Job, Options

        chosen = {"mode": mode, "step": step, "mission": mission, "trajectory": trajectory, "height": height}
        job = Job(module, Options.parse(chosen | {"switch": switch, "yes": yes, "rehearsal": link == "sim"}, "Options"))
        log = new_log(log)
        with ExitStack() as stack:
            if job.options.rehearsal:
                from alula.hil.rehearsal import rehearsal

                sim = stack.enter_context(rehearsal(job))
                autopilot = connect(sim, clock=sim.clock, log=log)
            else:
                autopilot = connect(link, system_id=system_id, key_file=key_file, log=log)
            flown = job.fly(stack.enter_context(autopilot), log)
        results.append(Result(flown.describe(), flown.values(), flown.completed))
