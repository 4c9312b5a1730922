"""A flight's report as one HTML file that needs nothing else to be read."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from alula.hil.page import embedded, filled
from alula.logs import FlightLog, Signal
from alula.logs.records import Array
from alula.report import story
from alula.report.replay import STRETCH_S, Replay

if TYPE_CHECKING:
    from alula.report.job import Report

_MOST_POINTS = 4000  # of a line


def _line(axes: Axes, time_s: Array, values: Array, **style: object) -> None:
    """It breaks at a gap in the log. A long one keeps the least and the most of each run of samples."""
    gaps = np.flatnonzero(np.diff(time_s) > max(0.5, 5 * np.median(np.diff(time_s, append=time_s[-1])))) + 1
    time_s, values = np.insert(time_s, gaps, time_s[gaps]), np.insert(values, gaps, np.nan)
    if len(time_s) > _MOST_POINTS:
        starts = np.arange(0, len(time_s), 2 * len(time_s) // _MOST_POINTS)
        values = np.column_stack([extreme.reduceat(values, starts) for extreme in (np.minimum, np.maximum)]).ravel()
        time_s = time_s[starts].repeat(2)
    axes.plot(time_s, values, **({"linewidth": 1} | style))  # type: ignore[arg-type]


def _lines(axes: Axes, signal: Signal, labels: str | list[str], **style: object) -> None:
    for index, label in enumerate(labels):
        _line(axes, signal.time_s, signal.values[:, index], color=f"C{index}", label=label, **style)


def _plot_path(axes: Axes, log: FlightLog, goal: Signal | None) -> None:
    assert log.pos_w
    axes.plot(*log.pos_w.values[:, :2].T, label="flown")
    if goal:
        axes.plot(*goal.values[:, 1:3].T, color="C3", linestyle=":", label="goal")
    axes.plot(*log.pos_w.values[0, :2], "o", color="black", label="start")
    axes.set(title="From above", xlabel="x (m)", ylabel="y (m)")
    axes.set_aspect("equal", adjustable="datalim")
    axes.legend(frameon=False, fontsize="small")


def _finish(panels: list[Axes], log: FlightLog) -> None:
    """Shades where the policy flew, and marks each guard."""
    goal, guards_s = story.goals(log), [m.time_s for m in story.timeline(log) if m.kind in ("guard", "taken over")]
    edges = np.flatnonzero(np.diff(goal.values[:, 0] > 0, prepend=False, append=False)) if goal else np.zeros(0, int)
    for axes in panels:
        axes.grid(alpha=0.3)
        if axes is not panels[0]:
            axes.sharex(panels[0])
        for start, stop in edges.reshape(-1, 2)[:200]:
            assert goal
            axes.axvspan(goal.time_s[start], goal.time_s[stop - 1], color="C2", alpha=0.1, linewidth=0)
        for time_s in guards_s[:200]:
            axes.axvline(time_s, color="C3", linewidth=1)
        if axes.get_legend_handles_labels()[0]:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    panels[-1].set_xlabel("time (s)")


def plot_tracking(log: FlightLog) -> Figure | None:
    if not log.pos_w:
        return None
    figure, goal = Figure(figsize=(11, 5.6), layout="constrained"), story.goals(log)
    names = ["position", *["error"] * bool(goal), *["tilt"] * bool(log.quat_wxyz)]
    axes = figure.subplot_mosaic([["path", name] for name in names], width_ratios=(2, 3))
    _plot_path(axes["path"], log, goal)
    _lines(axes["position"], log.pos_w, "xyz")
    axes["position"].set_title("Position and goal (m)" if goal else "Position (m)")
    if goal:
        _lines(axes["position"], Signal(goal.time_s, goal.values[:, 1:], ""), ["_"] * 3, linestyle=":")
        _line(axes["error"], goal.time_s, story.errors_m(log, goal))
        axes["error"].set(title="Distance to the goal (m)", ylim=(0, None))
    if quat := log.quat_wxyz:
        _line(axes["tilt"], quat.time_s, np.degrees(2 * np.arcsin(np.hypot(*quat.values[:, 1:3].T).clip(max=1))))
        axes["tilt"].set_title("Tilt (degrees)")
    _finish([axes[name] for name in names], log)
    return figure


def plot_motors(log: FlightLog) -> Figure | None:
    if not (commands := log.commands):
        return None
    figure = Figure(figsize=(11, 4.2 if log.voltage_v else 2.8), layout="constrained")
    panels = list(figure.subplots(1 + bool(log.voltage_v), squeeze=False)[:, 0])
    _lines(panels[0], commands, [f"motor {n + 1}" for n in range(commands.values.shape[1])], linewidth=0.6)
    panels[0].set(title=f"Motor commands ({log.command_kind})", ylim=(-0.03, 1.03))
    if log.voltage_v:
        _lines(panels[1], log.voltage_v, "_")
        panels[1].set_title("Battery (V)")
    _finish(panels, log)
    return figure


def plot_link(log: FlightLog) -> Figure | None:
    if not (log.quat_wxyz and len((notes := story.link_notes(log)).time_s) > 1):
        return None
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    panels, heard_s = list(figure.subplots(3)), log.quat_wxyz.time_s
    series = {
        "Time between states (ms)": (heard_s[1:], 1e3 * np.diff(heard_s)),
        "Lost (%)": (notes.time_s[1:], 100 * notes.values[1:, 0]),  # the first comes before any measurement
        "Round trip (ms)": (notes.time_s, 1e3 * notes.values[:, 1]),
    }
    for axes, (title, (time_s, values)) in zip(panels, series.items(), strict=True):
        _line(axes, time_s, values)
        axes.set(title=title, ylim=np.nanmax(np.append(values, 1)) * np.array([-0.1, 1.1]))
    _finish(panels, log)
    return figure


def plot_replay(log: FlightLog, replayed: Replay) -> Figure:
    figure = Figure(figsize=(11, 8.5), layout="constrained")
    panels = list(figure.subplots(6))
    for index, name in enumerate(("climb rate (m/s)", "roll rate (rad/s)", "pitch rate (rad/s)", "yaw rate (rad/s)")):
        panels[index].plot(replayed.time_s, replayed.logged[:, index], ".", color="0.4", markersize=4, label="logged")
        _line(panels[index], replayed.time_s, replayed.simulated[:, index], label="balanced")
        panels[index].set_title(f"Change of {name} in {STRETCH_S:g} s")
    for index, name in enumerate(("velocity (m/s)", "body rates (rad/s)")):
        _line(axes := panels[4 + index], replayed.time_s, replayed.as_filed[:, index], color="C1", label="as filed")
        _line(axes, replayed.time_s, replayed.as_balanced[:, index], color="C0", label="balanced")
        axes.set(title=f"The simulator's miss in {name}", ylim=(0, None))
    _finish(panels, log)
    return figure


def render(report: "Report") -> str:
    log, replayed = report.log, report.replayed
    figures = {"Tracking": plot_tracking(log), "Motors": plot_motors(log), "Link": plot_link(log)}
    figures["Replay"] = plot_replay(log, replayed) if isinstance(replayed, Replay) else None
    return filled(
        Path(__file__).with_name("report.html.j2"),
        report=report,
        completed=story.ending(log)[0],
        comparisons=[] if isinstance(report.found, str) else report.found.comparisons,
        pictures={title: embedded(figure) for title, figure in figures.items() if figure},
        timeline=story.timeline(log),
    )
