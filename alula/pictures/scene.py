"""What the video and the viewer show: a flight's moments, posed in Genesis, with a camera that follows."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
from trimesh import creation
from trimesh.transformations import rotation_matrix, translation_matrix

from alula.control.task_graphs import TaskGraphs
from alula.pictures.flights import TOUR_M, Array, Moment
from alula.pictures.shapes import (
    BLUE,
    GREEN,
    GREY,
    MARK_COLOURS,
    ORANGE,
    Model,
    Rgb,
    built_model,
    floor_mesh,
    joined,
    painted,
    propeller_radius_m,
    span_m,
    track_mesh,
)
from alula.sim.genesis_studio import Colour, Studio
from alula.terminal import waiting

_SKY, _SHADOW = (240, 245, 252), (186, 197, 214)
_TRAIL_S, _TRAIL_PIECES = 3.0, 100
_DRAWN_RAD_S = 26.0  # of a propeller at full throttle. At its true speed, frames would show it anywhere.
_CAMERA_LAG_S = 0.45
_LOOK_DOWN_RAD = (0.45, 0.24)  # in the open, and among gates, where more of the way ahead matters
_AWAY = translation_matrix((0, 0, -1e5))  # beyond the camera's range


def _unit(colour: Rgb) -> Colour:
    return colour[0] / 255, colour[1] / 255, colour[2] / 255


def _padded(poses: Sequence[Array] | Array, copies: int) -> Array:
    return np.array([*poses, *[_AWAY] * (copies - len(poses))])


def _rods(starts_w: Array, ends_w: Array, radii_m: Array) -> Array:
    """The poses that take a cylinder of unit radius, from z = 0 to 1, to each pair of points."""
    along = ends_w - starts_w + 1e-7
    across = np.cross(along, [0.31, 0.83, 0.46])  # any direction that a flight does not keep to
    sides = [side * (radii_m / np.linalg.norm(side, axis=1))[:, None] for side in (across, np.cross(along, across))]
    poses = np.tile(np.eye(4), (len(along), 1, 1))
    poses[:, :3] = np.stack([*sides, along, starts_w], axis=-1)
    return poses


class Scene:
    def __init__(self, task: TaskGraphs, model: Model, size: tuple[int, int], *, window: bool = False) -> None:
        self.task, vehicle, self._hubs_b = task, task.vehicle, model.hubs_b
        span = self._span_m = span_m(vehicle)
        with waiting("Starting Genesis's renderer (on its first use, it compiles for half a minute)"):
            studio = self.studio = Studio(size, _unit(_SKY), _LOOK_DOWN_RAD[bool(task.track)], window=window)
        places_w = task.track.waypoints_w if task.track else np.zeros((1, 3))
        studio.add(floor_mesh(places_w, 0.5 if span < 0.2 else 1.0), wireframe=True)
        if task.track:
            studio.add(track_mesh(task.track))
            self._next_gate = studio.add(painted(creation.box((0.002, 2, 2)), (*GREEN, 50)))

        self._body, self._propellers = studio.add(model.body), [studio.add(each) for each in model.propellers]
        disc = creation.cylinder(propeller_radius_m(vehicle), 0.001 * span, sections=32)
        self._discs = studio.add(painted(disc, (*GREY, 46)), len(vehicle.rotors))
        outline = [built_model(vehicle).body, *(painted(disc, GREY, rotor.pos_b) for rotor in vehicle.rotors)]
        self._shadow = studio.add(joined(outline), flat=_unit(_SHADOW))

        ring, rod = creation.torus(1.3 * span, 0.04 * span, 48, 8), creation.cylinder(1, segment=[(0, 0, 0), (0, 0, 1)])
        self._rings = {mark: studio.add(painted(ring, colour), len(TOUR_M)) for mark, colour in MARK_COLOURS.items()}
        self._stalks = studio.add(rod, len(TOUR_M), flat=_unit(_SHADOW))
        thread = creation.cylinder(1, segment=[(0, 0, 0), (0, 0, 1)], sections=6)
        self._trails = [studio.add(thread, _TRAIL_PIECES, flat=_unit(colour)) for colour in (BLUE, ORANGE)]

        self._past: deque[tuple[Array, Array]] = deque(maxlen=round(_TRAIL_S / task.control_dt))
        self._angles_rad = np.arange(len(vehicle.rotors), dtype=np.float64)
        self._aim = np.zeros(6)  # the focus from the vehicle, the distance, and the way that the camera faces

    def follow(self, moment: Moment) -> None:
        """Take in every moment, whether or not it is drawn."""
        dt_s, span = self.task.control_dt, self._span_m
        if not moment.time_s:
            self._past.clear()
        self._past.append((moment.pos_w, moment.goal_w))
        self._angles_rad += (
            [rotor.spin_sign for rotor in self.task.vehicle.rotors] * moment.throttle * _DRAWN_RAD_S * dt_s
        )

        if self.task.track:  # from behind
            coming = self.task.track.gates[moment.gates_passed or 0 :]
            ahead_w = coming[0].pos_w - moment.pos_w if coming else np.append(self._aim[4:], 0)
            facing_w = moment.vel_w + ahead_w / max(float(np.linalg.norm(ahead_w)), 0.5)
            wanted = np.array([0, 0, 1.5 * span, max(11 * span, 1.0), *facing_w[:2]])
        else:  # with the goal in sight
            to_goal_w = (moment.goal_w - moment.pos_w) * min(1.0, 2 / max(moment.distance_m, 1e-9))
            wanted = np.array([*0.38 * to_goal_w, 7 * span + 1.15 * np.linalg.norm(to_goal_w), 1.0, 0.35])
        self._aim += (wanted - self._aim) * (1 - math.exp(-dt_s / _CAMERA_LAG_S) if moment.time_s else 1.0)

    def pose(self, moment: Moment) -> None:
        self._pose_vehicle(moment)
        self._pose_goals(moment)
        past_w = np.array(self._past)[:: -math.ceil(len(self._past) / _TRAIL_PIECES)]  # newest first
        for place, points_w, shown in zip(
            self._trails, past_w.transpose(1, 0, 2), (True, self.task.follows_path), strict=True
        ):
            radii_m = 0.03 * self._span_m * np.linspace(1, 0.3, len(points_w) - 1)
            place(_padded(_rods(points_w[:-1], points_w[1:], radii_m) if shown else [], _TRAIL_PIECES))
        self.studio.look(moment.pos_w + self._aim[:3], math.atan2(self._aim[5], self._aim[4]), self._aim[3])

    def _pose_vehicle(self, moment: Moment) -> None:
        hubs = [moment.pose_w @ translation_matrix(hub_b) for hub_b in self._hubs_b]
        self._body(moment.pose_w)
        for place, hub, angle_rad in zip(self._propellers, hubs, self._angles_rad, strict=True):
            place(hub @ rotation_matrix(angle_rad, (0, 0, 1)))
        self._discs(np.array([hub if speed > 0.2 else _AWAY for hub, speed in zip(hubs, moment.throttle, strict=True)]))
        self._shadow(np.diag([1, 1, 1e-4, 1]) @ moment.pose_w)

    def _pose_goals(self, moment: Moment) -> None:
        goals = moment.goals
        if self.task.track:
            gates, passed = self.task.track.gates, moment.gates_passed
            opening = _AWAY
            if passed is not None and passed < len(gates):
                gate, goals = gates[passed], []
                opening = translation_matrix(gate.pos_w)
                opening[:3, :3] = gate.axes_w.T * [1, *gate.half_opening_m]
            elif passed is not None:
                goals = [(np.array(self.task.track.finish_w), "active")]
            self._next_gate(opening)
        for mark, place in self._rings.items():
            place(_padded([translation_matrix(pos_w) for pos_w, its in goals if its == mark], len(TOUR_M)))
        tops_w = np.array([pos_w for pos_w, _ in goals]).reshape(-1, 3)
        self._stalks(_padded(_rods(tops_w * [1, 1, 0], tops_w, np.full(len(goals), 0.015 * self._span_m)), len(TOUR_M)))


def caption(moment: Moment, task: TaskGraphs) -> str:
    words = [f"{moment.time_s:.1f} s", f"{np.linalg.norm(moment.vel_w):.1f} m/s"]
    if task.track and moment.gates_passed is not None:
        words.append(f"{moment.gates_passed} of {len(task.track.gates)} gates")
    else:
        words.append(f"{1e3 * moment.distance_m:,.0f} mm from the goal")
    if moment.marks:
        words.append(f"{moment.marks.count('reached')} of {len(moment.marks)} waypoints")
    return "  ·  ".join([*words, *filter(None, [moment.outcome])])
