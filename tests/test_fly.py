"""Whole flights against the stand-ins, in simulated time, judged by their true state."""

import itertools
import math
from collections import deque

import numpy as np
import pytest
from conftest import alula, alula_json
from fly_helpers import WAYPOINTS_NED, WAYS, Trial, assert_safe, carried, mission_file, offboard_x500, proven  # noqa: F401

from alula.errors import AlulaError
from alula.field.job import Job, Options
from alula.field.trajectory import load_trajectory
from alula.logs import read_log

# ruff: noqa: F811
STAGES = {"arm": 0.0, "take-off": 1.0, "hover check": 1.0, "hand-over": 0.0, "fly": 2.0, "hand-back": 0.0, "land": 1.0}


def cases(*axes, quick):
    """Every combination, of which only the `quick` ones are not slow."""
    grid = [*itertools.product(*axes)]
    assert set(quick) <= set(grid)
    return [pytest.param(*each, marks=[] if each in quick else [pytest.mark.slow]) for each in grid]


def nearest_m(trial, point_ned):
    return np.linalg.norm(np.subtract(trial.path_ned, point_ned), axis=1).min()


@pytest.mark.parametrize(
    ("way", "port"), cases(WAYS, ["udp", "pty"], quick=[(WAYS[0], "udp"), (WAYS[1], "pty"), (WAYS[2], "udp")])
)
def test_a_mission_is_flown_through_a_real_port(way, port, proven):
    with carried(port) as link:
        outcome = (trial := Trial(way, proven, link)).fly()
    vehicle = trial.vehicle
    assert outcome.completed and outcome.policy_s > 5, outcome.why
    assert all(nearest_m(trial, point) < 0.3 for point in WAYPOINTS_NED)
    assert (
        vehicle.body.on_ground and not (vehicle.armed or vehicle.body.crashed) and math.hypot(*vehicle.body.pos) < 0.3
    )
    assert not trial.heard("PARAM_SET") and not any(m.param2 for m in vehicle.commands(400))
    assert outcome.hover_thrust == pytest.approx(vehicle.vehicle.hover_motors.mean(), rel=0.03)

    log = read_log(trial.log)
    noted = {event.kind: event.values for event in log.events}
    assert [event.values["name"] for event in log.events if event.kind == "stage"] == list(STAGES)
    assert noted["flight"]["module_hash"] == trial.job.manifest.hash and noted["outcome"]["completed"]
    assert noted["flight"]["vehicle"]["mass_kg"] == vehicle.vehicle.mass_kg and "link" in noted
    assert log.pos_w and log.quat_wxyz and log.commands and log.traces["goal"].values[:, 3].max() == pytest.approx(1.5)
    rates = len(trial.heard("SET_ATTITUDE_TARGET"))
    assert rates == pytest.approx(outcome.policy_s / 0.02 * way.endswith("offboard"), rel=0.02)
    assert ("Alula" in dict(vehicle.modes).values()) == way.endswith("onboard")


@pytest.mark.parametrize(
    ("way", "stage", "seed"), cases(WAYS, ["arm", "fly"], range(3), quick=[(WAYS[0], "arm", 0), (WAYS[1], "fly", 0)])
)
def test_a_poor_link_completes_or_ends_safely(way, stage, seed, proven):
    """It turns poor only after the preflight, which would refuse it offboard."""

    def spoil(trial):
        trial.link.loss, trial.link.delay_s = 0.2, 0.05
        trial.link._random.seed(seed)

    outcome = (trial := Trial(way, proven).at(stage, spoil)).fly()
    assert outcome.completed == way.endswith("onboard"), outcome.why
    assert_safe(trial.vehicle)


def _fail_once(trial):
    def poll(_):
        del trial.autopilot.poll
        raise ZeroDivisionError

    trial.autopilot.poll = poll


MISHAPS = {
    "cut": lambda trial: trial.link.cut(),
    "deaf": lambda trial: trial.link.cut(up=False),
    "mute": lambda trial: trial.link.cut(down=False),
    "stale": lambda trial: trial.vehicle.periods_s.pop("LOCAL_POSITION_NED"),
    "stop": lambda trial: trial.flight.stop("Ctrl-C"),
    "error": _fail_once,
}
QUICK = [
    (WAYS[2], "take-off", "cut"),
    (WAYS[0], "hand-over", "cut"),
    (WAYS[1], "fly", "cut"),
    (WAYS[2], "fly", "deaf"),
    (WAYS[1], "hover check", "stale"),
    (WAYS[0], "arm", "stop"),
    (WAYS[0], "fly", "stop"),
    (WAYS[2], "hand-over", "error"),
]


@pytest.mark.parametrize(("way", "stage", "mishap"), cases(WAYS, [*STAGES], [*MISHAPS], quick=QUICK))
def test_every_mishap_at_every_stage_ends_safely(way, stage, mishap, proven):
    trial = Trial(way, proven).at(stage, MISHAPS[mishap], STAGES[stage])
    if mishap == "error":
        with pytest.raises(ZeroDivisionError):
            trial.fly()
    else:
        assert not trial.fly().completed or (stage, way) == ("land", WAYS[2])  # which needs no more from us
    assert trial.acted_s
    if mishap in ("stop", "error", "stale"):  # by our own order, and not by a time-out
        assert trial.vehicle.mode in ("Hold", "Brake", "Land") or not trial.vehicle.armed
    assert_safe(trial.vehicle)


@pytest.mark.parametrize(
    ("way", "stage", "seen"),
    cases(WAYS, [*STAGES][1:], ["seen", "unseen"], quick=[(WAYS[0], "fly", "seen"), (WAYS[2], "hand-over", "unseen")]),
)
def test_the_pilot_always_wins(way, stage, seen, proven):
    mode = "Position" if way.startswith("px4") else "Loiter"

    def take_over(trial):
        trial.link.cut(up=False, down=seen == "unseen")
        trial.vehicle.pilot_switch(mode)

    trial = Trial(way, proven).at(stage, take_over, max(STAGES[stage], 0.3))
    outcome = trial.fly()
    assert not outcome.completed and (mode in outcome.why) == (seen == "seen")
    assert trial.vehicle.modes[-1] == (trial.acted_s, mode) and not trial.mode_orders(trial.acted_s)
    quiet_s = trial.acted_s + (0.2 if seen == "seen" else 1.1)
    assert not any(
        trial.heard(kind, quiet_s) for kind in ("SET_ATTITUDE_TARGET", "SET_POSITION_TARGET_LOCAL_NED", "TUNNEL")
    )


@pytest.mark.parametrize("way", WAYS[:2])
def test_a_guard_hands_back_for_good(way, proven):
    trial = Trial(way, proven).at("hand-over", lambda trial: setattr(trial.vehicle, "resets", 1), 1.0)
    outcome = trial.fly()
    assert not outcome.completed and outcome.faults == ("estimator_reset",)
    assert not trial.heard("SET_ATTITUDE_TARGET", trial.acted_s + 0.1)
    assert_safe(trial.vehicle, 3)


def test_a_vehicle_that_is_too_heavy_lands_without_the_policy(proven):
    trial = Trial(WAYS[1], proven).at("hover check", lambda trial: setattr(trial.vehicle.body, "mass_factor", 1.27))
    outcome = trial.fly()
    assert (outcome.completed, outcome.stage, outcome.policy_s) == (
        False,
        "hover check",
        0,
    ) and "trained" in outcome.why
    assert not trial.heard("SET_ATTITUDE_TARGET") and "Land" in dict(trial.vehicle.modes).values()


def test_a_land_detector_that_is_fooled_disarms_nothing(proven):
    def fool(trial):
        trial.vehicle.send_extended_sys_state = lambda: trial.vehicle.mav.extended_sys_state_send(0, 1)

    trial = Trial(WAYS[1], proven).at("hand-over", fool, 0.5)
    assert not trial.fly().completed and not [m for m in trial.vehicle.commands(400) if m.param1 == 0]
    assert_safe(trial.vehicle, 3)


def test_a_policy_that_swings_is_taken_out(proven):
    trial, queue = Trial(WAYS[1], proven), deque(maxlen=7)
    obey = trial.vehicle.on_set_attitude_target
    trial.vehicle.on_set_attitude_target = lambda m: (queue.append(m), obey(queue[0]))  # a delay that no ping shows
    assert "swings" in trial.fly().why and trial.vehicle.mode == "Hold" and not trial.vehicle.body.crashed


@pytest.mark.parametrize("way", [pytest.param(WAYS[0], marks=pytest.mark.slow), WAYS[1]])
def test_first_flights_go_in_steps(way, proven, monkeypatch):
    monkeypatch.setattr("alula.field.job._HOVER_S", {"shadow": 2.0, "switch": 4.0})
    mission = {"mission": mission_file(proven.parent), "yes": True, "mode": way.split()[1]}
    with pytest.raises(AlulaError, match="--step shadow"):
        Job(proven, Options(**mission))
    shadow = Trial(way, proven, step=None)
    outcome = shadow.fly()
    assert shadow.job.step == "shadow" and outcome.completed and not outcome.policy_s
    assert not shadow.heard("SET_ATTITUDE_TARGET") and "Alula" not in dict(shadow.vehicle.modes).values()
    if way.endswith("offboard"):
        commands = read_log(shadow.log).traces["command"].values
        assert not commands[:, 0].any() and commands[:, 1].mean() == pytest.approx(outcome.hover_thrust, rel=0.1)

    def held(trial):  # left on at first, then let go, held for a second and a half, and let go
        watch, began_s = trial.link.each_step, trial.vehicle.time_s

        def move():
            since_s = trial.vehicle.time_s - began_s
            trial.vehicle.channels[6] = 2000 if since_s < 1 or 2 < since_s < 3.5 else 1000
            watch()

        trial.link.each_step = move

    switch = Trial(way, proven, step=None, switch=7).at("fly", held)
    switch.vehicle.channels[6] = 2000
    outcome = switch.fly()
    assert switch.job.step == "switch" and outcome.completed and outcome.policy_s == pytest.approx(1.5, abs=0.3)
    assert Job(proven, Options(**mission)).step == "mission"
    other = "onboard" if way.endswith("offboard") else "offboard"
    assert Job(proven, Options(yes=True, mode=other)).step == "shadow"


def test_a_trajectory_is_flown_as_its_file_says(proven, tmp_path):
    times_s = np.arange(0, 4.01, 0.5)
    rows = [f"{1e3 * t:g};{50 * t:g};{math.sin(t) / 2:.4f};0".replace(".", ",") for t in times_s]
    (path := tmp_path / "path.csv").write_text("\n".join(["\ufeffA title", "", "Time (ms);X (cm);y_m;Z", *rows, ""]))
    trial = Trial(WAYS[0], proven, trajectory=str(path), height=2)
    assert trial.fly().completed
    assert all(nearest_m(trial, (t / 2, -math.sin(t) / 2, -2)) < 0.2 for t in times_s)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("t,x,y\n0,0,0\n1,0,0\n", "columns"),
        ("t,x,y,z\n0,0,0,0\n", "two or more"),
        ("t,x,y,z\n0,0,0,0\n2,1,0,0\n1,0,0,0\n", "rise"),
        ("t,x,y,z\n0,0,0,0\n1,,0,0\n2,0,0,0\n", "empty"),
        ("t,x,y,z\n0,0,0,0\n5,50,0,0\n", "10 m/s"),
        ("", "columns"),
    ],
)
def test_a_bad_trajectory_is_refused(text, message, tmp_path):
    (tmp_path / "path.csv").write_text(text)
    with pytest.raises(AlulaError, match=message):
        load_trajectory(str(tmp_path / "path.csv"), 1.2)


@pytest.mark.parametrize("name", ["square", "circle", "Figure_Eight"])
def test_a_built_in_trajectory_is_unbroken(name):
    stretches = load_trajectory(name, 1.2)
    points_w = np.concatenate([each.positions_w(np.arange(0, each.duration_s, 0.02)) for each in stretches])
    assert np.linalg.norm(np.diff(points_w, axis=0, prepend=[[0, 0, 0]]), axis=1).max() < 1.2 * 0.02
    assert np.abs(points_w).max() == pytest.approx(1, abs=1e-3)


def test_nothing_is_armed_unless_the_preflight_passes_and_the_user_agrees(proven, monkeypatch):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)

    def answer(trial, word, meanwhile=bool):
        monkeypatch.setattr("alula.field.job.ask", lambda *_: (meanwhile(), word)[1])
        return trial

    assert answer(trial := Trial(WAYS[0], proven, yes=False), "no").fly() is None and not trial.mode_orders(0)
    trial = Trial(WAYS[0], proven, yes=False)
    with pytest.raises(AssertionError, match="FAIL  kill switch"):
        answer(trial, "fly", lambda: trial.vehicle.parameters.update(RC_MAP_KILL_SW=0)).fly()
    assert not trial.mode_orders(0)


def test_bad_input_is_refused_before_a_link_is_opened(proven, tmp_path):
    assert "--yes" in alula_json("fly", proven, "--link", "sim", code=2, cwd=tmp_path)["error"]
    assert "offboard" in alula("fly", proven, "--link", "sim", "--mode", "sideways", code=2, cwd=tmp_path).stderr
    with pytest.raises(AlulaError, match="Item 1"):
        Job(proven, Options(mission=mission_file(tmp_path, command=31), yes=True))
    assert not (tmp_path / "flights").exists()
