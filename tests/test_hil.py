import json
import struct
from dataclasses import replace

import numpy as np
import pytest
from conftest import alula_json
from pymavlink.dialects.v20 import common as mavlink

from alula import load_module
from alula.errors import CheckFailedError
from alula.firmware_bridge.bench_link import BenchLink
from alula.firmware_bridge.cortex import FLASH_START
from alula.firmware_bridge.emulator import EmulatedBoard
from alula.firmware_bridge.manifest import Manifest
from alula.hil.flight import FlightLog, fly
from alula.hil.plant import BenchPlant
from alula.hil.report import render_report
from alula.hil.scenarios import SCENARIOS, Leg
from alula.hil.verdict import HilResult, judge, tilts_deg
from alula.sim.settings import RunSettings

TOUR = SCENARIOS["tour"]
LEVEL = {"pos_w": (0, 0, 1), "vel_w": (0, 0, 0), "quat_wxyz": (1, 0, 0, 0), "omega_b": (0, 0, 0)}


@pytest.fixture
def board(demo):
    with EmulatedBoard(demo.module / "firmware.elf") as board:
        yield board


def stored_log(directory):
    with np.load(directory / "tour.npz") as arrays:
        return FlightLog(**{name: arrays[name] for name in arrays if name != "format_version"})


def failed_checks(module, log):
    return [check.name for check in judge(TOUR, log, module.vehicle, module.task().world).checks if not check.passed]


def tour_with(module, link, scenario=TOUR):
    settings = RunSettings(engine="fused", world=module.task().world.nominal())
    return fly(scenario, link, module, BenchPlant(module.vehicle, module.task().sim_dt, settings))[0]


def test_the_demo_flies_the_tour(demo):
    result, log = demo.result["hil"], stored_log(demo.hil)
    tour = result["scenarios"]["tour"]
    assert result["passed"] and result["bit_exact"] and tour["policy_fraction"] == 1
    distances_m = np.linalg.norm(log.truth[-250:, :3] - TOUR.legs[-1].goal_w, axis=1)
    assert tour["final_error_m"] == pytest.approx(distances_m.mean()) and tour["final_error_m"] <= 0.005
    assert (log.estimate - log.truth)[-250:, 10:].std() > 0.06  # the noise was on
    assert np.diff(log.motors[-250::5], axis=0).std() < 0.1  # and it does not reach the motors as chatter
    evidence = json.loads(next(demo.module.glob("evidence/*/result.json")).read_text())
    assert evidence["module_hash"] == demo.result["compile"]["hash"]
    report = (demo.hil / "report.html").read_text()
    assert "data:image/png;base64," in report and "http" not in report.split("base64,")[0]


def test_the_same_module_flies_the_same_trajectory_again(demo, tmp_path):
    assert alula_json("hil", demo.module, "--scenario", "tour", "--out", tmp_path / "again")["passed"]
    np.testing.assert_array_equal(stored_log(tmp_path / "again").truth, stored_log(demo.hil).truth)


def test_one_changed_bit_in_the_network_of_the_firmware_is_caught(demo, board):
    # The last table belongs to the output layer; an earlier one might hit a neuron that never fires on the tour.
    address = max(address for name, address in board.symbols.items() if name.endswith("_data") and "table" in name)
    board.cpu.mem_write(address, bytes([board.cpu.mem_read(address, 1)[0] ^ 1]))
    module = load_module(demo.module)
    assert failed_checks(module, tour_with(module, BenchLink(board.exchange))) == [
        "Firmware and host build agree bit for bit"
    ]


def test_swapped_motors_are_caught(demo, board):
    class Miswired(BenchLink):
        def step(self, *arguments, **state):
            (first, second, *rest), by_policy = super().step(*arguments, **state)
            return [second, first, *rest], by_policy

    module = load_module(demo.module)
    assert "Error at waypoint 3" in failed_checks(module, tour_with(module, Miswired(board.exchange)))


@pytest.mark.parametrize(
    ("field", "where", "value", "check"),
    [
        ("motors", (3, 0), 0.2, "Motors are off until armed"),
        ("motors", (900, 1), np.nan, "Motors stay in range"),
        ("truth", (1200, 2), 0.0, "No touch of the ground after take-off"),
        ("truth", (1200, 7), 0.9, "Largest tilt"),
    ],
)
def test_each_check_can_fail(demo, field, where, value, check):
    log = stored_log(demo.hil)
    spoiled = getattr(log, field).copy()
    spoiled[where] = value
    assert check in failed_checks(load_module(demo.module), replace(log, **{field: spoiled}))


def test_the_firmware_spins_motors_only_when_armed_and_given_a_goal(board):
    link = BenchLink(board.exchange)
    link.set_goal(0, (0, 0, 2), 0)
    assert not any(link.step(0, **LEVEL)[0])
    link.set_armed(True)
    assert not any(link.step(4000, **LEVEL)[0])
    link.set_goal(8000, (0, 0, 2), 0)
    motors, by_policy = link.step(8000, **LEVEL)
    assert by_policy and all(motors[:4]) and not any(motors[4:])
    link.set_armed(False)
    assert not any(link.step(12000, **LEVEL)[0])


def test_the_wire_is_mavlink_2_in_north_east_down(board):
    """Spoken with pymavlink alone, so a frame error shared by both of our ends would show."""
    mav = mavlink.MAVLink(None, 255, 190)

    def send(message):
        reply = board.exchange(b"\x00noise" + message.pack(mav))
        assert not reply or reply[0] == 0xFD
        return mav.parse_buffer(reply)

    assert send(mav.command_long_encode(1, 1, 31000, 0, *[0] * 7))[-1].result == mavlink.MAV_RESULT_UNSUPPORTED
    assert not send(mav.command_long_encode(7, 1, 400, 0, 1, *[0] * 6))  # for another vehicle
    assert send(mav.command_long_encode(1, 1, 400, 0, 1, *[0] * 6))[-1].result == mavlink.MAV_RESULT_ACCEPTED
    send(mav.set_position_target_local_ned_encode(0, 1, 1, 1, 0xDF8, 0, 1, -5, *[0] * 8))  # 1 m to the east
    for tick in range(60):
        down_m = -5 if tick else -4.5  # the first sample is where it takes off from
        state = mav.odometry_encode(4000 * tick, 1, 1, 0, 0, down_m, [1, 0, 0, 0], *[0] * 6, [0] * 21, [0] * 21)
        motors = send(state)[0].controls
    front_right, rear_right, rear_left, front_left = motors[:4]
    assert rear_left + front_left > front_right + rear_right + 0.05  # facing north, it rolls to the right


def test_a_firmware_that_hangs_is_stopped(demo):
    with EmulatedBoard(demo.module / "firmware.elf", timeout_s=0.2) as board:
        reset = struct.unpack("<I", board.cpu.mem_read(FLASH_START + 4, 4))[0] & ~1
        board.cpu.mem_write(reset, b"\xfe\xe7")  # a branch to itself
        with pytest.raises(CheckFailedError, match="hangs"):
            BenchLink(board.exchange)


def test_a_name_with_markup_stays_text_in_the_report(demo):
    path = demo.module / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["flight"]["vehicle"]["name"] = "<script>alert(1)</script>"
    result = HilResult.parse(json.loads((demo.hil / "result.json").read_text()), "result")
    html = render_report(result, Manifest.parse(manifest, path), [])
    assert "&lt;script&gt;" in html and "<script>" not in html


def test_take_off_is_upright_even_towards_a_goal_far_to_one_side(demo, board):
    sideways = TOUR.model_copy(update={"legs": (Leg(goal_w=(-3, 3, 0.5), duration_s=2),)})
    log = tour_with(load_module(demo.module), BenchLink(board.exchange), sideways)
    low = log.truth[:, 2] < 0.1
    assert not low[-1] and log.truth[-1, 1] > 0.5 and tilts_deg(log)[low].max() < 15
