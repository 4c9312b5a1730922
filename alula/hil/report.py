"""The bench's report: one HTML file that needs nothing else to be read."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from alula.control.track import Track
from alula.firmware_bridge.manifest import Manifest
from alula.firmware_bridge.status import Phase, Reason
from alula.hil.flight import FlightLog
from alula.hil.page import embedded, filled
from alula.hil.results import HilResult
from alula.hil.scenario import Scenario

_MAX_TIMELINE = 40


class Flown(NamedTuple):
    scenario: Scenario
    log: FlightLog
    baseline: FlightLog | None


def _plot_error(axes: Axes, log: FlightLog, baseline: FlightLog | None) -> None:
    if baseline:
        axes.plot(baseline.time_s, 1e3 * baseline.errors_m, color="0.6", linewidth=1, label="baseline")
    axes.plot(log.time_s, 1e3 * log.errors_m, label="flown")
    axes.set(title="Distance to the goal (mm)", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()


def _plot_speed(axes: Axes, log: FlightLog) -> None:
    speeds_m_s, passes = np.linalg.norm(log.truth[:, 3:6], axis=1), np.diff(log.gates_passed, prepend=0) > 0
    axes.plot(log.time_s, speeds_m_s)
    axes.plot(log.time_s[passes], speeds_m_s[passes], "o", color="C3", markersize=4, label="gate")
    if log.struck.any():
        axes.plot(log.time_s[log.struck], speeds_m_s[log.struck], "x", color="black", label="strike")
    axes.set_title("Speed (m/s)")


def _draw_track(path: Axes, track: Track) -> None:
    corners = np.array([(0, -1, -1), (0, 1, -1), (0, 1, 1), (0, -1, 1), (0, -1, -1)])
    for gate in track.gates:
        path.plot(*(gate.pos_w + corners * (0, *gate.half_opening_m) @ gate.axes_w).T, color="C3", linewidth=1.5)
    for post in track.posts:
        path.plot(*np.array([post.top_w, (*post.top_w[:2], 0)]).T, color="0.4", linewidth=1.5)


def plot_flight(flown: Flown, track: Track | None = None) -> Figure:
    scenario, log, baseline = flown
    figure = Figure(figsize=(11, 6.4))
    axes = figure.subplot_mosaic(
        [["path", "position"], ["path", "error"], ["tilt", "motors"]],
        per_subplot_kw={"path": {"projection": "3d"}},
        gridspec_kw={"left": 0.05, "right": 0.9, "top": 0.95, "bottom": 0.08, "hspace": 0.42, "wspace": 0.15},
    )
    pos_w = log.truth[:, :3]

    axes["path"].plot(*pos_w.T)
    axes["path"].plot(*pos_w.T[:2], 0, color="0.8", linewidth=1)
    axes["path"].scatter(*np.array([event.goal_w for event in scenario.waypoints if event.goal_w]).T, color="C3")
    for leg in (index for index, event in enumerate(scenario.waypoints) if event.curve):
        axes["path"].plot(*log.goal_w[log.leg == leg].T, color="C3", linestyle=":", linewidth=1.5)
    if track:
        _draw_track(axes["path"], track)
    axes["path"].set(title="True path, and its shadow", xlabel="x (m)", ylabel="y (m)", zlabel="z (m)")
    axes["path"].set_aspect("equal", adjustable="datalim")
    axes["path"].locator_params(nbins=4)

    for axis, name in enumerate("xyz"):
        axes["position"].plot(log.time_s, pos_w[:, axis], color=f"C{axis}", label=name)
        if not track:
            axes["position"].plot(log.time_s, log.goal_w[:, axis], color=f"C{axis}", linestyle=":", linewidth=1)
    axes["position"].set_title("Position (m)" if track else "Position and goal (m)")
    if track:
        _plot_speed(axes["error"], log)
    else:
        _plot_error(axes["error"], log, baseline)
    axes["tilt"].plot(log.time_s, log.tilts_deg)
    axes["tilt"].set(title="Tilt (degrees)", xlabel="time (s)")
    axes["motors"].plot(log.time_s, log.motors, linewidth=0.6, label=[str(n + 1) for n in range(log.motors.shape[1])])
    axes["motors"].set(title="Motor commands (fraction of full thrust)", xlabel="time (s)", ylim=(-0.03, 1.03))
    for name in ("position", "error", "motors"):
        axes[name].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    edges = np.flatnonzero(np.diff(log.flying & ~log.by_policy, prepend=False, append=False))
    for name in ("position", "error", "tilt", "motors"):
        axes[name].grid(alpha=0.3)
        for start, stop in edges.reshape(-1, 2):
            axes[name].axvspan(log.time_s[start], log.time_s[stop - 1], color="orange", alpha=0.15, linewidth=0)
    return figure


def _timeline(log: FlightLog) -> list[tuple[float, Phase, Reason]]:
    changes = np.flatnonzero(np.diff(log.phase, prepend=Phase.DISARMED))[:_MAX_TIMELINE]
    return [(log.time_s[tick], Phase(log.phase[tick]), Reason(log.reason[tick])) for tick in changes]


def render_report(result: HilResult, manifest: Manifest, flights: list[Flown], track: Track | None = None) -> str:
    sections = []
    for flown in flights:
        outcome = result.scenarios[flown.scenario.name]
        sections.append((flown.scenario, outcome, _timeline(flown.log), embedded(plot_flight(flown, track))))
    template = Path(__file__).with_name("report.html.j2")
    return filled(template, result=result, manifest=manifest, sections=sections, track=track)
