"""Trace a task and its controller into the graphs that are stored with a policy."""

from functools import partial
from typing import Any

from alula.control.state import Goal, Motion
from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.kernels import Random, Scalar, Vec, clamp, lift, trace
from alula.sim.registry import find_experiment
from alula.sim.settings import EnvSettings, chosen_level
from alula.sim.task import BaseTask, Laws, Level, Step, Values
from alula.sim.task_checks import Inspector
from alula.vehicle import Craft


def _start(task: BaseTask[Any, Any], action_size: int, key: Scalar, level: Level) -> dict[str, Any]:
    start = task.reset(Random(key), level)
    flying = lift(start.flying, "bool")
    progress = {
        "progress": start.progress,
        "level": level,
        "time_s": 0.0,
        "airborne": flying,
        "last_pos_w": start.body.pos_w,
        "last_action": Vec.zeros(action_size),
        "last_motors": Vec(task.vehicle.hover_motors),
        "spent": dict.fromkeys(task.running_costs(Vec(task.vehicle.hover_motors)), 0.0),
    }
    return {
        "body": start.body,
        "flying": flying,
        "goal": start.goal,
        "progress": progress,
        "course": start.course,
        "flow_share": start.flow_share,
    }


def _judge(
    task: BaseTask[Any, Any], progress: Values, body: Motion, goal: Goal, action: Vec, motors: Vec
) -> dict[str, object]:
    action, time_s = action.map(clamp, -1.0, 1.0), progress["time_s"] + task.settings.control_dt
    step = task.advance(Step(body, goal, action=action, motors=motors, **progress | {"time_s": time_s}))
    spent = {
        name: step.spent[name] + rate * task.settings.control_dt for name, rate in task.running_costs(motors).items()
    }
    onward = {
        "spent": spent,
        "progress": step.progress,
        "time_s": time_s,
        "airborne": step.airborne | task.clear_of_ground(body),
        "last_pos_w": body.pos_w,
        "last_action": action,
        "last_motors": motors,
    }
    return {
        "progress": progress | onward,
        "goal": step.goal,
        "reward": task.reward(step),
        "failed": lift(task.failed(step), "bool"),
        "finished": lift(task.finished(step), "bool"),
        "success": lift(task.succeeded(step), "bool"),
        "error_m": task.error_m(step),
        "measures": {name: total / time_s for name, total in spent.items()} | dict(task.measures(step)),
    }


def trace_task(settings: EnvSettings, vehicle: Craft) -> TaskGraphs:
    experiment = find_experiment(settings.task)
    with experiment.code.blamed():
        inspector = Inspector(experiment.code, experiment.code.kind(vehicle, settings))
        graphs = traced(experiment.name, inspector.task, settings, vehicle)
        inspector.repeat()
    if settings.track and not graphs.track:
        raise AlulaError(f"track={settings.track} is for a race, which the task '{graphs.name}' is not. Add task=race.")
    return graphs


def traced(
    name: str, task: BaseTask[Any, Any], settings: EnvSettings, vehicle: Craft, controller: Laws | None = None
) -> TaskGraphs:
    controller = controller or task.make_controller()
    start, level = partial(_start, task, len(controller.actions)), chosen_level(task.level, settings.level)

    motion, action, motors = task.example_body, Vec.zeros(len(controller.actions)), Vec(vehicle.hover_motors)
    # An unknown key, so that a value which a task keeps from this example cannot pass for a constant.
    flying, key = lift(True, "bool"), Scalar("input", "uint32")
    memory = controller.engage(motion, flying)["memory"]
    example = start(key, {name: lift(value) for name, value in level.items()})
    goal, progress = example["goal"], example["progress"]
    return TaskGraphs(
        name=name,
        vehicle=vehicle,
        world=settings.world,
        episode_s=settings.episode_s,
        control_dt=settings.control_dt,
        sim_dt=settings.sim_dt,
        actions=controller.actions,
        level=level,
        track=task.track,
        engage=trace(controller.engage, estimate=motion, flying=flying),
        observe=trace(controller.observe, memory=memory, estimate=motion, goal=goal, dt_s=0.0),
        actuate=trace(controller.actuate, memory=memory, action=action, omega_b=motion.omega_b, dt_s=0.0),
        start=trace(start, key=key, level=level),
        judge=trace(partial(_judge, task), progress=progress, body=motion, goal=goal, action=action, motors=motors),
    )
