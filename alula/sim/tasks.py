"""Trace a task and its controller into the graphs that are stored with a policy."""

from functools import partial

from alula.control.controller import ACTIONS, Controller
from alula.control.state import Goal, Motion
from alula.control.task_graphs import TaskGraphs
from alula.kernels import Vec, lift, trace
from alula.sim.goto import GoTo
from alula.sim.settings import EnvSettings
from alula.vehicle import Vehicle


def trace_task(settings: EnvSettings, vehicle: Vehicle) -> TaskGraphs:
    controller = Controller(vehicle, settings.observation, settings.world, settings.control_dt)
    task = GoTo(vehicle, settings)
    start = partial(task.start, action_size=len(ACTIONS))

    motion, goal, action = Motion.at_rest(), Goal.origin(), Vec.zeros(len(ACTIONS))
    flying, key = lift(True, "bool"), lift(0, "uint32")
    memory = controller.engage(motion, flying)["memory"]
    return TaskGraphs(
        name=settings.task,
        vehicle=vehicle,
        world=settings.world,
        episode_s=settings.episode_s,
        control_dt=settings.control_dt,
        sim_dt=settings.sim_dt,
        actions=ACTIONS,
        engage=trace(controller.engage, estimate=motion, flying=flying),
        observe=trace(controller.observe, memory=memory, estimate=motion, goal=goal, dt_s=0.0),
        actuate=trace(controller.actuate, memory=memory, action=action, omega_b=motion.omega_b, dt_s=0.0),
        start=trace(start, key=key),
        judge=trace(task.judge, progress=start(key)["progress"], body=motion, goal=goal, action=action),
    )
