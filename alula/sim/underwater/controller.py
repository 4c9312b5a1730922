"""Between a submersible's state estimate and its thrusters and joints, except the network."""

from dataclasses import dataclass, replace
from typing import Any

from alula.control.mixer import what_fits
from alula.control.state import Goal
from alula.firmware_bridge.frames import flip_motion
from alula.kernels import Scalar, Vec, clamp, concat
from alula.sim.chain import Jointed
from alula.sim.task import BaseTask
from alula.vehicle.submersible import Submersible

_AXES = ("surge", "sway", "heave", "roll", "pitch", "yaw")
_PRIORITY = ("roll", "pitch", "yaw", "heave", "sway", "surge")  # as in the air, attitude gives way last


@dataclass(frozen=True)
class Station(Goal):
    joints_rad: Vec
    joint_rates: Vec


@dataclass(frozen=True)
class SubmergedView:
    estimate: Jointed
    goal: Station
    last_action: Vec
    course: dict[str, Any]
    dt_s: Scalar


@dataclass(frozen=True)
class Memory:
    action: Vec
    course: dict[str, Any]


class WrenchController:
    """Actions are shares of the most force and torque on each axis, forward-right-down, and of each joint's torque."""

    def __init__(self, task: BaseTask[Submersible, SubmergedView]) -> None:
        self.task, self.vehicle = task, task.vehicle
        self.actions = (*_AXES, *(f"joint{number}" for number, _ in enumerate(task.vehicle.arm, start=1)))

    def engage(self, estimate: Jointed, flying: Scalar) -> dict[str, object]:
        return {"memory": Memory(Vec.zeros(len(self.actions)), self.task.begin(estimate))}

    def observe(self, memory: Memory, estimate: Jointed, goal: Station, dt_s: Scalar) -> dict[str, object]:
        view = SubmergedView(estimate, goal, memory.action, memory.course, dt_s)
        view = replace(view, course=self.task.guide(view))
        return {"memory": replace(memory, course=view.course), "observation": self.task.observe(view)}

    def actuate(self, memory: Memory, action: Vec, omega_b: Vec, dt_s: Scalar) -> dict[str, object]:
        action, allocation = action.map(clamp, -1.0, 1.0), self.vehicle.allocation
        wrench_b, thrusts = action[:6] * Vec(flip_motion(self.vehicle.full_wrench.tolist())), Vec.zeros(len(allocation))
        for axis in map(_AXES.index, _PRIORITY):
            effects = [gain and 1 / gain for gain in allocation[:, axis]]
            thrusts += Vec(allocation[:, axis]) * what_fits(wrench_b[axis], -1 - thrusts, 1 - thrusts, effects)
        return {"memory": replace(memory, action=action), "motors": concat(thrusts, action[6:])}
