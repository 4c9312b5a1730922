"""Sort runs into panels and curves: by their settings, or as a YAML file says."""

import glob
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from alula.errors import AlulaError
from alula.files import read_yaml
from alula.schema import Schema
from alula.train.run import CONFIG, RECORD

MAX_RUNS = 5000
_NOT_A_BASELINE = ("seed", "task", "render", "wandb")
_NAMED_FIRST = ("learner", "preset", "vehicle")  # they set many other keys

Panels = dict[str, dict[str, list[Path]]]  # title, then a curve's label
_Listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_Texts = Annotated[list[str], _Listed, Field(min_length=1)]


class Spec(Schema):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    panels: Annotated[dict[str, Annotated[dict[str, _Texts], Field(min_length=1)]], Field(min_length=1)]
    metric: _Texts = Field(default=["train/success"])
    x: Literal["steps", "time"] = "steps"
    log: bool = False


def runs_under(folders: Iterable[Path]) -> list[Path]:
    """Each once, however many ways it is named."""
    found: dict[Path, Path] = {}
    for folder in folders:
        runs = list(_walk(folder))
        if not runs:
            fault = "has no run in it" if folder.exists() else "does not exist"
            raise AlulaError(f"{folder} {fault}. Give runs, directories that hold runs, or one YAML file.")
        found |= {run.resolve(): run for run in runs}
        if len(found) > MAX_RUNS:
            raise AlulaError(f"There are more than {MAX_RUNS:,} runs. Name fewer.")
    return list(found.values())


def _walk(folder: Path) -> Iterator[Path]:
    for parent, children, files in os.walk(folder):
        children[:] = [] if RECORD in files else sorted(name for name in children if not name.startswith("."))
        yield from [Path(parent)] * (RECORD in files)


def read_spec(file: Path) -> tuple[Spec, Panels]:
    """Its paths are from the file's own directory, and may have wildcards."""

    def runs(patterns: list[str]) -> list[Path]:
        folders = []
        for pattern in map(os.path.expanduser, patterns):
            matches = (file.parent / name for name in sorted(glob.glob(pattern, root_dir=file.parent)))  # noqa: PTH207
            folders += [match for match in matches if match.is_dir()] or [file.parent / pattern]
        return runs_under(folders)

    spec = Spec.parse(read_yaml(file), file)
    return spec, {title: {label: runs(each) for label, each in curves.items()} for title, curves in spec.panels.items()}


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", f"{value:.10g}" if isinstance(value, float) else str(value)


def _config(run: Path) -> dict[str, str]:
    values = read_yaml(run / CONFIG)
    if not isinstance(values, dict) or "task" not in values:
        raise AlulaError(f"{run / CONFIG} does not hold a run's settings.")
    return dict(_flat(values))


def by_settings(runs: Sequence[Path]) -> Panels:
    """A panel for each task. Runs that differ only by seed make a curve, labelled by the keys that tell it apart."""
    configs = {run: _config(run) for run in runs}
    keys = dict.fromkeys([*_NAMED_FIRST, *(key for config in configs.values() for key in config)])

    def kinds(told_by: list[str]) -> int:
        return len({tuple(map(config.get, ("task", *told_by))) for config in configs.values()})

    telling: list[str] = []
    for key in keys:
        if key.split(".")[0] not in _NOT_A_BASELINE and kinds([*telling, key]) > kinds(telling):
            telling.append(key)

    panels: Panels = defaultdict(lambda: defaultdict(list))
    for run, config in configs.items():
        words = (
            config.get(key, "") if key == "learner" else f"{key}={config.get(key, 'unset')}"
            for key in telling or ["learner"]
        )
        panels[config["task"]][", ".join(words)].append(run)
    return panels
