import json
from enum import StrEnum
from typing import Annotated, Any

import typer

from alula.cli.common import Json, Result, reporting


class Topic(StrEnum):
    TASKS = "tasks"
    VEHICLES = "vehicles"
    TRACKS = "tracks"
    LEARNERS = "learners"
    PRESETS = "presets"
    OPTIONS = "options"
    METRICS = "metrics"
    SETTINGS = "settings"


def _lines(entries: list[str] | dict[str, Any]) -> list[str]:
    if isinstance(entries, list):
        return [", ".join(entries)]
    width, lines = max(map(len, entries)), []
    for name, value in entries.items():
        if isinstance(value, dict) and "learners" in value:
            value = f"{value['description']} ({', '.join(value['learners'])})"
        elif not isinstance(value, str | tuple):
            value = json.dumps(value, separators=(",", ":"))  # as it is typed
        parts = value if isinstance(value, tuple) else [value]
        lines += [f"{'' if index else name:<{width}}  {part}" for index, part in enumerate(parts)]
    return lines


def command(
    topic: Annotated[Topic | None, typer.Argument(case_sensitive=False, help="Default: all but settings.")] = None,
    as_json: Json = False,
) -> None:
    """Show the tasks, vehicles, learners, presets, options and metric keys, or every setting."""
    with reporting(as_json) as results:
        from alula.train.listing import listing, settings_listing

        everything = {"settings": settings_listing()} if topic is Topic.SETTINGS else listing()
        values = {name: entries for name, entries in everything.items() if topic in (None, name)}
        blocks = ("\n  ".join([name.capitalize(), *_lines(entries)]) for name, entries in values.items())
        results.append(Result("\n\n".join(blocks), values))
