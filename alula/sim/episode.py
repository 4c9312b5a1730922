"""The laws of an episode: a stored task's graphs joined to the plant."""

from typing import Any, NamedTuple

from alula.control.actions import Rates
from alula.control.observation import magnified
from alula.control.rotation import rotation_matrix
from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.kernels import Random, Scalar, Vec, apply, choose, concat, dot, is_finite, lift, trace, where
from alula.kernels.layout import Stage
from alula.kernels.trace import leaves
from alula.schema import merged
from alula.sim.dynamics import Dynamics
from alula.sim.engine import Loop, State
from alula.sim.plant import Plant
from alula.sim.underwater.plant import SubmergedPlant
from alula.vehicle import Submersible, Vehicle, World

FINAL_ERROR_WINDOW_S = 1.0
_PLANTS: dict[type, type[Dynamics[Any, Any]]] = {Vehicle: Plant, Submersible: SubmergedPlant}
_DIVERGED_SPEED = 300.0  # m/s or rad/s


class Totals(NamedTuple):
    """The columns of the `episode` port: an episode so far, and final where `done` is set."""

    success: Any
    failed: Any
    whole: Any  # it was not cut short by `Env.stagger`
    final_error_m: Any
    length: Any
    returns: Any  # by the reward's terms
    measures: Any  # by name; zero without success

    @staticmethod
    def of(columns: Any, task: TaskGraphs) -> "Totals":
        rest = iter(columns)
        single = [next(rest) for _ in range(Totals._fields.index("returns"))]
        return Totals._make(
            [*single, *({name: next(rest) for name in names} for names in (task.reward_terms, task.measures))]
        )


class Episodes:
    def __init__(self, task: TaskGraphs, world: World, episode_s: float) -> None:
        if world.offboard_share and task.actions != Rates.names:
            raise AlulaError("Offboard, an autopilot takes thrust and body rates, so that needs actions=rates.")
        self.task = task
        self.plant = _PLANTS[type(task.craft)](task.craft, world, task.sim_dt)
        self.steps = round(episode_s / task.control_dt)
        self.final_steps = round(FINAL_ERROR_WINDOW_S / task.control_dt)

    def loop(self) -> Loop:
        state, size = self.fresh(lift(0, "uint32"), self.task.level), len(self.task.actions)
        return Loop(
            plant=self.plant,
            state=state,
            command_size=size,
            ticks=round(self.task.control_dt / self.task.sim_dt),
            control=self.control,
            after_ticks=[Stage(trace(self.judge, state=state, command=Vec.zeros(size)))],
            restart=[
                Stage(trace(self.restart, state=state), skip_unless="state.done"),
                Stage(trace(self.observe, state=state)),
            ],
            track=self.task.track,
        )

    def fresh(self, key: Scalar, level: dict[str, Any]) -> State:
        random = Random(key)
        start = apply(self.task.start, key=random.bits(), level=level)
        body, (flow_share,) = self.plant.body_type(**start["body"]), start.get("flow_share", [1.0])
        plant = self.plant.start(body, start["flying"][0], random, flow_share)
        memory = apply(self.task.engage, estimate=plant.sensors.estimate, flying=start["flying"])["memory"]
        return {
            "plant": plant,
            "memory": merged(memory, {"course": start.get("course", {})}),
            "motors": Vec(self.task.craft.hover_motors),
            "level": level,
            "goal": start["goal"],
            "progress": start["progress"],
            "step": lift(0.0),
            "last_step": lift(self.steps),
            "returns": Vec.zeros(len(self.task.reward_terms)),
            "final_error_m": lift(0.0),
            "diverged": lift(False, "bool"),
            "done": lift(True, "bool"),
            "key": random.next_key,
        }

    def restart(self, state: State) -> dict[str, object]:
        return {"state": choose(state["done"], self.fresh(state["key"], state["level"]), state)}

    def control(self, state: State, action: Vec) -> tuple[State, Vec]:
        omega_b = state["plant"].sensors.estimate.omega_b
        result = apply(self.task.actuate, memory=state["memory"], action=action, omega_b=omega_b, dt_s=self.task.sim_dt)
        return state | result, self.plant.command(result["motors"], action)

    def judge(self, state: State, command: Vec) -> dict[str, object]:
        body = state["plant"].body
        verdict = apply(self.task.judge, body=body, action=command, **state)
        terms, error_m = concat(*verdict["reward"].values()), verdict["error_m"][0]

        # One NaN or infinity anywhere in a sum spoils it.
        everything = concat(command, terms, error_m, *leaves((body, state["memory"])).values())
        speed_squared = dot(body.vel_w, body.vel_w) + dot(body.omega_b, body.omega_b)
        sound = is_finite(everything.sum()) & (speed_squared < _DIVERGED_SPEED**2) & ~state["diverged"]
        failed = verdict["failed"][0] | ~sound
        terms = choose(sound, terms * self.task.control_dt, Vec.zeros(len(terms)))
        error_m = where(sound, error_m, _DIVERGED_SPEED)

        step = state["step"] + 1
        finished = verdict["finished"][0] if "finished" in verdict else lift(False, "bool")
        time_out = ((step >= state["last_step"]) | finished) & ~failed
        final_share = where(step > state["last_step"] - self.final_steps, 1 / self.final_steps, 0.0)
        final_error_m = where(failed | finished, error_m, state["final_error_m"] + final_share * error_m)
        totals = {"step": step, "returns": state["returns"] + terms, "final_error_m": final_error_m}
        success = time_out & verdict["success"][0]
        flags = (where(flag, 1.0, 0.0) for flag in (success, failed, failed | finished | (step >= self.steps)))
        measures = concat(*verdict.get("measures", {}).values()).map(lambda value: where(success, value, 0.0))
        onward = {"progress": verdict["progress"], "goal": verdict.get("goal", state["goal"])}
        return {
            "state": state | totals | onward | {"done": failed | time_out},
            "reward": terms.sum(),
            "done": failed | time_out,
            "time_outs": time_out,
            "success": success,
            "episode": concat(*flags, final_error_m, step, totals["returns"], measures),
        }

    def observe(self, state: State) -> dict[str, object]:
        plant, task = state["plant"], self.task
        seen = apply(
            task.observe,
            memory=state["memory"],
            estimate=plant.sensors.estimate,
            goal=state["goal"],
            dt_s=task.control_dt,
        )
        world_to_body = rotation_matrix(plant.body.quat_wxyz).T
        privileged = concat(
            world_to_body @ magnified(state["goal"]["pos_w"] - plant.body.pos_w),
            world_to_body @ plant.body.vel_w,
            self.plant.hidden(plant, task.control_dt),
        )
        return {
            "state": state | {"memory": seen["memory"]},
            "observation": concat(*seen["observation"].values()),
            "privileged": privileged,
        }
