"""Users' own tasks and configs."""

import re
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from conftest import alula
from helpers import run_law
from hypothesis import given
from hypothesis import strategies as st

from alula import load_module, tasks
from alula.cli.common import parse_settings
from alula.compile.compiler import compile_policy
from alula.control.observation import View
from alula.errors import AlulaError
from alula.hil.bench import run_bench
from alula.sim.registry import resolve, task_sources
from alula.sim.settings import EnvSettings
from alula.sim.task import Start, Step, Task
from alula.sim.tasks import trace_task
from alula.train.evaluate import evaluate
from alula.train.settings import resolve_training
from alula.train.trainer import train
from alula.vehicle import load_vehicle, vehicle_yaml

ROOT = Path(__file__).parents[1]
HEAD = "import math, random as dice\nimport numpy as np\nfrom alula.tasks import *\n\n"
EXTRA = """
class Mine(GoTo):
    def observe(self, view):
        return super().observe(view) | {"height": view.pos_w[2]}
"""


def written(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(HEAD * name.endswith(".py") + textwrap.dedent(text))
    return root


def traced(task, **choices):
    return trace_task(*resolve(EnvSettings, {"task": task, **choices}))


def test_stages_share_a_task_and_paths_are_relative_to_each_config(tmp_path, monkeypatch):
    files = {
        "lab/one/task.py": EXTRA,
        "lab/one/config.yaml": "vehicle: ../mine.yaml\nseed: 1\nppo: {gamma: 0.5, horizon: 8}",
        "lab/two/config.yaml": "task: ../one\nseed: 2\nppo: {gamma: 0.6}",
        "lab/mine.yaml": vehicle_yaml(load_vehicle("x500")),
    }
    monkeypatch.chdir(written(tmp_path, files))
    settings, vehicle = resolve_training({"task": "lab/two", "ppo": {"epochs": 3}})
    assert (vehicle.name, settings.seed) == ("x500", 2)
    assert (settings.ppo.gamma, settings.ppo.horizon, settings.ppo.epochs) == (0.6, 8, 3)
    monkeypatch.chdir("/")
    graphs = trace_task(settings, vehicle)
    assert graphs.name == "two" and graphs.observation_layout["height"] == 1
    assert str(tmp_path) not in graphs.model_dump_json()
    assert sorted(task_sources(settings.task)) == ["one/config.yaml", "one/task.py", "two/config.yaml"]
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.parametrize(
    ("files", "task"),
    [
        ({"Config.YML": "\ufeff---\r\n# mine\r\n\r\nepisode_s: 3e0\r\n", "Task.py": EXTRA}, "."),
        ({"config.yaml": "task: task.py\nepisode_s: 3", "task.py": EXTRA}, "task.py"),
        ({"config.yaml": "task: goto\nepisode_s: 3", "task.py": EXTRA}, "config.yaml"),
        ({"config.yaml": "", "short.yaml": "episode_s: 3", "task.py": EXTRA}, "short.yaml"),
        ({"config.yaml": "task: mine.py\nepisode_s: 3", "mine.py": EXTRA}, "."),
    ],
)
def test_each_way_of_laying_an_experiment_out(files, task, tmp_path):
    graphs = traced(written(tmp_path / "a b: [c]", files) / task)
    assert graphs.episode_s == 3 and "height" in graphs.observation_layout


def test_a_config_alone_extends_a_built_in_task(tmp_path):
    written(tmp_path, {"config.yaml": "task: GoTo_Plain\nworld: {wind_m_s: 1}\nepisodes: 2e1"})
    assert resolve_training({"task": tmp_path})[0].episodes == 20
    ours, built_in = traced(tmp_path), traced("goto_plain", world={"wind_m_s": 1})
    assert ours == built_in.model_copy(update={"name": tmp_path.name})


def test_neighbours_are_each_experiments_own_and_edits_are_seen(tmp_path):
    task = "from names import NAME\n" + EXTRA.replace('"height"', "NAME")
    for folder, name in (("a", "first"), ("b", "other"), ("a", "again")):
        written(tmp_path / folder, {"task.py": task, "names.py": f"NAME = '{name}'"})
        assert name in traced(tmp_path / folder).observation_layout
    assert sorted(task_sources(str(tmp_path / "a"))) == ["names.py", "task.py"] and "names" not in sys.modules


def test_an_installed_package_offers_tasks_by_entry_point(tmp_path, monkeypatch):
    files = {
        "their_tasks.py": EXTRA + "class Bad(GoTo):\n    def failed(self, step):\n        return step.distance_m",
        "theirs-1.dist-info/METADATA": "Name: theirs\nVersion: 1",
        "theirs-1.dist-info/entry_points.txt": "[alula.tasks]\nmine = their_tasks:Mine\nbad = their_tasks:Bad\n"
        "gone = nowhere:Mine\nodd = their_tasks:math",
    }
    monkeypatch.syspath_prepend(written(tmp_path, files))
    assert "height" in traced("mine").observation_layout
    messages = {"bad": "their_tasks.py, line 11", "gone": "No module named", "odd": "subclass", "mien": "mean 'mine'"}
    for name, message in messages.items():
        with pytest.raises(AlulaError, match=message):
            traced(name)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": ""}, "neither a config.yaml nor a task.py"),
        ({"task.py": ""}, "defines no task"),
        ({"config.yaml": "- seed"}, "must hold the settings"),
        ({"config.yaml": "sead: 1"}, "config.yaml: unknown key 'sead'. Did you mean 'seed'"),
        ({"config.yaml": "seed: -1"}, "config.yaml: seed: Input should be greater"),
        ({"config.yaml": "track: nine_gate"}, "Add task=race"),
        ({"config.yaml": "task: 3"}, "task must be a name or a path"),
        ({"config.yaml": "task: gto"}, "config.yaml: There is no task 'gto'"),
        ({"config.yaml": "task: b", "b/config.yaml": "task: .."}, "extends itself"),
        ({"config.yaml": "task: goto", "goto/task.py": EXTRA}, "Write ./goto"),
        ({"config.yaml": "", "config.yml": ""}, "Keep one"),
        ({"config.yaml": "vehicle: mine.yaml"}, "/mine.yaml' is neither"),
    ],
)
def test_a_bad_folder_gets_one_message(files, message, tmp_path):
    with pytest.raises(AlulaError, match=re.escape(message)):
        traced(written(tmp_path, files))


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1).filter(lambda text: text != "null"))
def test_a_path_on_the_command_line_stays_as_typed(text):
    assert parse_settings([f"task={text}"]) == {"task": text}


def mistakes():
    """Each begins with its message, and marks the line that the message must name."""
    text = (Path(__file__).parent / "task_mistakes.txt").read_text()
    return [pytest.param(*case.split("\n", 1), id=case.split("\n")[0][:40]) for case in text.split("== ")[1:]]


@pytest.mark.parametrize(("message", "code"), mistakes())
def test_a_mistake_is_reported_at_its_line(message, code, tmp_path):
    script = written(tmp_path, {"task.py": code if "class " in code else "class Mine(GoTo):\n" + code}) / "task.py"
    (line,) = (number for number, text in enumerate(script.read_text().split("\n"), 1) if text.endswith("# <-"))
    with pytest.raises(AlulaError) as caught:
        traced(tmp_path)
    found = str(caught.value)
    assert re.match(rf"{re.escape(str(script))}, line {line}\b", found) and message in found and "\n" not in found
    assert caught.value.exit_code == 2


@pytest.mark.parametrize(("base", "name"), [("GoTo", "goto"), ("Tracking", "track"), ("Race", "race")])
def test_the_checks_pass_every_built_in_task_and_change_nothing(base, name, tmp_path):
    hooks = ["begin", "guide", "observe", "reset", "advance", "reward", "failed", "finished", "succeeded", "error_m"]
    methods = (f"    def {hook}(self, *given): return super().{hook}(*given)\n" for hook in [*hooks, "measures"])
    written(tmp_path, {"task.py": f"class Mine({base}):\n" + "".join(methods)})
    assert traced(tmp_path) == traced(name).model_copy(update={"name": tmp_path.name})


@pytest.mark.parametrize("power", [0, 1, 2, 3.0, -2, 0.5, -0.5])
def test_powers(power):
    values = np.random.default_rng(0).uniform(0.1, 3, (8, 2))
    np.testing.assert_allclose(run_law(lambda x: {"y": abs(-x) ** power}, x=values)["y"], values**power, rtol=1e-5)


def test_the_command_reports_a_mistake_and_writes_nothing(tmp_path):
    written(tmp_path, {"task.py": EXTRA.replace("view.pos_w[2]", "math.sin(view.pos_w[2])")})
    message = alula("train", "task=.", "engine=fused", "--out", "run", code=2, cwd=tmp_path).stderr
    assert message.startswith(f"{tmp_path / 'task.py'}, line 8: ") and message.count("\n") == 1
    assert [path.name for path in tmp_path.iterdir()] == ["task.py"]


def test_the_manual_names_everything_and_its_examples_work(tmp_path):
    page = (ROOT / "docs/experiments.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", page))))
    fields = [name for kind in (Start, Step, View) for name in kind.__dataclass_fields__]
    for_kinds_of_vehicle = {"vehicle_type", "example_body", "example_goals", "make_controller", "clear_of_ground"}
    hooks = {name for name in dir(Task) if name[0] != "_"} - for_kinds_of_vehicle
    assert {*tasks.__all__, *fields, *hooks} - named == set()

    for name, text in re.findall(r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", page, re.DOTALL):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    settings, vehicle = resolve_training({"task": tmp_path / "windy"})
    assert (settings.start_from, settings.world.wind_m_s) == (str(tmp_path / "runs/hover"), 4)
    graphs = trace_task(settings, vehicle)
    assert graphs.level == {"reach_m": 1.5} and "drift_b" in graphs.observation_layout


def test_the_example_trains_compiles_and_passes_hil_with_its_folder_gone(tmp_path):
    folder = shutil.copytree(ROOT / "examples/gentle", tmp_path / "gentle", ignore=shutil.ignore_patterns("__*"))
    files = {path.name: path.read_text() for path in folder.iterdir()}
    assert sum(text.count("\n") for text in files.values()) < 60
    train({"task": folder, "engine": "fused", "episodes": 64}, tmp_path / "run")
    shutil.rmtree(folder)
    assert {path.name: path.read_text() for path in (tmp_path / "run/source").iterdir()} == files
    shutil.rmtree(tmp_path / "run/source")

    compile_policy(tmp_path / "run", tmp_path / "module")
    score = evaluate(tmp_path / "module", {"engine": "fused", "episodes": 64})
    assert score.success > 0.95 and score.measures["top_speed_m_s"] < 1.1
    result, _ = run_bench(tmp_path / "module", scenarios=["tour"], out=tmp_path / "hil")
    assert result.passed and result.bit_exact

    # The module's C computes the example's own observation. Here it is again, from the standard parts beside it.
    module, rng = load_module(tmp_path / "module"), np.random.default_rng(0)
    places = re.findall(r"OBSERVATION_(\w+)_AT (\d+)", (tmp_path / "module/alula_module.h").read_text())
    for pos_w, vel_w in rng.uniform(-0.5, 0.5, (20, 2, 3)):
        module.reset()
        module.step(time_s=0, pos_w=pos_w, vel_w=vel_w, quat_wxyz=(1, 0, 0, 0), omega_b=(0, 0, 0), setpoint=(0, 0, 0))
        seen = {name.lower(): module.c["observation"][int(at) :][:3] for name, at in places}
        offset_b = seen["goal_magnified_b"] / np.sqrt(36 - 4 * np.square(seen["goal_magnified_b"]).sum())
        wanted_b = offset_b * min(2, 0.8 / np.linalg.norm(offset_b))
        np.testing.assert_allclose(offset_b, -pos_w, atol=0.01)
        np.testing.assert_allclose(seen["velocity_miss_b"], wanted_b - seen["vel_b"], atol=1e-5)
