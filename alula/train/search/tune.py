"""Tune a learner for a task: the default as the baseline, then its options, then its hyperparameters."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field

from alula.errors import AlulaError, CheckFailedError
from alula.files import read_json, require_unused, write, write_json
from alula.schema import Schema, merged
from alula.terminal import console
from alula.train.process import SUMMARY, Claim
from alula.train.search.campaign import campaign, read_manifest
from alula.train.search.launchers import Where, launcher_for
from alula.train.search.pool import Pool
from alula.train.search.space import hyperparameters, options, rounded
from alula.train.search.study import History, Study
from alula.train.search.sweep import Design, plan
from alula.train.search.trials import Trial
from alula.train.search.verdict import Result
from alula.train.settings import TrainSettings
from alula.train.stored_settings import nested, words

Changes = dict[str, Any]  # to the baseline, by dotted keys


class Budget(Schema):
    rounds: Annotated[int, Field(ge=0, le=1000)] = 20  # of hyperparameters, at most
    patience: Annotated[int, Field(ge=1)] = 3  # such rounds in a row without a gain end it
    candidates: Annotated[int, Field(ge=1, le=1000)] = 8  # a round
    seeds: Annotated[int, Field(ge=1, le=100)] = 2  # for each candidate
    fresh_seeds: Annotated[int, Field(ge=2, le=100)] = 5  # on which a round's best meets the holder
    converged: Annotated[float, Field(ge=0, le=1)] = 0.95  # the least success, on every seed


class Manifest(Schema):
    format_version: Literal[1] = 1
    where: Where
    budget: Budget
    baselines: Annotated[list[Trial], Field(min_length=1)]  # one for each task and learner


def tune(design: Design, out: Path, budget: Budget, where: Where, claim: Claim | None = None) -> dict[str, Any]:
    if others := sorted(design.grid.keys() - {"task", "learner"}):
        raise AlulaError(f"In a tuning only task and learner take lists, and not {others[0]}. Use `alula sweep`.")
    require_unused(out)
    manifest = Manifest(where=where, budget=budget, baselines=[entry.trial for entry in plan(design, where).trials])
    return _run(manifest, out, manifest.model_dump(mode="json"), claim)


def resume_tuning(directory: Path, where: Mapping[str, Any] = {}, claim: Claim | None = None) -> dict[str, Any]:
    manifest = read_manifest(Manifest, directory, "tune")
    if (directory / SUMMARY).exists():
        return read_json(directory / SUMMARY)
    chosen = Where.parse(manifest.where.model_dump() | dict(where), "Options")
    return _run(manifest.model_copy(update={"where": chosen}), directory, None, claim)


def _run(manifest: Manifest, out: Path, new: dict[str, Any] | None, claim: Claim | None) -> dict[str, Any]:
    launcher = launcher_for(manifest.where, [trial.settings for trial in manifest.baselines])
    with campaign("tune", out, new, launcher, claim) as pool:
        history, studies = History(out / "history.jsonl"), []
        for number, baseline in enumerate(manifest.baselines):
            tuning = Tuning(baseline, manifest.budget, pool, history, f"{number}")
            found, preset = tuning.search(), out / f"best-{number}.yaml"
            write(preset, yaml.safe_dump({"learner": found["learner"]} | nested(found["changes"]), sort_keys=False))
            studies.append(found | {"preset": str(preset)})
        write_json(out / SUMMARY, {"studies": studies})
    return {"studies": studies}


class Tuning:
    """The holder is the best configuration so far. Each round's best candidate may challenge it."""

    def __init__(self, baseline: Trial, budget: Budget, pool: Pool, history: History, name: str) -> None:
        self.trial, self.budget, self.pool, self.history, self.name = baseline, budget, pool, history, name
        self.settings = TrainSettings.parse(baseline.settings, "The baseline")
        self.label = {"task": self.settings.task, "learner": self.settings.learner}
        self._trials, self._seeds = count(), count(self.settings.seed)
        self.search_seeds, self.round = self._fresh(budget.seeds), 0
        self.holder: Changes = {}
        self.baseline = self.held = Result()

    def _fresh(self, number: int) -> list[int]:
        return [next(self._seeds) for _ in range(number)]

    def search(self) -> dict[str, Any]:
        (self.baseline,), (runs,) = self._measure([{}], self.search_seeds)
        if self.baseline.error:
            raise CheckFailedError(f"The baseline of {words(self.label)} failed: {self.baseline.error}")
        self.held = self.baseline
        self._record("baseline", {}, self.baseline, runs, self.search_seeds)

        untried = options(self.settings)
        while untried:
            if (winner := self._round("options", [self.holder | option for option in untried])[1]) is None:
                break
            del untried[winner]

        chosen, (space, centre), barren = dict(self.holder), hyperparameters(self.settings), 0
        study = Study(space, self.settings.seed)
        study.know(centre, [math.log(self.held.shortfall_m)])
        for _ in range(self.budget.rounds):
            asked = study.ask(self.budget.candidates)
            results, winner = self._round("hyperparameters", [chosen | rounded(params) for params in asked.values()])
            for number, result in zip(asked, results, strict=True):
                # How far a candidate fell short of converging still guides the sampler.
                barred = result.fault(self.baseline, converged=0)
                study.tell(number, None if barred else [math.log(result.shortfall_m)])
            if (barren := 0 if winner is not None else barren + 1) == self.budget.patience:
                break
        return self._conclusion()

    def _round(self, phase: str, candidates: Sequence[Changes]) -> tuple[list[Result], int | None]:
        """Also gives the place of a new holder among the candidates."""
        self.round += 1
        results, runs = self._measure(candidates, self.search_seeds)
        faults = [result.fault(self.baseline, self.budget.converged) for result in results]
        for changes, result, names, fault in zip(candidates, results, runs, faults, strict=True):
            self._record(phase, changes, result, names, self.search_seeds, fault)
        sound = [index for index, fault in enumerate(faults) if not fault]
        best = min(sound, key=lambda index: results[index].shortfall_m, default=None)
        if best is None or results[best].shortfall_m >= self.held.shortfall_m:
            self._say(f"{phase}: none of {len(candidates)} is better")
            return results, None

        ours, _, fault = self._duel("challenge", candidates[best], self.holder)
        self._say(f"{phase}: {words(candidates[best])}: {fault or f'wins, with {1e3 * ours.shortfall_m:.2f} mm'}")
        if fault:
            return results, None
        self.holder, self.held = candidates[best], results[best]
        return results, best

    def _duel(self, phase: str, challenger: Changes, holder: Changes) -> tuple[Result, Result, str | None]:
        seeds = self._fresh(self.budget.fresh_seeds)
        (ours, theirs), runs = self._measure([challenger, holder], seeds)
        fault = ours.fault(self.baseline, self.budget.converged) or (None if ours.beats(theirs) else "no clear win")
        self._record(f"{phase}: holder", holder, theirs, runs[1], seeds)
        self._record(phase, challenger, ours, runs[0], seeds, fault or "wins")
        return ours, theirs, fault

    def _conclusion(self) -> dict[str, Any]:
        """Seeds that chose the winner would flatter it, so its figures come from others."""
        tuned, baseline = self._duel("report", self.holder, {})[:2] if self.holder else (self.baseline, self.baseline)
        found = {"changes": self.holder, "rounds": self.round, "trials": next(self._trials)}
        return self.label | found | {"baseline": _figures(baseline), "tuned": _figures(tuned)}

    def _measure(self, candidates: Sequence[Changes], seeds: Sequence[int]) -> tuple[list[Result], list[list[str]]]:
        """Each one's result, and the names of its runs."""
        trials: dict[str, Trial] = {}
        runs: list[list[str]] = []
        refusals: dict[int, Result] = {}
        for index, changes in enumerate(candidates):
            try:
                values = TrainSettings.parse(merged(self.trial.settings, nested(changes)), "Settings").model_dump(
                    mode="json"
                )
            except AlulaError as error:
                refusals[index], values = Result(error=str(error)), {}
            runs.append([f"{self.name}-{next(self._trials):04d}" for _ in seeds if values])
            for name, seed in zip(runs[-1], seeds, strict=False):
                trials[name] = self.trial.model_copy(update={"settings": values | {"seed": seed}})
        outcomes = self.pool.run(trials)
        return [
            refusals.get(index) or Result.of([outcomes[x] for x in names]) for index, names in enumerate(runs)
        ], runs

    def _record(
        self,
        phase: str,
        changes: Changes,
        result: Result,
        runs: list[str],
        seeds: list[int],
        verdict: str | None = None,
    ) -> None:
        event = {"round": self.round, "phase": phase, "changes": changes, "seeds": seeds, "runs": runs}
        self.history.append(self.label | event | _figures(result) | {"verdict": verdict})

    def _say(self, text: str) -> None:
        console.print(f"{words(self.label)}, round {self.round}, {text}")


def _figures(result: Result) -> dict[str, Any]:
    return {"shortfall_m": None if result.error else result.shortfall_m} | asdict(result)
