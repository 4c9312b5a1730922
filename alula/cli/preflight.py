from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting

LinkUrl = Annotated[
    str, typer.Option("--link", help="As in serial:///dev/ttyACM0:921600, udpin://:14540 or radio://0/80/2M.")
]
SystemId = Annotated[int, typer.Option(help="The vehicle's MAVLink system id. All others are ignored.")]
KeyFile = Annotated[Path | None, typer.Option(help="A file with the MAVLink signing key, in hex, or its passphrase.")]


def command(
    module: Annotated[Path, typer.Argument(help="The module that is to fly.")],
    link: LinkUrl,
    mode: Annotated[str, typer.Option(help="Where the module runs: onboard or offboard.")] = "onboard",
    mission: Annotated[
        Path | None, typer.Option(help="A .plan or .waypoints file, to check against the fence.")
    ] = None,
    shadow: Annotated[bool, typer.Option("--shadow", help="Expect the adapter on board in shadow mode.")] = False,
    props_off: Annotated[
        bool, typer.Option("--props-off", help="Instead, check the motors' order and the axes, with your help.")
    ] = False,
    system_id: SystemId = 1,
    key_file: KeyFile = None,
    as_json: Json = False,
) -> None:
    """Check that a vehicle is fit to fly a module. It arms nothing and changes no parameter."""
    with reporting(as_json) as results:
        from functools import partial

        from alula.errors import AlulaError, suggest
        from alula.field import props_off as guided
        from alula.field.autopilot import Where
        from alula.field.connect import connect
        from alula.field.mission import read_mission
        from alula.field.preflight import flown_module, preflight
        from alula.field.questions import ask, say

        if mode.lower() not in list(Where):
            raise AlulaError(f"There is no --mode '{mode}'. {suggest(mode, list(Where))}")
        where, plan = Where(mode.lower()), read_mission(mission) if mission else None
        flown_module(module, where)
        with connect(link, system_id=system_id, key_file=key_file) as autopilot:
            if props_off:
                found = guided.props_off(autopilot, module, partial(ask, autopilot), say)
            else:
                found = preflight(autopilot, module, where, plan, shadow=shadow)
        results.append(Result(found.text(), found.values(), found.passed))
