"""A sweep: every combination of some settings, or each change on its own, ranked by best checkpoint."""

import json
import math
import os
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import fmean, stdev
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from alula.errors import AlulaError
from alula.files import read_yaml, require_unused, write_json
from alula.schema import Schema, merged
from alula.terminal import progress_bar
from alula.train.process import SUMMARY, Claim
from alula.train.search.campaign import campaign, read_manifest
from alula.train.search.launchers import Where, launcher_for
from alula.train.search.pool import Pool
from alula.train.search.trials import Outcome, Planner, Trial
from alula.train.stored_settings import PATH_KEYS, dotted, nested, words

MAX_TRIALS = 10_000
_CHOOSE_LEARNER = {"learner", "preset", "device", "warm_start"}
Values = Annotated[list[Any], Field(min_length=1)]


class Design(Schema):
    """Keys are dotted, as on the command line."""

    settings: dict[str, Any] = Field(default={})
    grid: dict[str, Values] = Field(default={})
    ablate: dict[str, Values] = Field(default={})  # each value alone, beside a baseline with none of them

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, values: Any) -> Any:
        """A file may nest its keys, and leave the brackets off a single value."""
        if not isinstance(values, Mapping):
            return values
        flat = {part: dotted(keys) if isinstance(keys, Mapping) else keys or {} for part, keys in values.items()}
        for part in ("grid", "ablate"):
            if isinstance(flat.get(part), Mapping):
                flat[part] = {key: x if isinstance(x, list) else [x] for key, x in flat[part].items()}
        return flat

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        count = math.prod(map(len, self.grid.values())) * (1 + sum(map(len, self.ablate.values())))
        if count > MAX_TRIALS:
            raise ValueError(f"that makes too many trials; the limit is {MAX_TRIALS:,}")
        for key, values in (*self.grid.items(), *self.ablate.items()):
            if len(set(map(repr, values))) < len(values):
                raise ValueError(f"{key} has a value twice")
        if both := self.grid.keys() & self.ablate.keys():
            raise ValueError(f"{min(both)} is both in the grid and ablated")
        return self

    @staticmethod
    def read(path: Path) -> "Design":
        """Its paths start from its own folder, as an experiment's do."""
        design = Design.parse(read_yaml(path), path)

        def found(key: str, value: Any) -> Any:
            is_path = key in PATH_KEYS and isinstance(value, str) and not value.isidentifier()
            return os.path.normpath(path.parent.resolve() / value) if is_path and not value.startswith("~") else value

        lists = (
            {key: [found(key, x) for x in xs] for key, xs in part.items()} for part in (design.grid, design.ablate)
        )
        settings = {key: found(key, value) for key, value in design.settings.items()}
        return Design(settings=settings, **dict(zip(("grid", "ablate"), lists, strict=True)))

    def under(self, lists: Mapping[str, list[Any]]) -> "Design":
        """With the command line's values in place of its own."""
        parts = {part: {key: x for key, x in keys.items() if key not in lists} for part, keys in self}
        parts["settings"] |= {key: values[0] for key, values in lists.items() if len(values) == 1}
        parts["grid"] |= {key: values for key, values in lists.items() if len(values) > 1}
        return Design.parse(parts, "The sweep")

    def changes(self) -> list[dict[str, Any]]:
        singles = [{}, *({key: value} for key, values in self.ablate.items() for value in values)]
        return [x | dict(zip(self.grid, row, strict=True)) for x in singles for row in product(*self.grid.values())]


class Entry(Schema):
    changes: dict[str, Any]
    trial: Trial


class Manifest(Schema):
    format_version: Literal[1] = 1
    where: Where
    trials: Annotated[list[Entry], Field(min_length=1)]


def plan(design: Design, where: Where) -> Manifest:
    """Every trial is checked before any begins."""
    planner, entries = Planner(), []
    for number, change in enumerate(design.changes()):
        try:
            trial = planner.trial(merged(nested(design.settings), nested(change)), [*design.grid, *design.ablate])
        except AlulaError as error:
            raise AlulaError(f"Trial {number} ({words(change) or 'baseline'}): {error} No trial was begun.") from None
        entries.append(Entry(changes=change, trial=trial))
    # A key such as ppo.clip also chooses its learner, which would spoil the comparison.
    chosen = {(entry.trial.settings["task"], entry.trial.settings["learner"]) for entry in entries}
    if len(chosen) > len(dict(chosen)) and _CHOOSE_LEARNER.isdisjoint([*design.grid, *design.ablate]):
        learners = " and ".join(sorted({learner for _, learner in chosen}))
        raise AlulaError(f"These trials would differ in their learner too: {learners}. Choose one with learner=.")
    return Manifest(where=where, trials=entries)


def sweep(design: Design, out: Path, where: Where | None = None, claim: Claim | None = None) -> dict[str, Any]:
    require_unused(out)
    manifest = plan(design, where or Where())
    return _run(manifest, out, manifest.model_dump(mode="json"), claim)


def resume_sweep(directory: Path, where: Mapping[str, Any] = {}, claim: Claim | None = None) -> dict[str, Any]:
    """Stopped trials go on, and failed ones get another try. `where` changes the stored choice of workers."""
    manifest = read_manifest(Manifest, directory, "sweep")
    chosen = Where.parse(manifest.where.model_dump() | dict(where), "Options")
    return _run(manifest.model_copy(update={"where": chosen}), directory, None, claim)


def stored_trial(directory: Path, number: int) -> Trial:
    entries = read_manifest(Manifest, directory, "sweep").trials
    if not 0 <= number < len(entries):
        raise AlulaError(f"{directory} has trials 0 to {len(entries) - 1}, and no trial {number}.")
    return entries[number].trial


def _run(manifest: Manifest, out: Path, new: dict[str, Any] | None, claim: Claim | None) -> dict[str, Any]:
    launcher = launcher_for(manifest.where, [entry.trial.settings for entry in manifest.trials])
    names = [f"{number:04d}" for number in range(len(manifest.trials))]
    with campaign("sweep", out, new, launcher, claim) as pool:
        for name, entry in zip(names, manifest.trials, strict=True):
            pool.submit(name, entry.trial, retry=True)
        outcomes = _collect(pool, len(names))
        rows = [_row(out, name, entry, outcomes[name]) for name, entry in zip(names, manifest.trials, strict=True)]
        summary = _ranked(rows) | {"rescored": any(entry.trial.yardstick for entry in manifest.trials)}
        write_json(out / SUMMARY, summary)
    return summary


def _collect(pool: Pool, count: int) -> dict[str, Outcome]:
    outcomes, failed = {}, 0
    with progress_bar("Trials", count) as show:
        for name, outcome in pool.outcomes():
            outcomes[name], failed = outcome, failed + bool(outcome.error)
            show(len(outcomes), f"{len(outcomes)} of {count}" + f", {failed} failed" * bool(failed))
    return outcomes


def _row(out: Path, name: str, entry: Entry, outcome: Outcome) -> dict[str, Any]:
    task, run = entry.trial.settings["task"], str(out / "runs" / name)
    row = {"trial": int(name), "changes": entry.changes, "task": task, "run": run}
    if outcome.error:
        return row | {"error": outcome.error, "log": str(out / "trials" / f"{name}.log")}
    return row | {"shortfall_m": outcome.shortfall_m} | outcome.summary


def _ranked(rows: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Within each task, since the scores of two tasks do not compare. A group is the seeds of one configuration."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for row in rows:
        groups.setdefault(json.dumps({key: x for key, x in row["changes"].items() if key != "seed"}), []).append(row)
    means = []
    for changes, members in groups.items():
        if sound := [row for row in members if "error" not in row]:
            keys = ("shortfall_m", "success", "final_error_m", "learn_s")
            spread = stdev(row["shortfall_m"] for row in sound) if len(sound) > 1 else None
            means.append(
                {"changes": json.loads(changes), "task": sound[0]["task"], "failed": len(members) - len(sound)}
                | {key: fmean(row[key] for row in sound) for key in keys}
                | {"shortfall_std_m": spread, "trials": [row["trial"] for row in sound]}
            )
    return {
        "ranking": sorted((row for row in rows if "error" not in row), key=lambda x: (x["task"], x["shortfall_m"])),
        # The mean of the seeds that survived would flatter a configuration.
        "groups": sorted(means, key=lambda x: (x["task"], bool(x["failed"]), x["shortfall_m"])),
        "failed": [row for row in rows if "error" in row],
    }
