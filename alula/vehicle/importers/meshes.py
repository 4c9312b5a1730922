"""A model's visual meshes, as one glTF file that needs nothing beside it."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MAX_MESH_BYTES = 200 * 1024 * 1024
# glTF's y is up. Viewers, and Genesis, turn it back.
Y_UP_TO_Z_UP = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


class Mesh(NamedTuple):
    source: Path | tuple[NDArray[np.float64], list[list[int]]]  # a file, or points and triangles
    transform: NDArray[np.float64]  # 4 by 4, with its scale


def load_mesh(source: Any) -> Any:
    import trimesh

    if not isinstance(source, Path):
        return trimesh.Scene(trimesh.Trimesh(*source))
    if source.suffix.lower() not in (".stl", ".obj", ".dae", ".glb", ".gltf", ".ply"):
        raise ValueError("not a kind of mesh that Alula reads")
    if source.stat().st_size > MAX_MESH_BYTES:
        raise ValueError(f"larger than {MAX_MESH_BYTES:,} bytes")
    scene = trimesh.load_scene(source)
    if scene.is_empty:
        raise ValueError("empty")
    return scene.convert_units("meters") if scene.units not in (None, "meters") else scene


def as_glb(meshes: list[Mesh]) -> tuple[bytes | None, list[str]]:
    """The file, if any mesh could be read, and a note on each that could not."""
    import trimesh

    whole, notes = trimesh.Scene(), []
    for source, transform in meshes:
        try:
            parts = load_mesh(source).dump()
        except Exception as error:  # trimesh's readers raise every kind, and a picture is no reason to stop
            notes.append(f"the mesh {getattr(source, 'name', 'in the scene')} could not be read: {str(error)[:80]}")
            continue
        for part in parts:
            whole.add_geometry(part.apply_transform(Y_UP_TO_Z_UP.T @ transform))
    return None if whole.is_empty else whole.export(file_type="glb"), sorted(set(notes))
