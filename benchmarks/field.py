"""`alula fly`: the computing in each offboard step, and the time to start.

    python benchmarks/field.py MODULE

The module needs a passing HIL report. A rehearsal's telemetry is recorded, and then played to the tool through real
UDP on loopback, so that the simulator does not share the processor's caches with what is timed.
"""

import argparse
import shutil
import socket
import subprocess
import sys
import time
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from common import heading, row

from alula.field.connect import connect
from alula.field.job import Job, Options
from alula.firmware_bridge.links import Link, open_link
from alula.hil.rehearsal import rehearsal

CLOCKS = ("wall clock", "processor")  # they differ on a busy machine


def clocks_s():
    return np.array([time.perf_counter(), time.thread_time()])


class Recording(Link):
    def __init__(self, sim):
        self.sim, self.url, self.reads, self.write, self.close = sim, sim.url, deque(), sim.write, sim.close

    def read(self, timeout_s):
        data = self.sim.read(timeout_s)
        self.reads.append((self.sim.clock(), data))
        return data

    write = close = None


class Playing(Link):
    """A step is all that the tool does from waking on a state to waiting again, if it sent a command meanwhile."""

    url = "recording"

    def __init__(self, reads):
        self._reads, self.time_s, self.steps_s, self._woke_s, self._sent = reads, 0.0, [], 0.0, False
        self._vehicle = socket.socket(type=socket.SOCK_DGRAM)
        self._vehicle.bind(("127.0.0.1", 0))
        self._link = open_link(f"udp://127.0.0.1:{self._vehicle.getsockname()[1]}")
        self._link.write(b"\0")
        self._vehicle.connect(self._vehicle.recvfrom(1)[1])

    def read(self, timeout_s):
        if timeout_s and self._sent:
            self.steps_s.append(clocks_s() - self._woke_s)
        self.time_s, data = self._reads.popleft()
        if data:
            self._vehicle.send(data)
        if timeout_s:
            self._woke_s, self._sent = clocks_s(), False
        return self._link.read(1.0 if data else 0.0)

    def write(self, data):
        self._sent |= data[7] == 82  # SET_ATTITUDE_TARGET
        self._link.write(data)

    def close(self):
        self._link.close()
        self._vehicle.close()


def steps_s(module, scratch, trajectory):
    def job():
        return Job(module, Options(mode="offboard", trajectory=trajectory, yes=True, rehearsal=True))

    def fly(link, clock, log):
        with connect(link, clock=clock, log=log) as autopilot:
            assert job().fly(autopilot, log).completed

    with rehearsal(job(), "fused") as sim:
        fly(recording := Recording(sim), sim.clock, scratch / f"{trajectory}-recorded.tlog")
    fly(playing := Playing(recording.reads), lambda: playing.time_s, scratch / f"{trajectory}.tlog")
    return playing.steps_s


def start_s(command):
    """Until its first packet."""
    with socket.socket(type=socket.SOCK_DGRAM) as vehicle:
        vehicle.bind(("127.0.0.1", 0))
        vehicle.settimeout(60)
        url, started_s = f"127.0.0.1:{vehicle.getsockname()[1]}", time.perf_counter()
        with subprocess.Popen([sys.executable, *(word.format(url) for word in command)]) as process:
            try:
                vehicle.recv(300)
                return time.perf_counter() - started_s, sum(psutil.Process(process.pid).cpu_times()[:4])
            finally:
                process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path)
    given = parser.parse_args().module
    with TemporaryDirectory() as name:
        scratch = Path(name)
        module = Path(shutil.copytree(given, scratch / "module"))
        times_ms = {each: 1e3 * np.array(steps_s(module, scratch, each)) for each in ("square", "figure_eight")}
        heading(["Offboard step", "Time", "Steps", "Median", "99th percentile", "Worst"])
        for each, ms in times_ms.items():
            for clock, column in zip(CLOCKS, ms.T, strict=True):
                row(each, clock, len(ms), *(f"{value:.2f} ms" for value in np.percentile(column, [50, 99, 100])))

        fly = ["-m", "alula", "fly", str(module), "--link", "udp://{}", "--yes", "--log", str(scratch / "a.tlog")]
        bare = (
            "from pymavlink import mavutil; mavutil.mavlink_connection('udpout:{}').mav.heartbeat_send(6, 8, 0, 0, 0)"
        )
        commands = {"pymavlink alone": ["-c", bare], "on board": fly, "offboard": [*fly, "--mode", "offboard"]}
        commands["offboard, with a curve"] = [*commands["offboard"], "--step", "mission", "--trajectory", "circle"]
        heading(["Warm start, to the first packet: median of 5", *CLOCKS])
        for each, command in commands.items():
            row(each, *(f"{value:.2f} s" for value in np.median([start_s(command) for _ in range(6)][1:], axis=0)))


if __name__ == "__main__":
    main()
