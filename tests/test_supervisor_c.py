"""The supervisor's tests again, on other builds of the shipped C."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from alula import load_module
from alula.errors import CheckFailedError
from alula.firmware_bridge.manifest import read_manifest, write_manifest

pytestmark = pytest.mark.skipif(not shutil.which("gcov"), reason="gcc and gcov are not installed")


def on_another_build(module, *arguments):
    script = Path(__file__).with_name("supervisor_builds.py")
    return subprocess.run([sys.executable, script, module, *arguments], capture_output=True, text=True)


def rewritten(demo, tmp_path, old, new):
    """A module with one change to its C, sealed again."""
    directory = shutil.copytree(demo.module, tmp_path / "module", ignore=shutil.ignore_patterns("evidence"))
    fields = {key: value for key, value in read_manifest(directory) if key not in ("hash", "files")}
    source = (directory / "alula_module.c").read_text()
    assert source.count(old) == 1
    (directory / "alula_module.c").write_text(source.replace(old, new))
    (directory / "manifest.json").unlink()
    write_manifest(directory, **fields)
    return directory


@pytest.fixture(params=["module", "track_module", "hilly_race_module", "six_motor_module"])
def each_kind(request):
    module = request.getfixturevalue(request.param)
    return getattr(module, "directory", module)


@pytest.mark.parametrize("job", ["sanitise", "cover"])
def test_no_undefined_behaviour_and_no_line_left_out(each_kind, job):
    done = on_another_build(each_kind, job)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("job", "planted", "found"),
    [
        ("sanitise", "if (request > 31u && BIT(request) == 77u) return 2;", "shift exponent"),
        ("cover", "if (request == 77u)\n return 2;", "return 2;"),
    ],
)
def test_those_checks_can_fail(demo, tmp_path, job, planted, found):
    line = "if (request > ALULA_UNLATCH) return false;"
    done = on_another_build(rewritten(demo, tmp_path, line, f"{planted}\n{line}"), job)
    assert done.returncode == 1 and found in done.stdout + done.stderr


@pytest.mark.parametrize("every", [40, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.timeout(3600)
def test_no_mutant_of_a_guard_survives(each_kind, every):
    done = on_another_build(each_kind, "mutate", "--every", str(every))
    assert done.returncode == 0 and done.stdout.startswith("0 of "), done.stdout + done.stderr


def test_a_network_that_fails_its_test_vectors_does_not_arm(demo, tmp_path):
    call = "        alula_policy(observation, action, memory);"
    directory = rewritten(demo, tmp_path, call, f"{call}\n    action[ALULA_ACTIONS - 1] *= 1.000001f;")
    with pytest.raises(CheckFailedError, match="fails its test vectors"):
        load_module(directory).reset()
