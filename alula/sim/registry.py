"""Find a task by its name or its path, and combine a vehicle, a task and the user's words into settings."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from alula.errors import AlulaError, suggest
from alula.files import read_yaml
from alula.schema import merged
from alula.sim.presets import named_presets, path_of
from alula.sim.settings import EnvSettings
from alula.sim.task_code import TaskCode, import_entry_point, import_script
from alula.vehicle import Craft, Submersible, Vehicle, load_craft

_BUILT_IN = {
    "goto": "alula.sim.goto:GoTo",
    "goto_plain": "alula.sim.goto:GoToPlain",
    "track": "alula.sim.tracking:Tracking",
    "race": "alula.sim.race:Race",
    "station_keeping": "alula.sim.underwater.station_keeping:StationKeeping",
}
_DEFAULT_TASKS = {Vehicle: "goto", Submersible: "station_keeping"}
_ENTRY_POINTS = "alula.tasks"
_CONFIGS, _SCRIPTS = ("config.yaml", "config.yml"), ("task.py",)
_ROTOR_KEYS = {"observation", "actions", "ground_starts", "motor_lag_s"}
_MAX_STAGES = 64

Settings = TypeVar("Settings", bound=EnvSettings)


@dataclass(frozen=True)
class Experiment:
    name: str
    found_by: str  # the value of `task` that finds it from any directory
    code: TaskCode
    configs: dict[Path, dict[str, Any]] = field(default_factory=dict)  # each after the one that it extends


def task_names() -> list[str]:
    """Built in, or installed by another package."""
    return sorted({*_BUILT_IN, *entry_points(group=_ENTRY_POINTS).names})


def find_experiment(task: str, within: Path = Path(), extended_by: tuple[Path, ...] = ()) -> Experiment:
    """A built-in task, an entry point, or a path that is relative to `within`."""
    path, installed = within / os.path.expanduser(task), entry_points(group=_ENTRY_POINTS)  # noqa: PTH111  # never raises
    if task.lower() in _BUILT_IN and task not in installed.names and not path.exists():
        task = task.lower()
    if task not in _BUILT_IN and task not in installed.names:
        if not (task and os.path.exists(path)):  # noqa: PTH110  # nor does this
            names, where = task_names(), "".join(f"{at}: " for at in extended_by[-1:])
            raise AlulaError(f"{where}There is no task '{task}', by name or on disk. {suggest(task, names)}")
        return _on_disk(path.resolve(), extended_by)
    if path.is_dir() and _named(path, _SCRIPTS):
        raise AlulaError(f"'{task}' is both a task's name and a folder with a task.py. Write ./{task}, or rename it.")
    if task in _BUILT_IN:
        return Experiment(task, task, TaskCode(resolve_name(_BUILT_IN[task])))
    entries = {entry.value: entry for entry in installed.select(name=task)}
    if len(entries) > 1:
        raise AlulaError(f"The task '{task}' is installed twice, as {' and '.join(entries)}. Uninstall one.")
    return Experiment(task, task, import_entry_point(*entries.values()))


def _named(folder: Path, names: tuple[str, ...]) -> Path | None:
    found = sorted(path for path in folder.iterdir() if path.name.lower() in names)
    if len(found) > 1:
        raise AlulaError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one.")
    return found[0] if found else None


def _on_disk(path: Path, extended_by: tuple[Path, ...]) -> Experiment:
    path = path.parent if path.name.lower() in (*_CONFIGS, *_SCRIPTS) else path
    config_file, script = (None, path) if path.suffix == ".py" else (path, None)
    if path.is_dir():
        config_file, script = _named(path, _CONFIGS), _named(path, _SCRIPTS)
        if not (config_file or script):
            raise AlulaError(f"{path} is not an experiment: it has neither a config.yaml nor a task.py.")
    name = path.name if path.is_dir() else path.stem
    if not config_file:
        return Experiment(name, str(path), import_script(script or path))
    if config_file in extended_by or len(extended_by) > _MAX_STAGES:
        raise AlulaError(f"{config_file} extends itself, or over {_MAX_STAGES} others. Check each 'task' on the way.")

    config, folder = read_config(config_file), config_file.parent
    extends = config.pop("task", None)
    if extends is None and not path.is_dir() and _named(folder, _SCRIPTS):
        extends = "."
    if script and extends and (folder / extends).resolve() in (folder, script):
        extends = None
    base = find_experiment(extends, folder, (*extended_by, config_file)) if extends else None
    code = import_script(script) if script else base.code if base else TaskCode(resolve_name(_BUILT_IN["goto"]))
    return Experiment(name, str(path), code, (base.configs if base else {}) | {config_file: config})


def _require_known(settings: Mapping[str, Any], place: Callable[[str], str]) -> None:
    """An environment ignores the learner's settings, but a misspelt one is still a mistake."""
    known = list(resolve_name("alula.train.settings:TrainSettings").model_fields)
    for key in settings:
        if key not in known:
            raise AlulaError(f"{place(key)}: unknown key '{key}'. {suggest(str(key), known)}")


def read_config(path: Path) -> dict[str, Any]:
    config = read_yaml(path)
    if not isinstance(config, dict | None):
        raise AlulaError(f"{path} must hold the settings of `alula train`, as in 'vehicle: x500'.")
    config = config or {}
    _require_known(config, lambda _: str(path))
    for key, value in config.items():
        if key == "task" and not isinstance(value, str):
            raise AlulaError(f"{path}: task must be a name or a path, in quotes if it looks like something else.")
        if key in ("vehicle", "track", "start_from") and isinstance(value, str):
            beside = path.parent / os.path.expanduser(value)  # noqa: PTH111
            if key == "start_from" or not value.isidentifier() or beside.is_file():
                config[key] = os.path.normpath(beside)
        if key == "learner" and isinstance(value, str) and value.rpartition(":")[0].endswith(".py"):
            config[key] = os.path.normpath(path.parent / os.path.expanduser(value))  # noqa: PTH111
    return config | ({"preset": named_presets(config, path.parent)} if "preset" in config else {})


def read_preset(name: str) -> dict[str, Any]:
    values = read_config(path_of(name))
    for key in values.keys() & {"task", "preset"}:
        raise AlulaError(f"The preset {name} sets '{key}', which a preset cannot. Give that beside it.")
    return values


def _with_presets(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Each layer lies over the presets that it names, and those over the layers before."""
    values: dict[str, Any] = {}
    names: list[str] = []
    for layer in layers:
        names += (named := named_presets(layer))
        values = merged(values, *map(read_preset, named), layer)
    return values | {"preset": list(dict.fromkeys(names))}


def task_sources(task: str) -> dict[str, bytes]:
    """The user's files that make up a task, by their paths below the folder that holds them all."""
    experiment = find_experiment(task)
    files = {**experiment.code.sources, **{path: path.read_bytes() for path in experiment.configs}}
    root = os.path.commonpath([path.parent for path in files]) if files else ""
    return {path.relative_to(root).as_posix(): content for path, content in files.items()}


def with_configs(choices: Mapping[str, Any]) -> dict[str, Any]:
    """All that the user has stated: these words, over the config files of the task that they name, with presets."""
    return _with_presets(*_chosen(choices).configs.values(), choices)


def _chosen(choices: Mapping[str, Any]) -> Experiment:
    if "task" in choices or "vehicle" not in choices:
        return find_experiment(str(choices.get("task", _DEFAULT_TASKS[Vehicle])))
    return find_experiment(_DEFAULT_TASKS[type(load_craft(str(choices["vehicle"])))])


def resolve(kind: type[Settings], choices: Mapping[str, Any]) -> tuple[Settings, Craft]:
    """Defaults, then the vehicle's world, the task's settings, presets and config files, and the user's words."""
    experiment, stated = _chosen(choices), with_configs(choices)
    code = experiment.code
    name = str(stated.get("vehicle", code.kind.default_vehicle))
    vehicle = load_craft(name)
    if not isinstance(vehicle, code.kind.vehicle_type):
        raise AlulaError(
            f"The task '{experiment.name}' is for vehicles like {code.kind.default_vehicle}, which {name} is not. "
            f"Try task={_DEFAULT_TASKS[type(vehicle)]}."
        )
    with code.blamed():
        own = code.kind.defaults(vehicle, stated)
    if code.wrote("defaults"):
        if not isinstance(own, dict):
            raise AlulaError(f"{code.place('defaults')}: defaults must return a dict of settings.")
        _require_known(own, partial(code.place, "defaults"))
    # An environment has no use for the learner's settings.
    values = {key: value for key, value in merged(own, stated).items() if key in kind.model_fields or key in choices}
    settings = kind.parse(
        merged({"world": dict(vehicle.default_world)}, values, {"task": experiment.found_by, "vehicle": name}),
        "Settings" + "".join(f", with {path}" for path in reversed(experiment.configs)),
    )
    if not isinstance(vehicle, Vehicle):
        for key in _ROTOR_KEYS & stated.keys():
            if getattr(settings, key) != kind.model_fields[key].default:
                raise AlulaError(f"{key} is a setting for multirotors, which {name} is not.")
    elif settings.motor_lag_s:
        lags = {"lag_up_s": settings.motor_lag_s, "lag_down_s": settings.motor_lag_s}
        vehicle = vehicle.model_copy(update={"propulsion": vehicle.propulsion.model_copy(update=lags)})
    return settings, vehicle
