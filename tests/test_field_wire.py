"""Whom the field tool listens to, signing, and the log that it writes."""

import hashlib
import math
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymavlink import mavutil
from pymavlink.dialects.v10 import common as mavlink1
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from stand_in_links import SimulatedLink, served
from stand_ins import ArduPilotStandIn, Px4StandIn
from test_field_stacks import X500, both, hovering, linked, pause

from alula import AlulaError
from alula.field import recorder
from alula.field.autopilot import RefusedError
from alula.field.connect import connect
from alula.field.wire import Wire
from alula.firmware_bridge.links import open_link
from alula.logs import read_log

KEY = bytes(range(100, 132))
MINUTE = 6_000_000


def sender(system=1, component=1, key=None, ticks=None, seq=0):
    mav = mavlink.MAVLink(None, system, component)
    mav.seq, mav.signing.secret_key, mav.signing.sign_outgoing = seq, key, key is not None
    mav.signing.timestamp = now_ticks() if ticks is None else ticks
    return mav


def now_ticks():
    return int((time.time() - 1420070400) * 1e5)


def battery(mav, percent):
    return bytes(mav.sys_status_encode(0, 0, 0, 0, 0, 0, percent, *[0] * 6).pack(mav))


def key_file(folder, text=KEY.hex()):  # noqa: B008
    path = folder / "key"
    path.write_text(text + "\n")
    path.chmod(0o600)
    return path


def signed(tmp_path, key=KEY, **options):
    vehicle = Px4StandIn(X500, key=key).set_up()
    link = SimulatedLink(vehicle)
    return vehicle, link, connect(link, clock=link.clock, timeout_s=2, **options)


def test_other_systems_and_components_are_not_heeded():
    vehicle = Px4StandIn(X500, system_id=7)
    link = SimulatedLink(vehicle)
    with pytest.raises(AlulaError, match=r"Heard: system 7\. Choose one with --system-id"):
        connect(link, clock=link.clock, timeout_s=2)
    autopilot = connect(link, clock=link.clock, system_id=7)
    vehicle.command_176 = lambda m: 2
    request = autopilot.hold()
    for mav in (sender(1), sender(7, 100)):
        link.inject(battery(mav, 1) + mav.command_ack_encode(176, 0).pack(mav))
        link.inject(mav.heartbeat_encode(2, 12, 129, vehicle.NUMBERS["Hold"], 4).pack(mav))
    with pytest.raises(RefusedError, match="denied"):
        autopilot.wait(request)
    assert not autopilot.telemetry.armed and autopilot.telemetry.battery != 0.01


def test_a_plane_is_refused():
    vehicle = ArduPilotStandIn(X500)
    vehicle.send_heartbeat = lambda: vehicle.mav.heartbeat_send(1, 3, 1, 0, 3)
    link = SimulatedLink(vehicle)
    with pytest.raises(AlulaError, match="not a multirotor"):
        connect(link, clock=link.clock)


def test_a_stranger_on_the_udp_port_does_not_get_the_vehicles_setpoints():
    with open_link("udpin://127.0.0.1:0") as port:
        url, wire = port.url.replace("udpin", "udp"), Wire(port, time.monotonic, 1, None)
        with open_link(url) as vehicle, open_link(url) as stranger:
            vehicle.write(battery(sender(), 50))
            assert len(wire.read(10)) == 1
            stranger.write(battery(sender(2), 50))
            assert wire.read(10) == []
            wire.ping_when_due()
            assert vehicle.read(10) and not stranger.read(0)


class Pieces:
    url, baud = "pieces", None

    def __init__(self, pieces):
        self.pieces = list(pieces)

    def read(self, _):
        return self.pieces.pop(0) if self.pieces else b""

    def trust_sender(self):
        pass


@given(st.lists(st.binary(max_size=12).map(lambda noise: b"\xfd" + noise), min_size=5, max_size=5), st.integers(1, 60))
def test_noise_and_cuts_cost_no_sound_frame(noises, size):
    old = mavlink1.MAVLink(None, 1, 1)
    frames = [battery(sender(seq=n), n) for n in range(4)]
    old.seq = 4
    frames.append(old.sys_status_encode(0, 0, 0, 0, 0, 0, 4, *[0] * 6).pack(old))
    data = b"".join(noise + frames[1][:15] + frame for noise, frame in zip(noises, frames, strict=True)) + bytes(300)
    wire = Wire(Pieces(data[at : at + size] for at in range(0, len(data), size)), time.monotonic, 1, None)
    assert [m.battery_remaining for m in wire.read(0) + wire.read(0)] == list(range(5))


def test_a_packet_that_was_overtaken_is_dropped_and_another_dialects_is_no_loss():
    foreign = sender(seq=11)
    frames = [battery(sender(seq=10), 10), foreign.meminfo_encode(1, 2).pack(foreign)]
    frames += [battery(sender(seq=seq), seq) for seq in (12, 9, 13)]
    wire = Wire(Pieces(frames), lambda: 0.0, 1, None)
    assert [m.battery_remaining for m in wire.read(0)] == [10, 12, 13] and wire.loss == 0


def test_any_message_with_any_content_is_survived(tmp_path):
    vehicle, chance = Px4StandIn(X500), random.Random(0)
    autopilot, link = linked(vehicle, log=tmp_path / "log")
    for kind in [*mavlink.mavlink_map.values()] * 3:
        fill = chance.choice([b"\xff" * 255, b"\x00\x00\x80\x7f" * 64, chance.randbytes(255)])
        vehicle.mav.seq = (vehicle.mav.seq + 1) % 256
        blank = mavlink.MAVLink_message(kind.id, kind.msgname)
        packet = blank._pack(vehicle.mav, kind.crc_extra, fill[: kind.unpacker.size])
        link.inject(bytes(packet))
        autopilot.poll(0.0)
    pause(autopilot, 1)
    assert autopilot.telemetry.battery == 0.95
    autopilot.close()


@pytest.mark.parametrize(("text", "key"), [(KEY.hex(), KEY), ("a phrase", hashlib.sha256(b"a phrase").digest())])
def test_signing_agrees_with_pymavlink_both_ways(tmp_path, text, key):
    vehicle, _, autopilot = signed(tmp_path, key, key_file=key_file(tmp_path, text))
    autopilot.wait(autopilot.arm())
    assert vehicle.armed and vehicle.mav.signing.goodsig_count > 5 and not vehicle.mav.signing.reject_count


def test_a_wrong_or_missing_key_is_named(tmp_path):
    for key in (bytes(32), None):
        with pytest.raises(AlulaError, match="not signed with this key"):
            signed(tmp_path, key, key_file=key_file(tmp_path))
    autopilot = signed(tmp_path)[2]
    with pytest.raises(RefusedError, match="give --key-file"):
        autopilot.wait(autopilot.arm())


def test_no_bad_packet_is_heeded_or_spoils_the_next_good_one(tmp_path):
    vehicle, link, autopilot = signed(tmp_path, key_file=key_file(tmp_path))
    pause(autopilot, 0.1)

    def heeded(packet):
        autopilot.telemetry.battery = math.nan
        link.inject(packet)
        autopilot.poll(0.0)
        return not math.isnan(autopilot.telemetry.battery)

    def good():
        return battery(vehicle.mav, 60)

    first, other_link = good(), sender(key=KEY, ticks=now_ticks() - 2 * MINUTE, seq=vehicle.mav.seq)
    other_link.signing.link_id = 3
    assert heeded(first)
    far_ahead = first[:-12] + (2**47).to_bytes(6, "little") + first[-6:]
    for bad in (
        battery(sender(key=bytes(32), ticks=2**47), 1),
        far_ahead,
        first,
        battery(sender(), 1),
        battery(other_link, 1),
    ):
        assert not heeded(bad)
        assert heeded(good())
    autopilot.close()
    assert int((tmp_path / "key.clock").read_text()) < now_ticks() + MINUTE


def test_the_signing_clock_outlasts_a_restart_with_the_wrong_date(tmp_path, monkeypatch):
    vehicle, link, autopilot = signed(tmp_path, key_file=key_file(tmp_path))
    autopilot.wait(autopilot.hold())
    autopilot.close()
    monkeypatch.setattr(time, "time", lambda: 0.0)
    vehicle.periods_s.clear()  # so that it speaks only to one whom it believes
    vehicle.run(0.1)
    link = SimulatedLink(vehicle)
    connect(link, clock=link.clock, key_file=tmp_path / "key")


def test_the_key_is_in_no_log_and_no_message(tmp_path):
    vehicle, _, autopilot = signed(tmp_path, key_file=key_file(tmp_path), log=tmp_path / "log")
    vehicle.mav.setup_signing_send(0, 0, KEY, 1)
    pause(autopilot, 0.1)
    autopilot.close()
    assert KEY not in (tmp_path / "log").read_bytes()
    (tmp_path / "key").chmod(0o644)
    for path, message in [(Path(KEY.hex()), "never the key itself"), (tmp_path / "key", "chmod 600")]:
        with pytest.raises(AlulaError, match=message) as raised:
            signed(tmp_path, key_file=path)
        assert KEY.hex() not in str(raised.value)


@both
def test_the_log_is_read_by_us_and_by_pymavlink(stack, tmp_path):
    path, vehicle = tmp_path / "new" / "flight.tlog", stack(X500).set_up()
    vehicle.run(3)
    autopilot, _ = hovering(vehicle, 1.0, log=path, delay_s=0.01)
    autopilot.note("flight", {"vehicle": X500.model_dump(mode="json"), "text": "é\n"})
    pause(autopilot, 1, lambda: autopilot.trace("policy", [vehicle.body.height_m, math.nan, 0.0]))
    autopilot.close()

    import torch

    torch.set_flush_denormal(True)  # as Genesis leaves a process. PX4's integers look like denormals.
    try:
        log = read_log(path)
    finally:
        torch.set_flush_denormal(False)
    events = {event.kind: event for event in log.events}
    assert events["log"].values["format_version"] == 1 and not log.notes
    assert events["flight"].values == {"vehicle": X500.model_dump(mode="json"), "text": "é\n"}
    assert log.stack == autopilot.stack and log.commands and log.accel_b and log.airborne
    trace = log.traces["policy"]
    assert trace.values.shape == (50, 3) and np.isnan(trace.values[:, 1]).all()
    assert trace.values[:-2, 0] == pytest.approx(log.pos_w.at(trace.time_s + 0.01)[:-2, 2], abs=0.002)

    reader = mavutil.mavlink_connection(str(path))
    kinds = {message.get_type() for message in iter(reader.recv_msg, None)}
    reader.close()
    assert {"HEARTBEAT", "COMMAND_LONG", "LOCAL_POSITION_NED"} <= kinds and "BAD_DATA" not in kinds
    with pytest.raises(AlulaError, match="never overwrites"):
        linked(vehicle, log=path)


def test_a_later_format_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "FORMAT_VERSION", 2)
    with linked(Px4StandIn(X500), log=tmp_path / "log")[0] as autopilot:
        pause(autopilot, 0.2)
    with pytest.raises(AlulaError, match="Upgrade Alula"):
        read_log(tmp_path / "log")


def test_a_full_disk_ends_the_log_and_not_the_flight(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(os, "fsync", full)
    with linked(Px4StandIn(X500), log=tmp_path / "log")[0] as autopilot:
        assert autopilot.wait_until(lambda: time.sleep(0.001) or autopilot.telemetry.warnings, 600)
        assert "No space left" in autopilot.telemetry.warnings[-1]
        autopilot.wait(autopilot.arm())


KILLED = """
import os, sys, time, pathlib
from alula.field.connect import connect
autopilot = connect(sys.argv[1], log=pathlib.Path(sys.argv[2]), timeout_s=60)
autopilot.wait(autopilot.prepare(None, "onboard", 20))
for count in range(60):
    autopilot.note("count", {"count": count})
    autopilot.wait_until(bool, 0.025)
os.kill(os.getpid(), 9)
"""


def test_a_kill_loses_at_most_the_last_second(tmp_path):
    with served(Px4StandIn(X500)) as server:
        assert subprocess.run([sys.executable, "-c", KILLED, server.url, tmp_path / "log"]).returncode == -9
    assert sum(event.kind == "count" for event in read_log(tmp_path / "log").events) >= 20
