"""The Genesis engine: our laws give the wrench at every physics step, and Genesis moves the body."""

from torch import Tensor

from alula.kernels import Scalar, Vec, choose, concat, is_finite, lift, trace
from alula.kernels.batch import Batch, Form
from alula.kernels.layout import Stage
from alula.sim.engine import Engine, Loop, State
from alula.sim.genesis_scene import GenesisScene


class GenesisEngine(Engine):
    def __init__(self, loop: Loop, num_envs: int, form: Form, device: str) -> None:
        def drive(state: State, command: Vec) -> dict[str, object]:
            state, wrench = loop.drive(state, command)
            load = concat(wrench.force_w, wrench.torque_b, wrench.joint_torques)
            sound = is_finite(load.sum())
            state |= {"diverged": state["diverged"] | ~sound}
            return {"state": state, "load": choose(sound, load, Vec.zeros(len(load)))}

        def absorb(state: State, pose: Vec, twist: Vec, errors: Scalar) -> dict[str, object]:
            state = loop.moved(state, loop.plant.body_at(pose, twist))
            return {"state": state | {"diverged": state["diverged"] | (errors > 0)}}

        def export(state: State) -> dict[str, object]:
            (pose, twist), airframe = loop.plant.coordinates(state["plant"].body), state["plant"].airframe
            return {
                "restarted": state["done"],
                "pose": pose,
                "twist": twist,
                "mass_kg": airframe.mass_kg,
                "inertia_kg_m2": airframe.inertia_kg_m2,
            }

        driving = Stage(trace(drive, state=loop.state, command=Vec.zeros(loop.command_size)))
        pose, twist = loop.plant.coordinates(loop.state["plant"].body)
        absorbing = Stage(trace(absorb, state=loop.state, pose=pose, twist=twist, errors=lift(0, "uint32")))
        restart = [*loop.restart, Stage(trace(export, state=loop.state))]
        programs = {"drive": [driving], "absorb": [absorbing], "judge": loop.after_ticks, "restart": restart}
        self.batch = Batch(programs, num_envs, form, device)
        frames = loop.track.frames if loop.track else []
        self.scene = GenesisScene(loop.plant.mjcf(), num_envs, loop.plant.dt_s, device, frames)
        self._ticks = loop.ticks

    def restart(self) -> None:
        self.batch.run["restart"]()
        restarted = self.batch.ports["restarted"]
        if restarted.any():
            self.place(restarted[:, 0].nonzero()[:, 0])

    def place(self, envs: Tensor) -> None:
        """Put these rows' bodies where the ports say."""
        ports = self.batch.ports
        self.scene.place(envs, *(ports[name][envs] for name in ("pose", "twist", "mass_kg", "inertia_kg_m2")))

    def step(self) -> None:
        run, ports, scene = self.batch.run, self.batch.ports, self.scene
        for _ in range(self._ticks):
            run["drive"]()
            scene.load.copy_(ports["load"])
            scene.step()
            ports["pose"].copy_(scene.pose)
            ports["twist"].copy_(scene.twist)
            ports["errors"].copy_(scene.errors)
            scene.errors.zero_()
            run["absorb"]()
        run["judge"]()
        self.restart()
