"""Co-design: search for a vehicle's shape, with a controller trained for each, over task score and power."""

import math
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, Literal, Self

from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from pydantic import Field, model_validator

from alula.errors import AlulaError, CheckFailedError
from alula.files import read_json, require_unused, write, write_json
from alula.schema import Schema, merged
from alula.terminal import progress_bar
from alula.train.process import SUMMARY, Claim
from alula.train.search.campaign import campaign, read_manifest
from alula.train.search.launchers import Where, launcher_for
from alula.train.search.pareto import Candidate, beats, draw, front
from alula.train.search.pool import Pool
from alula.train.search.space import rounded
from alula.train.search.study import History, Study
from alula.train.search.trials import Planner, Trial
from alula.vehicle import Vehicle, vehicle_yaml
from alula.vehicle.sizing import Parts, Shape, sized

Range = tuple[float, float]
_SETTINGS = {"engine": "fused", "checkpoints": 1, "episodes": 1024}
_RANDOM, _FINALISTS = 20, 3
_REFUSALS = 2000  # in a row


class Bounds(Schema):
    arm_m: Range = (0.15, 0.45)
    rotors: tuple[int, int] = (4, 8)
    diameter_m: Range = (0.15, 0.40)
    pitch_m: Range = (0.06, 0.20)
    battery_wh: Range = (30.0, 150.0)

    @model_validator(mode="before")
    @classmethod
    def _fix_single_values(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        return {key: x if isinstance(x, list | tuple) else (x, x) for key, x in values.items()}

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        for key, (low, high) in self:
            if low > high:
                raise ValueError(f"{key} must be [least, most]")
        for end in (0, 1):
            Shape.parse({key: ends[end] for key, ends in self}, "bounds")
        return self

    @property
    def space(self) -> dict[str, BaseDistribution]:
        return {key: FloatDistribution(low, high, log=True) for key, (low, high) in self} | {
            "rotors": IntDistribution(*self.rotors, step=2)
        }


class Brief(Schema):
    bounds: Bounds = Bounds()
    start: Shape = Shape()
    parts: Parts = Parts()
    candidates: Annotated[int, Field(ge=1, le=10_000)] = 100  # that are trained; impossible builds do not count
    at_once: Annotated[int, Field(ge=1, le=4096)] = 10  # in a round, after which the search learns from them
    fresh_seeds: Annotated[int, Field(ge=2, le=100)] = 5


class Manifest(Schema):
    format_version: Literal[1] = 1
    where: Where
    brief: Brief
    trial: Trial  # the starting design's


def codesign(choices: Mapping[str, Any], out: Path, where: Where, claim: Claim | None = None) -> dict[str, Any]:
    """`choices` are those of a `Brief`, and the settings of `alula train`."""
    brief = Brief.parse({key: value for key, value in choices.items() if key in Brief.model_fields}, "Settings")
    settings = merged(_SETTINGS, {key: value for key, value in choices.items() if key not in Brief.model_fields})
    if ours := sorted(settings.keys() & {"vehicle", "motor_lag_s"}):
        raise AlulaError(f"A co-design makes its own vehicles, so {ours[0]}= has no place. Set start.* and parts.*.")
    require_unused(out)
    try:
        vehicle = sized(brief.start, brief.parts, "start")
    except AlulaError as error:
        raise AlulaError(f"The starting design cannot be built. {error} Change start.* or parts.*.") from None
    with TemporaryDirectory() as scratch:
        trial = Planner().trial(settings | {"vehicle": str(_write(Path(scratch), vehicle))})
    manifest = Manifest(where=where, brief=brief, trial=trial)
    return _run(manifest, out, manifest.model_dump(mode="json"), claim)


def resume_codesign(directory: Path, where: Mapping[str, Any] = {}, claim: Claim | None = None) -> dict[str, Any]:
    manifest = read_manifest(Manifest, directory, "codesign")
    if (directory / SUMMARY).exists():
        return read_json(directory / SUMMARY)
    chosen = Where.parse(merged(manifest.where.model_dump(), where), "Options")
    return _run(manifest.model_copy(update={"where": chosen}), directory, None, claim)


def _write(folder: Path, vehicle: Vehicle) -> Path:
    write(path := folder / f"{vehicle.name}.yaml", vehicle_yaml(vehicle))
    return path


def _run(manifest: Manifest, out: Path, new: dict[str, Any] | None, claim: Claim | None) -> dict[str, Any]:
    with campaign("codesign", out, new, launcher_for(manifest.where, [manifest.trial.settings]), claim) as pool:
        search = Search(manifest, pool, History(out / "history.jsonl"))
        start, candidates = search.explore()
        pareto = front(candidates)
        fresh = search.confirm(start, pareto)
        winners = [each for each in fresh[1:] if beats(each, fresh[0])]
        draw(out / "pareto.png", start, candidates, winners[0] if winners else None)
        summary = {
            "trained": len(candidates),
            "impossible": search.impossible,
            "failed": sum(each.error is not None for each in candidates),
            "front": [each.record() for each in pareto],
            "start": fresh[0].record(),
            "finalists": [each.record() for each in fresh[1:]],
            "best": winners[0].record() if winners else None,
        }
        write_json(out / SUMMARY, summary)
    return summary


class Search:
    def __init__(self, manifest: Manifest, pool: Pool, history: History) -> None:
        self.brief, self.trial, self.pool, self.history = manifest.brief, manifest.trial, pool, history
        self.seed, self.impossible = manifest.trial.settings["seed"], 0
        self.study, self._numbers = Study(self.brief.bounds.space, self.seed, objectives=2, random=_RANDOM), count(1)

    def explore(self) -> tuple[Candidate, list[Candidate]]:
        """Every candidate has the same seed, so that they differ by their shape alone."""
        (start,) = self._measure({"start": self.brief.start}, [self.seed])
        if start.error:
            raise CheckFailedError(f"The starting design failed: {start.error}")
        candidates: list[Candidate] = []
        with progress_bar("Candidates", self.brief.candidates) as show:
            while left := self.brief.candidates - len(candidates):
                asked = dict(self._buildable() for _ in range(min(left, self.brief.at_once)))
                measured = self._measure({f"{next(self._numbers):04d}": shape for shape in asked.values()}, [self.seed])
                for number, each in zip(asked, measured, strict=True):
                    self.study.tell(number, None if each.error else list(map(math.log, each.mean)))
                candidates += measured
                show(len(candidates), f"{len(candidates)} trained, {self.impossible} impossible")
        return start, candidates

    def _buildable(self) -> tuple[int, Shape]:
        for _ in range(_REFUSALS):
            ((number, params),) = self.study.ask(1).items()
            shape = Shape.model_validate(rounded(params))
            try:
                sized(shape, self.brief.parts, "candidate")
            except AlulaError as error:
                self.impossible, reason = self.impossible + 1, error
                self.study.discard(number)
                self.history.append({"shape": shape.model_dump(), "impossible": str(error)})
            else:
                return number, shape
        raise AlulaError(f"None of {_REFUSALS:,} shapes within the bounds could be built. The last: {reason}")

    def confirm(self, start: Candidate, pareto: Sequence[Candidate]) -> list[Candidate]:
        """The start, and the front's best rivals to it, on seeds that did not choose them."""

        def worse_ratio(each: Candidate) -> float:
            return max(ours / theirs for ours, theirs in zip(each.mean, start.mean, strict=True))

        chosen = [start, *sorted(pareto, key=worse_ratio)[:_FINALISTS]]
        seeds = range(self.seed + 1, self.seed + 1 + self.brief.fresh_seeds)
        return self._measure({each.name: each.shape for each in chosen}, seeds)

    def _measure(self, shapes: Mapping[str, Shape], seeds: Sequence[int]) -> list[Candidate]:
        places = self.pool.places
        files = {
            name: _write(places.directory / "vehicles", sized(shape, self.brief.parts, name))
            for name, shape in shapes.items()
        }
        outcomes = self.pool.run(
            {
                f"{name}-{seed}": self.trial.model_copy(
                    update={"settings": self.trial.settings | {"vehicle": str(file), "seed": seed}}
                )
                for name, file in files.items()
                for seed in seeds
            }
        )
        found = [
            Candidate.of(name, shape, {f"{name}-{seed}": outcomes[f"{name}-{seed}"] for seed in seeds})
            for name, shape in shapes.items()
        ]
        for each in found:
            self.history.append(each.record())
        return found
