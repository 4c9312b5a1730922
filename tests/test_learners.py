"""What all learners have in common: the run, the metrics, resuming, presets, and the refusals."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
from conftest import alula_json

import alula
from alula.errors import AlulaError
from alula.sim.presets import built_in_presets
from alula.sim.tasks import trace_task
from alula.train import catalogue
from alula.train.evaluate import evaluate
from alula.train.network import Policy
from alula.train.recipes import CustomSettings, RslRlSettings, SacSettings, Sb3Settings, Td3Settings
from alula.train.run import Run
from alula.train.settings import resolve_training
from alula.train.stages import build_stages
from alula.train.trainer import train

PAGE = (Path(__file__).parents[1] / "docs/learners.md").read_text()
(EXAMPLE,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
PLAIN = {"task": "goto_plain", "engine": "fused"}
# Written out, so that the catalogue cannot drift from the contract.
PPO = {"train/loss/policy", "train/loss/value", "train/entropy", "train/approx_kl", "train/clip_fraction"}
TD3 = {"train/actor_loss", "train/critic_loss", "train/q_value"}
CONTRACT = {
    **dict.fromkeys(("ppo", "rsl_rl", "sb3"), PPO),
    "bptt": {"train/gradient_norm"},
    "sac": TD3 | {"train/entropy", "train/alpha"},
    "td3": TD3,
    "custom": {"train/loss"},
}


def small(name, folder, source=EXAMPLE, **own):
    (folder / "mine.py").write_text(source)
    sizes = {"num_envs": 32, "horizon": 16} | ({"updates": 2} if name in ("sac", "td3") else {})
    learner = f"{folder}/mine.py:Reinforce" if name == "custom" else name
    task = {"task": "goto"} if name == "bptt" else {}  # whose adjoint other tests have built
    return PLAIN | task | {"learner": learner, name: sizes | own, "steps": 32 * 16 * 20, "checkpoints": 1}


def built(choices):
    settings, vehicle = resolve_training(choices)
    learner, (stage,) = build_stages(settings, trace_task(settings, vehicle))
    return learner, stage


def weights_after(choices, iterations=3):
    learner, stage = built(choices)
    for _ in range(iterations):
        stage.iterate(0.0)
    return torch.cat([tensor.flatten() for tensor in learner.policy().layers[0]])


@pytest.mark.parametrize("name", catalogue.LEARNERS)
def test_every_learner_gives_the_same_run_and_keeps_the_metric_contract(name, tmp_path):
    out = tmp_path / "run"
    summary = train(small(name, tmp_path) | {"episodes": 32}, out)
    (tmp_path / "mine.py").write_text("raise SystemExit('a stored run imported its learner')")
    assert summary.steps == {"fused": 32 * 16 * 20, "genesis": 0}
    files = {"run.json", "config.yaml", "task.json", "metrics.jsonl", "summary.json", "policy.onnx", "policy.pt2"}
    assert files | {"checkpoints", "tensorboard", "curves.png"} <= {path.name for path in out.iterdir()}
    assert evaluate(out, {}).final_error_m == pytest.approx(summary.final_error_m)
    run = Run(out)
    seen = np.random.default_rng(0).normal(0, 5, (64, run.task.observation_size)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession(out / "policy.onnx").run(None, {"observation": seen})
    np.testing.assert_allclose(actions, Policy.stored(run, "best")(torch.tensor(seen)), atol=1e-4)

    rows, promised = run.metrics(), set(catalogue.LEARNERS[name].metrics)
    assert name == "custom" or CONTRACT[name] <= promised
    assert all(math.isfinite(row[key]) for row in rows for key in CONTRACT[name] | promised)
    ended = [row for row in rows if "train/episodes" in row]
    terms = [f"reward/{term}/episodic_return_mean" for term in run.task.reward_terms]
    assert ended and "validation/success" in rows[-1]
    for row in ended:
        assert {key for key in catalogue.EPISODE_METRICS if "<" not in key} <= row.keys()
        assert sum(row[key] for key in terms) == pytest.approx(row["train/episode_return"], abs=1e-3)
        assert row["reward/alive/episodic_return_mean"] == pytest.approx(0.04 * row["train/episode_length"], rel=1e-3)
    if "train/entropy" in promised:  # of four Gaussians with a deviation of 0.4 to 0.6; tanh takes a little off SAC's
        assert 1.2 < rows[0]["train/entropy"] < 3.8
    if "train/approx_kl" in promised:
        assert all(row["train/approx_kl"] > -1e-6 and 0 <= row["train/clip_fraction"] <= 1 for row in rows)


@pytest.mark.parametrize("name", ["sac", "td3", "rsl_rl", "sb3", "custom"])
def test_a_learner_goes_on_exactly_from_its_saved_state(name, tmp_path):
    (first, stage), (second, other) = (built(small(name, tmp_path)) for _ in range(2))
    for _ in range(2):
        stage.iterate(0.1)
    second.load_state(safetensors.torch.load(safetensors.torch.save(first.state())))
    other.env.load_snapshot(stage.env.snapshot())
    assert stage.iterate(0.2) == other.iterate(0.2)
    torch.testing.assert_close(first.tensors(), second.tensors(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["sac", "td3", "rsl_rl", "sb3"])
def test_each_option_that_a_learner_lists_takes_effect(name, tmp_path):
    changes = {"normalise_observations": False, "quantiles": 8, "value_clip": 0.001}
    base = small(name, tmp_path, **({"clip": 0.001} if name == "rsl_rl" else {}))
    usual = weights_after(base)
    assert torch.equal(usual, weights_after(base))
    for key in catalogue.LEARNERS[name].options:
        section, option = key.split(".")
        changed = base | {section: base.get(section, {}) | {option: changes.get(option, name != "sb3")}}
        assert not torch.equal(usual, weights_after(changed)), key


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"learner": "sca"}, "Did you mean 'sac'"),
        ({"learner": "custom"}, "there is no 'custom'"),
        ({"learner": "absent.py:Mine"}, "no file absent.py"),
        ({"learner": "absent_package:Mine"}, "no module 'absent_package'"),
        ({"learner": "sac", "preset": "flyby"}, "no use for network.shared_trunk"),
        ({"learner": "td3", "network": {"memory": 8}}, "no use for network.memory"),
        ({"learner": "sb3", "network": {"quantiles": 8}}, "no use for network.quantiles"),
        ({"learner": "sac", "ppo": {"value_clip": 0.2}}, "no use for ppo.value_clip"),
        ({"learner": "sac", "ppo": {"normalise_values": True}}, "Set sac.normalise_values instead"),
        ({"sac": {"value_clip": 0.2}}, "unknown key 'value_clip'"),
        ({"sac": {"buffer": 10}}, "buffer must hold"),
        ({"rsl_rl": {"value_clip": 0.5}}, "can only be 0.2"),
        ({"learner": "rsl_rl", "start_from": "run"}, "cannot take start_from"),
        ({"preset": "few_envs"}, "Choose one with learner="),
        ({"preset": "few_envs", "learner": "ppo"}, "not for learner=ppo"),
        ({"preset": "flybye"}, "Did you mean 'flyby'"),
        ({"preset": "gru,offboard"}, r"Join presets with \+"),
        ({"preset": {"gru": 1}}, "names or files"),
    ],
    ids=str,
)
def test_what_would_not_take_effect_is_refused(choices, message):
    with pytest.raises(AlulaError, match=message):
        resolve_training(choices)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("loss.backward()", "loss.backwards()", r"mine.py, line \d+: AttributeError"),
        ("class Reinforce(CustomLearner)", "class Reinforce", "no class Reinforce that derives from"),
        ("def actor(", "def policy(", "must define actor"),
        ("Actor(self.network)", "self.network", "actor must return"),
        ("range(self.horizon)", "range(3)", "took 3 steps.*custom.horizon is 16"),
        ("nn.ReLU()", "nn.Tanh()", "Add network.activation=tanh"),
        ("nn.ReLU()", "nn.GELU()", "This policy has Linear, GELU, Linear"),
        ("loss.item()}", "'low'}", "a dict of numbers"),
        ('"train/loss"', '"step"', "'step' is Alula's"),
    ],
)
def test_a_mistake_in_a_users_class_gets_one_message(old, new, message, tmp_path):
    with pytest.raises(AlulaError, match=message):
        weights_after(small("custom", tmp_path, EXAMPLE.replace(old, new)), 1)


def test_a_class_is_found_in_a_module_or_beside_a_config(tmp_path, monkeypatch):
    choices = small("custom", tmp_path)
    (tmp_path / "config.yaml").write_text("task: goto_plain\nlearner: mine.py:Reinforce")
    assert resolve_training({"task": tmp_path})[0].learner == choices["learner"]
    monkeypatch.syspath_prepend(tmp_path)
    installed = choices | {"learner": "mine:Reinforce"}
    resolve_training(installed)
    assert "mine" not in sys.modules
    assert torch.equal(weights_after(installed, 1), weights_after(choices, 1))
    del sys.modules["mine"]


def test_presets_combine_over_the_task_and_under_the_keys_beside_them(tmp_path):
    (tmp_path / "mine.yaml").write_text("sac: {updates: 3, gamma: 0.5}\nepisode_s: 2")
    (tmp_path / "config.yaml").write_text(
        "task: goto_plain\npreset: [few_envs, mine.yaml]\nsac: {gamma: 0.6, horizon: 5}"
    )
    settings = resolve_training({"task": tmp_path, "learner": "SAC"})[0]
    assert (settings.sac.num_envs, settings.sac.updates, settings.sac.gamma, settings.sac.tau) == (16, 3, 0.6, 0.4)
    settings = resolve_training({"task": tmp_path, "learner": "sac", "preset": "Many_Envs", "sac": {"num_envs": 7}})[0]
    assert (settings.sac.num_envs, settings.sac.horizon, settings.episode_s) == (7, 16, 2)
    assert resolve_training(settings.model_dump(mode="json"))[0] == settings
    assert resolve_training({"preset": f"gru+{tmp_path}/mine.yaml", "learner": "ppo"})[0].network.memory == 32
    assert alula.make_env(16, preset="flyby", **PLAIN).episode_steps == 250


def test_every_built_in_preset_resolves_and_every_key_is_documented():
    resolved = {
        name: resolve_training({"preset": name, "learner": "td3" if "envs" in name else "ppo"})[0]
        for name in built_in_presets()
    }
    network = resolved["flyby"].network
    assert (network.actor, network.activation, network.shared_trunk) == ((160,) * 4, "tanh", True)
    assert resolved["many_envs"].td3 == Td3Settings() and resolved["many_envs"].sac == SacSettings()
    named = set(re.findall(r"\w+", PAGE))
    schemas = SacSettings, Td3Settings, RslRlSettings, Sb3Settings, CustomSettings
    assert {*resolved, *(key for schema in schemas for key in schema.model_fields)} - named == set()
    assert all(f"`{key}`" in PAGE for entry in catalogue.LEARNERS.values() for key in entry.metrics)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    with pytest.raises(AlulaError, match=r"pip install 'alula\[rsl-rl\]'"):
        resolve_training({"learner": "rsl_rl"})


def test_a_learners_keys_choose_it():
    assert resolve_training({"td3": {"gamma": 0.9}})[0].learner == "td3"
    assert resolve_training({"learner": "rsl-rl"})[0].learner == "rsl_rl"


def test_list_shows_everything_without_torch():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "alula", "list", "--json"], capture_output=True)
    listed = json.loads(done.stdout)
    assert not re.search(rb"\| +(torch|genesis|tvm)\b", done.stderr) and b"alula.train.catalogue" in done.stderr
    assert "goto" in listed["tasks"] and "x500" in listed["vehicles"] and "flyby" in listed["presets"]
    assert listed["options"]["<learner>.value_clip"]["learners"] == ["ppo", "rsl_rl", "sb3"]
    assert "sac" in listed["learners"] and CONTRACT["sac"] <= set(listed["metrics"]["sac"])


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["many_envs", "few_envs"])
@pytest.mark.parametrize("name", ["sac", "td3"])
def test_sac_and_td3_solve_goto_and_pass_hil(name, preset, tmp_path):
    summary = alula_json("train", f"learner={name}", f"preset={preset}", "--out", tmp_path / "run")
    assert summary["scored_in"] == "genesis" and summary["success"] >= 0.95
    alula_json("compile", tmp_path / "run", "--out", tmp_path / "module")
    result = alula_json("hil", tmp_path / "module")
    assert result["passed"] and result["bit_exact"]
