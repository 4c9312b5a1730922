"""Set a stored task's memory to match a flight that another controller began."""

from alula.control.actions import MAX_RATES_RAD_S, Direct, Rates
from alula.control.rate_loop import RateMemory
from alula.control.reckoning import Memory, Trim
from alula.control.state import Motion
from alula.control.task_graphs import TaskGraphs
from alula.kernels import Mat, Scalar, Vec, apply, choose, clamp, concat
from alula.vehicle.rotors import throttle_for


def resume(task: TaskGraphs, memory: Memory, seen: Motion, trim: Trim, flying: Scalar) -> dict[str, object]:
    """The policy's observer and course start afresh, with the fallback's trim. The rate loop and motors carry on."""
    fresh = apply(task.engage, estimate=seen, flying=flying)["memory"]
    fresh["belief"]["disturbance_w"] = choose(flying, trim.disturbance_w, Vec.zeros(3))
    return {"memory": fresh | {name: memory[name] for name in ("action", "throttle", "rate")}}


def take_up(task: TaskGraphs, memory: Memory, seen: Motion, motors: Vec) -> dict[str, object]:
    """The action that would keep these motors, and the present rates, as they are."""
    propulsion, mode = task.vehicle.propulsion, task.mode
    thrust = motors.sum() * (propulsion.full_thrust_n / task.vehicle.weight_n) - 1
    action = commands = concat(thrust, seen.omega_b / Vec(MAX_RATES_RAD_S)).map(clamp, -1.0, 1.0)
    throttle = motors.map(lambda motor: throttle_for(motor, propulsion, spinning=True))
    # Whatever torque it took to fly steadily is the airframe's trim: a centre of mass that is off, or a weak motor.
    torque_b = Mat(task.vehicle.effectiveness[1:] * propulsion.full_thrust_n) @ motors
    rate = {"integral_rad_s2": torque_b / Vec(task.vehicle.inertia_kg_m2), "yaw_torque_nm": torque_b[2]}
    if isinstance(mode, Direct):
        action, rate = mode.from_rates(commands, seen.omega_b), rate | {"omega_b": seen.omega_b}
        commands = concat(action, commands)
    return {"memory": memory | {"action": action, "throttle": throttle, "rate": rate}, "action": commands}


# The fallback always gives thrust and body rates. Beside a policy that gives something else, each one's action is also
# kept in the other's terms, so that either can ease out of it, and so that the guards can read it.


def to_rates(mode: Direct, action: Vec, omega_b: Vec) -> dict[str, object]:
    return {"rates": mode.to_rates(action, omega_b)}


def drive(mode: Direct, memory: Memory, rates: Vec, omega_b: Vec, dt_s: Scalar) -> dict[str, object]:
    """The fallback's own rate loop and mixer."""
    loop = RateMemory(memory["rate"]["integral_rad_s2"], memory["rate"]["yaw_torque_nm"][0])
    changes, motors = Rates(mode.vehicle).actuate(loop, memory["throttle"], rates, omega_b, dt_s)
    action = mode.from_rates(rates, omega_b)
    changes |= {"action": action, "rate": vars(changes["rate"]) | {"omega_b": omega_b}}
    return {"memory": memory | changes, "motors": motors, "action": action}
