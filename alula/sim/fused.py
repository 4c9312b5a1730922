"""The fused engine: a whole step in one kernel, with no contact but a flat ground stop."""

from functools import partial

from alula.kernels import Graph, Vec, trace
from alula.kernels.batch import Batch, Form
from alula.kernels.layout import Stage
from alula.sim.engine import Engine, Loop, State

_MAX_UNROLLED_NODES = 16_000


def tick_stage(loop: Loop, form: Form) -> Stage:
    """All the physics steps of one command."""

    def ticks(unrolled: int, state: State, command: Vec) -> dict[str, State]:
        for _ in range(unrolled):
            state, wrench = loop.drive(state, command)
            state = loop.moved(state, loop.plant.integrate(state["plant"], wrench))
        return {"state": state}

    def graph(unrolled: int) -> Graph:
        return trace(partial(ticks, unrolled), state=loop.state, command=Vec.zeros(loop.command_size))

    # Unrolling keeps values in registers and drops estimates that nothing reads; torch gains from neither.
    most = min(5, _MAX_UNROLLED_NODES // len(graph(1).nodes) or 1) if form == "tvm" else 1
    unrolled = max(count for count in range(1, most + 1) if loop.ticks % count == 0)
    return Stage(graph(unrolled), loop.ticks // unrolled)


class FusedEngine(Engine):
    def __init__(self, loop: Loop, num_envs: int, form: Form, device: str) -> None:
        step = [tick_stage(loop, form), *loop.after_ticks, *loop.restart]
        self.batch = Batch({"step": step, "restart": loop.restart}, num_envs, form, device)

    def restart(self) -> None:
        self.batch.run["restart"]()

    def step(self) -> None:
        self.batch.run["step"]()
