"""`alula report`: on Alula's own logs, on the adapters', and on flights whose faults are hidden."""

import json
import struct
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path

import hidden_flights
import log_writers
import numpy as np
import pytest
from conftest import alula, alula_json
from crazyflie_rig import Crazyflie, build
from fly_helpers import Trial, with_report
from hidden_vehicle import changed

from alula import load_module, load_vehicle
from alula.firmware_bridge.adapters import write_adapter
from alula.firmware_bridge.status import Reason
from alula.logs import read_log
from alula.logs.records import Event
from alula.report.job import study
from alula.report.page import render
from alula.vehicle import write_vehicle

DATA = Path(__file__).parents[2] / "shared/data/flight_logs"
CRAZYFLIE, X500 = load_vehicle("crazyflie"), load_vehicle("x500")
NO_SPREAD = {name: 1e-6 for name, _ in CRAZYFLIE.default_world if "spread" in name}


@pytest.fixture(scope="module")
def flown(demo, tmp_path_factory):
    """On board, with its motors on AUX, and the estimator jumps."""
    trial = Trial("px4 onboard", with_report(demo.module, tmp_path_factory.mktemp("report") / "module"))
    vehicle = trial.vehicle
    vehicle.parameters = {name.replace("PWM_MAIN", "PWM_AUX"): value for name, value in vehicle.parameters.items()}
    send = vehicle.mav.servo_output_raw_send
    vehicle.mav.servo_output_raw_send = lambda us, _, *pulses: (send(us, 0, *[1500] * 8), send(us, 1, *pulses))
    trial.outcome = trial.at("fly", lambda _: setattr(vehicle, "resets", 1), after_s=3.0).fly()
    return trial


def test_it_tells_a_flight_in_words_values_and_a_page(flown, tmp_path):
    report = alula_json("report", flown.log, "--no-replay", cwd=tmp_path)
    assert report["completed"] is False and "took the policy out" in report["ending"]
    assert report["tracking"]["policy"]["seconds"] == pytest.approx(flown.outcome.policy_s, abs=0.2)
    assert report["link"]["state_hz"] == pytest.approx(50, abs=1) and report["link"]["worst_loss"] == 0
    (guard,) = (event for event in report["events"] if event["kind"] == "guard")
    assert "the estimate jumped" in guard["text"] and guard["time_s"] == pytest.approx(flown.acted_s, abs=0.3)
    assert report["differences"] == [] and report["model"]["comparisons"]["load"]["flown"] == pytest.approx(1, abs=0.02)
    page = (tmp_path / report["page"]).read_text()
    assert page.count("data:image/png") == 3 and "the estimate jumped" in page and "http" not in page
    assert "never overwrites" in alula("report", flown.log, "--out", report["page"], cwd=tmp_path, code=2).stderr


@pytest.mark.parametrize("share", [0.3, 0.6])
def test_a_log_that_a_kill_cut_short_is_read(flown, share, tmp_path):
    data = flown.log.read_bytes()
    (tmp_path / "cut.tlog").write_bytes(data[: round(share * len(data))])
    report = study(read_log(tmp_path / "cut.tlog"), simulate=False)
    assert "was killed" in report.text()
    json.dumps(report.values(), allow_nan=False)


def test_a_log_s_text_stays_text(flown):
    words = "<script>alert(1)</script>\x1b[2J"
    events = (Event(1.0, "warning", {"text": words}), Event(2.0, "outcome", {"why": words}), Event(3.0, "link", {}))
    report = study(replace(read_log(flown.log), events=events, commands=None, pos_w=None))
    assert "\x1b" not in report.text() and "<script>" not in (page := render(report)) and "&lt;script&gt;" in page


def test_px4_s_own_log_shows_the_adapter_s_record(tmp_path):
    flight = log_writers.made_up_flight()
    rows = np.arange(len(flight.time_s))
    states = np.select([rows[:, None] < 50, rows[:, None] < 200], [[0, 0, 0, 0], [2, 1, 1, 0]], [0, 4, 0, Reason.TILT])
    fields = "float role;float cause;float phase;float reason;float[3] goal_w;float goal_heading_rad"
    record = fields, [states, flight.pos_w + np.array([0.3, 0.0, 0.4]), flight.voltage_v]
    (tmp_path / "a.ulg").write_bytes(log_writers.ulog(flight, more={"alula_status": record}))
    report = study(read_log(tmp_path / "a.ulg")).values()
    assert report["tracking"]["policy"]["mean_error_m"] == pytest.approx(0.5, abs=1e-3)
    told = [(event["text"], event["time_s"]) for event in report["events"]]
    late_s = pytest.approx(flight.time_s[200] - flight.time_s[0])
    assert told[0][0] == "policy, as asked" and told[1:] == [
        ("tilt: tilted too far", late_s),
        ("stock, on a fault", late_s),
    ]
    assert "--vehicle" in report["model"]["reason"]


def test_the_crazyflie_s_card_shows_the_adapter_s_record_and_a_payload(demo, tmp_path):
    module = load_module(with_report(demo.module, tmp_path / "module"))
    adapter = write_adapter("crazyflie", module.directory, module.task(), module.manifest.costs)
    assert build(module.directory, adapter, tmp_path).returncode == 0
    (tmp_path / "copy").mkdir()
    cf = Crazyflie(tmp_path / "firmware.so", adapter, changed(CRAZYFLIE, mass=1.12), tmp_path / "copy")
    cf.command((1, -2, 0.8), 115)
    cf.fly(2.5)
    cf.set(role=2)
    for x in (1.4, 1.0, 1.4):
        cf.command((x, -2, 0.8), 115)
        cf.fly(1.8)
    cf.command((9, -2, 0.8), 115)
    cf.fly(0.1)

    events = [part.split()[1:] for part in (adapter / "config.txt").read_text().split("on:")[1:]]
    data = b"\xbc" + struct.pack("<HH", 2, len(events))
    for number, names in enumerate(events):
        data += struct.pack("<H", number) + b"alula\0" + struct.pack("<H", len(names))
        data += "".join(f"{name}(f)\0" for name in names).encode()
    data += b"".join(
        struct.pack(
            f"<HQ{len(names)}f",
            number,
            round(1e6 * module.manifest.flight.control_dt * row) + number,
            *(record[n[6:]] for n in names),
        )
        for row, record in enumerate(cf.card)
        for number, names in enumerate(events)
        if (row, number) != (300, 1)  # the card dropped one
    )
    (tmp_path / "alula00").write_bytes(data + struct.pack("<I", zlib.crc32(data)))
    report = study(read_log(tmp_path / "alula00"), str(demo.module), simulate=False).values()
    assert [event["text"].split(":")[0] for event in report["events"]] == [
        *("policy, as asked", "setpoint_fenced", "stock, on a fault")
    ]
    assert report["tracking"]["policy"]["seconds"] == pytest.approx(5.4, abs=0.1)
    assert report["differences"] == ["load"]
    assert report["model"]["comparisons"]["load"]["flown"] == pytest.approx(1.12, abs=0.02)


@cache
def hidden():
    """A flight of the vehicle as filed, and one with a weak motor."""
    rotors = [(1, 1, 1, 1), (1, 1, 0.88, 1)]
    return [log for log, _ in hidden_flights.fly(X500, 2, 20, seed=1, rotor_factors=rotors, **NO_SPREAD)]


# Which flight, how the file is wrong, and what is to be named.
CASES = {
    "true": (0, {}, {}),
    "heavy": (0, {"mass": 1 / 1.15}, {"load": 1.15}),
    "slow": (0, {"lag": 1 / 1.8}, {"motor lag": 1.8}),
    "weak": (1, {}, {"motor 3": 0.88}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_hidden_change_is_named_and_nothing_else(case, tmp_path):
    flight, changes, wanted = CASES[case]
    write_vehicle(tmp_path / "model.yaml", changed(X500, **changes))
    report = study(hidden()[flight], str(tmp_path / "model.yaml"), simulate=False)
    found = {each.name: each.flown / each.model for each in report.named}
    assert found == pytest.approx(wanted, rel=0.2 if case == "slow" else 0.025), report.text()


def test_the_replay_follows_once_balanced_and_finds_a_knock():
    log = hidden()[1]
    knock = (log.vel_w.time_s > 10.0)[:, None] * np.array([0.6, 0.0, 0.0])
    report = study(replace(log, vel_w=replace(log.vel_w, values=log.vel_w.values + knock)), "x500")
    replayed = report.values()["replay"]
    assert replayed["as_balanced"]["miss_rad_s"] < 0.2 < 0.8 < replayed["as_filed"]["miss_rad_s"]
    (surprise,) = replayed["surprises"]
    assert surprise["start_s"] <= 10.0 <= surprise["end_s"] < surprise["start_s"] + 0.5
    assert render(report).count("data:image/png") == 3


@pytest.mark.slow
@pytest.mark.skipif(not DATA.exists(), reason="the public flight logs are not beside this checkout")
@pytest.mark.parametrize(
    ("name", "vehicle"),
    [
        ("crazyflie_usd/imrc_brushed_02.usd", "crazyflie"),
        ("px4/sample_px4_events.ulg", "x500"),
        ("ardupilot/log171_no_position.bin", "x500"),
    ],
)
def test_real_logs_give_a_report(name, vehicle, tmp_path):
    report = alula_json("report", DATA / name, "--vehicle", vehicle, cwd=tmp_path)
    print(report["model"], report["replay"])
    assert (
        len(report["motors"]["mean"]) == 4 and "load" in report["differences"]
    )  # none of them is the built-in vehicle
