import json
import shutil

import numpy as np
import pytest
import yaml
from conftest import alula_json
from PIL import Image

from alula.errors import AlulaError
from alula.pictures.plot import over_seeds, plot


@pytest.fixture
def make_run(brief_run, tmp_path):
    """A run whose success rises in a straight line to `final`."""

    def make(name, final, *, steps=100, finished=True, **settings):
        run = tmp_path / name
        run.mkdir(parents=True)
        for file in ("run.json", "task.json", *["summary.json"] * finished):
            shutil.copy(brief_run / file, run)
        (run / "config.yaml").write_text(yaml.safe_dump({"task": "goto", "learner": "ppo"} | settings))
        rows = ({"step": step, "learn_s": step / 10, "train/success": final * step / 100} for step in range(steps + 1))
        (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    return make


def endings(made):
    return {(end.panel, end.label): (end.runs, round(end.mean, 6), round(end.std, 6)) for end in made.curves}


def test_a_sweep_is_sorted_by_task_and_by_the_keys_that_differ(make_run, tmp_path):
    for seed, final in enumerate([0.7, 0.8, 0.9]):
        make_run(f"sweep/a{seed}", final, seed=seed, ppo={"gamma": 0.9}, widen=1)
        make_run(f"sweep/b{seed}", final / 2, seed=seed, ppo={"gamma": 0.99}, widen=1)
        make_run(f"sweep/deep/c{seed}", 0.5, seed=seed, ppo={"gamma": 0.9}, widen=2, task="race")
    make_run("sweep/killed", 0.0, steps=5, finished=False, seed=3, ppo={"gamma": 0.9}, widen=1)
    made = plot([tmp_path / "sweep", tmp_path / "sweep/../sweep/a0"], tmp_path / "curves.png")
    assert endings(made) == {
        ("goto", "ppo.gamma=0.9"): (3, 0.8, 0.1),
        ("goto", "ppo.gamma=0.99"): (3, 0.4, 0.05),
        ("race", "ppo.gamma=0.9"): (3, 0.5, 0.0),
    }
    colours = {colour[:3] for _, colour in Image.open(made.plot).getcolors(2**20)}
    assert {(31, 119, 180), (255, 127, 14)} <= colours and (44, 160, 44) not in colours


def test_a_spec_names_panels_and_curves_in_the_users_own_words(make_run, tmp_path):
    make_run("runs [old]/a", 0.6, seed=0)
    make_run("new/a1", 0.2, seed=0)
    make_run("new/a2", 0.4, seed=1)
    spec = "x: time\npanels:\n  2026:\n    _was $\\x$: runs [old]\n    0.5: [new/a*]\n"
    (tmp_path / "figure.yaml").write_text(spec)
    made = plot([tmp_path / "figure.yaml"], tmp_path / "figure.svg")
    assert endings(made) == {("2026", "_was $\\x$"): (1, 0.6, 0.0), ("2026", "0.5"): (2, 0.3, 0.141421)}
    assert made.curves[0].x == 10 and "_was $\\x$ (n = 1)" in (tmp_path / "figure.svg").read_text()


def test_seeds_are_compared_only_where_all_have_data():
    x = np.arange(1000.0)
    curve = over_seeds([(x, x), (x[100:500:7], 3 * x[100:500:7])])
    assert (curve.x[0], curve.x[-1]) == (100, 499)
    np.testing.assert_allclose([curve.mean, curve.std], [2 * curve.x, np.sqrt(2) * curve.x])


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("nowhere", {}, "does not exist"),
        ("empty", {}, "has no run in it"),
        ("run", {"metrics": ["train/sucess"]}, "Did you mean 'train/success'"),
        ("run", {"x": "epochs"}, "no --x"),
        ("wrong.yaml", {}, "unknown key 'panel'"),
        ("lost.yaml", {}, "ran does not exist"),
    ],
)
def test_a_mistake_is_named(make_run, tmp_path, path, options, message):
    make_run("run", 1.0)
    (tmp_path / "empty").mkdir()
    (tmp_path / "wrong.yaml").write_text("panel: {a: {b: run}}")
    (tmp_path / "lost.yaml").write_text("panels: {a: {b: [run, ran]}}")
    with pytest.raises(AlulaError, match=message):
        plot([tmp_path / path], **options)
    assert not list(tmp_path.rglob("*.png"))


def test_a_real_run_is_plotted_from_the_command_line(brief_run, tmp_path):
    made = alula_json("plot", brief_run, "--metric", "validation/final_error_m", "--log", "--out", tmp_path / "a.pdf")
    last = json.loads((brief_run / "metrics.jsonl").read_text().splitlines()[-1])
    assert made["curves"][0]["mean"] == pytest.approx(last["validation/final_error_m"])
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")
