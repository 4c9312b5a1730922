"""Links to a stand-in vehicle: in simulated time, or in real time over UDP, TCP or a pseudo-terminal."""

import os
import pty
import random
import select
import threading
import time
import tty
from collections import deque
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from alula.firmware_bridge.links import Link, LinkError, open_link


class SimulatedLink(Link):
    """Waiting on it runs the vehicle. Loss and delay apply to each direction, and may be changed at any time.

    `each_step`, if set, is called after every step of the vehicle.
    """

    url = "simulated"

    def __init__(self, vehicle, loss=0.0, delay_s=0.0, seed=0):
        self.vehicle, self.loss, self.delay_s, self.each_step = vehicle, loss, delay_s, None
        self._random, self._up, self._down = random.Random(seed), deque(), deque()
        self.carries_up = self.carries_down = True

    def clock(self):
        return self.vehicle.time_s

    def cut(self, up=True, down=True):
        self.carries_up, self.carries_down = not up, not down

    def _put(self, queue, packet, carries):
        if carries and self._random.random() >= self.loss:
            queue.append((self.clock() + self.delay_s, packet))

    def _take(self, queue):
        packets = []
        while queue and queue[0][0] <= self.clock():
            packets.append(queue.popleft()[1])
        return packets

    def inject(self, data):
        """Bytes from somebody else."""
        self._down.append((self.clock(), data))

    def write(self, data):
        self._put(self._up, data, self.carries_up)

    def step(self):
        for packet in self._take(self._up):
            self.vehicle.receive(packet)
        self.vehicle.step()
        for packet in self.vehicle.outbox:
            self._put(self._down, packet, self.carries_down)
        self.vehicle.outbox.clear()
        if self.each_step:
            self.each_step()

    def arrived(self):
        return b"".join(self._take(self._down))

    def read(self, timeout_s):
        deadline_s = self.clock() + timeout_s
        while not (data := self.arrived()) and self.clock() < deadline_s:
            self.step()
        return data

    def close(self):
        pass


class _Terminal:
    def __init__(self):
        self._master, self._slave = pty.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self.url = f"serial://{os.ttyname(self._slave)}:921600"

    def read(self, timeout_s):
        return os.read(self._master, 65536) if select.select([self._master], [], [], timeout_s)[0] else b""

    def write(self, data):
        with suppress(BlockingIOError):  # as a UART that nobody reads
            os.write(self._master, data)

    def close(self):
        os.close(self._master)
        os.close(self._slave)


@contextmanager
def served(vehicle, kind="udp", **faults):
    """Runs the vehicle in real time on a thread. Yields its `url`, and the `line`, a SimulatedLink, for cutting."""
    port = _Terminal() if kind == "pty" else open_link(f"{kind}in://127.0.0.1:0")
    line, stop = SimulatedLink(vehicle, **faults), threading.Event()

    def serve():
        start_s = time.monotonic() - vehicle.time_s
        while not stop.is_set():
            with suppress(LinkError):
                while data := port.read(max(start_s + vehicle.time_s - time.monotonic(), 0.0)):
                    line.write(data)
            # On a busy machine the vehicle slows down. Catching up would look to it like a gap in the setpoints.
            start_s = max(start_s, time.monotonic() - vehicle.time_s - 0.02)
            line.step()
            if data := line.arrived():
                with suppress(LinkError):
                    port.write(data)

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    try:
        yield SimpleNamespace(url=port.url.replace("in://", "://"), line=line)
    finally:
        stop.set()
        thread.join()
        port.close()
