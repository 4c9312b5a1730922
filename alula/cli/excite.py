from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting
from alula.cli.fly import Log, Yes, new_log
from alula.cli.preflight import KeyFile, LinkUrl, SystemId


def command(
    vehicle: Annotated[str, typer.Argument(metavar="NAME|FILE", help="The vehicle, as well as it is known.")],
    link: LinkUrl,
    height: Annotated[float | None, typer.Option(help="In m. Default: 3, or 1.5 below 250 g.")] = None,
    reach: Annotated[float | None, typer.Option(help="To each side, in m. Default: 3, or 0.8 below 250 g.")] = None,
    yes: Yes = False,
    log: Log = None,
    system_id: SystemId = 1,
    key_file: KeyFile = None,
    as_json: Json = False,
) -> None:
    """Fly sweeps on the stock controller, with no module, for a log that `alula identify` can use."""
    with reporting(as_json) as results:
        from alula.field.connect import connect
        from alula.field.excitation import Excitation

        job, log = Excitation(vehicle, height, reach, yes=yes), new_log(log)
        with connect(link, system_id=system_id, key_file=key_file, log=log) as autopilot:
            flown = job.fly(autopilot, log)
        results.append(Result(flown.describe(), flown.values(), flown.completed))
