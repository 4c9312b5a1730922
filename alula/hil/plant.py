"""Simulated vehicles that take motor commands from outside: the plant of training, without its controller."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from alula.control.actions import MAX_RATES_RAD_S
from alula.control.gates import count_passes, reach_m, struck
from alula.control.rotation import quat_about, quat_multiply
from alula.control.state import Motion
from alula.control.track import Track
from alula.errors import CheckFailedError
from alula.hil.scenario import Start
from alula.kernels import Random, Scalar, Vec, choose, concat, lift, maximum, trace
from alula.kernels.layout import Stage
from alula.kernels.trace import leaves
from alula.sim.engine import Loop, State
from alula.sim.env import make_engine
from alula.sim.plant import Plant
from alula.sim.settings import RunSettings
from alula.vehicle import Vehicle

_REPORTED = ("gates_passed", "struck", "diverged")


def _bench_loop(plant: Plant, track: Track | None, solid: bool) -> Loop:
    no = lift(False, "bool")

    def fresh(key: Scalar, start: Vec) -> State:
        roll, pitch, yaw = (quat_about(Vec(np.eye(3)[axis]), start[6 + axis] * math.pi / 180) for axis in range(3))
        pos_w = concat(start[:2], maximum(start[2], plant.vehicle.rest_height_m))
        body, random = (
            Motion(pos_w, start[3:6], quat_multiply(yaw, quat_multiply(pitch, roll)), Vec.zeros(3)),
            Random(key),
        )
        state = {"plant": plant.start(body, start[2] > 0, random), "start": start, "key": random.next_key}
        lap = {"last_pos_w": pos_w, "gates_passed": lift(0.0), "struck": no}
        return state | lap | {"done": lift(True, "bool"), "diverged": no}

    def report(state: State) -> dict[str, object]:
        truth, estimate = (concat(*leaves(m).values()) for m in (state["plant"].body, state["plant"].sensors.estimate))
        return {"truth": truth, "estimate": estimate} | {key: state[key] for key in _REPORTED}

    def keep_going(state: State) -> dict[str, object]:
        if track:
            step_w = state["last_pos_w"], state["plant"].body.pos_w
            state = state | {
                "last_pos_w": step_w[1],
                "gates_passed": count_passes(track, state["gates_passed"], *step_w),
                "struck": struck(track, *step_w, reach_m(plant.vehicle)),
            }
        return {"state": state | {"done": no}}

    def restart(state: State) -> dict[str, object]:
        return {"state": choose(state["done"], fresh(state["key"], state["start"]), state)}

    example = fresh(lift(0, "uint32"), Vec.zeros(9))
    return Loop(
        plant=plant,
        state=example,
        command_size=len(plant.command(Vec(plant.vehicle.hover_motors), Vec.zeros(4))),
        ticks=1,
        control=lambda state, motors: (state, motors),
        after_ticks=[Stage(trace(keep_going, state=example))],
        restart=[Stage(trace(restart, state=example), skip_unless="state.done"), Stage(trace(report, state=example))],
        track=track if solid else None,
    )


class BenchPlant:
    """`truths` and `estimates` are live views with a row for each vehicle: pos_w, vel_w, quat_wxyz, omega_b.

    `truth` and `estimate` are their first rows. On a `track`, `gates_passed` and `struck` (on the last step) are live
    too, by the law that judges training. Its gates can be `solid` only in Genesis.
    """

    def __init__(
        self,
        vehicle: Vehicle,
        dt_s: float,
        settings: RunSettings,
        count: int = 1,
        *,
        track: Track | None = None,
        solid: bool = False,
    ) -> None:
        self.world = settings.world
        self.engine = make_engine(_bench_loop(Plant(vehicle, settings.world, dt_s), track, solid), count, settings)
        # Each decides a vehicle's noise and build.
        self.keys = np.random.SeedSequence(settings.seed).generate_state(count)
        views = {name: port.numpy() for name, port in self.engine.batch.ports.items()}
        self.truths: NDArray[np.float32] = views["truth"]
        self.estimates: NDArray[np.float32] = views["estimate"]
        self.truth, self.estimate = self.truths[0], self.estimates[0]
        self.gates_passed: NDArray[np.float32] = views["gates_passed"][:, 0]
        self.struck: NDArray[np.bool_] = views["struck"][:, 0]
        self._motors, self._stream = np.split(views["command"], [len(vehicle.rotors)], axis=1)
        self._diverged, self._hover = views["diverged"], float(vehicle.hover_motors.mean())
        self.restart()
        self.step(self._motors)  # Genesis compiles on its first step, which must not count as flying time
        self.restart()

    def restart(self, starts: Sequence[Start] = (Start(),)) -> None:
        """One start for all, or one each. The same keys give the same noise again."""
        batch = self.engine.batch
        rows = [(*s.pos_w, *s.vel_w, s.roll_deg, s.pitch_deg, s.heading_deg) for s in starts]
        batch.write("state.start", torch.tensor(rows))
        batch.write("state.key", torch.from_numpy(self.keys.view(np.int32))[:, None])
        batch.write("state.done", torch.tensor(True))
        self.engine.restart()
        self.stream(None)
        self._undisturbed = self.airframe("wind_w"), self.airframe("full_thrust_n")

    def airframe(self, name: str) -> NDArray[np.float32]:
        """A field of what was drawn for each vehicle."""
        return self.engine.batch.read(f"state.plant.airframe.{name}").numpy()

    def disturb(self, wind_w: ArrayLike, thrust_factors: ArrayLike) -> None:
        """On top of what was drawn, until the next call."""
        steady_w, full_thrust_n = self._undisturbed
        for name, values in (
            ("wind_w", np.add(steady_w, wind_w)),
            ("full_thrust_n", np.multiply(full_thrust_n, thrust_factors)),
        ):
            self.engine.batch.write(f"state.plant.airframe.{name}", torch.from_numpy(values))

    def stream(self, rates: tuple[float, Sequence[float]] | None) -> None:
        """In an offboard world: the share of full thrust and the body rates that fly, in place of any motors."""
        self._stream[:] = (rates[0] / self._hover - 1, *np.divide(rates[1], MAX_RATES_RAD_S), 1.0) if rates else 0.0

    def commanded(self) -> NDArray[np.float32]:
        """In an offboard world: the first vehicle's motor commands, whoever gave them."""
        return self.engine.batch.read("state.plant.stock.0.motors").numpy()[0]

    def step(self, motors: Sequence[float] | NDArray[np.float32]) -> None:
        self._motors[:] = motors
        self.engine.step()
        if self._diverged[0, 0]:
            raise CheckFailedError("The simulated vehicle diverged.")
