"""Meshes with vertex colours: a vehicle, from its imported model or from its geometry, and the things around it."""

import math
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import trimesh
from numpy.typing import ArrayLike, NDArray
from trimesh import creation
from trimesh.transformations import rotation_matrix, translation_matrix

from alula.control.track import Track
from alula.errors import AlulaError
from alula.files import read_yaml
from alula.terminal import console
from alula.train.run import CONFIG
from alula.vehicle import Vehicle
from alula.vehicle.importers.meshes import Y_UP_TO_Z_UP, load_mesh

Array = NDArray[np.float64]
Mesh = Any  # a trimesh.Trimesh
Rgb = tuple[int, int, int]

ORANGE, GREEN, BLUE, RED, GREY = (255, 128, 24), (34, 170, 96), (36, 118, 232), (222, 52, 60), (158, 168, 182)
MARK_COLOURS = {"waiting": GREY, "active": ORANGE, "reached": GREEN, "missed": RED}
_CARBON, _METAL, _GATE = (44, 48, 56), (168, 174, 184), (112, 84, 214)
_GRID = (96, 116, 146)
_UP = (0.0, 0.0, 1.0)
_MOST_CELLS = 40  # from the middle of the floor to its rim


@dataclass(frozen=True)
class Model:
    """In the body frame. Each propeller has its origin at its hub, which a mesh may put a little off the rotor."""

    body: Mesh
    propellers: list[Mesh]
    hubs_b: Array

    @property
    def whole(self) -> Mesh:
        """With its propellers standing still."""
        placed = (each.copy().apply_translation(hub) for each, hub in zip(self.propellers, self.hubs_b, strict=True))
        return joined([self.body, *placed])


def painted(mesh: Mesh, colour: ArrayLike, at: ArrayLike = (0, 0, 0)) -> Mesh:
    colours = np.broadcast_to(colour, (len(mesh.vertices), np.shape(colour)[-1])).astype(np.uint8)
    return trimesh.Trimesh(mesh.vertices + at, mesh.faces, vertex_colors=colours, process=False)


def joined(meshes: list[Mesh]) -> Mesh:
    return trimesh.util.concatenate(meshes)


def propeller_radius_m(vehicle: Vehicle) -> float:
    """Where the vehicle does not say, as large as fits."""
    if vehicle.propulsion.propeller:
        return vehicle.propulsion.propeller.diameter_m / 2
    arm_m = _arm_m(vehicle)
    gaps_m = (math.dist(a.pos_b[:2], b.pos_b[:2]) for a, b in combinations(vehicle.rotors, 2))
    return 0.42 * min((gap_m for gap_m in gaps_m if gap_m > 0.2 * arm_m), default=arm_m)  # coaxial pairs share a disc


def span_m(vehicle: Vehicle) -> float:
    """From the middle to the farthest tip."""
    return _arm_m(vehicle) + propeller_radius_m(vehicle)


def _arm_m(vehicle: Vehicle) -> float:
    return max(math.hypot(*rotor.pos_b[:2]) for rotor in vehicle.rotors)


def _rod(start: ArrayLike, end: ArrayLike, radius_m: float, colour: Rgb) -> Mesh:
    return painted(creation.cylinder(radius_m, segment=[start, end], sections=12), colour)


def _pebble(half_m: Array, colour: Rgb, at: ArrayLike) -> Mesh:
    """Between a box and an ellipsoid."""
    ball = creation.icosphere(3)
    ball.vertices = ball.vertices / np.linalg.norm(ball.vertices, 3.2, axis=1, keepdims=True) * half_m
    return painted(ball, colour, at)


def _propeller(radius_m: float, blades: int, spin_sign: float, colour: Rgb) -> Mesh:
    blade = creation.icosphere(2)
    along, across, through = blade.vertices.T
    pitch_rad = spin_sign * (0.38 - 0.2 * along)
    chord = 0.125 * across * (1 - 0.25 * along)
    blade.vertices = radius_m * np.column_stack(
        [0.5 + 0.5 * along, chord * np.cos(pitch_rad), chord * np.sin(pitch_rad) + 0.012 * through]
    )
    turns = (rotation_matrix(math.tau * number / blades, _UP) for number in range(blades))
    hub = painted(creation.icosphere(1, 0.085 * radius_m), _METAL)
    return joined([hub, *(painted(blade, colour).apply_transform(turn) for turn in turns)])


def built_model(vehicle: Vehicle) -> Model:
    """Arms to its rotors, and legs to the ground. The front propellers are orange."""
    arm_m, radius_m, propeller = _arm_m(vehicle), propeller_radius_m(vehicle), vehicle.propulsion.propeller
    motor_m = np.array([0.0, 0.0, 0.26 * radius_m])
    deck = np.array([0.0, 0.0, np.mean([rotor.pos_b[2] for rotor in vehicle.rotors])]) - motor_m
    parts = [
        _pebble(arm_m * np.array([0.44, 0.27, 0.08]), _CARBON, deck),
        _pebble(arm_m * np.array([0.36, 0.21, 0.15]), BLUE, deck + arm_m * np.array([0.02, 0, 0.07])),
        _pebble(arm_m * np.array([0.08, 0.11, 0.06]), ORANGE, deck + arm_m * np.array([0.35, 0, 0.08])),
        _pebble(arm_m * np.array([0.30, 0.17, 0.08]), _METAL, deck - arm_m * np.array([0, 0, 0.1])),
    ]
    propellers = []
    for rotor in vehicle.rotors:
        hub = np.array(rotor.pos_b)
        mount, hip = hub - motor_m, deck + 0.45 * (hub - motor_m - deck)
        foot = np.array([*0.72 * hub[:2], min(-vehicle.rest_height_m, hip[2] - 0.05 * arm_m)])
        parts += [
            _rod(deck - 0.01 * motor_m, mount, 0.04 * arm_m, _CARBON),
            _rod(mount - 0.3 * motor_m, mount + 0.2 * motor_m, 0.16 * radius_m, _CARBON),
            _rod(mount + 0.2 * motor_m, hub - 0.2 * motor_m, 0.14 * radius_m, _METAL),
            _rod(hip, foot, 0.022 * arm_m, _CARBON),
        ]
        colour = ORANGE if hub[0] > 0.01 * arm_m else _CARBON
        propellers.append(_propeller(radius_m, propeller.blades if propeller else 2, rotor.spin_sign, colour))
    return Model(joined(parts), propellers, np.array([rotor.pos_b for rotor in vehicle.rotors]))


def imported_model(vehicle: Vehicle, file: Path) -> Model:
    """A rotor for which the mesh has no propeller gets a built one."""
    try:
        found = [part for part in load_mesh(file).dump() if isinstance(part, trimesh.Trimesh)]
        parts = [painted(part.apply_transform(Y_UP_TO_Z_UP), _colours(part)) for part in found]
    except Exception as error:  # trimesh's readers raise every kind
        raise AlulaError(f"Cannot read the mesh {file}: {str(error)[:120]}.") from None
    built, body = built_model(vehicle), []
    blades: dict[int, list[Mesh]] = {}
    for part in parts:
        pieces = _as_propellers(part, built.hubs_b, propeller_radius_m(vehicle))
        body += [] if pieces else [part]
        for rotor, piece in pieces.items():
            blades.setdefault(rotor, []).append(piece)
    propellers, hubs_b = list(built.propellers), built.hubs_b.copy()
    for rotor, own in blades.items():
        hubs_b[rotor] = own[0].centroid
        propellers[rotor] = joined(own).apply_translation(-hubs_b[rotor])
    return Model(joined(body) if body else built.body, propellers, hubs_b)


def _as_propellers(part: Mesh, rotors_b: Array, radius_m: float) -> dict[int, Mesh]:
    """By rotor, if all of the part is flat pieces of about a propeller's size, each lying about a rotor."""
    nearest = np.argmin([np.linalg.norm(part.triangles_center - pos_b, axis=1) for pos_b in rotors_b], axis=0)
    pieces = {}
    for rotor in np.unique(nearest):
        piece = pieces[int(rotor)] = part.submesh([nearest == rotor], append=True)
        reach_m = np.linalg.norm((piece.vertices - piece.centroid)[:, :2], axis=1).max()
        off_axis_m = math.dist(piece.centroid[:2], rotors_b[rotor, :2])
        if not (0.4 < reach_m / radius_m < 1.6 and piece.extents[2] < 0.5 * reach_m and off_axis_m < 0.35 * radius_m):
            return {}
    return pieces


def _colours(part: Mesh) -> NDArray[np.uint8]:
    visual = part.visual.to_color() if part.visual.kind == "texture" else part.visual
    return np.asarray(visual.vertex_colors)[..., :3]


def model_for(path: Path, vehicle: Vehicle, mesh: Path | None) -> Model:
    """`mesh`, or else the one beside the vehicle file that the run at `path` was trained from."""
    if mesh and mesh.suffix.lower() not in (".glb", ".gltf"):
        raise AlulaError(f"--mesh takes the glTF file that `alula vehicle import` writes, not {mesh}.")
    if vehicle.mesh and not mesh:
        config = read_yaml(path / CONFIG) if (path / CONFIG).is_file() else None
        source = config.get("vehicle", "") if isinstance(config, dict) else ""
        beside = Path(str(source)).expanduser().parent / vehicle.mesh
        if not beside.is_file():
            console.print(f"The vehicle's mesh is not at {beside}, so it is drawn from its geometry. --mesh names it.")
            return built_model(vehicle)
        mesh = beside
    return imported_model(vehicle, mesh) if mesh else built_model(vehicle)


def track_mesh(track: Track) -> Mesh:
    """A gate with nothing solid is drawn with thin bars."""
    thin = tuple(gate.model_copy(update={"frame_m": gate.frame_m or 0.02 * gate.width_m}) for gate in track.gates)
    bars = []
    for frame in track.model_copy(update={"gates": thin}).frames:
        for pos_w, half_m in frame.bars:
            pose = translation_matrix(pos_w)
            pose[:3, :3] = frame.axes_w.T
            bars.append(painted(creation.box(2 * half_m, pose), GREY if frame.is_post else _GATE))
    return joined(bars)


def floor_mesh(places_w: Array, cell_m: float) -> Mesh:
    """A grid under and around these places, which fades to its rim. Its lines are slivers, to be drawn as wires."""
    low, high = places_w[:, :2].min(0), places_w[:, :2].max(0)
    middle, rim_m = (low + high) / 2, math.dist(low, high) / 2 + 20 * cell_m
    cell_m *= math.ceil(rim_m / cell_m / _MOST_CELLS)
    steps = np.arange(-math.ceil(rim_m / cell_m), math.ceil(rim_m / cell_m) + 1)
    corners = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 1, 2) + np.round(middle / cell_m)
    points = cell_m * (corners + np.array([[0, 0], [1, 0], [1, 1e-3], [0, 0], [1e-3, 1], [0, 1]])).reshape(-1, 2)
    opacity = np.clip(1.3 * (1 - np.linalg.norm(points - middle, axis=1) / rim_m), 0, 1)
    grid = trimesh.Trimesh(np.pad(points, [(0, 0), (0, 1)]), np.arange(len(points)).reshape(-1, 3), process=False)
    return painted(grid, np.column_stack([np.tile(_GRID, (len(points), 1)), 90 * opacity]))
