"""Find a vehicle by name or by file, and write one out."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from alula.errors import AlulaError
from alula.files import built_in_or_file, read_yaml, write, yaml_names
from alula.vehicle.description import Vehicle
from alula.vehicle.draft import NEEDED, Draft, parse_draft, vehicle_from
from alula.vehicle.submersible import Submersible

_BUILTIN = Path(__file__).with_name("builtin")
FOREIGN_SUFFIXES = [
    ".urdf",
    ".xacro",
    ".sdf",
    ".xml",
    ".mjcf",
    ".usd",
    ".usda",
    ".usdc",
    ".usdz",
    ".param",
    ".params",
    ".parm",
]
_REMARKS = {key.rpartition(".")[2]: f"missing: {what}" for key, what in NEEDED.items()} | {
    "idle": "the least fraction of full thrust commanded in flight; null lets Alula choose",
    "arm_m": "from the centre to the farthest rotor; give it, and every missing pos_b follows",
}


Craft = Vehicle | Submersible


def builtin_names(submersibles: bool = False) -> list[str]:
    """Of the multirotors, or of all."""
    return [name for name in yaml_names(_BUILTIN) if submersibles or not is_submersible(read_vehicle_file(name)[0])]


def is_submersible(values: Mapping[str, Any]) -> bool:
    return bool(values.keys() & {"kind", "thrusters"})


def load_craft(name_or_file: str | Path) -> Craft:
    values, _ = read_vehicle_file(name_or_file)
    return (
        Submersible.parse(values, f"Vehicle {name_or_file}") if is_submersible(values) else load_vehicle(name_or_file)
    )


def load_draft(name_or_file: str | Path) -> Draft:
    """A multirotor that need not be complete."""
    values, path = read_vehicle_file(name_or_file)
    if is_submersible(values):
        raise AlulaError(f"{name_or_file} is a submersible, and this needs a multirotor.")
    return parse_draft(values, path.stem, f"Vehicle {name_or_file}")


def read_vehicle_file(name_or_file: str | Path) -> tuple[dict[str, Any], Path]:
    name = str(name_or_file)
    path = built_in_or_file(name, _BUILTIN, "vehicle", "alula vehicle show crazyflie --yaml")
    if path.suffix.lower() in FOREIGN_SUFFIXES:
        raise AlulaError(f"{path} is not a vehicle file yet. Make one: alula vehicle import {path} --out mine.yaml")
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise AlulaError(f"{path} is not a vehicle file. See what one holds with: alula vehicle show crazyflie --yaml")
    return values, path


def load_vehicle(name_or_file: str | Path) -> Vehicle:
    return vehicle_from(load_draft(name_or_file), f"Vehicle {name_or_file}")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True  # an edit to one value must not change another


def _represent_list(dumper: yaml.SafeDumper, items: list[object]) -> yaml.Node:
    """Lists of numbers stay on one line."""
    numeric = all(isinstance(item, float | int | None) for item in items)
    return dumper.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=numeric)


_Dumper.add_representer(list, _represent_list)
_Dumper.add_representer(tuple, lambda dumper, items: _represent_list(dumper, list(items)))
_Dumper.add_multi_representer(float, lambda dumper, value: dumper.represent_float(float(value)))  # NumPy's


def vehicle_yaml(vehicle: Craft | Draft) -> str:
    values = vehicle.model_dump(mode="json") if isinstance(vehicle, Craft) else vehicle
    text = yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
    unknown = re.compile(rf"^[ -]*({'|'.join(_REMARKS)}): (null|\[.*null.*\])$", re.MULTILINE)
    return unknown.sub(lambda line: f"{line[0]}  # {_REMARKS[line[1]]}", text)


def require_new(path: Path) -> None:
    """Refuse, before any work is done, a name that a vehicle file cannot take."""
    if path.exists():
        raise AlulaError(f"{path} already exists, and Alula never overwrites. Choose another --out, or remove it.")
    if path.suffix.lower() in FOREIGN_SUFFIXES:
        raise AlulaError(f"A vehicle file is YAML, so {path.name} would mislead. End its name in .yaml.")


def write_vehicle(path: Path, vehicle: Vehicle | Draft) -> None:
    require_new(path)
    write(path, vehicle_yaml(vehicle))
