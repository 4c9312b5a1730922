"""Genesis's rasteriser, with meshes that we pose. The scene has no physics, so it compiles no solver."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alula.errors import AlulaError
from alula.sim.genesis_scene import require_system_libraries, start_genesis

Array = NDArray[np.float64]
Colour = tuple[float, float, float]

_FIELD_OF_VIEW_DEG = 38.0
_NEAR, _FAR = 0.45, 400.0  # of the distance to the focus. A gate that passes by the lens would fill the picture.
_GAMMA = 2.2


class Studio:
    """Draws off screen, or in a window. There the mouse orbits about whatever `look` keeps in the middle."""

    def __init__(
        self, size: tuple[int, int], background: Colour, down_rad: float = 0.0, *, window: bool = False
    ) -> None:
        require_system_libraries(otherwise="")
        running = sys.modules.get("genesis")
        gs = self._gs = start_genesis(running.device.type if running and running._initialized else "cpu")
        from genesis.ext import pyrender

        if window and not gs.utils.misc.has_display():
            raise AlulaError("The display cannot be opened. Without one, `alula render` writes a video.")
        eye = (-np.cos(down_rad), 0.0, np.sin(down_rad))  # it stays there, and the world is turned and scaled
        lights = [((0.5, -0.4, -1.0), 3.4), ((0.6, 1.0, -0.2), 1.2)]
        self._scene = gs.Scene(
            vis_options=gs.options.VisOptions(
                shadow=False,  # software OpenGL has none, and a picture should be the same everywhere
                background_color=background,
                ambient_light=(0.42, 0.42, 0.45),
                lights=[{"type": "directional", "dir": to, "color": (1, 1, 1), "intensity": lux} for to, lux in lights],
            ),
            viewer_options=gs.options.ViewerOptions(
                res=size,
                camera_pos=eye,
                camera_lookat=(0, 0, 0),
                camera_fov=_FIELD_OF_VIEW_DEG,
                run_in_thread=False,
                enable_help_text=False,
                enable_default_keybinds=False,
            ),
            profiling_options=gs.options.ProfilingOptions(show_FPS=False),
            show_viewer=window,
        )
        if not window:
            lens = {"fov": _FIELD_OF_VIEW_DEG, "near": _NEAR, "far": _FAR}
            self._camera = self._scene.add_camera(res=size, pos=eye, lookat=(0, 0, 0), **lens)
        try:
            self._scene.build()
        except Exception as error:  # PyOpenGL, pyglet and Genesis each raise their own kinds
            raise AlulaError(
                f"OpenGL cannot draw {'in a window' if window else 'off screen'} here ({str(error)[:200]}). "
                "On Debian or Ubuntu: sudo apt-get install libegl1 libgl1 libgl1-mesa-dri."
            ) from None
        self._pyrender, self._context = pyrender, self._scene.visualizer.context
        self._nodes: list[Any] = []

    def add(
        self, mesh: Any, copies: int = 1, *, flat: Colour | None = None, wireframe: bool = False
    ) -> Callable[[Array], None]:
        """A trimesh with vertex colours, or unlit in a `flat` one. Returns what places it, given [copies, 4, 4]."""
        pyrender, poses = self._pyrender, np.tile(np.eye(4), (copies, 1, 1))
        unlit = flat and pyrender.MetallicRoughnessMaterial(
            baseColorFactor=(0.0, 0.0, 0.0, 1.0), emissiveFactor=np.power(flat, _GAMMA)
        )
        drawn = pyrender.Mesh.from_trimesh(mesh, material=unlit, poses=poses, wireframe=wireframe, smooth=False)
        self._nodes.append(node := self._context.add_node(drawn))

        def place(poses: Array) -> None:
            drawn.primitives[0].poses = poses = poses.reshape(copies, 4, 4)
            self._context.jit.update_buffer(node, "model", poses.transpose(0, 2, 1))

        return place

    def look(self, focus_w: Array, heading_rad: float, distance_m: float) -> None:
        cos, sin = np.cos(heading_rad), np.sin(heading_rad)
        pose = np.eye(4)
        pose[:3, :3] = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) / distance_m
        pose[:3, 3] = -pose[:3, :3] @ focus_w
        for node in self._nodes:
            self._context.set_node_pose(node, pose)

    def picture(self) -> NDArray[np.uint8]:
        return self._camera.render()[0]

    def show(self, title: str) -> bool:
        """Repaint the window and take its input. False once the user has closed it."""
        viewer = self._scene.viewer
        viewer._pyrender_viewer.set_caption(title)
        viewer.update(auto_refresh=True, force=True)
        return viewer.is_alive()

    def close(self) -> None:
        self._scene.destroy()
