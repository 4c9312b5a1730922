"""Preflight passes a vehicle that is set up, and refuses each fault by name. And the propellers-off check."""

import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import alula, alula_json
from stand_in_links import SimulatedLink, served
from stand_ins import ArduPilotStandIn, Px4StandIn
from test_field_missions import at, plan, row
from test_field_stacks import X500, both

from alula import AlulaError
from alula.errors import CheckFailedError
from alula.field.autopilot import Where
from alula.field.connect import connect
from alula.field.mission import read_mission
from alula.field.mission_upload import upload_mission
from alula.field.preflight import preflight
from alula.field.props_off import CONFIRMATION, props_off
from alula.field.px4_setup import px4_set_up
from alula.firmware_bridge.manifest import read_manifest, write_manifest

REAL = Path(__file__).parents[2] / "shared/data/params"
real = pytest.mark.skipif(not REAL.is_dir(), reason="the real parameter files are not in ../shared/data")


def report(directory, name, module_hash=None, **scenarios):
    (directory / "evidence" / name).mkdir(parents=True)
    values = {"passed": all(scenarios.values()), "module_hash": module_hash or read_manifest(directory).hash}
    values["scenarios"] = {scenario: {"passed": passed} for scenario, passed in scenarios.items()}
    (directory / "evidence" / name / "result.json").write_text(json.dumps(values))


def relabelled(source, directory, **changes):
    """Preflight runs none of a module's code, so any module will do for an X500 once its manifest says so."""
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("evidence", "manifest.json"))
    fields = read_manifest(source).model_dump(exclude={"hash", "files"})
    write_manifest(directory, **fields | {"flight": fields["flight"] | changes})
    return directory


@pytest.fixture(scope="module")
def x500(demo, tmp_path_factory):
    directory = relabelled(demo.module, tmp_path_factory.mktemp("x500") / "module", vehicle=X500)
    report(directory, "1", tour=True, offboard=True)
    return directory


def checked(vehicle, directory, where=Where.OFFBOARD, mission=None, link=None, **options):
    link = link or SimulatedLink(vehicle)
    found = preflight(connect(link, clock=link.clock), directory, where, mission and read_mission(mission), **options)
    sent = {getattr(message, "command", message.get_type()) for _, message in vehicle.heard}
    assert not sent & {"PARAM_SET", 400, 176, 22, 209, 310}
    return found


def failures(*arguments, **options):
    found = {check.name: check for check in checked(*arguments, **options).checks if not check.passed}
    assert all(check.fix for check in found.values())
    return found


@both
def test_a_stock_x500_passes_once_it_is_set_up(stack, x500):
    assert not failures(stack(X500).set_up(), x500)
    own = {"thrust curve", "mode switch", "stick override", "land detector"}
    own = own if stack is Px4StandIn else {"thrust is thrust", "link failsafe"}
    assert set(failures(stack(X500), x500)) == own | {"kill switch", "offboard time-out", "position source"}


def test_the_rehearsals_parameters_pass(x500):
    vehicle = Px4StandIn(X500)
    vehicle.parameters = px4_set_up(X500) | {"COM_DISARM_PRFLT": 10.0}
    assert not failures(vehicle, x500)


@real
@pytest.mark.parametrize(
    ("stack", "name", "source", "refused"),
    [
        (Px4StandIn, "px4_1_16_tuned.params", "mocap", {"stick override", "offboard time-out", "land detector"}),
        (
            ArduPilotStandIn,
            "ardupilot_x500v2_complete.param",
            "gps",
            {"thrust is thrust", "kill switch", "offboard time-out", "link failsafe"},
        ),
    ],
)
def test_a_real_vehicle_passes_once_the_fixes_are_made(stack, name, source, refused, demo, tmp_path):
    directory = relabelled(
        demo.module, tmp_path / "module", vehicle=X500.model_copy(update={"position_source": source})
    )
    report(directory, "1", offboard=True)
    text, vehicle = (REAL / name).read_text(), stack(X500)
    rows = re.findall(r"^(?:1\t1\t)?(\w+)[\t,]([-\d.]+)(\t6)?", text, re.MULTILINE)
    vehicle.parameters = {key: int(value) if whole else float(value) for key, value, whole in rows}
    vehicle.gps_fix = True
    found = failures(vehicle, directory)
    assert set(found) == refused
    advice = " ".join(check.fix for check in found.values()).replace("RCn", "RC7")
    advice = advice.replace("Add 8 to GUID_OPTIONS", "GUID_OPTIONS to 8")
    for key, value in re.findall(r"([A-Z]\w+_\w+) to (-?\d+(?:\.\d+)?)", advice):
        vehicle.parameters[key] = type(vehicle.parameters[key])(value)
    assert not failures(vehicle, directory)


@pytest.mark.parametrize(
    ("stack", "changes", "name"),
    [
        (Px4StandIn, {"CA_ROTOR0_KM": -0.05}, "rotors"),
        (Px4StandIn, {"CA_ROTOR0_PX": -0.25}, "rotors"),
        (Px4StandIn, {"CA_ROTOR1_AX": 0.5}, "rotors"),
        (Px4StandIn, {"CA_ROTOR2_PY": math.nan}, "rotors"),
        (Px4StandIn, {"CA_ROTOR_COUNT": 6}, "rotors"),
        (Px4StandIn, {"THR_MDL_FAC": 0.3}, "thrust curve"),
        (Px4StandIn, {"SYS_HITL": -1}, "HITL"),
        (Px4StandIn, {"SYS_AUTOSTART": 1001}, "HITL"),
        (Px4StandIn, {"COM_FLTMODE1": 3}, "mode switch"),
        (Px4StandIn, {"COM_RC_IN_MODE": 4}, "stick override"),
        (Px4StandIn, {"COM_OF_LOSS_T": 0.31}, "offboard time-out"),
        (Px4StandIn, {"COM_OBL_RC_ACT": 7}, "offboard time-out"),
        (Px4StandIn, {"EKF2_OF_CTRL": 1}, "position source"),
        (ArduPilotStandIn, {"FRAME_TYPE": 3}, "rotors"),
        (ArduPilotStandIn, {"FRAME_CLASS": 0}, "rotors"),
        (ArduPilotStandIn, {"MOT_THST_EXPO": 0.2}, "thrust curve"),
        (ArduPilotStandIn, {"MOT_SPIN_MAX": 0.1}, "thrust curve"),
        (ArduPilotStandIn, {"GUID_OPTIONS": 7}, "thrust is thrust"),
        (ArduPilotStandIn, {"AHRS_EKF_TYPE": 10}, "HITL"),
        (ArduPilotStandIn, {"FLTMODE_CH": 0}, "mode switch"),
        (ArduPilotStandIn, {"SYSID_MYGCS": 255}, "link failsafe"),
        (ArduPilotStandIn, {"FS_OPTIONS": 0}, "link failsafe"),
        (ArduPilotStandIn, {"DISARM_DELAY": 1}, "land detector"),
    ],
)
def test_each_wrong_parameter_is_refused(stack, changes, name, x500):
    vehicle = stack(X500).set_up()
    vehicle.parameters |= changes
    assert list(failures(vehicle, x500)) == [name]


@pytest.mark.parametrize(
    ("state", "name"),
    [
        ({"battery": 0.4}, "battery"),
        ({"battery": -0.01}, "battery"),
        ({"has_rc": False}, "remote control"),
        ({"ready": False}, "autopilot's checks"),
        ({"armed": True}, "disarmed"),
        ({"gps_fix": True}, "position source"),
        ({"has_origin": False}, "position"),
    ],
)
def test_each_wrong_state_is_refused(state, name, x500):
    vehicle = Px4StandIn(X500).set_up()
    vars(vehicle).update(state)
    assert list(failures(vehicle, x500)) == [name]


def test_a_link_that_will_do_on_board_will_not_do_offboard(x500, module):
    vehicle = Px4StandIn(X500, module).set_up()
    link = SimulatedLink(vehicle, loss=0.2, delay_s=0.05)
    radio = vehicle.mav.radio_status_encode(200, 200, 100, 20, 20, 0, 0).pack(type(vehicle.mav)(None, 51, 68))
    link.inject(radio)
    assert set(failures(vehicle, x500, link=link)) >= {"link rate", "link latency", "link kind"}
    assert not failures(vehicle, x500, Where.ONBOARD, link=link)
    link = SimulatedLink(vehicle)
    link.baud = 57600
    assert list(failures(vehicle, x500, link=link)) == ["link kind"]


def test_on_board_the_flashed_module_has_to_be_this_one(x500, module, tmp_path):
    def refused(vehicle, directory=x500, **options):
        return list(failures(vehicle.set_up(), directory, Where.ONBOARD, **options))

    assert refused(Px4StandIn(X500)) == refused(ArduPilotStandIn(X500)) == ["flashed module"]
    assert (
        refused(Px4StandIn(X500, module, shadow=True)) == refused(Px4StandIn(X500, module), shadow=True) == ["adapter"]
    )
    assert not refused(Px4StandIn(X500, module, shadow=True), shadow=True)
    other = relabelled(x500, tmp_path / "other")
    fields = read_manifest(other).model_dump(exclude={"hash", "files"})
    (other / "manifest.json").unlink()
    write_manifest(other, **fields | {"code_hash": fields["code_hash"][:-2] + "zz"})
    report(other, "1", tour=True)
    assert refused(Px4StandIn(X500, module), other) == ["flashed module"]


def test_evidence_is_the_latest_on_each_scenario_for_this_very_hash(x500, demo, tmp_path):
    directory = relabelled(x500, tmp_path / "module")

    def found(directory=directory, where=Where.OFFBOARD, **options):
        check = checked(Px4StandIn(X500).set_up(), directory, where, **options).checks[0]
        return check.passed or check.found

    assert found(demo.module, Where.ONBOARD) is True  # as the bench itself wrote it
    report(directory, "1", "another", tour=True, offboard=True)
    assert "none for the hash" in found()
    report(directory, "2", tour=True, gust=False)
    report(directory, "3", tour=True)
    assert found() == "it failed gust"
    report(directory, "4", gust=True)
    assert "not the scenario offboard" in found() and found(rehearsal=True) is True
    report(directory, "5", offboard=True)
    assert found() is True
    (directory / "evidence/5/result.json").write_text("[")
    assert found() is not True


def test_a_module_without_rates_is_not_flown_offboard(x500, tmp_path):
    with pytest.raises(AlulaError, match="other actions"):
        checked(Px4StandIn(X500), relabelled(x500, tmp_path / "module", actions=("a", "b", "c", "d")))


@both
def test_the_mission_has_to_lie_inside_every_fence(stack, x500, tmp_path):
    vehicle = stack(X500).set_up()

    def found(east_m=20, alt=5, points_w=None, **fence):
        path = plan(tmp_path, row(22, place=at(0, 0), alt=3), row(16, place=at(0, east_m), alt=alt), **fence)
        return "".join(check.found for check in failures(vehicle, x500, mission=path, points_w=points_w).values())

    assert found() == ""
    assert "item 20 goes further than" in found(east_m=400)
    assert "above the ceiling" in found(alt=110)
    assert "the course goes" in found(points_w=lambda here: [(here[0] + 500, 0, 2)])
    assert "leaves zone 1 (the plan's fence)" in found(circles=[(True, (0, 0), 15)])
    link, between = SimulatedLink(vehicle), [(False, [(-5, 8), (5, 8), (5, 12), (-5, 12)])]
    upload_mission(connect(link, clock=link.clock), read_mission(plan(tmp_path, row(20), polygons=between)).file)
    assert "enters zone 1 (the autopilot's fence)" in found()
    vehicle.parameters |= {"GF_ACTION": 1, "FENCE_ENABLE": 0}
    assert "neither the autopilot nor the plan" in found()
    assert found(circles=[(True, (0, 0), 30)]) == ""


def test_the_command(x500):
    vehicle = Px4StandIn(X500).set_up()
    vehicle.parameters["RC_MAP_KILL_SW"] = 0
    with served(vehicle, "pty") as server:
        checks = alula_json("preflight", x500, "--link", server.url, "--mode", "offboard", code=1)["checks"]
        assert "RC_MAP_KILL_SW" in checks["kill switch"]["fix"] and checks["rotors"]["passed"]
        answers = f"yes\n{CONFIRMATION}\nyes\nfront right\nccw\n"
        command = sys.executable, "-m", "alula", "preflight", x500, "--link", server.url, "--props-off"
        done = subprocess.run(command, input=answers, capture_output=True, text=True)
    assert done.returncode == 1 and "nobody to answer" in done.stderr and vehicle.spun == [0]
    assert "Did you mean 'offboard'" in alula("preflight", x500, "--link", "x", "--mode", "ofboard", code=2).stderr


class Operator:
    """Watches the stand-in's motors, and moves it as told."""

    def __init__(self, vehicle, wiring=(0, 1, 2, 3), reversed_motor=None, board_turned=False, refuses=None):
        self.vehicle, self.wiring, self.reversed_motor, self.refuses = vehicle, wiring, reversed_motor, refuses
        self.board_turned, self.link = board_turned, SimulatedLink(vehicle)
        self.autopilot = connect(self.link, clock=self.link.clock)

    def ask(self, question, choices):
        if self.refuses and self.refuses in question:
            return "no"
        if "Which" in question:
            motor = self.wiring[self.vehicle.spun[-1]]
            place = ("front right", "rear left", "front left", "rear right")[motor]
            return place if "motor" in question else ("cw", "ccw")[(motor < 2) != (motor == self.reversed_motor)]
        self.move((0, 0, 0), (0, 0, 0))
        self.autopilot.wait_until(bool, 0.15)
        return choices[0]

    def move(self, turn_frd, pos_ned):
        """Its nose is to the east."""
        x, y, z = (
            0.25 * part for part in ((-turn_frd[1], turn_frd[0], turn_frd[2]) if self.board_turned else turn_frd)
        )
        w, half = math.sqrt(1 - x * x - y * y - z * z), math.sqrt(0.5)
        self.vehicle.body.quat = [half * (w - z), half * (x - y), half * (y + x), half * (z + w)]
        self.vehicle.body.pos = list(pos_ned)

    def say(self, text):
        turns = {"right side goes down": (1, 0, 0), "nose down": (0, -1, 0), "Turn it to its left": (0, 0, -1)}
        carries = {"metre forward": (0, 1, 0), "metre to its left": (1, 0, 0), "Lift": (0, 0, -1)}
        self.move(*(next((v for words, v in each.items() if words in text), (0, 0, 0)) for each in (turns, carries)))

    def refused(self, directory):
        return [
            check.name for check in props_off(self.autopilot, directory, self.ask, self.say).checks if not check.passed
        ]


@both
def test_the_propellers_off_check_finds_wiring_and_mounting(stack, x500):
    vehicle = stack(X500)
    assert Operator(vehicle).refused(x500) == [] and vehicle.spun == [0, 1, 2, 3]
    wrong = Operator(stack(X500), wiring=(1, 0, 2, 3), reversed_motor=3, board_turned=True)
    assert wrong.refused(x500) == ["motor 1", "motor 2", "motor 4", "roll", "pitch"]


@pytest.mark.parametrize(("refuses", "spun"), [("propeller off", []), ("motor 1", []), ("motor 3", [0, 1])])
def test_no_motor_spins_without_a_yes(refuses, spun, x500):
    vehicle = Px4StandIn(X500)
    with pytest.raises(CheckFailedError, match="Stopped"):
        Operator(vehicle, refuses=refuses).refused(x500)
    assert vehicle.spun == spun
