from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting
from alula.cli.preflight import KeyFile, LinkUrl, SystemId

app = typer.Typer(help="Look at a mission file, or store it in an autopilot.", no_args_is_help=True)

File = Annotated[Path, typer.Argument(help="A QGroundControl .plan, or a .waypoints file.")]


@app.command()
def show(file: File, as_json: Json = False) -> None:
    """List the waypoints as they would be flown, and name each item that would not be."""
    with reporting(as_json) as results:
        from alula.field.mission import read_mission
        from alula.field.mission_summary import summary

        results.append(Result(*summary(read_mission(file))))


@app.command()
def upload(file: File, link: LinkUrl, system_id: SystemId = 1, key_file: KeyFile = None, as_json: Json = False) -> None:
    """Replace the autopilot's own mission, and its fence if the file has one. `alula fly` does not need this."""
    with reporting(as_json) as results:
        from alula.field.connect import connect_mavlink
        from alula.field.mission_files import read_mission_file
        from alula.field.mission_upload import upload_mission

        mission = read_mission_file(file)
        with connect_mavlink(link, system_id=system_id, key_file=key_file) as autopilot:
            upload_mission(autopilot, mission)
        items, zones = len(mission.items), len(mission.fence.zones)
        results.append(Result(f"Stored {items} items and {zones} fence zones.", {"items": items, "zones": zones}))
