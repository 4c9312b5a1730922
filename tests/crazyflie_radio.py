"""A Crazyflie that speaks CRTP on loopback, for real cflib to talk to. It shares no code with cflib or the product.

The controller is the adapter's own C in the stand-in firmware. The commander and the supervisor here follow the
firmware's sources, and have not been compared with a real Crazyflie.
"""

import ctypes
import math
import socket
import struct
import threading
from collections import deque
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
from crazyflie_rig import DISABLED

IDLE, FLYING, LANDING = 0, 1, 3
CONSOLE, PARAM, STICKS, MEMORY, LOG, SETPOINT, HIGH_LEVEL, SUPERVISOR, PLATFORM, LINK = 0, 2, 3, 4, 5, 7, 8, 9, 13, 15
PARAM_TYPES, LOG_TYPES = {"B": 8, "H": 9, "I": 10, "f": 6}, {1: "B", 2: "H", 7: "f", 8: "e"}
STEP_S, SYNC = 0.01, 11  # that port is not the firmware's


class Firmware:
    """`stock` hides the adapter, and `needs_arming` is as a Brushless. `heard` has each (time, port, data)."""

    def __init__(self, rig, *, stock=False, needs_arming=False):
        self.rig, self.body, self.needs_arming, self.armed = rig, rig.body, needs_arming, not needs_arming
        self.time_s, self.heard, self.outbox, self.blocks = 0.0, [], deque(), {}
        self.battery, self.variance_m2, self.locked, self.duties = 80, 1e-4, False, np.zeros(4)
        self.force_b, self.crashed, self.policy_s, self.overridden = np.array([0, 0, 9.81]), False, 0.0, False
        self.planner, self.landing = ctypes.c_int.in_dll(rig.c, "planner_state"), rig._view("landing", "f", 2)
        self.goal, self.plan, self.carries = np.zeros(4), None, True
        own = {"stabilizer.estimator": 2, "stabilizer.controller": 6, "motorPowerSet.enable": 0, "deck.bcFlow2": 0}
        self.params = {name: ctypes.c_uint8(value) for name, value in own.items()}
        self.params |= {f"motorPowerSet.m{number}": ctypes.c_uint16() for number in range(1, 5)}
        self.adapter_logs = {} if stock else rig.logs
        self.params |= {} if stock else {f"alula.{name}": value for name, value in rig.params.items()}
        self.names = list(self.variables())

    def variables(self):
        state, flying = self.rig.state, bool(self.rig.c.supervisorIsFlying() & 1)
        able = self.armed and not self.locked
        bits = (not self.armed, able, not self.needs_arming, able, flying, 0, self.locked, 0, self.planner.value & 1)
        groups = {
            "gyro.": zip("xyz", self.rig.gyro, strict=True),
            "acc.": zip("xyz", self.force_b / 9.80665, strict=True),
            "stateEstimate.": zip(["x", "y", "z", "vx", "vy", "vz", "qx", "qy", "qz", "qw"], state[:10], strict=True),
            "motor.m": zip("1234", self.duties, strict=True),
            "kalman.var": zip("XZ", [self.variance_m2] * 2, strict=True),
            "pm.": [("vbat", 3.95), ("batteryLevel", self.battery)],
            "supervisor.": [("info", sum(int(bit) << place for place, bit in enumerate(bits)))],
            "stabilizer.": [("thrust", self.rig._view("control", "f", 4)[2])],
            "alula.": ((name, value.value) for name, value in self.adapter_logs.items()),
        }
        return {group + name: value for group, pairs in groups.items() for name, value in pairs}

    def send(self, port, channel, data):
        if self.carries:
            self.outbox.append(bytes([port << 4 | channel]) + bytes(data))

    def receive(self, packet):
        port, channel, data = packet[0] >> 4, packet[0] & 3, packet[1:]
        if port == SYNC:
            return self.outbox.append(packet)
        if not self.carries or not data:
            return None
        self.heard.append((self.time_s, port, data))
        handlers = {PARAM: self._param, LOG: self._log, HIGH_LEVEL: self._high_level, SUPERVISOR: self._arm}
        fixed = {LINK: b"Bitcraze Crazyflie" if channel else data, PLATFORM: b"\0\x0c", MEMORY: b"\1\0"}
        if port in (STICKS, SETPOINT):  # these outrank the commander, and stop it
            self.planner.value = IDLE
        elif reply := fixed.get(port) or handlers[port](channel, data):
            self.send(port, channel, reply)
        return None

    @staticmethod
    def _table(data, names, kind):
        if data[0] == 3:
            return struct.pack("<BHI", 3, len(names), 0xA1A1)
        name = names[int.from_bytes(data[1:3], "little")]
        return data[:3] + bytes([kind(name)]) + name.replace(".", "\0").encode() + b"\0"

    def _param(self, channel, data):
        def kind(name):
            fixed = name.startswith("alula.") and name[6:] not in self.rig.writable
            return PARAM_TYPES[self.params[name]._type_] | 64 * fixed

        if channel == 0:
            return self._table(data, list(self.params), kind)
        value = list(self.params.values())[int.from_bytes(data[:2], "little")]
        if channel == 1:
            return data[:2] + b"\0" + bytes(value)
        (value.value,) = struct.unpack("<" + value._type_, data[2:])
        return data

    def _log(self, channel, data):
        if channel == 0:
            return self._table(data, self.names, lambda _: 7)
        if data[0] == 5:
            self.blocks = {}
        elif data[0] in (6, 7):
            block = self.blocks.setdefault(data[1], SimpleNamespace(variables=[], period=0))
            block.variables += struct.iter_unpack("<BH", data[2 : 2 + (len(data) - 2) // 3 * 3])
        elif data[1] in self.blocks:
            self.blocks[data[1]].period = data[2]
        return (data + b"\0")[:2] + b"\0"

    def _arm(self, _, data):
        self.armed = bool(data[1])

    def _begin(self, state, end, duration_s, linear=False):
        self.planner.value, self.plan = state, (self.time_s, self.goal.copy(), np.array(end), duration_s, linear)

    def _high_level(self, _, data):
        error, state = 0, self.planner.value
        if not self.armed or self.locked:
            error = 16
        elif data[0] == 12:
            *_, linear, x, y, z, yaw, duration_s = struct.unpack("<BBBBfffff", data)
            yaw = self.goal[3] + math.remainder(yaw - self.goal[3], math.tau)
            self._begin(FLYING, (x, y, z, yaw), duration_s, linear)
        else:
            _, _, z, yaw, keeps_yaw, duration_s = struct.unpack("<BBff?f", data)
            if not (error := state != IDLE if data[0] == 7 else state == LANDING):
                end = *self.goal[:2], z, self.goal[3] if keeps_yaw else yaw
                self._begin(FLYING if data[0] == 7 else LANDING, end, duration_s)
        return data[:3] + bytes([error])

    def _steer(self):
        if self.landing[1]:
            self._begin(LANDING, (*self.goal[:2], self.landing[0], self.goal[3]), float(self.landing[1]))
            self.landing[1] = 0
        if self.planner.value == IDLE or self.locked or not self.armed:
            self.planner.value, self.goal = IDLE, np.append(self.rig.state[:3], self.body.heading_rad)
            return None if self.overridden else self.rig.command(modes=(DISABLED,) * 4)
        start_s, start, end, duration_s, linear = self.plan
        u = min((self.time_s - start_s) / duration_s, 1.0)
        self.goal = start + (end - start) * (u if linear else u**4 * (35 - 84 * u + 70 * u**2 - 20 * u**3))
        self.rig.command(self.goal[:3], math.degrees(self.goal[3]))
        self.rig.setpoint[7:10] = (end - start)[:3] / duration_s * (linear and u < 1)
        if u == 1 and self.planner.value == LANDING:
            self.planner.value = IDLE
        return None

    def step(self):
        self._steer()
        body, before_w = self.body, self.body.vel_w.copy()
        flown = self.rig.fly(STEP_S)
        self.time_s, self.policy_s = self.time_s + STEP_S, self.policy_s + STEP_S * flown.by_policy.mean()
        self.crashed |= body.pos_w[2] == 0 and np.linalg.norm(before_w) > 1.5
        self.force_b = ((body.vel_w - before_w) / STEP_S + (0, 0, 9.81)) @ body.rotation
        c0, c1, c2 = body.propulsion.thrust_curve_n
        throttles = (np.sqrt((c1**2 - 4 * c2 * (c0 - flown.thrusts_n[-1])).clip(min=0)) - c1) / (2 * c2)
        self.duties, values = 65535 * throttles.clip(0, 1) * (flown.thrusts_n[-1] > 0), [*self.variables().values()]
        for number, block in self.blocks.items():
            if block.period and round(self.time_s / STEP_S) % block.period == 0:
                codes = [(LOG_TYPES[kind & 15], values[index]) for kind, index in block.variables]
                packed = b"".join(struct.pack("<" + c, value if c in "ef" else int(value)) for c, value in codes)
                self.send(LOG, 2, bytes([number]) + round(1000 * self.time_s).to_bytes(3, "little") + packed)

    def run(self, seconds):
        """With nobody listening."""
        self.carries = False
        for _ in range(round(seconds / STEP_S)):
            self.step()


@contextmanager
def served(firmware, real_time=False):
    """Yields its `url`, and `step`. Unless it runs in real time, its time passes only by `step`."""
    port, lock, stop, peer = socket.socket(type=socket.SOCK_DGRAM), threading.Lock(), threading.Event(), []
    port.bind(("127.0.0.1", 0))
    port.settimeout(0.05)

    def locked(action, *arguments):
        with lock:
            action(*arguments)
            while firmware.outbox and peer:
                port.sendto(firmware.outbox.popleft(), peer[0])

    def listen():
        while not stop.is_set():
            try:
                packet, sender = port.recvfrom(64)
            except TimeoutError:
                continue
            peer[:] = [sender]
            locked(firmware.receive, packet)

    def tick():
        while real_time and not stop.wait(STEP_S * 0.8):
            locked(firmware.step)

    threads = [threading.Thread(target=job, daemon=True) for job in (listen, tick)]
    for thread in threads:
        thread.start()
    try:
        yield SimpleNamespace(url=f"crtp+udp://127.0.0.1:{port.getsockname()[1]}", step=lambda: locked(firmware.step))
    finally:
        stop.set()
        for thread in threads:
            thread.join()
        port.close()


def in_lockstep(autopilot, server, each_step):
    """Each poll runs the vehicle for a step, and waits until all that it sent has come through cflib's threads."""
    from cflib.crtp.crtpstack import CRTPPacket

    cf, echoed, poll = autopilot._crtp.cf, threading.Event(), autopilot.poll
    cf.add_port_callback(SYNC, lambda _: echoed.set())

    def stepped(_):
        server.step()
        each_step()
        echoed.clear()
        cf.send_packet(CRTPPacket(SYNC << 4, b"\0"))
        assert not cf.link or echoed.wait(30)
        poll(0.0)

    autopilot.poll = stepped
