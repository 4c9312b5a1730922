"""Find a vehicle by name or by file, and write one out."""

from pathlib import Path

import yaml

from alula.errors import AlulaError, suggest
from alula.files import read_yaml
from alula.vehicle.description import Vehicle

_BUILTIN = Path(__file__).with_name("builtin")


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _BUILTIN.glob("*.yaml"))


def load_vehicle(name_or_file: str | Path) -> Vehicle:
    name = str(name_or_file)
    path = _BUILTIN / f"{name.lower()}.yaml" if name.lower() in builtin_names() else Path(name).expanduser()
    if not path.exists():
        raise AlulaError(
            f"'{name}' is neither a built-in vehicle nor a file. {suggest(name, builtin_names())} "
            "To start a file of your own: alula vehicle show crazyflie --yaml > mine.yaml"
        )
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise AlulaError(f"{path} is not a vehicle file. See what one holds with: alula vehicle show crazyflie --yaml")
    return Vehicle.parse(values, f"Vehicle {name}")


def vehicle_yaml(vehicle: Vehicle) -> str:
    class Dumper(yaml.SafeDumper):
        """Lists of numbers stay on one line."""

    def represent_list(dumper: yaml.SafeDumper, items: list[object]) -> yaml.Node:
        numeric = all(isinstance(item, float) for item in items)
        return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=numeric)

    Dumper.add_representer(list, represent_list)
    return yaml.dump(vehicle.model_dump(mode="json"), Dumper=Dumper, sort_keys=False, allow_unicode=True, width=110)
