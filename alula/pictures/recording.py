"""A Rerun recording of a swarm as it learns, and of one vehicle's tour. Everything that uses Rerun is here.

It only writes a file. Rerun's analytics are in its viewer and its network clients, and none of those is started.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import rerun as rr
import rerun.blueprint as layout

from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError
from alula.pictures.flights import Array, Flight, Moment, frame_stride, open_for_pictures
from alula.pictures.outputs import Output
from alula.pictures.shapes import (
    BLUE,
    GREEN,
    GREY,
    MARK_COLOURS,
    ORANGE,
    RED,
    Mesh,
    built_model,
    model_for,
    span_m,
    track_mesh,
)
from alula.pictures.swarm import Swarm, fly_swarm, successive_checkpoints
from alula.schema import Schema
from alula.sim.env import Env
from alula.sim.goto import SUCCESS_RADIUS_M
from alula.terminal import progress_bar
from alula.train.score import torch_threads

TIMELINE = "time"
_PAUSE_S = 0.8  # on each checkpoint's result
_TRAIL_S = 2.0
_MOST_POSES = 4_000_000
_CURVES = {"success": GREEN, "failure": RED, "near_goal": BLUE}


class Shown(Schema):
    checkpoint: str
    from_s: float
    success: float
    failure: float
    final_distance_m: float


class Recording(Schema):
    recording: str
    seconds: float
    swarm: list[Shown]
    tour: list[str]  # its episodes' outcomes


def record(
    path: Path, choices: Mapping[str, Any], out: Path | None = None, *, vehicles: int = 64, mesh: Path | None = None
) -> Recording:
    output, subject = Output(out, path / "training.rrd"), open_for_pictures(path, choices)
    output.require_writable()
    task, settings = subject.task, subject.settings
    if vehicles * settings.episode_s / task.control_dt > _MOST_POSES:
        raise AlulaError(f"A swarm's episode holds at most {_MOST_POSES:,} poses. Lower --swarm or episode_s.")
    model, names = model_for(path, task.vehicle, mesh), successive_checkpoints(path, settings.checkpoint)
    shown, outcomes, time_s = [], [], 0.0
    with output.draft() as draft, torch_threads(1), progress_bar("Recording", len(names) + 1) as progress:
        with rr.RecordingStream("alula") as stream:
            stream.save(draft, default_blueprint=_layout())
            writer, env = _Writer(stream, task, model.whole), Env(task, vehicles, settings)
            for done, name in enumerate(names):
                progress(done, name)
                policy = open_for_pictures(path, {**choices, "checkpoint": name}).policy
                swarm = fly_swarm(policy, env, settings.seed)
                shown.append(writer.swarm(swarm, name, time_s))
                time_s += len(swarm.poses_w) * task.control_dt + _PAUSE_S
            flight, toured_s = Flight(subject), 0.0
            while toured_s < time_s:
                moments = list(flight.episode())
                writer.tour(moments, toured_s)
                outcomes.append(str(moments[-1].outcome))
                toured_s += len(moments) * task.control_dt + _PAUSE_S
            progress(len(names) + 1, "")
        stream.disconnect()
    return Recording(recording=str(output.path), seconds=max(time_s, toured_s), swarm=shown, tour=outcomes)


def _layout() -> layout.Blueprint:
    def space(origin: str, name: str) -> layout.Spatial3DView:
        return layout.Spatial3DView(origin=origin, name=name, background=(240, 245, 252))

    shares = layout.TimeSeriesView(origin="/curves/share", name="Share of the swarm")
    distance = layout.TimeSeriesView(origin="/curves/distance_m", name="Mean distance to the goal (m)")
    beside = layout.Vertical(space("/tour", "The chosen checkpoint"), shares, distance, row_shares=[2, 1, 1])
    both = layout.Horizontal(space("/swarm", "The swarm, as it learns"), beside, column_shares=[3, 2])
    return layout.Blueprint(both, collapse_panels=True)


def _mesh(mesh: Mesh) -> rr.Mesh3D:
    return rr.Mesh3D(
        vertex_positions=mesh.vertices,
        triangle_indices=mesh.faces,
        vertex_normals=mesh.vertex_normals,
        vertex_colors=mesh.visual.vertex_colors,
    )


def _poses(poses_w: Array) -> rr.InstancePoses3D:
    return rr.InstancePoses3D(translations=poses_w[:, :3, 3], mat3x3=poses_w[:, :3, :3])


class _Writer:
    def __init__(self, stream: rr.RecordingStream, task: TaskGraphs, vehicle: Mesh) -> None:
        self._stream, self._dt_s, self._span_m = stream, task.control_dt, span_m(task.vehicle)
        self._stride = frame_stride(task)
        fixed: dict[str, Any] = {
            "/swarm/vehicles": _mesh(built_model(task.vehicle).whole),  # an imported one may be huge
            "/tour/vehicle": _mesh(vehicle),
            **{f"/{space}": rr.ViewCoordinates.RIGHT_HAND_Z_UP for space in ("swarm", "tour")},
            **{f"/{space}/gates": _mesh(track_mesh(task.track)) for space in ("swarm", "tour") if task.track},
            **{f"/curves/share/{name}": rr.SeriesLines(colors=rgb, names=name) for name, rgb in _CURVES.items()},
            "/curves/distance_m": rr.SeriesLines(colors=ORANGE, names="distance"),
        }
        for entity, value in fixed.items():
            stream.log(entity, value, static=True)

    def _log(self, time_s: float, values: Mapping[str, Any]) -> None:
        self._stream.set_time(TIMELINE, duration=time_s)
        for entity, value in values.items():
            self._stream.log(entity, value)

    def _frames(self, steps: int) -> list[int]:
        return [*range(0, steps - 1, self._stride), steps - 1]

    def swarm(self, swarm: Swarm, checkpoint: str, from_s: float) -> Shown:
        distances_m = swarm.distances_m
        shown = Shown(
            checkpoint=checkpoint,
            from_s=from_s,
            success=swarm.succeeded[-1].mean(),
            failure=swarm.failed[-1].mean(),
            final_distance_m=distances_m[-1].mean(),
        )
        steps = checkpoint.removeprefix("step_")
        label = f"after {int(steps):,} steps" if steps.isdecimal() else f"checkpoint '{checkpoint}'"
        above_w = [*swarm.goals_w[0].mean(0)[:2], swarm.goals_w[..., 2].max() + 1.5]
        self._log(from_s, {"/swarm/checkpoint": rr.Points3D(above_w, radii=0, labels=label, colors=(52, 62, 78))})
        for step in self._frames(len(distances_m)):
            failed = swarm.failed[step]
            near = ((distances_m[step] <= SUCCESS_RADIUS_M) & ~failed) | swarm.succeeded[step]
            colours = np.array([BLUE, GREEN, RED], np.uint8)[near + 2 * failed]
            beacons_w = (swarm.poses_w[step] @ [0, 0, 0.5 * self._span_m, 1])[:, :3]
            values = {
                "/swarm/vehicles": _poses(swarm.poses_w[step]),
                "/swarm/beacons": rr.Points3D(beacons_w, colors=colours, radii=rr.Radius.ui_points(4.0)),
                "/swarm/goals": rr.Points3D(swarm.goals_w[step], colors=GREY, radii=rr.Radius.ui_points(2.0)),
                "/curves/share/success": rr.Scalars(shown.success),  # the checkpoint's, which its end decides
                "/curves/share/failure": rr.Scalars(failed.mean()),
                "/curves/share/near_goal": rr.Scalars(near.mean()),
                "/curves/distance_m": rr.Scalars(distances_m[step].mean()),
            }
            self._log(from_s + step * self._dt_s, values)
        return shown

    def tour(self, moments: list[Moment], from_s: float) -> None:
        path_w = np.array([moment.pos_w for moment in moments])
        for step in self._frames(len(moments)):
            moment, trail_w = moments[step], path_w[max(step - round(_TRAIL_S / self._dt_s), 0) : step + 1]
            places_w, marks = zip(*moment.goals, strict=True)
            values = {
                "/tour/vehicle": _poses(moment.pose_w[None]),
                "/tour/trail": rr.LineStrips3D([trail_w[:: -self._stride]], colors=BLUE),
                "/tour/goals": rr.Points3D(
                    np.array(places_w),
                    colors=np.array([MARK_COLOURS[mark] for mark in marks], np.uint8),
                    radii=0.3 * self._span_m,
                    labels=marks,
                ),
            }
            self._log(from_s + step * self._dt_s, values)
