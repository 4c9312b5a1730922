"""Everything between the state estimate and the motors, except the network: three laws that share a memory."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from alula.control.actions import Mode, action_mode
from alula.control.observation import REACH_M, View
from alula.control.observer import Belief, Observer
from alula.control.rate_loop import RateMemory
from alula.control.rotation import rotation_matrix
from alula.control.state import Goal, Motion
from alula.kernels import Scalar, Vec, choose, limited, where
from alula.vehicle import Vehicle, World
from alula.vehicle.rotors import throttle_for, thrust_fraction

if TYPE_CHECKING:
    from alula.sim.task import Task

_TAKE_OFF_M = 0.15
_CLEARED = -1e9


@dataclass(frozen=True)
class Memory:
    action: Vec
    throttle: Vec  # where a nominal motor would be by now
    rate: RateMemory
    belief: Belief
    clear_height_m: Scalar  # a take-off goes straight up until it has passed this
    course: dict[str, Any]  # the task's own


def initial_throttle(vehicle: Vehicle, flying: Scalar) -> Vec:
    hover = (throttle_for(motor, vehicle.propulsion) for motor in vehicle.hover_motors)
    return Vec(where(flying, throttle, 0.0) for throttle in hover)


class Controller:
    def __init__(
        self, vehicle: Vehicle, task: "Task", world: World, control_dt: float, mode: Mode | None = None
    ) -> None:
        self.vehicle, self.task, self.estimate_age_s = vehicle, task, world.estimate_age_s
        self.mode, self.observer = mode or action_mode(task.settings.actions, vehicle), Observer(world, control_dt)
        self.actions = self.mode.names

    def engage(self, estimate: Motion, flying: Scalar) -> dict[str, object]:
        """Start from hover thrust, or from stopped motors."""
        rate, belief = self.mode.begin(estimate.omega_b), self.observer.start(estimate.pos_w, estimate.vel_w)
        clear_height_m = where(flying, _CLEARED, estimate.pos_w[2] + _TAKE_OFF_M)
        throttle, course = initial_throttle(self.vehicle, flying), self.task.begin(estimate)
        return {"memory": Memory(Vec.zeros(len(self.actions)), throttle, rate, belief, clear_height_m, course)}

    def observe(self, memory: Memory, estimate: Motion, goal: Goal, dt_s: Scalar) -> dict[str, object]:
        """Once a policy period."""
        vehicle, world_to_body = self.vehicle, rotation_matrix(estimate.quat_wxyz).T
        pos_w, vel_w, belief = estimate.pos_w, estimate.vel_w, memory.belief
        if self.task.settings.observation == "precise":
            motors = memory.throttle.map(lambda throttle: thrust_fraction(throttle, vehicle.propulsion))
            thrust_m_s2 = motors.sum() * (vehicle.propulsion.full_thrust_n / vehicle.mass_kg)
            belief = self.observer.update(belief, pos_w, vel_w, world_to_body.rows[2] * thrust_m_s2, dt_s)
            pos_w, vel_w = belief.pos_w, belief.vel_w

        # The policy cannot see the ground, and would lean towards a distant goal with its feet still down.
        taking_off = pos_w[2] < memory.clear_height_m
        pos_w += vel_w * self.estimate_age_s
        offset_w = goal.pos_w - pos_w
        view = View(
            pos_w=pos_w,
            vel_w=vel_w,
            world_to_body=world_to_body,
            omega_b=estimate.omega_b,
            goal=goal,
            offset_b=world_to_body @ limited(choose(taking_off, Vec([0.0, 0.0, offset_w[2]]), offset_w), REACH_M),
            last_action=memory.action,
            throttle=memory.throttle,
            disturbance_w=belief.disturbance_w,
            course=memory.course,
            dt_s=dt_s,
            quat_wxyz=estimate.quat_wxyz,
        )
        course, clear_height_m = self.task.guide(view), where(taking_off, memory.clear_height_m, _CLEARED)
        return {
            "memory": replace(memory, belief=belief, clear_height_m=clear_height_m, course=course),
            "observation": self.task.observe(replace(view, course=course)),
        }

    def actuate(self, memory: Memory, action: Vec, omega_b: Vec, dt_s: Scalar) -> dict[str, object]:
        """On every tick, with the latest action."""
        changes, motors = self.mode.actuate(memory.rate, memory.throttle, action, omega_b, dt_s)
        return {"memory": replace(memory, **changes), "motors": motors}
