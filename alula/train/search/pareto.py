"""Designs compared by two figures at once: which are on the front, which beats another, and the picture."""

from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogFormatter

from alula.files import atomic
from alula.schema import Schema
from alula.train.search.trials import Outcome
from alula.train.search.verdict import is_clear_gain
from alula.vehicle.sizing import Shape


class Figures(NamedTuple):
    shortfall_m: float
    shaft_power_w: float


class Candidate(Schema):
    name: str
    shape: Shape
    vehicle: str  # its file and its runs, within the directory
    runs: list[str]
    error: str | None
    seeds: list[Figures]

    @staticmethod
    def of(name: str, shape: Shape, outcomes: dict[str, Outcome]) -> "Candidate":
        """`outcomes` are its runs', by name."""
        error, seeds = None, []
        for outcome in outcomes.values():
            if outcome.shortfall_m and (power_w := outcome.summary["measures"].get("shaft_power_w")):
                seeds.append(Figures(outcome.shortfall_m, power_w))
            else:
                error = outcome.error or "No episode succeeded."
        runs = [f"runs/{run}" for run in outcomes]
        return Candidate(name=name, shape=shape, vehicle=f"vehicles/{name}.yaml", runs=runs, error=error, seeds=seeds)

    @property
    def mean(self) -> Figures:
        return Figures._make(map(geometric_mean, zip(*self.seeds, strict=True)))

    def record(self) -> dict[str, object]:
        return self.model_dump(mode="json") | ({} if self.error else self.mean._asdict())


def front(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Those that no other matches in both figures, from the best score to the least power."""
    found: list[Candidate] = []
    for each in sorted((each for each in candidates if not each.error), key=lambda each: each.mean):
        if not found or each.mean.shaft_power_w < found[-1].mean.shaft_power_w:
            found.append(each)
    return found


def beats(ours: Candidate, theirs: Candidate) -> bool:
    """On the same seeds: no worse on average in either figure, and clearly better in one."""
    if ours.error or theirs.error:
        return not ours.error
    pairs = zip(zip(*ours.seeds, strict=True), zip(*theirs.seeds, strict=True), strict=True)
    return all(a <= b for a, b in zip(ours.mean, theirs.mean, strict=True)) and any(is_clear_gain(*x) for x in pairs)


def draw(path: Path, start: Candidate, candidates: Sequence[Candidate], best: Candidate | None) -> None:
    def points(some: Sequence[Candidate]) -> tuple[list[float], list[float]]:
        return [each.mean.shaft_power_w for each in some], [1e3 * each.mean.shortfall_m for each in some]

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes, sound = figure.add_subplot(), [each for each in candidates if not each.error]
    for rotors in sorted({each.shape.rotors for each in sound}):
        alike = [each for each in sound if each.shape.rotors == rotors]
        axes.scatter(*points(alike), s=18, alpha=0.7, label=f"{rotors} rotors")
    axes.step(*points(front(sound)), where="pre", color="black", linewidth=1, label="Pareto front")
    axes.scatter(*points([start]), s=140, marker="*", color="crimson", label="Starting design", zorder=3)
    if chosen := [each for each in sound if best and each.name == best.name]:
        axes.scatter(*points(chosen), s=120, facecolor="none", edgecolor="crimson", label="Beats it on fresh seeds")
    axes.set(xscale="log", yscale="log", xlabel="Mean shaft power (W)", ylabel="Shortfall (mm)")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 1)))
    axes.set_title(f"{len(sound)} designs in simulation, each with its own controller")
    axes.legend()
    with atomic(path) as draft:
        figure.savefig(draft, dpi=110)
