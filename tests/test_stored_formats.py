"""What earlier releases stored still opens. Each archive in stored/ is a default Crazyflie, as a release wrote it."""

import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from bench_helpers import flown
from test_module import HOVERING

from alula import AlulaError, load_module
from alula.compile.compiler import compile_policy
from alula.files import read_json
from alula.firmware_bridge.verify import verify
from alula.hil.bench import run_bench
from alula.hil.firmware_pilot import firmware_pilot
from alula.hil.results import HilResult
from alula.logs import read_log
from alula.train.evaluate import evaluate


def unpacked(tmp_path_factory, version):
    directory = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("stored") / f"format-{version}.tar.xz") as archive:
        archive.extractall(directory, **({"filter": "data"} if hasattr(tarfile, "data_filter") else {}))
    return directory


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return unpacked(tmp_path_factory, 1)


@pytest.fixture(scope="module")
def second(tmp_path_factory):
    """A run, its module with evidence, and the result and log of the scenario beside them."""
    return unpacked(tmp_path_factory, 2)


def test_a_module_with_no_supervisor_still_steps(stored):
    module = load_module(stored / "module")
    assert module.mode == "disarmed" and not module.step(time_s=0, **HOVERING).any()
    module.reset()
    np.testing.assert_allclose(module.step(time_s=0.004, **HOVERING), module.vehicle.hover_motors, atol=0.05)
    assert module.mode == "policy" and module.policy(np.zeros(25)).shape == (4,)
    with pytest.raises(AlulaError, match="Compile its run again"):
        module.request("kill")
    module.disarm()
    assert not module.step(time_s=0.008, **HOVERING).any()


def test_its_firmware_still_flies_the_tour_as_its_result_says(stored):
    module, before = (
        load_module(stored / "module"),
        HilResult.parse(read_json(stored / "hil" / "result.json"), "result"),
    )
    with firmware_pilot(module, "emulator") as pilot:
        result = flown(module, "tour", pilot)[1]
    assert result.passed and result.bit_exact and before.module_hash == module.manifest.hash
    assert result.final_error_m == pytest.approx(before.scenarios["tour"].final_error_m, abs=1e-3)
    with pytest.raises(AlulaError, match="no supervisor"):
        run_bench(stored / "module", scenarios=["nan"])


def test_a_module_of_format_2_flies_as_its_evidence_and_its_log_say(second):
    module = load_module(second / "module")
    evidence = [HilResult.parse(read_json(path), path) for path in (second / "module" / "evidence").glob("*/*.json")]
    assert len(evidence) == 2 and all(each.passed and each.module_hash == module.manifest.hash for each in evidence)
    with firmware_pilot(module, "emulator") as pilot:
        log, result = flown(module, str(second / "hop.yaml"), pilot)
    assert result.passed and result.bit_exact
    before = read_log(second / "hil" / "hop.npz")
    np.testing.assert_allclose(before.pos_w.values, log.truth[:, :3], atol=0.01)


def test_both_verify(stored, second):
    assert list(verify(stored / "module").checks) == ["hashes", "object"]
    assert list(verify(second / "module").checks) == ["hashes", "self_test", "object"]


def test_it_gives_thrust_and_body_rates(second):
    module = load_module(second / "module")
    assert module.rate_command[0] == 0
    module.reset()
    module.step(time_s=0, **HOVERING | {"setpoint": (1, 0, 1)})
    thrust, omega_b = module.rate_command
    assert thrust == pytest.approx(module.vehicle.hover_motors.mean() * (1 + module.c["action"][0]))
    assert omega_b == pytest.approx(module.c["action"][1:] * (6, 6, 2)) and omega_b[1] > 1


def test_a_run_of_format_2_is_scored_and_compiled_for_a_cortex_m7(second, tmp_path):
    found = evaluate(second / "run", {"engine": "fused", "episodes": 64})
    assert found.success == 1 and found.final_error_m < 0.005
    manifest = compile_policy(second / "run", tmp_path / "module", target="cortex-m7")
    assert verify(tmp_path / "module", qemu=bool(shutil.which("qemu-system-arm"))).passed
    assert manifest.flight.layout_hash == load_module(second / "module").manifest.flight.layout_hash
    assert flown(load_module(tmp_path / "module"), str(second / "hop.yaml"))[1].passed
