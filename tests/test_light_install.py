"""`make field`: flights and reports with none of torch, Genesis or TVM."""

import json
import os
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from fly_helpers import mission_file, stand_in, with_report
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from stand_in_links import served

ROOT = Path(__file__).parents[1]
LISTED = re.findall(r"^\w\S*", (ROOT / "requirements-field.txt").read_text(), re.MULTILINE)
IMPORT_ALL = """
import importlib, pkgutil, sys
class Absent:
    def find_spec(name, path, target=None):
        if name in sys.argv:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
for package in ("cli", "field", "identify", "logs", "report"):
    for found in pkgutil.iter_modules(importlib.import_module(f"alula.{package}").__path__):
        importlib.import_module(f"alula.{package}.{found.name}")
import alula.firmware_bridge.verify, alula.firmware_bridge.build, pyulog, scipy.interpolate, serial, ziglang
"""


def installed_with(name):
    needed = map(Requirement, metadata.requires(name) or ())
    more = (installed_with(each.name) for each in needed if not each.marker or each.marker.evaluate({"extra": ""}))
    return {canonicalize_name(name)}.union(*more)


def test_the_requirements_cover_the_field_s_imports():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {
        Requirement(each).name for each in project["dependencies"] + project["optional-dependencies"]["crazyflie"]
    }
    light = {"alula"}.union(*map(installed_with, LISTED))
    assert set(LISTED) <= declared and not light & {"torch", "genesis-world", "apache-tvm"}
    tops = metadata.packages_distributions().items()
    absent = [top for top, owners in tops if not light & set(map(canonicalize_name, owners))]
    assert "torch" in absent
    done = subprocess.run([sys.executable, "-c", IMPORT_ALL, *absent], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
def test_a_fresh_light_install_flies_and_reports(demo, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["ALULA_CACHE"] = str(tmp_path / "cache")
    subprocess.run(
        ["make", "field", f"FIELD={tmp_path}/env", f"PYTHON={sys.executable}"], cwd=ROOT, env=environment, check=True
    )

    def light(program, *words):
        command = [tmp_path / "env/bin" / program, *map(str, words)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    names = {each["name"].lower() for each in light("pip", "list", "--format=json")}
    assert not names & {"torch", "genesis-world", "apache-tvm"}
    module, mission = with_report(demo.module, tmp_path / "module"), mission_file(tmp_path)
    assert light("alula", "verify", module, "--json")["passed"]
    assert light("alula", "mission", "show", mission, "--json")["waypoints"]
    with served(stand_in("px4 onboard", module)) as port:
        flight = module, "--link", port.url, "--mission", mission, "--json"
        assert light("alula", "preflight", *flight)["passed"]
        log = light("alula", "fly", *flight, "--step", "mission", "--yes")["log"]
    report = light("alula", "report", log, "--json")
    assert report["completed"] and report["tracking"]["policy"] and report["model"]["comparisons"]
    assert "takes the simulator" in report["replay"]["reason"] and (tmp_path / report["page"]).exists()
    assert light("alula", "identify", log, "--vehicle", "crazyflie", "--json")["estimates"]["hover_command"]["value"]
