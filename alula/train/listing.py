"""All that `alula train` can be asked for, as plain data. This imports no torch."""

from typing import Any

from alula.control.track_files import builtin_tracks
from alula.sim.presets import built_in_presets
from alula.sim.registry import task_names
from alula.train import catalogue
from alula.train.catalogue import CUSTOM, LEARNERS, OPTIONS
from alula.train.settings import resolve_training
from alula.vehicle.library import builtin_names


def _option(key: str) -> dict[str, Any]:
    def honours(name: str) -> bool:
        return key in LEARNERS[name].options or f"{name}.{key}" in LEARNERS[name].options

    return {"description": OPTIONS[key], "learners": [name for name in LEARNERS if name != CUSTOM and honours(name)]}


def settings_listing() -> dict[str, Any]:
    """Every key, with its value in a default run."""
    from alula.train.stored_settings import dotted  # it brings ONNX, which the rest does without

    return dotted(resolve_training({})[0].model_dump(mode="json"))


def listing() -> dict[str, Any]:
    return {
        "tasks": task_names(),
        "vehicles": builtin_names(),
        "tracks": builtin_tracks(),
        "learners": {"FILE.py:CLASS" if name == CUSTOM else name: x.description for name, x in LEARNERS.items()},
        "presets": built_in_presets(),
        "options": {key if "." in key else f"<learner>.{key}": _option(key) for key in OPTIONS},
        "metrics": {
            "episodes": catalogue.EPISODE_METRICS,
            "checkpoints": catalogue.CHECKPOINT_METRICS,
            "curricula": catalogue.CURRICULUM_METRICS,
            **{name: entry.metrics for name, entry in LEARNERS.items() if entry.metrics},
        },
    }
