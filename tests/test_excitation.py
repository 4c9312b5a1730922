"""The excitation flight, and what identification and the report make of its log."""

import math
from types import SimpleNamespace

import pytest
from conftest import alula, alula_json
from fly_helpers import assert_safe
from hidden_vehicle import PlantBody, changed
from stand_in_links import SimulatedLink, served
from stand_ins import ArduPilotStandIn, Px4StandIn

from alula import load_vehicle
from alula.field.connect import connect
from alula.field.excitation import Excitation
from alula.logs import read_log
from alula.report.job import study

X500 = load_vehicle("x500")
HIDDEN = {"mass": 1.15, "lag": 2.5, "inertia": 1.4, "thrust": 1.2, "drag": 1.5}


def excited(log, stand_in, name="x500", each_step=None):
    link = SimulatedLink(stand_in)
    link.each_step = each_step
    with connect(link, clock=link.clock, log=log) as autopilot:
        return Excitation(name, yes=True).fly(autopilot, log)


def in_the_plant(vehicle, stack=Px4StandIn, **options):
    stand_in = stack(vehicle).set_up()
    stand_in.body = PlantBody(vehicle, **options)
    return stand_in


def errors(log, truth, name, *more):
    """Of what `alula identify` finds, as shares of the true values."""
    found = alula_json("identify", log, "--vehicle", name, "--mass", truth.mass_kg, *more)["estimates"]
    propulsion, inertia = truth.propulsion, truth.inertia_kg_m2
    true = {
        "full_thrust_n": propulsion.full_thrust_n,
        "motor_lag_s": math.sqrt(propulsion.lag_up_s * propulsion.lag_down_s),
        "inertia_xx_kg_m2": inertia[0],
        "inertia_yy_kg_m2": inertia[1],
        "yaw_torque_per_inertia": propulsion.torque_per_thrust_m / inertia[2],
        "drag_x_n_per_m_s": truth.drag_n_per_m_s[0],
        "drag_y_n_per_m_s": truth.drag_n_per_m_s[1],
    }
    assert all(found[key]["value"] for key in true), {key: found[key].get("reason") for key in true}
    return {key: found[key]["value"] / value - 1 for key, value in true.items()}


@pytest.fixture(scope="module")
def hidden(tmp_path_factory):
    truth, log = changed(X500, **HIDDEN), tmp_path_factory.mktemp("excited") / "hidden.tlog"
    stand_in = in_the_plant(truth)
    parameters = dict(stand_in.parameters)
    assert excited(log, stand_in).completed
    assert stand_in.parameters == parameters and not stand_in.armed and not stand_in.body.crashed
    return SimpleNamespace(log=log, truth=truth)


@pytest.mark.slow
def test_it_identifies_a_hidden_vehicle_which_the_report_then_accepts(hidden, tmp_path):
    found = errors(hidden.log, hidden.truth, "x500", "--out", tmp_path / "found.yaml")
    assert max(map(abs, found.values())) < 0.15, found
    log = read_log(hidden.log)
    assert "motor lag" in [each.name for each in study(log, simulate=False).named]
    assert study(log, str(tmp_path / "found.yaml"), simulate=False).named == []


def test_it_arms_nothing_unconfirmed_or_after_a_failed_preflight(tmp_path):
    assert "add --yes" in alula("excite", "x500", "--link", "udpin://127.0.0.1:0", code=2).stderr
    assert "--height" in alula("excite", "x500", "--link", "udpin://127.0.0.1:0", "--height", 0.5, code=2).stderr
    stand_in = Px4StandIn(X500).set_up()
    stand_in.parameters |= {"RC_MAP_KILL_SW": 0, "GF_MAX_VER_DIST": 3.6}
    flown = excited(tmp_path / "refused.tlog", stand_in)
    assert [check.name for check in flown.preflight.checks if not check.passed] == ["kill switch", "fence"]
    assert not flown.outcome and not stand_in.commands(400)


@pytest.mark.parametrize("upset", ["pilot", "blown away"])
def test_it_ends_safely(upset, tmp_path):
    stand_in = Px4StandIn(X500).set_up()

    def act():
        if 14 < stand_in.time_s < 14.005:
            stand_in.body.pos[0] += 8.0 * (upset == "blown away")
            stand_in.pilot_switch("Hold" if upset == "pilot" else "Offboard")

    outcome = excited(tmp_path / "upset.tlog", stand_in, each_step=act).outcome
    assert ("took over" if upset == "pilot" else "left the box") in outcome.why and outcome.stage == "fly"
    assert_safe(stand_in, 15)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "stack"), [("x500", ArduPilotStandIn), ("racer5", Px4StandIn)])
def test_other_stacks_and_vehicles_identify(name, stack, tmp_path):
    truth = changed(load_vehicle(name), **HIDDEN | {"lag": 1.5})
    assert excited(tmp_path / "other.tlog", in_the_plant(truth, stack), name).completed
    found = errors(tmp_path / "other.tlog", truth, name)
    assert max(map(abs, found.values())) < 0.2, found


@pytest.mark.slow
def test_the_commands_over_udp_in_real_time(tmp_path):
    truth = changed(X500, **HIDDEN)
    with served(in_the_plant(truth)) as port:
        flown = alula_json("excite", "x500", "--link", port.url, "--yes", cwd=tmp_path)
    found = errors(flown["log"], truth, "x500")
    print(found)
    assert flown["completed"] and max(map(abs, found.values())) < 0.15, found
