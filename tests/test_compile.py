import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import alula, alula_json
from elftools.elf.elffile import ELFFile
from helpers import onnx_chain, onnx_mlp
from onnx.helper import make_node

from alula import load_module
from alula.compile.closed_loop import how_much_worse
from alula.compile.compiler import compile_policy
from alula.compile.cycles import Profiler
from alula.errors import AlulaError, CheckFailedError
from alula.train.score import Score

CYCLE_TOOL = Path(__file__).parents[2] / "shared" / "tools" / "m4_cycles.py"


def compiled(model, directory, samples=None):
    onnx.save(model, directory / "net.onnx")
    if samples is not None:
        np.save(directory / "samples.npy", samples)
    compile_policy(
        directory / "net.onnx", directory / "module", calibration=None if samples is None else directory / "samples.npy"
    )
    return load_module(directory / "module")


def reference(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


def normal(*shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_target_agrees(module, inputs):
    target = Profiler(module.directory / "firmware.elf")
    for x in inputs:
        expected = module.policy(x).tobytes()
        address = target.allocate(bytes(len(expected)))
        target.call("alula_policy", target.allocate(x.tobytes()), address, 0)
        assert target.cpu.mem_read(address, len(expected)) == expected


@pytest.mark.parametrize(
    ("widths", "activation"),
    [
        ((1, 1), "Relu"),
        ((7, 33, 70, 3), "Relu"),
        ((130, 5, 9), "Elu"),
    ],
)
def test_quantised_networks_follow_onnxruntime_and_agree_with_the_target_for_any_bits(widths, activation, tmp_path):
    model, x = onnx_mlp(widths, activation), normal(500, widths[0], seed=2)
    module = compiled(model, tmp_path, normal(2000, widths[0]))
    expected = reference(model, x)
    assert np.sqrt(np.mean((module.policy(x) - expected) ** 2)) < 0.01 * expected.std(0).mean()
    any_bits = np.random.default_rng(0).integers(0, 2**32, (6, widths[0]), np.uint32).view(np.float32)
    extremes = np.vstack([any_bits, np.float32([[value] * widths[0] for value in (np.nan, np.inf, -np.inf)])])
    assert np.isfinite(module.policy(extremes)).all()
    assert_target_agrees(module, np.vstack([x[:4], extremes]))


def test_normalisers_and_scalings_are_folded_in(tmp_path):
    rng = np.random.default_rng(0)
    steps = [
        ("Sub", "mean"),
        ("Div", "std"),
        ("Clip", "low", "high"),
        ("MatMul", "w"),
        ("Add", "b"),
        ("Tanh",),
        ("Mul", "gain"),
    ]
    nodes = [make_node(op, [f"v{i - 1}" if i else "x", *rest], [f"v{i}"]) for i, (op, *rest) in enumerate(steps)]
    constants = {"mean": [100, -3, 0], "std": [0.1, 20, 1], "low": -2, "high": 2, "gain": [5, -0.5]}
    model = onnx_chain(nodes, constants | {"w": rng.normal(size=(3, 2)), "b": rng.normal(size=2)}, 3, 2)
    x = (normal(1000, 3) * constants["std"] + constants["mean"]).astype(np.float32)
    for name, samples, tolerance in (("float", None, 2e-3), ("integer", x, 0.08)):
        (tmp_path / name).mkdir()
        np.testing.assert_allclose(
            compiled(model, tmp_path / name, samples).policy(x), reference(model, x), atol=tolerance
        )


def test_inputs_beyond_the_calibrated_range_saturate(tmp_path):
    model = onnx_chain([make_node("MatMul", ["x", "w"], ["y"])], {"w": [[1.0]]}, 1, 1)
    y = compiled(model, tmp_path, normal(100, 1)).policy(np.sinh(np.linspace(-80, 80, 999))[:, None])[:, 0]
    assert (np.diff(y) >= 0).all() and y[0] < -5 and y[-1] > 5


def test_a_bare_network_without_calibration_is_float32_and_says_so(tmp_path):
    model, x = onnx_mlp((6, 10, 3), "Elu", batch=1), normal(1, 6)
    onnx.save(model, tmp_path / "net.onnx")
    assert "float32" in alula("compile", tmp_path / "net.onnx", "--out", tmp_path / "module").stdout
    module = load_module(tmp_path / "module")
    np.testing.assert_allclose(module.policy(x[0]), reference(model, x)[0], atol=1e-5)
    assert module.manifest.costs.step_cycles is None
    assert "bare network" in alula("hil", tmp_path / "module", code=2).stderr


def test_budgets_fail_a_build_that_exceeds_them(tmp_path):
    costs = compiled(onnx_mlp((5, 9, 2)), tmp_path).manifest.costs
    build = partial(compile_policy, tmp_path / "net.onnx", tmp_path / "within")
    with pytest.raises(CheckFailedError, match=f"{costs.policy_cycles:,} cycles.*--max-cycles.*; and .*--max-flash"):
        build(max_cycles=costs.policy_cycles - 1, max_flash=costs.flash_bytes - 1)
    assert not (tmp_path / "within").exists()
    build(max_cycles=costs.policy_cycles, max_flash=costs.flash_bytes)


@pytest.mark.parametrize(("precision", "message"), [("int4", "Did you mean 'int8'"), ("INT16", "needs typical obs")])
def test_a_precision_that_cannot_be_had_is_refused(precision, message, tmp_path):
    onnx.save(onnx_mlp((5, 2)), tmp_path / "net.onnx")
    with pytest.raises(AlulaError, match=message):
        compile_policy(tmp_path / "net.onnx", tmp_path / "module", precision=precision)


@pytest.mark.slow
def test_a_run_with_a_gru_compiles_through_its_own_flights(tmp_path):
    alula("train", "preset=gru", "engine=fused", "steps=1000000", "episodes=64", "--out", tmp_path / "run")
    result = alula_json("compile", tmp_path / "run", "--out", tmp_path / "module")
    assert result["memory"] and result["precision"] != "float32"
    assert result["accuracy"]["action_error_rms"] < 0.02 * result["accuracy"]["action_spread"]


def test_the_reference_network_is_within_its_cycle_budget(tmp_path):
    costs = compiled(onnx_mlp((16, 64, 64, 4)), tmp_path, normal(1000, 16)).manifest.costs
    assert 5376 < costs.policy_cycles <= 8000


@pytest.mark.skipif(not CYCLE_TOOL.exists(), reason="the independent cycle estimator is not beside this checkout")
@pytest.mark.parametrize("samples", [normal(100, 16), None], ids=["int8", "float32"])
def test_cycles_agree_with_an_independent_estimator(samples, tmp_path):
    module = compiled(onnx_mlp((16, 64, 64, 4)), tmp_path, samples)
    found = subprocess.check_output([sys.executable, CYCLE_TOOL, module.directory / "firmware.elf", "alula_policy"])
    assert module.manifest.costs.policy_cycles == pytest.approx(int(found), rel=0.002)


@pytest.mark.parametrize(
    ("success", "before_m", "after_m", "passes"),
    [
        (0.996, 0.004, 0.0049, True),
        (0.994, 0.004, 0.004, False),
        (1, 0.004, 0.0051, False),
        (1, 0.1, 0.104, True),
        (1, 0.1, 0.106, False),
    ],
)
def test_the_accuracy_gate(success, before_m, after_m, passes):
    scores = [Score(success=s, failure=0, final_error_m=e, episodes=1) for s, e in ((1, before_m), (success, after_m))]
    assert (how_much_worse(*scores) is None) == passes


@pytest.mark.slow
def test_a_policy_that_flies_worse_has_its_precision_raised(demo, tmp_path):
    np.save(tmp_path / "narrow.npy", 1e-3 * normal(100, 25))
    result = alula_json("compile", demo.run, "--calibration", tmp_path / "narrow.npy", "--out", tmp_path / "module")
    assert "success went from" in result["notes"][0] and result["layers"][0]["precision"] == "float32"
    assert result["accuracy"]["success"] >= result["accuracy"]["float_success"] - 0.005


def test_the_onnx_file_alone_gives_the_same_module(demo, tmp_path):
    (tmp_path / "alone.onnx").write_bytes((demo.run / "policy.onnx").read_bytes())
    assert (
        alula_json("compile", tmp_path / "alone.onnx", "--out", tmp_path / "module")["hash"]
        == demo.result["compile"]["hash"]
    )


def test_the_module_is_freestanding_and_small(demo):
    with (demo.module / "alula_module.o").open("rb") as file:
        symbols = {s.name: s["st_shndx"] for s in ELFFile(file).get_section_by_name(".symtab").iter_symbols() if s.name}
    assert {"alula_policy", "alula_step"} <= set(symbols) and "SHN_UNDEF" not in symbols.values()
    costs = demo.result["compile"]
    assert costs["flash_bytes"] <= 24 * 1024 and costs["ram_bytes"] <= 2048 and 256 < costs["stack_bytes"] <= 768
    assert costs["step_cycles"] > costs["policy_cycles"] and costs["checkpoint"] == "best"


@pytest.mark.parametrize(
    ("samples", "message"),
    [(normal(100, 4), r"\[N, 3\]"), (np.full((100, 3), np.nan), "Row 0"), (np.array([[{}] * 3] * 20), "Cannot read")],
)
def test_bad_calibration_data_is_refused(samples, message, tmp_path):
    with pytest.raises(AlulaError, match=message):
        compiled(onnx_mlp((3, 2)), tmp_path, samples)
