"""Trajectories: positions against time, measured from where the vehicle hovers after its take-off."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from alula.errors import AlulaError, suggest
from alula.field.autopilot import Point
from alula.field.course import Stretch, straight
from alula.field.curves import Array, Figure, eased_s
from alula.files import read_bytes

_ORIGIN = (0.0, 0.0, 0.0)
_FIGURES = {"circle": 8.0, "figure_eight": 10.0}  # the period at a radius of 1 m, which keeps both under 1 m/s
_SQUARE = ((1.0, 0.0, 0.0), (1.0, 1.0, 0.0), (0.0, 1.0, 0.0), _ORIGIN)
BUILT_IN = ("square", *_FIGURES)
_MAX_FILE_BYTES, _MAX_DURATION_S, _RAMP_S = 16 * 1024 * 1024, 3600.0, 2.0
_MAX_ACCEL_M_S2, _SAMPLE_S = 8.0, 0.02
_TIME_NAMES = ("t", "time", "times")


def hover(seconds: float) -> list[Stretch]:
    return [straight("hover", _ORIGIN, _ORIGIN, hold_s=seconds)]


def load_trajectory(name: str, top_m_s: float) -> list[Stretch]:
    """A built-in one or a CSV file, with the way to its start."""
    if name.lower() == "square":
        corners = zip((_ORIGIN, *_SQUARE), _SQUARE, strict=False)
        return [straight(f"corner {number}", *ends) for number, ends in enumerate(corners, start=1)]
    if period_s := _FIGURES.get(name.lower()):
        values = {"shape": name, "centre_w": _ORIGIN, "radius_m": 1, "period_s": period_s, "laps": 2}
        figure = Figure.parse(values, name)
        curve = Stretch(figure.shape, figure.laps_s, figure.on_laps_w)
    elif (path := Path(name).expanduser()).exists():
        curve = _read(path)
    else:
        raise AlulaError(f"There is no trajectory or file '{name}'. {suggest(name, list(BUILT_IN))}")
    points_w = curve.positions_w(np.arange(-_SAMPLE_S, curve.duration_s + 2 * _SAMPLE_S, _SAMPLE_S))
    for order, most, unit in ((1, top_m_s, "m/s"), (2, _MAX_ACCEL_M_S2, "m/s²")):
        reached = np.linalg.norm(np.diff(points_w, order, axis=0), axis=1).max() / _SAMPLE_S**order
        if not reached <= most:
            raise AlulaError(
                f"{name} reaches {reached:.3g} {unit}, and the most for this module is {most:g}. "
                "Slow it down or smooth it. Modules that are trained with task=track fly fastest."
            )
    x, y, z = points_w[0].tolist()
    return [straight("to the start", _ORIGIN, (x, y, z)), curve]


def _read(path: Path) -> Stretch:
    from scipy.interpolate import CubicSpline

    from alula.logs.column_map import Columns
    from alula.logs.csv_file import read_table

    names = [_TIME_NAMES, *((axis, f"{axis}m") for axis in "xyz")]
    table, _ = read_table(path, read_bytes(path, _MAX_FILE_BYTES), {name for each in names for name in each})
    found = [[name for name in each if name in table.headers] for each in names]
    if any(len(each) != 1 for each in found):
        raise AlulaError(f"{path} needs a header that names each of the columns time_s, x_m, y_m and z_m once.")
    time, *axes = (each[0] for each in found)
    times_s = table.values("time", Columns(columns=(time,)), "s")[:, 0]
    points_w = table.values("position", Columns(columns=tuple(axes)), "m")
    if not (np.isfinite(times_s).all() and np.isfinite(points_w).all()):
        raise AlulaError(f"{path} has a cell that is empty or not a number.")
    if len(times_s) < 2 or (np.diff(times_s) < 1e-6).any() or (length_s := np.ptp(times_s)) > _MAX_DURATION_S:
        raise AlulaError(f"{path} needs two or more rows, with times that rise and span at most an hour.")
    spline = CubicSpline(times_s - times_s[0], points_w)
    return Stretch(path.name, length_s + _RAMP_S, lambda at_s: spline(eased_s(at_s, length_s, _RAMP_S)))


def placed(stretches: list[Stretch], at_w: Point) -> list[Stretch]:
    def moved(positions_w: Callable[[Array], Array]) -> Callable[[Array], Array]:
        return lambda times_s: positions_w(times_s) + at_w

    return [replace(stretch, positions_w=moved(stretch.positions_w)) for stretch in stretches]
