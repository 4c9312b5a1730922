import json
import subprocess
import sys
from importlib.metadata import PackageNotFoundError

import pytest
import torch
from conftest import alula_json

from alula import make_env
from alula.doctor import installation
from alula.doctor.engines import parity
from alula.doctor.visit import examine

HEAVY = ["torch", "genesis", "tvm", "matplotlib", "trimesh", "onnx", "onnxruntime", "unicorn", "scipy", "omegaconf"]


def failures(findings):
    return {name: finding for name, finding in findings.items() if finding.status == "failed"}


def test_this_installation_is_sound():
    findings = examine(dict, quick=True)
    assert not failures(findings) and {"packages", "compiler", "emulator", "system libraries"} <= findings.keys()


def test_each_fault_is_named_with_its_cure_and_nothing_is_flown(monkeypatch, tmp_path):
    def version(name, real=installation.version):
        if name == "pyulog":
            raise PackageNotFoundError(name)
        return "0.1.15" if name == "apache-tvm-ffi" else real(name)

    monkeypatch.setattr(installation, "version", version)
    (tmp_path / "file").touch()
    monkeypatch.setenv("ALULA_CACHE", str(tmp_path / "file" / "cache"))
    findings = examine(dict)
    failed = failures(findings)
    assert failed.keys() == {"packages", "cache", "compiler"} and "ALULA_CACHE" in failed["cache"].fix
    assert failed["packages"].fix == "pip install pyulog apache-tvm-ffi==0.1.14.post0"
    assert "not checked" in findings["engines"].found and "device" not in findings


def test_the_light_install_is_told_what_it_can_do():
    program = f"import sys; sys.modules.update(dict.fromkeys({HEAVY})); from alula.cli import app; app()"
    done = subprocess.run([sys.executable, "-c", program, "doctor", "--json"], capture_output=True, text=True)
    checks = json.loads(done.stdout)["checks"]
    assert done.returncode == 0 and "light install" in checks["field tools"]["found"]
    assert checks["compiler"]["status"] == "ok" and "device" not in checks


def test_parity_notices_a_small_difference():
    first, second = (make_env(num_envs=32, engine="fused") for _ in range(2))
    assert parity(first, second).values == {"gap_m": 0.0}
    step, batch, mass = second.engine.step, second.engine.batch, "state.plant.airframe.mass_kg"
    second.engine.step = lambda: (batch.write(mass, 1.002 * batch.read(mass)), step())
    assert parity(first, second).status == "failed"


@pytest.mark.slow
def test_a_whole_visit_passes_and_splits_the_time():
    checks = alula_json("doctor")["checks"]
    assert checks["engine parity"]["values"]["gap_m"] < 1e-3 and checks["renderer"]["status"] == "ok"
    assert all(0 < checks[f"{engine} speed"]["values"]["simulator_share"] < 1 for engine in ("fused", "genesis"))


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_missing_gpu_fails_the_visit():
    assert "use device=cpu" in alula_json("doctor", "device=cuda", code=1)["checks"]["device"]["found"]
