"""The bench's report: one HTML file that needs nothing else to be read."""

import base64
import io
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from alula.firmware_bridge.manifest import Manifest
from alula.hil.flight import FlightLog
from alula.hil.scenarios import Scenario
from alula.hil.verdict import HilResult, errors_m, goals_w, tilts_deg


def plot_flight(scenario: Scenario, log: FlightLog) -> Figure:
    figure = Figure(figsize=(11, 6.4), layout="constrained")
    axes = figure.subplot_mosaic(
        [["path", "position"], ["path", "error"], ["tilt", "motors"]], per_subplot_kw={"path": {"projection": "3d"}}
    )
    pos_w, goal_w = log.truth[:, :3], goals_w(scenario, log)

    axes["path"].plot(*pos_w.T)
    axes["path"].plot(*pos_w.T[:2], 0, color="0.8", linewidth=1)
    for index, leg in enumerate(scenario.legs):
        axes["path"].scatter(*leg.goal_w, color="C3")
        axes["path"].text(*leg.goal_w, f"  {index or 'take-off'}")  # type: ignore[arg-type]  # these axes are 3D
    axes["path"].set(title="True path, and its shadow", xlabel="x (m)", ylabel="y (m)", zlabel="z (m)")
    axes["path"].locator_params(nbins=4)

    for axis, name in enumerate("xyz"):
        axes["position"].plot(log.time_s, pos_w[:, axis], color=f"C{axis}", label=name)
        axes["position"].plot(log.time_s, goal_w[:, axis], color=f"C{axis}", linestyle=":", linewidth=1)
    axes["position"].set_title("Position and goal (m)")
    axes["error"].semilogy(log.time_s, 1e3 * errors_m(scenario, log))
    axes["error"].set_title("Distance to the goal (mm)")
    axes["tilt"].plot(log.time_s, tilts_deg(log))
    axes["tilt"].set(title="Tilt (degrees)", xlabel="time (s)")
    axes["motors"].plot(log.time_s, log.motors, linewidth=0.6, label=[str(n + 1) for n in range(log.motors.shape[1])])
    axes["motors"].set(title="Motor commands (fraction of full thrust)", xlabel="time (s)", ylim=(-0.03, 1.03))
    for name in ("position", "motors"):
        axes[name].legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize="small")
    for name in ("position", "error", "tilt", "motors"):
        axes[name].grid(alpha=0.3)
    return figure


def render_report(result: HilResult, manifest: Manifest, flights: list[tuple[Scenario, FlightLog]]) -> str:
    sections = []
    for scenario, log in flights:
        picture = io.BytesIO()
        plot_flight(scenario, log).savefig(picture, format="png", dpi=130)
        sections.append((scenario, result.scenarios[scenario.name], base64.b64encode(picture.getvalue()).decode()))
    source = Path(__file__).with_name("report.html.j2").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    return template.render(result=result, manifest=manifest, sections=sections)
