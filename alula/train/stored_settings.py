"""The settings with which a run is resumed."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from alula.errors import AlulaError
from alula.files import read_yaml
from alula.schema import merged
from alula.train.run import CONFIG
from alula.train.settings import TrainSettings, resolve_training

PATH_KEYS = ("task", "vehicle", "track", "start_from")
_FREE = ("render", "wandb")  # these do not touch what is learned


def dotted(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings, under the keys of the command line."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    layers = []
    for key, value in flat.items():
        for part in reversed(key.split(".")):
            value = {part: value}
        layers.append(value)
    return merged(*layers)


def words(settings: Mapping[str, Any]) -> str:
    """As they are typed."""
    texts = {
        key: x if isinstance(x, str) else json.dumps(x, separators=(",", ":")) for key, x in dotted(settings).items()
    }
    return " ".join(f"{key}={text}" for key, text in texts.items())


def stored_settings(run: Path, choices: Mapping[str, Any]) -> TrainSettings:
    """The run's own. `choices` may repeat some of them, or the command that began it, but not change them."""
    values = read_yaml(run / CONFIG)
    stored = TrainSettings.parse(values, run / CONFIG)
    if stored.imports_learner and "learner" not in choices:
        raise AlulaError(f"{run} was trained by code of your own. To run it again, add learner={stored.learner}")

    def changes(settings: TrainSettings) -> str:
        old, new = (dotted(each.model_dump(mode="json", exclude=set(_FREE))) for each in (stored, settings))
        return words({key: old.get(key) for key in new if new[key] != old.get(key)})

    settings = TrainSettings.parse(merged(values, choices), "Settings")
    # A path, for one, is stored in another form than it is typed.
    if (found := changes(settings)) and changes(resolve_training(choices)[0]):
        raise AlulaError(
            f"{run} was begun with {found}, and a resume cannot change that. "
            f"To build on it with other settings: start_from={run}"
        )
    return stored.model_copy(update={key: getattr(settings, key) for key in _FREE})
