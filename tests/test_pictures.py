"""Evaluations, videos, the viewer and recordings."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace

import imageio_ffmpeg
import numpy as np
import pytest
import trimesh
from conftest import alula, alula_json
from helpers import ring_vehicle
from rerun.chunk import RrdReader
from scipy import stats

from alula import load_module, load_vehicle
from alula.errors import AlulaError, CheckFailedError
from alula.pictures.flights import Flight, open_for_pictures
from alula.pictures.outputs import Output
from alula.pictures.recording import TIMELINE, record
from alula.pictures.scene import Scene
from alula.pictures.shapes import GREEN, ORANGE, built_model, model_for
from alula.pictures.video import render
from alula.pictures.viewer import view
from alula.sim.genesis_studio import Studio
from alula.train.evaluate import evaluate
from alula.train.intervals import mean_interval, share_interval
from alula.train.run import Run
from alula.vehicle.importers.meshes import Mesh, as_glb

SMALL = (160, 90)


@pytest.fixture
def run(demo, tmp_path):
    return shutil.copytree(demo.run, tmp_path / "run", ignore=shutil.ignore_patterns("*.mp4", "metrics*.json"))


def frames_of(video):
    reader = imageio_ffmpeg.read_frames(str(video))
    about = next(reader)
    return about, np.array([np.frombuffer(frame, np.uint8).reshape(*about["size"][::-1], 3) for frame in reader])


def share_of(pictures, hue):
    """Of pixels that are mostly of this colour, however they are lit."""
    red, green, blue = np.moveaxis(pictures.astype(int), -1, 0)
    orange, purple = (red > green + 40) & (green > blue + 30), (blue > red + 40) & (red > green + 8)
    return {"orange": orange, "purple": purple, "green": (green > red + 50) & (green > blue + 25)}[hue].mean()


@pytest.mark.parametrize(("count", "trials"), [(0, 10), (10, 10), (7, 20), (2047, 2048), (1, 1)])
def test_a_shares_interval_is_the_exact_binomial_one(count, trials):
    assert share_interval(count, trials) == pytest.approx(tuple(stats.binomtest(count, trials).proportion_ci()))


def test_a_means_interval_covers_the_truth_as_often_as_it_says():
    random = np.random.default_rng(1)
    ends = np.array([mean_interval(random.exponential(2.0, 200)) for _ in range(60)])
    assert ((ends[:, 0] < 2.0) & (ends[:, 1] > 2.0)).mean() >= 0.85
    assert np.diff(ends).mean() == pytest.approx(2 * 1.96 * 2.0 / np.sqrt(200), rel=0.1)
    assert mean_interval(np.array([1.0])) is None


def test_eval_keeps_each_different_result_and_leaves_a_module_whole(demo, tmp_path):
    module = shutil.copytree(demo.module, tmp_path / "module", ignore=shutil.ignore_patterns("metrics*.json"))
    printed = alula_json("eval", module, "engine=fused", "episodes=64")
    kept = json.loads((module / "metrics.json").read_text())
    assert printed == kept | {"metrics": str(module / "metrics.json")} and kept["settings"]["episodes"] == 64
    values = kept | {f"measures.{name}": value for name, value in kept["measures"].items()}
    assert all(low <= values[name] <= high and low < high for name, (low, high) in kept["intervals"].items())

    same, other = (evaluate(module, {"engine": "fused", "episodes": 64, "seed": seed}) for seed in (0, 1))
    names = [
        Output(None, module / "metrics.json").keep_json(x.model_dump(mode="json")).name for x in (other, same, other)
    ]
    assert names == ["metrics-2.json", "metrics.json", "metrics-2.json"]
    assert json.loads((module / "metrics.json").read_text()) == kept
    assert load_module(module).manifest.hash == load_module(demo.module).manifest.hash


def test_the_demo_ends_with_a_video_of_goals_being_reached(demo):
    if not hasattr(demo, "result"):
        pytest.skip("a ready-made demo")
    about, frames = frames_of(demo.result["video"])
    assert about["size"] == (768, 432) and about["duration"] > 4
    assert share_of(frames[0], "green") == 0 < share_of(frames[-1], "green")


def test_a_tour_takes_off_and_reaches_each_waypoint_in_turn(demo):
    moments = list(Flight(open_for_pictures(demo.module, {})).episode())
    assert moments[0].pos_w[2] < 0.03 and moments[0].marks == ("active", "waiting", "waiting", "waiting")
    assert moments[-1].outcome == "succeeded"
    for number, waypoint_w in enumerate(moments[0].waypoints_w):
        arrival = next(moment for moment in moments if moment.marks[number] == "reached")
        assert np.linalg.norm(arrival.pos_w - waypoint_w) <= 0.1


def test_render_writes_a_video_and_never_replaces_one(run):
    (run / "flight.mp4").write_text("mine")
    made = render(run, {}, seconds=1, size=SMALL)
    about, frames = frames_of(made.video)
    assert (about["fps"], about["codec"], len(frames), made.frames) == (25, "h264", 25, 25)
    assert made.video == str(run / "flight-2.mp4") and (run / "flight.mp4").read_text() == "mine"
    with pytest.raises(AlulaError, match="never overwrites"):
        render(run, {}, run / "flight.mp4")


def test_render_fails_if_no_policy_flies_or_nothing_is_drawn(run, monkeypatch):
    stored = Run(run)
    stored.save("idle", {name: values * name.endswith("std") for name, values in stored.tensors("best").items()})
    with pytest.raises(CheckFailedError, match="is zero"):
        render(run, {"checkpoint": "idle"}, seconds=1, size=SMALL)
    monkeypatch.setattr(Studio, "look", lambda *_: None)
    monkeypatch.setattr(Studio, "add", lambda *_, **__: lambda poses: None)
    with pytest.raises(CheckFailedError, match="all the same"):
        render(run, {}, seconds=1, size=SMALL)
    assert not list(run.glob("*.mp4"))


def test_gates_are_drawn_and_propellers_turn_only_with_their_motors(race_module):
    subject = open_for_pictures(race_module, {})
    moments = list(Flight(subject).episode())
    assert [moments[0].gates_passed, max(moment.gates_passed for moment in moments) > 1] == [0, True]
    moment = next(moment for moment in moments if moment.gates_passed)
    scene = Scene(subject.task, built_model(subject.task.vehicle), (320, 180))

    def drawn(time_s, throttle):
        scene.follow(still := replace(moment, time_s=time_s, throttle=np.full(4, throttle)))
        scene.pose(still)
        return scene.studio.picture().astype(int)

    with closing(scene.studio):
        first, stopped, running, later = drawn(0, 0.0), drawn(0, 0.0), drawn(0, 1.0), drawn(0, 1.0)
    assert share_of(first, "purple") > 0.002 and share_of(first, "orange") > 0
    assert (first == stopped).all() and (np.abs(running - later).max(-1) > 30).sum() > 5


@pytest.mark.parametrize("vehicle", [load_vehicle("crazyflie"), load_vehicle("x500"), ring_vehicle(6)])
def test_a_built_model_stands_on_the_ground_and_its_propellers_clear_each_other(vehicle):
    model, hubs = built_model(vehicle), np.array([rotor.pos_b for rotor in vehicle.rotors])
    assert model.whole.bounds[0, 2] == pytest.approx(-vehicle.rest_height_m, rel=0.15)
    gap_m = np.sort(np.linalg.norm(hubs[1:] - hubs[0], axis=1))[0]
    assert all(0.25 * gap_m < np.linalg.norm(each.vertices, axis=1).max() < 0.5 * gap_m for each in model.propellers)


def test_an_imported_mesh_is_found_and_its_propellers_are_told_from_its_body(tmp_path, capsys):
    vehicle = load_vehicle("x500").model_copy(update={"mesh": "mine.glb"})
    boxes = [((0.2, 0.1, 0.3), (0, 0, 0)), *(((0.25, 0.02, 0.004), rotor.pos_b) for rotor in vehicle.rotors[:3])]
    parts = [(trimesh.creation.box(size), trimesh.transformations.translation_matrix(at)) for size, at in boxes]
    (tmp_path / "config.yaml").write_text(f"vehicle: {tmp_path / 'mine.yaml'}")
    assert len(model_for(tmp_path, vehicle, None).body.faces) > 1000 and "--mesh" in capsys.readouterr().err

    (tmp_path / "mine.glb").write_bytes(as_glb([Mesh((box.vertices, box.faces), at) for box, at in parts])[0])
    model = model_for(tmp_path, vehicle, None)
    assert model.body.extents == pytest.approx([0.2, 0.1, 0.3])
    assert [len(each.faces) == 12 for each in model.propellers] == [True, True, True, False]
    assert model.propellers[0].bounds[1] == pytest.approx([0.125, 0.01, 0.002], abs=1e-6)
    all_in_one = trimesh.util.concatenate([box.apply_transform(at) for box, at in parts[1:]])
    (tmp_path / "mine.glb").write_bytes(as_glb([Mesh((all_in_one.vertices, all_in_one.faces), np.eye(4))])[0])
    assert [len(each.faces) == 12 for each in model_for(tmp_path, vehicle, None).propellers] == [True] * 3 + [False]
    (tmp_path / "mine.glb").write_text("not a mesh")
    with pytest.raises(AlulaError, match="Cannot read the mesh"):
        model_for(tmp_path, vehicle, None)


def test_with_no_display_view_points_to_render(demo, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    assert "alula render" in alula("view", demo.run, code=2).stderr
    with pytest.raises(AlulaError, match="alula render"):
        view(demo.run, {"engine": "genesis"}, SMALL)


@pytest.mark.skipif(not shutil.which("Xvfb"), reason="needs Debian's xvfb")
@pytest.mark.slow
def test_the_viewer_shows_a_flight_on_a_display(demo, tmp_path):
    """The server keeps its screen in a file, which ends with the pixels."""
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "320x180x24", "-nolisten", "tcp", "-fbdir", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            display = {"DISPLAY": f":{server.stdout.readline().strip()}"}
            command = [sys.executable, "-m", "alula", "view", demo.run, "--size", "320x180", "--seconds", "2", "--json"]
            screens = set()
            with subprocess.Popen(command, env=os.environ | display, stdout=subprocess.PIPE) as viewer:
                while viewer.poll() is None:
                    screens.add((tmp_path / "Xvfb_screen0").read_bytes()[-320 * 180 * 4 :])
                    time.sleep(0.05)
                seen = json.loads(viewer.stdout.read())
        finally:
            server.terminate()
    assert viewer.returncode == 0 and seen["frames"] >= 10 and seen["seconds"] >= 2
    pictures = [np.frombuffer(screen, np.uint8).reshape(180, 320, 4)[..., 2::-1] for screen in screens]
    assert sum(share_of(picture, "orange") > 0 for picture in pictures) >= 3


def read_recording(file):
    """Each entity's components, in order of time."""
    rows = defaultdict(list)
    for chunk in RrdReader(file).stream():
        if not chunk.is_static:
            batch = chunk.to_record_batch()
            times_s = batch[TIMELINE].cast("int64").to_numpy() / 1e9
            for name in (name for name in batch.schema.names if ":" in name):
                rows[chunk.entity_path, name.split(":")[-1]] += zip(times_s, batch[name].to_pylist(), strict=True)
    return {key: sorted(values, key=lambda row: row[0]) for key, values in rows.items()}


def test_a_recording_shows_a_swarm_that_fails_and_then_converges_and_a_tour(run):
    for file in (run / "checkpoints").glob("step_*"):
        file.unlink()
    stored = Run(run)
    untrained = {name: values * name.endswith("std") for name, values in stored.tensors("best").items()}
    stored.save("step_0000000000", untrained)
    made = record(run, {}, vehicles=16)
    found, (first, last) = read_recording(made.recording), made.swarm
    assert first.failure > 0.5 and last.success == evaluate(run, {"engine": "fused", "episodes": 16}).success == 1

    def before(time_s, *key):
        return np.array([value for at_s, value in found[key] if at_s < time_s][-1])

    assert [label for _, (label,) in found["/swarm/checkpoint", "labels"]] == ["after 0 steps", "checkpoint 'best'"]
    for end_s, shown in ((last.from_s - 0.01, first), (np.inf, last)):
        offsets_m = before(end_s, "/swarm/vehicles", "translations") - before(end_s, "/swarm/goals", "positions")
        distance_m = np.linalg.norm(offsets_m, axis=1).mean()
        assert offsets_m.shape == (16, 3) and (distance_m < 0.02) == (shown is last)
        assert before(end_s, "/curves/distance_m", "scalars") == pytest.approx(distance_m, abs=1e-5)
        assert before(end_s, "/curves/share/success", "scalars") == shown.success

    colours = {tuple(colour >> 8 for colour in row) for _, row in found["/tour/goals", "colors"]}
    green, orange = (int.from_bytes(bytes(rgb)) for rgb in (GREEN, ORANGE))
    assert (green, green, green, orange) in colours and (green,) * 4 in colours
