"""Learning curves: the mean and the standard deviation over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from alula.errors import AlulaError, suggest
from alula.pictures.baselines import Panels, Spec, by_settings, read_spec, runs_under
from alula.pictures.outputs import Output
from alula.schema import Schema
from alula.terminal import console
from alula.train.run import Run

Array = NDArray[np.float64]

_X_AXES = {"steps": ("step", "policy steps"), "time": ("learn_s", "learning time (s)")}
_POINTS = 120
_MOST_PANELS, _MOST_CURVES, _COLUMNS = 24, 40, 3
_STYLE: Any = {
    "text.parse_math": False,  # labels are the user's text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e6e9ef",
    "font.size": 10,
}


@dataclass(frozen=True)
class Curve:
    x: Array
    mean: Array
    std: Array  # of the sample; zero for one run
    runs: int


class Ending(Schema):
    panel: str
    label: str
    metric: str
    runs: int
    x: float
    mean: float
    std: float


class Plot(Schema):
    plot: str
    curves: list[Ending]


def over_seeds(series: Sequence[tuple[Array, Array]]) -> Curve:
    """Over the stretch that every run covers, so that each point is a mean of them all."""
    series = [_thinned(x, y) for x, y in series]
    first, last = max(x[0] for x, _ in series), min(x[-1] for x, _ in series)
    grid = np.unique(np.concatenate([x for x, _ in series]).clip(min(first, last), last))
    grid = grid if len(grid) <= _POINTS else np.linspace(grid[0], last, _POINTS)
    values = np.array([np.interp(grid, x, y) for x, y in series])
    return Curve(grid, values.mean(0), values.std(0, ddof=min(len(series) - 1, 1)), len(series))


def _thinned(x: Array, y: Array) -> tuple[Array, Array]:
    """Means of neighbours: picking every so many points would keep all their noise."""
    groups = np.array_split(np.column_stack([x, y]), min(len(x), _POINTS))
    means = np.array([group.mean(0) for group in groups])
    return means[:, 0], means[:, 1]


def _series(runs: list[Path], metrics: Sequence[str], x_key: str, seen: set[str]) -> dict[str, list[Any]]:
    """Unfinished runs are left out if others have finished, since they would cut the curve short."""
    opened = [Run(run) for run in runs]
    chosen = [run for run in opened if run.complete] or opened
    for run in opened:
        if run not in chosen:
            console.print(f"{run.directory} has not finished, and is left out.")
    series: dict[str, list[Any]] = {metric: [] for metric in metrics}
    for run in chosen:
        rows = run.metrics()
        seen.update(key for row in rows for key in row if "/" in key)
        if rows and x_key not in rows[0]:
            raise AlulaError(f"{run.directory} did not log its learning time. Plot it against steps.")
        for metric in metrics:
            if points := [(row[x_key], row[metric]) for row in rows if metric in row]:
                series[metric].append(tuple(np.array(points, np.float64).T))
    return series


def plot(
    paths: Sequence[Path], out: Path | None = None, *, metrics: Sequence[str] = (), x: str = "", log: bool = False
) -> Plot:
    """`paths` are runs and directories that hold them, or one YAML file. The options override that file's."""
    if len(paths) == 1 and paths[0].is_file():
        spec, panels = read_spec(paths[0])
        usual = paths[0].with_suffix(".png")
    else:
        spec, panels = Spec.model_construct(panels={}), by_settings(runs_under(paths))
        usual = (paths[0] if len(paths) == 1 else Path()) / "plot.png"
    metrics, x = list(dict.fromkeys(metrics or spec.metric)), x.lower() or spec.x
    if x not in _X_AXES:
        raise AlulaError(f"There is no --x '{x}'. {suggest(x, list(_X_AXES))}")
    if len(panels) * len(metrics) > _MOST_PANELS or max(map(len, panels.values())) > _MOST_CURVES:
        raise AlulaError(
            f"A plot holds {_MOST_PANELS} panels of {_MOST_CURVES} curves. Name fewer runs, or group them in YAML."
        )
    output = Output(out, usual, (".png", ".svg", ".pdf")).require_writable()
    curves = _curves(panels, metrics, _X_AXES[x][0])
    with matplotlib.rc_context(_STYLE), output.draft() as draft:
        _draw(curves, panels, metrics, x, log or spec.log).savefig(draft, dpi=130)
    endings = [
        Ending(panel=title, label=label, metric=metric, runs=c.runs, x=c.x[-1], mean=c.mean[-1], std=c.std[-1])
        for (title, label, metric), c in curves.items()
    ]
    return Plot(plot=str(output.path), curves=endings)


def _curves(panels: Panels, metrics: Sequence[str], x_key: str) -> dict[tuple[str, str, str], Curve]:
    seen: set[str] = set()
    found = {
        (title, label, metric): series
        for title, baselines in panels.items()
        for label, runs in baselines.items()
        for metric, series in _series(runs, metrics, x_key, seen).items()
    }
    for metric in metrics:
        if metric not in seen:
            advice = suggest(metric, sorted(seen)) if seen else "They have logged nothing yet."
            raise AlulaError(f"None of these runs logged '{metric}'. {advice}")
    for title, label, metric in (key for key, series in found.items() if not series):
        console.print(f"{title}: '{label}' did not log {metric}, so it has no curve.")
    return {key: over_seeds(series) for key, series in found.items() if series}


def _draw(
    curves: dict[tuple[str, str, str], Curve], panels: Panels, metrics: Sequence[str], x: str, log: bool
) -> Figure:
    labels = list(dict.fromkeys(label for _, label, _ in curves))
    places = [(title, metric) for metric in metrics for title in panels]
    columns = len(panels) if len(metrics) > 1 and len(panels) > 1 else min(len(places), _COLUMNS)
    rows, width = -(-len(places) // columns), max(4.2 * columns, 6.4)
    legend_columns = min(max(int(width / (0.085 * max(map(len, labels)) + 1.3)), 1), len(labels))
    figure = Figure((width, 3.1 * rows + 0.22 * -(-len(labels) // legend_columns) + 0.2), layout="constrained")
    lines = {}
    for place, (title, metric) in enumerate(places, start=1):
        axes = figure.add_subplot(rows, columns, place)
        for number, label in enumerate(labels):
            if curve := curves.get((title, label, metric)):
                colour, dashes = f"C{number % 10}", ("-", "--", ":", "-.")[number // 10 % 4]
                marker = "o" if len(curve.x) < 20 else ""
                (lines[label],) = axes.plot(curve.x, curve.mean, color=colour, ls=dashes, lw=1.5, marker=marker, ms=3)
                band = curve.mean - curve.std, curve.mean + curve.std
                axes.fill_between(curve.x, *band, color=colour, alpha=0.22, lw=0)
        axes.set(title=title, xlabel=_X_AXES[x][1], ylabel=metric)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if log:
            axes.set_yscale("log")
            axes.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    counts = {label: sorted({c.runs for (_, its, _), c in curves.items() if its == label}) for label in labels}
    names = [f"{label} (n = {', '.join(map(str, counts[label]))})" for label in labels]
    handles = [lines[label] for label in labels]
    figure.legend(handles, names, loc="outside lower center", ncols=legend_columns, frameon=False)
    return figure
