from pathlib import Path
from typing import Annotated

import typer

from alula.cli.common import Json, Result, reporting

app = typer.Typer(help="Import and inspect vehicle descriptions.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def show(
    name: Annotated[
        str, typer.Argument(metavar="NAME|FILE", help="A built-in vehicle, or any file that import reads.")
    ],
    as_yaml: Annotated[bool, typer.Option("--yaml", help="Print a vehicle file to start your own from.")] = False,
    as_json: Json = False,
) -> None:
    """Check a vehicle and summarise it."""
    with reporting(as_json) as results:
        from alula.errors import AlulaError
        from alula.vehicle import Submersible, load_craft, load_draft, vehicle_from, vehicle_yaml
        from alula.vehicle.library import FOREIGN_SUFFIXES, is_submersible, read_vehicle_file
        from alula.vehicle.summary import submersible_summary, summary, survey

        if Path(name).suffix.lower() in FOREIGN_SUFFIXES:
            from alula.vehicle.importers.merging import import_vehicle

            draft = import_vehicle([Path(name)])
        elif is_submersible(read_vehicle_file(name)[0]):
            craft = load_craft(name)
            assert isinstance(craft, Submersible)
            text = vehicle_yaml(craft).rstrip() if as_yaml else submersible_summary(craft)
            results.append(Result(text, craft.model_dump(mode="json") | {"missing": []}))
            return
        else:
            draft = load_draft(name)
        found = survey(draft)
        if not (found["missing"] or found["authority_rad_s2"]):
            raise AlulaError(f"Vehicle {name} cannot fly. {' '.join(found['impossible'])}")
        whole = not (found["missing"] or found["unresolved"])
        text = vehicle_yaml(vehicle_from(draft, name) if whole else draft).rstrip() if as_yaml else summary(found)
        results.append(Result(text, found))


@app.command("import")
def import_files(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="URDF, SDF, MJCF, USD, PX4 or ArduPilot parameters, or a vehicle."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.yaml", help="The vehicle file to write.")],
    as_json: Json = False,
) -> None:
    """Make a vehicle file from the files that you have. Later ones take precedence."""
    with reporting(as_json) as results:
        from alula.vehicle.importers.merging import import_vehicle
        from alula.vehicle.summary import summary, survey

        found = survey(import_vehicle(files, out))
        ready = not any(found[key] for key in ("missing", "impossible", "unresolved", "doubts"))
        then = (
            f"Next: alula demo vehicle={out}"
            if ready
            else "Before training, complete it by hand or with `alula identify`."
        )
        results.append(Result(f"{summary(found)}\nWrote {out}. {then}", found | {"file": str(out)}))


@app.command("list")
def list_builtin(as_json: Json = False) -> None:
    """Name the built-in vehicles."""
    with reporting(as_json) as results:
        from alula.vehicle import builtin_names

        names = builtin_names(submersibles=True)
        results.append(Result("\n".join(names), {"vehicles": names}))
