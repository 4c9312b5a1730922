"""`alula fly` on a Crazyflie: real cflib, talking CRTP to a stand-in that runs the adapter's own C."""

import ctypes
import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from conftest import alula, alula_json
from crazyflie_radio import CONSOLE, HIGH_LEVEL, IDLE, SETPOINT, STICKS, Firmware, in_lockstep, served
from crazyflie_rig import Crazyflie, build
from fly_helpers import mission_file, with_report

from alula import load_module, load_vehicle
from alula.errors import AlulaError
from alula.field.autopilot import Where
from alula.field.connect import connect
from alula.field.excitation import Excitation
from alula.field.job import Job, Options
from alula.firmware_bridge.adapters import write_adapter
from alula.logs import read_log
from alula.report.job import study

pytest.importorskip("cflib")
VEHICLE = load_vehicle("crazyflie")


@pytest.fixture(scope="module")
def flashed(demo, tmp_path_factory):
    out = tmp_path_factory.mktemp("flashed")
    module, adapter = with_report(demo.module, out / "module"), out / "copy/adapters/crazyflie"
    loaded = load_module(module)
    write_adapter("crazyflie", with_report(demo.module, out / "copy"), loaded.task(), loaded.manifest.costs)
    done = build(module, adapter, out)
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(module=module, adapter=adapter, library=out / "firmware.so")


@pytest.fixture
def boot(flashed, tmp_path):
    return lambda vehicle=VEHICLE, **options: Firmware(
        Crazyflie(flashed.library, flashed.adapter, vehicle, tmp_path), **options
    )


@contextmanager
def linked(firmware, log=None, each_step=lambda: None):
    with served(firmware) as server, connect(server.url, clock=lambda: firmware.time_s, log=log) as autopilot:
        in_lockstep(autopilot, server, each_step)
        yield autopilot


def fly(firmware, module, log, at=None, action=None, **options):
    """`action` is done once, with the flight, 0.5 s into the stage `at`."""
    if options.setdefault("step", "mission") == "mission":
        options["mission"] = mission_file(log.parent, [(1.0, 2.0, -0.6), (1.5, 2.3, -0.8)])
    job, flights, steps = Job(module, Options(yes=True, **options)), [], []
    make = job.flight
    job.flight = lambda *arguments: flights.append(make(*arguments)) or flights[0]

    def watch():
        if flights and flights[0].stage == at and (steps.append(0) or len(steps) == 50):
            action(flights[0])

    with linked(firmware, log, watch) as autopilot:
        flown = job.fly(autopilot, log)
    assert flown.preflight.passed, flown.preflight.text()
    return flown.outcome


def assert_it_lands(firmware):
    """And that nothing was ever sent that stops the motors, as cflib's own `close_link` would."""
    firmware.run(5)
    assert firmware.body.pos_w[2] == 0 and firmware.planner.value == IDLE and not firmware.crashed
    assert not [port for _, port, _ in firmware.heard if port in (STICKS, SETPOINT)]


def test_a_mission_on_board_and_its_report(boot, flashed, tmp_path):
    firmware = boot(needs_arming=True)

    def speak(_):
        firmware.send(CONSOLE, 0, b"SYS: a line in ")
        firmware.send(CONSOLE, 0, b"two parts\n")

    outcome = fly(firmware, flashed.module, tmp_path / "cf.tlog", "fly", speak)
    assert outcome.completed, outcome
    assert outcome.hover_thrust == pytest.approx(VEHICLE.hover_motors.mean(), rel=0.03)
    assert firmware.policy_s == pytest.approx(outcome.policy_s, abs=0.3) and outcome.policy_s > 4
    assert outcome.error_m < 0.2 and not firmware.armed and firmware.params["alula.role"].value == 0
    assert_it_lands(firmware)

    log = read_log(tmp_path / "cf.tlog")
    assert log.stack == "crazyflie" and log.commands.rate_hz == pytest.approx(100)
    assert log.pos_w.values[0] == pytest.approx((1, -2, 0), abs=0.01)
    report = study(log, simulate=False).values()
    assert report["differences"] == [] and report["model"]["comparisons"]["load"]["flown"] == pytest.approx(1, abs=0.02)
    assert "SYS: a line in two parts" in [event["text"] for event in report["events"]]


def cut(firmware):
    return lambda _: setattr(firmware, "carries", False)


def stop(_):
    return lambda flight: flight.stop("Ctrl-C")


def lose_position(firmware):
    return lambda _: setattr(firmware, "variance_m2", 1.0)


def flatten_battery(firmware):
    return lambda _: firmware.rig.poke("battery_low", 1)


@pytest.mark.parametrize(
    ("stage", "upset"),
    [
        pytest.param("take-off", stop, marks=pytest.mark.slow),
        ("hand-over", cut),
        *(
            pytest.param(s, cut, marks=pytest.mark.slow)
            for s in ("take-off", "hover check", "fly", "hand-back", "land")
        ),
        *(pytest.param("fly", upset, marks=pytest.mark.slow) for upset in (stop, lose_position, flatten_battery)),
    ],
)
def test_whatever_goes_wrong_it_lands(stage, upset, boot, flashed, tmp_path):
    firmware = boot()
    outcome = fly(firmware, flashed.module, tmp_path / "cf.tlog", stage, upset(firmware))
    assert not outcome.completed and outcome.stage in (stage, "land") and "transmitter" not in outcome.ending
    assert_it_lands(firmware)


@pytest.mark.slow
def test_it_gives_way_to_another_client(boot, flashed, tmp_path):
    firmware, since_s = boot(), []

    def take_over(_):
        firmware.planner.value, firmware.overridden = IDLE, True
        since_s.append(firmware.time_s)

    outcome = fly(firmware, flashed.module, tmp_path / "cf.tlog", "hand-back", take_over)
    assert "another client" in outcome.why
    assert not [port for time_s, port, _ in firmware.heard if port == HIGH_LEVEL and time_s > since_s[0] + 0.1]


@pytest.mark.slow
def test_the_shadow_step_never_engages(boot, flashed, tmp_path):
    firmware = boot()
    assert fly(firmware, flashed.module, tmp_path / "cf.tlog", step="shadow").completed
    assert firmware.policy_s == 0 and {record["role"] for record in firmware.rig.card} == {0, 1}


def test_preflight_names_each_fault_and_moves_nothing(boot, flashed):
    firmware = boot()
    firmware.battery, firmware.params["deck.bcFlow2"].value, firmware.locked = 30, 1, True
    firmware.params["alula.hash0"] = ctypes.c_uint32(1)
    del firmware.params["alula.leaseMs"]
    with linked(firmware) as autopilot:
        checks = Job(flashed.module, Options(yes=True)).check(autopilot).checks
        with pytest.raises(AlulaError, match="too slow for --mode offboard"):
            autopilot.prepare(VEHICLE, Where.OFFBOARD, 100)
        autopilot.send_goal((0, 0, 1))
        autopilot.poll(0)
    failed = {check.name for check in checks if not check.passed}
    assert failed == {"flashed module", "adapter", "position source", "battery", "autopilot's checks"}
    assert not [port for _, port, _ in firmware.heard if port in (STICKS, SETPOINT, HIGH_LEVEL)]


def test_a_motor_that_is_being_tested_stops_on_an_interrupt(boot):
    firmware = boot()
    with pytest.raises(KeyboardInterrupt), linked(firmware) as autopilot:
        autopilot.wait(autopilot.prepare(VEHICLE, Where.ONBOARD, 10))
        autopilot.spin_motor(2, 10)
        assert autopilot.wait_until(lambda: firmware.params["motorPowerSet.enable"].value, 1)
        assert [firmware.params[f"motorPowerSet.m{n}"].value > 0 for n in (1, 2, 3, 4)] == [False, False, True, False]
        raise KeyboardInterrupt
    assert firmware.params["motorPowerSet.enable"].value == 0


def test_a_radio_link_goes_through_cflib_s_radio_driver(boot, monkeypatch):
    """Only the dongle is made up."""
    from cflib.crtp.radiodriver import RadioManager

    firmware, tuned = boot(), []

    def exchange(packet):
        firmware.receive(bytes(packet) if len(packet) > 1 and packet[0] != 0xFF else b"\xff")
        time.sleep(0.001)
        return SimpleNamespace(
            ack=firmware.carries, retry=0, data=firmware.outbox.popleft() if firmware.outbox else b""
        )

    dongle = SimpleNamespace(version=0.5, send_packet=exchange, close=lambda: None)
    dongle.set_channel = dongle.set_data_rate = dongle.set_address = dongle.set_arc = tuned.append
    monkeypatch.setattr(RadioManager, "open", lambda _: dongle)
    with connect("RADIO://0/80/2M/E7E7E7E701") as autopilot:
        assert tuned[0] == 80 and tuned[2][-1] == 1
        assert autopilot.wait(autopilot.parameters(["alula.modeId", "nothing"])) == {"alula.modeId": 6}
        firmware.carries = False
        with pytest.raises(AlulaError, match="is lost: Too many packets lost"):
            autopilot.wait_until(bool, 30)
    with pytest.raises(AlulaError, match=r"No Crazyflie on radio://0/80/2M: Too many packets lost\. Check"):
        connect("radio://0/80/2M")
    assert all(thread.daemon for thread in threading.enumerate() if thread is not threading.main_thread())


@pytest.mark.slow
def test_excitation_gives_thrust_yaw_and_drag_on_stock_firmware(boot, tmp_path):
    from hidden_vehicle import changed

    truth = changed(VEHICLE, mass=1.1, lag=0.7, inertia=1.3)
    firmware, log = boot(truth, stock=True), tmp_path / "cf.tlog"
    with linked(firmware, log) as autopilot:
        assert Excitation("crazyflie", yes=True).fly(autopilot, log).completed
    found = alula_json("identify", log, "--vehicle", "crazyflie", "--mass", truth.mass_kg)["estimates"]
    assert found["full_thrust_n"]["value"] == pytest.approx(truth.propulsion.full_thrust_n, rel=0.03)
    turning = truth.propulsion.torque_per_thrust_m / truth.inertia_kg_m2[2]
    assert found["yaw_torque_per_inertia"]["value"] == pytest.approx(turning, rel=0.1)
    assert found["drag_x_n_per_m_s"]["value"] == pytest.approx(truth.drag_n_per_m_s[0], rel=0.15)
    # The radio's log does not fix these, so they have to be withheld or right.
    assert found["motor_lag_s"]["value"] in (None, pytest.approx(truth.propulsion.lag_up_s, rel=0.2))
    assert found["inertia_xx_kg_m2"]["value"] in (None, pytest.approx(truth.inertia_kg_m2[0], rel=0.2))


@pytest.mark.slow
def test_the_commands_in_real_time_and_a_kill(boot, flashed, tmp_path):
    firmware = boot()
    with served(firmware, real_time=True) as server:
        assert "Preflight passed" in alula("preflight", flashed.module, "--link", server.url).stdout
        words = "fly", flashed.module, "--link", server.url, "--step", "mission", "--yes", "--log", tmp_path / "cf.tlog"
        with subprocess.Popen([sys.executable, "-m", "alula", *map(str, words)]) as tool:
            while firmware.policy_s < 3:
                assert tool.poll() is None
                time.sleep(0.05)
            tool.send_signal(signal.SIGKILL)
    firmware.run(2)
    assert_it_lands(firmware)
    report = alula_json("report", "cf.tlog", "--no-replay", cwd=tmp_path)
    assert "was killed" in report["ending"] and report["tracking"]["policy"]["seconds"] > 1.5, json.dumps(report)
