"""One simulated vehicle that takes motor commands from outside: the plant of training, without its controller."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from alula.control.state import Motion
from alula.errors import CheckFailedError
from alula.kernels import Random, Scalar, Vec, choose, concat, lift, trace
from alula.kernels.layout import Stage
from alula.kernels.trace import leaves
from alula.sim.engine import Loop, State
from alula.sim.env import make_engine
from alula.sim.plant import Plant
from alula.sim.settings import RunSettings
from alula.vehicle import Vehicle


class BenchPlant:
    """`truth` and `estimate` are live views of 13 values: pos_w, vel_w, quat_wxyz, omega_b."""

    def __init__(self, vehicle: Vehicle, dt_s: float, settings: RunSettings) -> None:
        plant, no = Plant(vehicle, settings.world, dt_s), lift(False, "bool")

        def fresh(key: Scalar) -> State:
            random = Random(key)
            state = plant.start(Motion.at_rest((0.0, 0.0, vehicle.rest_height_m)), no, random)
            return {"plant": state, "key": random.next_key, "done": lift(True, "bool"), "diverged": no}

        def report(state: State) -> dict[str, object]:
            truth, estimate = (
                concat(*leaves(m).values()) for m in (state["plant"].body, state["plant"].sensors.estimate)
            )
            return {"truth": truth, "estimate": estimate, "diverged": state["diverged"]}

        def keep_going(state: State) -> dict[str, object]:
            return {"state": state | {"done": no}}

        def restart(state: State) -> dict[str, object]:
            return {"state": choose(state["done"], fresh(state["key"]), state)}

        def pass_on(state: State, motors: Vec) -> tuple[State, Vec]:
            return state, motors

        example = fresh(lift(0, "uint32"))
        loop = Loop(
            plant=plant,
            state=example,
            command_size=len(vehicle.rotors),
            ticks=1,
            control=pass_on,
            after_ticks=[Stage(trace(keep_going, state=example))],
            restart=[
                Stage(trace(restart, state=example), skip_unless="state.done"),
                Stage(trace(report, state=example)),
            ],
        )
        self.engine = make_engine(loop, 1, settings)
        self.engine.reset(settings.seed)
        views = {name: port.numpy()[0] for name, port in self.engine.batch.ports.items()}
        self.truth: NDArray[np.float32] = views["truth"]
        self.estimate: NDArray[np.float32] = views["estimate"]
        self._motors, self._diverged = views["command"], views["diverged"]

    def step(self, motors: Sequence[float] | NDArray[np.float32]) -> None:
        self._motors[:] = motors
        self.engine.step()
        if self._diverged[0]:
            raise CheckFailedError("The simulated vehicle diverged.")
