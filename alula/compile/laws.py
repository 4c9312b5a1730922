"""The laws of a module, as core.c declares them."""

from functools import partial
from typing import Any, Literal

from alula.control import curves, hand_over
from alula.control.actions import Direct
from alula.control.fallback import Aim, Fallback
from alula.control.foresight import foresee
from alula.control.guidance import Given, Stream, approach, carry, re_age, vet
from alula.control.path import Path
from alula.control.reckoning import Known, Reckoning, Trim
from alula.control.state import Goal, Motion
from alula.control.task_graphs import TaskGraphs
from alula.kernels import Graph, Vec, apply, lift, trace


def goal_kind(task: TaskGraphs) -> Literal["point", "path", "race"]:
    return "race" if task.races else "path" if task.follows_path else "point"


def _given_clipped(actuate: Graph) -> Graph:
    """The law clips its action, and remembers the result. In a module, core.c has clipped it already."""
    same = dict(zip(actuate.outputs["memory.action"], actuate.inputs["action"], strict=True))
    nodes = tuple(node._replace(args=tuple(same.get(arg, arg) for arg in node.args)) for node in actuate.nodes)
    return Graph(nodes=nodes, inputs=actuate.inputs, outputs=actuate.outputs | {"memory.action": (*same.values(),)})


def module_laws(task: TaskGraphs) -> dict[str, tuple[Graph, tuple[str, ...]]]:
    """Each with its C parameters. The policy's are the stored ones; the fallback's are traced now, from the vehicle."""
    reckoning, yes, seen = Reckoning(task.vehicle), lift(True, "bool"), Motion.at_rest()
    origin = Vec.zeros(3)
    path, knot = Path.along(lambda _: origin), curves.Knot(origin, lift(0.0))
    goal = path if goal_kind(task) == "path" else Goal.origin()
    examples = {
        "memory": apply(task.engage, estimate=seen, flying=yes)["memory"],
        "seen": seen,
        "estimate": seen,
        "known": Known(yes, yes, yes, yes),
        "trim": Trim(Vec.zeros(3), Vec.zeros(3)),
        "goal": goal,
        "setpoint": goal,
        "aim": Aim(yes, yes, yes, lift(0.0)),
        "motors": Vec.zeros(len(task.vehicle.rotors)),
        "action": Vec.zeros(len(task.actions)),
        "rates": Vec.zeros(4),
        "flying": yes,
        "stream": Stream(origin, origin, lift(0.0)),
        "given": Given(origin, origin, path.around_w),
        "around_w": path.around_w,
        "knots": (knot,) * 3,
        "leg": (knot,) * 2,
        "passages": (Vec.zeros(6),) * 2,
        "figure": curves.Figure(origin[:2], origin[:2], lift(0.0), lift(0.0)),
        "points_w": (origin,) * 4,
        **dict.fromkeys(("pos_w", "centre_w", "omega_b"), origin),
        **dict.fromkeys(("radii_m", "ramps_s"), origin[:2]),
        **dict.fromkeys(("dt_s", "age_s", "time_s", "spacing_s", "direction_rad", "max_speed_m_s"), 0.0),
    }
    traced: dict[str, tuple[Any, tuple[str, ...], tuple[str, ...]]] = {
        "actuate": (partial(apply, _given_clipped(task.actuate)), ("memory", "action", "omega_b", "dt_s"), ("motors",)),
        "begin": (reckoning.begin, ("seen", "motors", "flying"), ("trim",)),
        "watch": (reckoning.watch, ("trim", "seen", "known", "memory", "flying", "dt_s"), ()),
        "reckon": (reckoning.reckon, ("seen", "estimate", "known", "trim", "rates", "dt_s"), ()),
        "approach": (approach, ("seen", "setpoint"), ("goal",)),
        "steer": (Fallback(task.vehicle).steer, ("seen", "trim", "goal", "aim"), ("action",)),
        "resume": (partial(hand_over.resume, task), ("memory", "seen", "trim", "flying"), ()),
        "take_up": (partial(hand_over.take_up, task), ("memory", "seen", "motors"), ("action",)),
    }
    if isinstance(task.mode, Direct):
        traced |= {
            "foresee": (partial(foresee, task), ("memory", "seen", "trim", "goal"), ("omega_b", "stop_w")),
            "to_rates": (partial(hand_over.to_rates, task.mode), ("action", "omega_b"), ("rates",)),
            "drive": (
                partial(hand_over.drive, task.mode),
                ("memory", "rates", "omega_b", "dt_s"),
                ("motors", "action"),
            ),
        }
    if goal_kind(task) != "point":
        traced["re_age"] = (partial(re_age, task.world.estimate_age_s), ("seen", "goal", "age_s"), ("estimate",))
    if goal is path:
        traced |= {
            "carry": (carry, ("stream", "pos_w", "given", "age_s", "dt_s"), ("around_w",)),
            "vet": (vet, ("around_w", "flying"), ("vel_w",)),
            "plan_knot": (curves.plan_knot, ("knots",), ("passage",)),
            "plan_figure": (curves.plan_figure, ("centre_w", "radii_m", "direction_rad"), ("axes", "start_w")),
            "on_leg": (curves.on_leg, ("leg", "passages", "time_s"), ("offset_w",)),
            "on_lap": (curves.on_lap, ("figure", "ramps_s", "time_s"), ("offset_w",)),
            "strain_of": (
                partial(curves.strain, task.vehicle),
                ("points_w", "spacing_s", "max_speed_m_s"),
                ("strain",),
            ),
        }
    return {
        "engage": (task.engage, ("estimate", "flying", "memory")),
        "observe": (task.observe, ("memory", "estimate", "goal", "dt_s", "observation")),
    } | {
        name: (trace(law, **{argument: examples[argument] for argument in arguments}), arguments + results)
        for name, (law, arguments, results) in traced.items()
    }
