"""The firmware as the bench's pilot, over every kind of link, against the host build."""

import os
import select
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np
import pytest
from airframe import Airframe
from pymavlink.dialects.v20 import common as mavlink

from alula import load_module
from alula.errors import AlulaError
from alula.firmware_bridge import bench_link
from alula.firmware_bridge.boards import open_board, qemu
from alula.firmware_bridge.emulator import EmulatedBoard, EmulatorLink
from alula.firmware_bridge.links import LinkError, open_link
from alula.firmware_bridge.status import Phase, Reason
from alula.hil.firmware_pilot import FirmwarePilot, firmware_pilot
from alula.hil.host_pilot import HostPilot
from alula.hil.pilot import Cue
from alula.vehicle import World

PLANT = SimpleNamespace(estimate=np.zeros(13, np.float32), world=World())
FENCE_W = (-2.0, -0.5, -np.inf), (3.0, 4.0, 5.0)
GOAL_W = (0.3, 1.0, 1.2)

# From a tick onwards, or for requests on that tick.
BRIEF = {
    2: {"requests": ("arm_flying",)},
    20: {"action_bias": (0.1, -0.2, 0.0, 0.05), "battery_percent": 60},
    30: {"requests": ("fallback",)},
    40: {"requests": ("policy",)},
    50: {"resets": 1},
    60: {"requests": ("kill",)},
}
LONG = {
    0: {"requests": ("arm_flying",)},
    100: {"goal_w": (0.3, -0.6, 1.0)},  # outside the fence
    250: {"goal_w": GOAL_W, "requests": ("policy",), "action_bias": (0.0, 0.1, 0.0, 0.0)},
    300: {"goal_w": None, "action_bias": ()},
    550: {"goal_w": GOAL_W, "requests": ("fallback",)},
    600: {"requests": ("land",)},
    650: {"requests": ("policy",), "battery_percent": 5},
    1000: {"requests": ("kill", "arm")},
}


@pytest.fixture
def module(demo):
    return load_module(demo.module)


def fly(pilot, vehicle, events, packets=("sound",) * 7 + ("lost", "corrupt", "duplicated")):
    """Returns the cues and the answers."""
    body = Airframe(vehicle, [(*rotor.pos_b[:2], rotor.spin_sign) for rotor in vehicle.rotors], (0, 0, 1))
    rng, fields, cues, answers = np.random.default_rng(0), {"goal_w": GOAL_W}, [], []
    pilot.begin(PLANT, FENCE_W)
    for tick in range(max(events) + 5):
        fields |= {"requests": (), "packet": "sound" if tick in events else rng.choice(packets)} | events.get(tick, {})
        truth = np.concatenate([body.pos_w, body.vel_w, body.quat_wxyz, body.omega_b])
        time_us = 2**32 - 100_000 + 4000 * tick
        cues.append(Cue(time_us, (truth + rng.normal(0, 0.002, 13)).astype(np.float32), **fields))
        answers.append(pilot.step(cues[-1]))
        body.step(answers[-1].motors * vehicle.propulsion.full_thrust_n, 0.004)
    pilot.end()
    return cues, answers


def assert_as_on_the_host(pilot, module, events):
    """Against a host build of its own, so that this does not rest on the pilot's comparison."""
    cues, answers = fly(pilot, module.vehicle, events)
    host = HostPilot(load_module(module.directory))
    host.begin(PLANT, FENCE_W)
    for cue, answer in zip(cues, answers, strict=True):
        expected = host.step(cue)
        assert (answer.motors.tobytes(), answer.phase, answer.reason) == (
            expected.motors.tobytes(),
            expected.phase,
            expected.reason,
        )
        assert bool(answer.compared) == (cue.packet in ("sound", "duplicated"))
    assert {Phase.POLICY, Phase.GUIDED, Phase.RECOVER, Phase.LATCHED} <= {answer.phase for answer in answers}
    return {answer.reason for answer in answers}


def test_the_emulator_does_all_that_a_cue_asks_and_starts_afresh(module):
    with firmware_pilot(module, "emulator") as pilot:
        assert Reason.ESTIMATOR_RESET in assert_as_on_the_host(pilot, module, BRIEF)
        reasons = assert_as_on_the_host(pilot, module, LONG)
        assert {Reason.SETPOINT_FENCED, Reason.SETPOINT_LOST, Reason.LAND_NOW, Reason.BATTERY} <= reasons
        assert pilot.timing() is None and pilot.step_cycles() is None


@pytest.mark.parametrize("events", [BRIEF, pytest.param(LONG, marks=pytest.mark.slow)], ids=["brief", "long"])
def test_qemu_agrees_with_the_host(module, events):
    with firmware_pilot(module, "qemu") as pilot:
        assert_as_on_the_host(pilot, module, events)
        assert pilot.step_cycles() is None


def test_the_flashable_image_runs_in_qemu_behind_a_serial_url(module):
    with qemu(module.directory / "firmware.bin") as device:
        with open_link(f"serial://{device}") as port:  # nothing is sent, so only the board's own clock can cause these
            channel = bench_link.Channel(port)
            assert channel.wait_for("SYS_STATUS", 60) and channel.wait_for("HEARTBEAT", 60)
        with firmware_pilot(module, f"serial://{device}") as pilot:
            assert_as_on_the_host(pilot, module, BRIEF)


@pytest.mark.parametrize("ending", ["raise KeyboardInterrupt", "os.kill(os.getpid(), 9)"])
def test_qemu_never_outlives_the_bench(demo, ending):
    program = (
        "import os, sys, pathlib\nfrom alula.firmware_bridge.boards import qemu\n"
        f"with qemu(pathlib.Path(sys.argv[1])) as device:\n print(device, flush=True); input(); {ending}"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([sys.executable, "-c", program, demo.module / "firmware.elf"], **pipes) as bench:
        terminal = os.open(bench.stdout.readline().strip(), os.O_RDWR | os.O_NOCTTY)
        bench.communicate("\n")
    hang_up = select.poll()
    hang_up.register(terminal, select.POLLHUP)
    assert hang_up.poll(60_000)
    os.close(terminal)


@contextmanager
def served(firmware, scheme):
    """The emulator behind a listener, as a board would be behind a serial server. Yields the URL to call."""
    done = threading.Event()
    with open_board(firmware, "emulator") as board, open_link(f"{scheme}in://:0") as listener:

        def serve():
            while not done.is_set():
                with suppress(LinkError):
                    board.write(listener.read(0.01))
                    if sent := board.read(0):
                        listener.write(sent)

        server = threading.Thread(target=serve)
        server.start()
        try:
            yield listener.url.replace("in:", ":", 1)
        finally:
            done.set()
            server.join()


@pytest.mark.parametrize("scheme", ["tcp", "udp"])
def test_a_board_on_the_network_agrees_with_the_host_for_one_bench_after_another(module, scheme):
    with served(module.directory / "firmware.elf", scheme) as url:
        for _ in range(2):
            with firmware_pilot(module, url) as pilot:
                assert_as_on_the_host(pilot, module, BRIEF)


def test_a_board_that_holds_another_module_is_refused_and_left_alone(module):
    module.manifest = module.manifest.model_copy(update={"code_hash": "f" * 64})
    with EmulatedBoard(module.directory / "firmware.elf") as board:
        link, written = EmulatorLink(board), []
        link.write = lambda data, write=link.write: (written.append(data), write(data))
        with pytest.raises(AlulaError, match=r"but this module's is f{16}\. Flash"):
            FirmwarePilot(module, link)
    assert [message.command for message in mavlink.MAVLink(None).parse_buffer(b"".join(written))] == [512]


def test_silence_and_an_unknown_link_are_clear_errors(module, monkeypatch):
    monkeypatch.setattr(bench_link, "PATIENCE_S", 0.1)
    with pytest.raises(LinkError, match=r"No answer .* udpin://127\.0\.0\.1"), firmware_pilot(module, "udpin://:0"):
        pass
    with pytest.raises(AlulaError, match="Write emulator, qemu"), firmware_pilot(module, "emulater"):
        pass


def test_one_changed_bit_in_the_firmwares_network_shows_in_the_comparison(module):
    with EmulatedBoard(module.directory / "firmware.elf") as board:
        address = max(at for name, at in board.symbols.items() if name.endswith("_data") and "table" in name)
        board.cpu.mem_write(address, bytes([board.cpu.mem_read(address, 1)[0] ^ 1]))
        _, answers = fly(FirmwarePilot(module, EmulatorLink(board)), module.vehicle, BRIEF)
    assert any((answer.compared[0] != answer.compared[1]).any() for answer in answers if answer.compared)


class Tardy(EmulatorLink):
    """While `holding`, what the firmware sends is kept back."""

    holding, states = False, 0

    def write(self, data):
        self.states += sum(m.get_type() == "ODOMETRY" for m in mavlink.MAVLink(None).parse_buffer(data) or [])
        super().write(data)

    def read(self, timeout_s):
        return b"" if self.holding else super().read(timeout_s)


def test_in_real_time_a_late_answer_reaches_the_vehicle_late_and_is_counted(module):
    with EmulatedBoard(module.directory / "firmware.elf") as board:
        link = Tardy(board)
        pilot = FirmwarePilot(module, link, realtime=True)
        step, first_us = pilot.step, 2**32 - 100_000

        def step_with_a_stall(cue):
            link.holding = 10 <= (cue.time_us - first_us) // 4000 < 25
            return step(cue)

        pilot.step = step_with_a_stall
        _, answers = fly(pilot, module.vehicle, BRIEF, packets=("sound",))
    assert all(not late.compared and (late.motors == answers[9].motors).all() for late in answers[10:25])
    assert (answers[25].motors != answers[9].motors).any()
    assert all((answer.compared[0] == answer.compared[1]).all() for answer in answers[:10] + answers[25:])
    assert link.states == len(answers) - 4  # with twelve unanswered, it sends no more
    timing = pilot.timing()
    assert timing.ticks == len(answers) and timing.missed_deadlines >= 14 and timing.latency_worst_s > 0.004
    assert timing.latency_mean_s < timing.latency_worst_s and timing.jitter_s > 0
