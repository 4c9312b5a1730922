"""All that a task of your own is written with. See docs/experiments.md."""

from dataclasses import replace

from alula.control.observation import View, heading_b, magnified
from alula.control.path import Path
from alula.control.rotation import quat_about, quat_multiply, rotation_matrix
from alula.control.state import Goal, Motion
from alula.kernels import (
    Mat,
    Number,
    Random,
    Scalar,
    Vec,
    choose,
    clamp,
    concat,
    cos,
    cross,
    dot,
    exp,
    floor,
    held,
    lift,
    limited,
    lookup,
    maximum,
    minimum,
    norm,
    sin,
    sqrt,
    tanh,
    where,
)
from alula.sim.goto import GoTo
from alula.sim.race import Race
from alula.sim.task import Level, Start, Step, Task, Values
from alula.sim.tracking import Tracking
from alula.sim.underwater.station_keeping import StationKeeping

__all__ = [
    "GoTo",
    "Goal",
    "Level",
    "Mat",
    "Motion",
    "Number",
    "Path",
    "Race",
    "Random",
    "Scalar",
    "Start",
    "StationKeeping",
    "Step",
    "Task",
    "Tracking",
    "Values",
    "Vec",
    "View",
    "choose",
    "clamp",
    "concat",
    "cos",
    "cross",
    "dot",
    "exp",
    "floor",
    "heading_b",
    "held",
    "lift",
    "limited",
    "lookup",
    "magnified",
    "maximum",
    "minimum",
    "norm",
    "quat_about",
    "quat_multiply",
    "replace",
    "rotation_matrix",
    "sin",
    "sqrt",
    "tanh",
    "where",
]
