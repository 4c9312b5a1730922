"""Presets: named bundles of settings. Each is a YAML file, here or of the user's, whose first line describes it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from alula.errors import AlulaError, suggest
from alula.files import yaml_names

_BUILT_IN = Path(__file__).parent
_MAX_PRESETS = 64


def built_in_presets() -> dict[str, str]:
    """Each name, and what it is for."""
    return {name: path_of(name).read_text().splitlines()[0].removeprefix("# ") for name in yaml_names(_BUILT_IN)}


def named_presets(settings: Mapping[str, Any], within: Path = Path()) -> list[str]:
    """Built-in names and absolute paths, from `preset: a+b` or a list. A relative path starts at `within`."""
    value = settings.get("preset") or ()
    if isinstance(value, str | Path):
        value = [value] if os.path.isfile(within / value) else str(value).split("+")  # noqa: PTH113  # never raises
    if not isinstance(value, list | tuple) or len(value) > _MAX_PRESETS:
        raise AlulaError(f"preset must be up to {_MAX_PRESETS} names or files, as in preset=flyby+mine.yaml.")
    return [_found(str(name).strip(), within) for name in value]


def _found(name: str, within: Path) -> str:
    names, path = yaml_names(_BUILT_IN), within / os.path.expanduser(name)  # noqa: PTH111  # never raises
    if name.lower() in names:
        return name.lower()
    if not os.path.isfile(path):  # noqa: PTH113
        advice = "Join presets with +." if "," in name else suggest(name, names)
        raise AlulaError(f"There is no preset '{name}', by name or on disk. {advice}")
    return str(path.resolve())


def path_of(preset: str) -> Path:
    return Path(preset) if Path(preset).is_absolute() else _BUILT_IN / f"{preset}.yaml"
