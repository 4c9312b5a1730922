"""One vehicle among gates, over a ground plane. Everything that reaches into Genesis's solver is here."""

import ctypes
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from alula.control.track import Frame
from alula.errors import AlulaError
from alula.sim.dynamics import words
from alula.terminal import waiting
from alula.vehicle import GRAVITY_M_S2

# Genesis loads these even when nothing is drawn.
_DEBIAN_PACKAGES = {
    "libEGL.so.1": "libegl1",
    "libGL.so.1": "libgl1",
    "libOpenGL.so.0": "libopengl0",
    "libX11.so.6": "libx11-6",
    "libXrender.so.1": "libxrender1",
}


def require_system_libraries(otherwise: str = " Or do without Genesis: engine=fused.") -> None:
    for library in _DEBIAN_PACKAGES if sys.platform == "linux" else ():
        try:
            ctypes.CDLL(library)
        except OSError:
            raise AlulaError(
                f"Genesis needs the system library {library}. On Debian or Ubuntu: "
                f"sudo apt-get install {' '.join(_DEBIAN_PACKAGES.values())}.{otherwise}"
            ) from None


def start_genesis(device: str) -> Any:
    import genesis as gs

    if not gs._initialized:
        gs.init(backend=getattr(gs, device), logging_level="error")
    if gs.device.type != device:
        raise AlulaError(
            f"Genesis already runs on {gs.device.type} in this process; use a new one for device={device}."
        )
    return gs


def _mjcf(parts: str) -> str:
    """Every episode sets the free body's own place, mass and inertia; these need only be valid."""
    return f"""<mujoco><worldbody><body name="vehicle" pos="0 0 1"><freejoint/>
        <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>{parts}</body></worldbody></mujoco>"""


def _frames_mjcf(frames: Sequence[Frame]) -> str:
    boxes = (
        f'<geom type="box" pos="{words(pos_w)}" size="{words(half_m)}" xyaxes="{words(frame.axes_w[:2].flat)}"/>'
        for frame in frames
        for pos_w, half_m in frame.bars
    )
    return f'<mujoco><worldbody><body name="track">{"".join(boxes)}</body></worldbody></mujoco>'


class GenesisScene:
    """All vehicles and tracks share one scene configuration, because Genesis compiles each new one for minutes.

    Fixed boxes leave it as it is. A mesh that is not convex, or a second moving body, would not.
    """

    def __init__(self, parts: str, num_envs: int, dt_s: float, device: str, frames: Sequence[Frame] = ()) -> None:
        notice = "Starting Genesis (on its first use on a machine, it compiles for two or three minutes)"
        with nullcontext() if "genesis" in sys.modules else waiting(notice):
            gs = start_genesis(device)
            self.scene = gs.Scene(
                sim_options=gs.options.SimOptions(dt=dt_s, gravity=(0.0, 0.0, -GRAVITY_M_S2)),
                rigid_options=gs.options.RigidOptions(
                    batch_links_info=True,
                    batch_dofs_info=True,
                    enable_self_collision=False,
                    enable_joint_limit=False,
                    max_collision_pairs=4,
                    max_dynamic_constraints=0,
                ),
                profiling_options=gs.options.ProfilingOptions(show_FPS=False),
                show_viewer=False,
            )
            self.scene.add_entity(gs.morphs.Plane())
            body = self.scene.add_entity(gs.morphs.MJCF(file=_mjcf(parts), align=False, default_armature=None))
            if frames:
                self.scene.add_entity(gs.morphs.MJCF(file=_frames_mjcf(frames), align=False, default_armature=None))
            self.scene.build(n_envs=num_envs)
        self.solver, self.link = self.scene.rigid_solver, body.base_link_idx

        def view(array: Any) -> Tensor:
            tensor: Tensor = gs.utils.misc.qd_to_torch(array, copy=False)
            return tensor

        # The public getters and setters cost more than the laws do. These views are [environments, size].
        dofs = self.solver.dyn_state.dofs
        self.pose = view(self.solver.qpos).T  # pos_w, quat_wxyz, and any joints' angles
        self.twist = view(dofs.vel).T  # vel_w, omega_b, and their rates
        self.load = view(dofs.ctrl_force).T  # force_w, torque_b, and their torques
        self.solver.control_dofs_force(torch.zeros_like(self.load))  # which selects that kind of control
        self.errors = view(self.solver._errno)[:, None]  # set where a body has diverged

    def step(self) -> None:
        """The physics of `scene.step`, without its timers and recorders."""
        self.solver.substep(0)

    def place(self, envs: Tensor, pose: Tensor, twist: Tensor, mass_kg: Tensor, inertia_kg_m2: Tensor) -> None:
        self.solver.set_qpos(pose, envs_idx=envs)
        self.solver.set_dofs_velocity(twist, envs_idx=envs)
        self.solver.set_links_mass(mass_kg, [self.link], envs)
        self.solver.set_links_inertia(torch.diag_embed(inertia_kg_m2)[:, None], [self.link], envs)
