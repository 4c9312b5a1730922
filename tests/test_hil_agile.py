"""The bench with tracking and racing modules, and proof that it can fail them."""

import copy
import math

import numpy as np
import pytest
from bench_helpers import failed, flown, flown_once, judged, scenario
from conftest import alula, alula_json
from hypothesis import given
from hypothesis import strategies as st

from alula import AlulaError, load_module
from alula.field.curves import Figure, Spline
from alula.hil.bench import run_bench
from alula.hil.campaign import run_campaign
from alula.hil.firmware_pilot import firmware_pilot
from alula.hil.host_pilot import HostPilot
from alula.hil.plant import BenchPlant
from alula.hil.scenario import Start, built_in_scenarios, choose_scenarios, load_scenario
from alula.sim.settings import RunSettings

CURVES = ["figure_eight", "circle", "curve_fault", "spline", "streamed"]
EIGHT = {"shape": "figure_eight", "centre_w": (0.1234567, -0.3, 1), "radius_m": 0.7, "period_s": 3.3}
UP = {"at_s": 0.1, "goal_w": (0.5, 0, 1)}


@pytest.fixture(scope="module")
def tracker(track_module):
    return load_module(track_module)


@pytest.fixture(scope="module")
def racer(race_module):
    return load_module(race_module)


def test_the_kind_of_module_chooses_the_scenarios_and_refuses_the_others(module, tracker, racer):
    assert built_in_scenarios(tracker.task()) == [*CURVES, *built_in_scenarios(module.task())]
    assert all(name.startswith("race") for name in built_in_scenarios(racer.task()))
    for wrong, name, message in [
        (module, "circle", "task=track"),
        (tracker, "race", "task=race"),
        (racer, "tour", "race_gust"),
    ]:
        with pytest.raises(AlulaError, match=f"Scenario '{name}'.*{message}"):
            choose_scenarios([name], wrong.task())


def test_the_figure_eight_is_the_standard_one():
    eight, times_s = load_scenario("figure_eight").waypoints[1].figure, np.linspace(1, 10, 50)
    angles = math.tau * times_s / 5.5
    expected_w = np.column_stack([np.cos(angles), np.sin(2 * angles) / 2, np.ones(50)])
    assert eight.on_laps_w(times_s + 1) == pytest.approx(expected_w)  # its start from rest loses a second


POINTS = st.tuples(*[st.floats(-5, 5)] * 3)


@given(POINTS, st.lists(POINTS, min_size=1, max_size=6), st.floats(0.2, 5), st.booleans())
def test_a_streamed_curve_goes_from_rest_to_rest_within_its_speed(from_w, points_w, speed_m_s, figure):
    curve = Spline(waypoints_w=points_w, speed_m_s=speed_m_s)
    if figure:
        curve = Figure(shape="figure_eight", centre_w=points_w[0], radius_m=0.5, period_s=6 / speed_m_s, laps=2)
        speed_m_s, points_w = max(curve.top_speed_m_s, 1), [curve.centre_w]
    times_s, step_s = np.linspace(0, curve.duration_s(from_w), 5000, retstep=True)
    path_w = curve.positions_w(from_w, times_s)
    speeds_m_s = np.linalg.norm(np.diff(path_w, axis=0), axis=1) / step_s
    assert path_w[[0, -1]] == pytest.approx(np.array([from_w, curve.end_w]), abs=1e-6)
    assert speeds_m_s.max() < 1.02 * speed_m_s and speeds_m_s[[0, -1]].max() < 0.01 * speed_m_s
    assert all(np.linalg.norm(path_w - point_w, axis=1).min() < speed_m_s * step_s for point_w in points_w)


@pytest.mark.parametrize("name", CURVES)
def test_the_tracker_passes_each_curve_and_the_fallback_would_not(tracker, name):
    result = flown_once(tracker, name)[1]
    assert not failed(result) and result.tracking_error_m < 0.03
    if name == "streamed":
        assert "Error along the curve" in failed(flown(tracker, name, baseline=True)[1])


def test_the_firmware_starts_and_leaves_each_kind_of_curve_as_the_host_does(tracker):
    circle = EIGHT | {"shape": "circle", "radius_m": 0.3, "period_s": 2.1, "centre_w": (0.1, 0.2, 1)}
    what = scenario(
        UP | {"packets": {"lost": 0.05, "duplicated": 0.05}},
        {"at_s": 2, "figure": EIGHT | {"direction_deg": 33.3, "clockwise": True}},
        {"at_s": 6, "goal_w": (0.4, 0.2, 1)},
        {"at_s": 8, "figure": circle},
        {"at_s": 14, "spline": {"waypoints_w": [(0.7777, 0.5, 1.2), (0, 0.9, 1)], "speed_m_s": 1.3}},
        {"at_s": 18, "figure": circle, "stream_hz": 25},
        duration_s=22,
        limits={"chatter": 0.2, "error_m": 0.2},
    )
    with firmware_pilot(tracker, "emulator") as pilot:
        result = flown(tracker, what, pilot)[1]
    assert result.bit_exact and not failed(result)
    assert sum(check.name.startswith("Error along curve") for check in result.checks) == 4


class Mistaken(HostPilot):
    """It gives the module another curve than the scenario's."""

    def __init__(self, module, changes):
        super().__init__(module)
        self.changes = changes

    def _start(self, curve):
        super()._start(curve.model_copy(update=self.changes))


@pytest.mark.parametrize(
    ("name", "changes", "check"),
    [
        ("figure_eight", {"clockwise": True}, "Error along the curve"),
        ("figure_eight", {"period_s": 5.6}, "Error along the curve"),
        ("figure_eight", {"radius_m": 1.1}, "Error along the curve"),
        ("circle", {"laps": 1}, "Error along the curve"),
        (
            "spline",
            {"waypoints_w": [(0, 1.5, 2), (1, 0.5, 1.5), (-0.5, -0.5, 1)]},
            "Waypoints of the curve met, in order",
        ),
        ("spline", {"speed_m_s": 2.5}, "Top speed of the curve"),
    ],
)
def test_a_curve_that_is_flown_well_but_is_not_the_one_asked_for_fails(tracker, name, changes, check):
    assert check in failed(flown(tracker, name, Mistaken(tracker, changes))[1])


@pytest.mark.parametrize(
    ("name", "field", "change", "check"),
    [
        ("figure_eight", "truth", lambda truth: np.roll(truth, 10, axis=0), "Error along the curve"),  # 40 ms late
        (
            "figure_eight",
            "motors",
            lambda motors: motors + np.c_[np.arange(len(motors)) % 2] / 5,
            "Motor chatter along the curve",
        ),
        ("race", "gates_passed", lambda passed: passed.clip(max=11), "Gates passed, in order"),
        ("race", "struck", lambda struck: np.arange(len(struck)) == 1500, "No strike of a gate"),
        ("race", "truth", lambda truth: truth + np.eye(13)[0] / 5, "Error at the finish"),
    ],
)
def test_each_new_check_can_fail(tracker, racer, name, field, change, check):
    module = racer if name == "race" else tracker
    log, result = copy.deepcopy(flown_once(module, name))
    getattr(log, field)[:] = change(getattr(log, field))
    assert result.passed and check in failed(judged(module, load_scenario(name), log, HostPilot(module)))


def test_a_refusal_is_given_with_its_reason(tracker, racer):
    fenced = scenario(UP, {"at_s": 2, "figure": EIGHT}, duration_s=3, fence_w=[(-0.3, -2, -1), (2, 2, 2)])
    early = scenario({"at_s": 0.3, "request": "policy"}, duration_s=1, race="abort")
    for module, what, words in [(tracker, fenced, "leave the fence"), (racer, early, "in a hover")]:
        assert any(words in check.found and not check.passed for check in flown(module, what)[1].checks)


def test_a_race_in_genesis_is_timed_by_the_true_state(racer, tmp_path):
    (tmp_path / "quick.yaml").write_text("extends: race\nlimits: {lap_s: 3}\n")
    result, out = run_bench(racer.directory, scenarios=[str(tmp_path / "quick.yaml")], out=tmp_path / "hil")
    race, log, gates = result.scenarios["quick"], np.load(out / "quick.npz"), racer.task().track.gates
    assert result.bit_exact and failed(race) == ["Lap time"] and (race.gates_passed, race.policy_fraction) == (12, 1)

    passes = np.flatnonzero(np.diff(log["gates_passed"])) + 1
    assert np.linalg.norm(log["truth"][passes, :3] - [gate.pos_w for gate in gates], axis=1).max() < 0.25
    begins = log["by_policy"].argmax()
    assert race.lap.time_s == pytest.approx(log["time_s"][passes[-1]] - log["time_s"][begins])
    speeds_m_s = np.linalg.norm(log["truth"][begins : passes[-1], 3:6], axis=1)
    assert race.lap.mean_speed_m_s == pytest.approx(speeds_m_s.mean(), rel=0.01) and speeds_m_s.mean() > 2
    assert race.headline() in (out / "report.html").read_text()


@pytest.mark.parametrize("solid", [False, True])
def test_the_benchs_gates_are_struck_and_can_be_solid(racer, solid):
    task = racer.task()
    gate, (through_w, left_w, _) = task.track.gates[0], task.track.gates[0].axes_w
    plant = BenchPlant(
        task.vehicle, task.sim_dt, RunSettings(world=task.world.nominal()), track=task.track, solid=solid
    )
    at_bar_w = gate.pos_w + left_w * (gate.width_m + gate.frame_m) / 2
    plant.restart([Start(pos_w=(at_bar_w - 0.3 * through_w).tolist(), vel_w=(2 * through_w).tolist())])
    struck = [(plant.step(task.vehicle.hover_motors), plant.struck[0])[1] for _ in range(60)]
    assert any(struck) and not struck[0] and not plant.gates_passed[0]
    assert ((plant.truth[:3] - at_bar_w) @ through_w < 0) == solid


@pytest.mark.parametrize("name", ["race_fault", "race_gust", "race_lost_link", "race_packets", "race_payload"])
def test_the_racer_passes_each_variant(racer, name):
    assert not failed(flown(racer, name)[1])


def test_campaigns_fly_curves_and_races_that_the_firmware_repeats(tracker, racer, monkeypatch):
    monkeypatch.setattr("alula.hil.campaign._REPLAYS", 1)
    with firmware_pilot(tracker, "emulator") as firmware:
        result = run_campaign(tracker, firmware, 16, seed=0)
    assert result.passed and result.policy.final_error_m < 0.5 * result.baseline.final_error_m

    task = racer.task()
    windy = task.model_copy(update={"world": task.world.model_copy(update={"wind_m_s": 30})})
    monkeypatch.setattr(racer, "task", lambda: windy)
    with firmware_pilot(racer, "emulator") as firmware:
        result = run_campaign(racer, firmware, 16, seed=0)
    assert not result.passed and 0 < result.policy.crashes < 16 and result.baseline is None
    assert result.replays[0].crashed and result.replays[0].same_path and result.replays[0].bit_exact


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("track", ["figure_eight", "nine_gate"])
def test_the_full_proof_of_a_race(track, tmp_path):
    alula("train", "task=race", f"track={track}", "--out", tmp_path / "run")
    alula("compile", tmp_path / "run", "--out", tmp_path / "module")
    result = alula_json("hil", tmp_path / "module", "--campaign", 2000, "--margins")
    assert result["bit_exact"] and result["scenarios"]["race"]["lap"]["mean_speed_m_s"] >= 2
    assert all(margin["finished"] is not None for margin in result["margins"])
