"""Rehearsals, and the command itself on the wall clock."""

import json
import os
import pty
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from bench_helpers import flown
from conftest import alula_json
from fly_helpers import WAYPOINTS_NED, WAYS, assert_safe, mission_file, offboard_x500, proven, stand_in  # noqa: F401
from stand_in_links import served

from alula import load_module
from alula.field.connect import connect
from alula.field.job import Job, Options
from alula.hil.bench import run_bench
from alula.hil.rehearsal import rehearsal
from alula.logs import read_log

# ruff: noqa: F811
slow = pytest.mark.slow


def assert_flew_the_mission(log_path):
    log = read_log(log_path)
    for north, east, down in WAYPOINTS_NED:
        assert np.linalg.norm(log.pos_w.values - (north, -east, -down), axis=1).min() < 0.3
    assert log.commands and log.accel_b


@pytest.mark.parametrize("mode", ["onboard", "offboard"])
def test_a_rehearsal_on_the_fused_engine(mode, proven, tmp_path):
    job = Job(proven, Options(mode=mode, mission=mission_file(tmp_path), yes=True, rehearsal=True))
    with rehearsal(job, "fused") as sim, connect(sim, clock=sim.clock, log=tmp_path / "a.tlog") as autopilot:
        outcome = job.fly(autopilot, tmp_path / "a.tlog").outcome
    assert outcome.completed and outcome.policy_s > 5, outcome.why
    assert sim.vehicle.plant.truth[2] == pytest.approx(job.vehicle.rest_height_m) and not sim.vehicle.motors.any()
    assert_flew_the_mission(tmp_path / "a.tlog")
    assert Job(proven, Options(mode=mode, yes=True)).step == "shadow"  # it does not count as a real flight


@slow
@pytest.mark.parametrize("mode", ["onboard", "offboard"])
def test_a_rehearsal_in_genesis(mode, proven, tmp_path):
    options = "--mode", mode, "--mission", mission_file(tmp_path), "--yes"
    result = alula_json("fly", proven, "--link", "sim", *options, cwd=tmp_path)
    assert result["completed"]
    assert_flew_the_mission(Path(result["log"]))


@slow
def test_the_presets_module_passes_every_scenario_and_a_default_one_fails_offboard(proven, demo):
    result, _ = run_bench(proven, engine="fused")
    assert result.passed and result.bit_exact and {"tour", "offboard"} < set(result.scenarios)
    assert not flown(load_module(demo.module), "offboard")[1].passed


def flying(proven, url, way, *options, **streams):
    """Without torch, Genesis or TVM."""
    script = "import sys; sys.modules |= dict.fromkeys(['torch', 'genesis', 'tvm']); from alula.cli import app; app()"
    words = (
        "fly",
        proven,
        "--link",
        url,
        "--mode",
        way.split()[1],
        "--log",
        proven.parent / "a.tlog",
        "--json",
        *options,
    )
    streams = streams or {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, words)], stdout=subprocess.PIPE, text=True, **streams
    )


def skip_if_stalled(way, out, vehicle):
    """Offboard, a busy machine that leaves either process waiting for 30 ms rightly ends the flight."""
    result = json.loads(out)
    late = {"stale_state", "time_jump"} & set(result.get("faults", ())) or "no attitude for 0.06" in result["why"]
    if late and way.endswith("offboard"):
        assert_safe(vehicle)
        pytest.skip("this machine is too busy to fly offboard in real time")


def on_a_mission(proven):
    return "--step", "mission", "--mission", mission_file(proven.parent), "--yes"


@slow
@pytest.mark.parametrize("port", ["udp", "pty"])
@pytest.mark.parametrize("way", WAYS[:2])
def test_a_mission_in_real_time(way, port, proven):
    vehicle = stand_in(way, proven)
    with served(vehicle, port) as server, flying(proven, server.url, way, *on_a_mission(proven)) as process:
        out, said = process.communicate(timeout=300)
    skip_if_stalled(way, out, vehicle)
    assert process.returncode == 0 and json.loads(out)["completed"], out + said
    assert vehicle.body.on_ground and not (vehicle.armed or vehicle.body.crashed)
    assert_flew_the_mission(proven.parent / "a.tlog")


STAGES = ("arm", "take-off", "hover check", "hand-over", "fly", "hand-back", "land")


@slow
@pytest.mark.parametrize(
    ("way", "stage", "number"),
    [
        *((way, stage, signal.SIGKILL) for way in WAYS[:2] for stage in STAGES),
        (WAYS[2], "fly", signal.SIGKILL),
        (WAYS[0], "fly", signal.SIGTERM),
        (WAYS[1], "hand-over", signal.SIGINT),
    ],
)
def test_a_signal_at_each_stage_ends_safely(way, stage, number, proven):
    vehicle = stand_in(way, proven)
    with served(vehicle) as server, flying(proven, server.url, way, *on_a_mission(proven)) as process:
        reached = any(line.endswith(f"stage: {stage}\n") for line in process.stderr)
        process.send_signal(number)
        sent_s = time.time()
        out, _ = process.communicate(timeout=60)
    if out:
        skip_if_stalled(way, out, vehicle)
    assert reached, out
    if number != signal.SIGKILL:
        assert process.returncode == 1 and "stopped by" in json.loads(out)["why"] and vehicle.mode == "Hold"
    assert (proven.parent / "a.tlog").stat().st_mtime > sent_s - 1 and read_log(proven.parent / "a.tlog").events
    assert_safe(vehicle)


@slow
def test_in_a_terminal_it_asks_shows_the_flight_and_obeys_the_space_bar(proven):
    vehicle, (ours, theirs), shown = stand_in(WAYS[0], proven), pty.openpty(), b""

    def until(text, typed=b""):
        nonlocal shown
        deadline_s, shown = time.monotonic() + 60, b""
        while text not in shown:
            assert time.monotonic() < deadline_s, shown
            os.write(ours, typed)
            shown += os.read(ours, 65536) if select.select([ours], [], [], 0.03)[0] else b""

    with (
        served(vehicle) as server,
        flying(proven, server.url, WAYS[0], "--step", "switch", stdin=theirs, stderr=theirs) as process,
    ):
        try:
            until(b"[fly / no]")
            assert not vehicle.commands(400)
            os.write(ours, b"fly\n")
            until(b"fly (hover) | Offboard")
            until(b"| POLICY |", b" ")
            assert vehicle.mode == "Alula"
            until(b"control: stock")
            assert vehicle.mode != "Alula"
        finally:
            process.terminate()
        assert json.loads(process.communicate(timeout=60)[0])["policy_s"] > 0
    os.close(ours)
    os.close(theirs)
