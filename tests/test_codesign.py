import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import alula as command
from conftest import alula_json

import alula
from alula.errors import AlulaError
from alula.kernels import Scalar, Vec, lookup, trace
from alula.kernels.batch import Batch
from alula.kernels.layout import Stage
from alula.train.search.codesign import Brief, Manifest, Search
from alula.train.search.launchers import Where
from alula.train.search.pareto import Candidate, beats, front
from alula.train.search.study import History
from alula.train.search.trials import Outcome, Places, Trial
from alula.vehicle import load_vehicle, vehicle_yaml
from alula.vehicle.sizing import Parts, Shape, sized


def test_the_starting_design_is_about_an_x500():
    vehicle, x500 = sized(Shape(), Parts(), "start"), load_vehicle("x500")
    assert vehicle.mass_kg == pytest.approx(x500.mass_kg, rel=0.15)
    assert vehicle.inertia_kg_m2 == pytest.approx(x500.inertia_kg_m2, rel=0.25)
    assert vehicle.propulsion.torque_per_thrust_m == pytest.approx(x500.propulsion.torque_per_thrust_m, rel=0.1)


@pytest.mark.parametrize("diameter_m", [0.2, 0.3])
def test_hover_power_is_a_little_above_what_momentum_theory_allows(diameter_m):
    vehicle = sized(Shape(diameter_m=diameter_m, pitch_m=0.45 * diameter_m), Parts(), "it")
    ideal_w = vehicle.weight_n**1.5 / math.sqrt(2 * 1.225 * math.pi * diameter_m**2)
    assert 0.5 < ideal_w / (vehicle.propulsion.full_power_w * (vehicle.hover_motors**1.5).sum()) < 0.8


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ({"rotors": 8}, "overlap"),
        ({"diameter_m": 0.12, "pitch_m": 0.06}, "cannot hover"),
        ({"battery_wh": 20}, "minutes in a hover"),
    ],
)
def test_impossible_builds_are_refused(shape, message):
    with pytest.raises(AlulaError, match=message):
        sized(Shape(**shape), Parts(), "it")


def test_laws_that_differ_only_in_their_numbers_share_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("ALULA_CACHE", str(tmp_path))
    for gain, table in [(2.5, [3.0, 3.0, 7.0]), (-0.25, [-0.25, 5.0, 6.0])]:

        def law(x: Scalar, gain=gain, table=table):
            return {"y": Vec([gain * x, lookup(table, x)])}

        batch = Batch({"run": [Stage(trace(law, x=0.0))]}, 4, "tvm")
        batch.ports["x"][:, 0] = torch.tensor([-1.0, 1.5, 2.0, 9.0])
        batch.run["run"]()
        assert batch.ports["y"].T.tolist() == [[-gain, 1.5 * gain, 2 * gain, 9 * gain], [*table, table[2]]]
    assert len(list(tmp_path.glob("libraries/*.so"))) == 1


@pytest.mark.slow
def test_a_new_design_needs_no_new_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("ALULA_CACHE", str(tmp_path))
    counts = []
    for shape in (Shape(), Shape(arm_m=0.31, diameter_m=0.33, pitch_m=0.1, battery_wh=55)):
        (tmp_path / "it.yaml").write_text(vehicle_yaml(sized(shape, Parts(), "it")))
        alula.make_env(16, vehicle=str(tmp_path / "it.yaml"), engine="fused")
        counts.append(len(list(tmp_path.glob("libraries/*.so"))))
    assert counts[0] == counts[1] > 0


def test_the_search_spreads_over_what_can_be_built_and_finds_its_best(tmp_path):
    """Hover power stands in for the training. Most shapes within the bounds are impossible."""

    def run(trials):
        vehicles = {name: load_vehicle(trial.settings["vehicle"]) for name, trial in trials.items()}
        powers_w = {name: v.propulsion.full_power_w * (v.hover_motors**1.5).sum() for name, v in vehicles.items()}
        return {
            name: Outcome(shortfall_m=w, summary={"measures": {"shaft_power_w": w}}) for name, w in powers_w.items()
        }

    manifest = Manifest(where=Where(), brief=Brief(candidates=40), trial=Trial(settings={"seed": 0}, directory=""))
    search = Search(manifest, SimpleNamespace(places=Places(tmp_path), run=run), History(tmp_path / "history.jsonl"))
    start, found = search.explore()
    assert search.impossible > 20 and {each.shape.rotors for each in found} >= {4, 6}
    blind, guided = (np.median([each.mean.shaft_power_w for each in part]) for part in (found[:20], found[20:]))
    assert guided < 0.8 * min(blind, start.mean.shaft_power_w)


def design(*seeds):
    return Candidate(name="it", shape=Shape(), vehicle="", runs=[], error=None, seeds=seeds)


def test_the_front_is_all_that_nothing_dominates():
    points = np.random.default_rng(0).uniform(1, 2, (200, 2))
    expected = sorted(tuple(point) for point in points if not (points < point).all(axis=1).any())
    assert np.allclose([each.mean for each in front([design(tuple(point)) for point in points])], expected)


def test_a_design_beats_another_only_if_it_gives_nothing_up():
    start = design((4.0, 100), (4.1, 101), (3.9, 99))
    assert beats(design((4.0, 80), (4.0, 81), (3.9, 80)), start)
    assert not beats(design((4.2, 50), (4.2, 50), (4.2, 50)), start)
    assert not beats(design((4.0, 70), (4.0, 130), (3.9, 90)), start)


@pytest.mark.parametrize(
    ("setting", "message"),
    [("bounds.arm_m=[0.4,0.2]", "least, most"), ("start.rotors=8", "overlap"), ("vehicle=x500", "its own vehicles")],
)
def test_a_mistake_is_refused_before_anything_is_written(tmp_path, setting, message):
    assert message in command("codesign", setting, "--out", tmp_path / "out", code=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_search_gives_vehicles_and_runs_that_compile_and_it_resumes(tmp_path):
    small = ["candidates=3", "fresh_seeds=2", "bounds.rotors=4", "steps=600000", "episodes=128", "--workers", "1"]
    found = alula_json("codesign", *small, "--out", tmp_path / "out")
    out, first = tmp_path / "out", found["front"][0]
    assert found["trained"] == 3 and (out / "pareto.png").stat().st_size > 10_000
    task = json.loads((out / first["runs"][0] / "task.json").read_text())
    assert task["vehicle"] == load_vehicle(out / first["vehicle"]).model_dump(mode="json")
    assert alula_json("compile", out / first["runs"][0], "--out", tmp_path / "module")["step_cycles"] > 0
    (out / "summary.json").unlink()
    assert alula_json("codesign", "--resume", out) == found
