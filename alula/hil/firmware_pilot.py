"""The bench firmware as a pilot, with the module's host build shadowing it on every tick."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from alula.errors import AlulaError
from alula.field.curves import Curve, Figure
from alula.firmware_bridge.bench_link import PATIENCE_S, BenchLink, Step
from alula.firmware_bridge.boards import open_board
from alula.firmware_bridge.links import Link
from alula.firmware_bridge.manifest import FIRMWARE
from alula.firmware_bridge.module import Module
from alula.firmware_bridge.status import Reason
from alula.hil.host_pilot import HostPilot
from alula.hil.pilot import Answer, Cue, Pilot, Point, Timing
from alula.hil.realtime import Metronome, timing_of

if TYPE_CHECKING:
    from alula.hil.plant import BenchPlant

_MOST_AWAITED = 12  # in real time, further states are dropped: a link that is too slow would otherwise jam
_REQUESTS = {
    "arm": Reason.ARM,
    "arm_flying": Reason.ARM_FLYING,
    "policy": Reason.USE_POLICY,
    "fallback": Reason.USE_FALLBACK,
    "land": Reason.LAND_NOW,
    "kill": Reason.KILL,
}


class _Awaited(NamedTuple):
    time_us: int
    sent_s: float
    shadow: Answer


@contextmanager
def firmware_pilot(module: Module, link: str, *, realtime: bool = False) -> Iterator["FirmwarePilot"]:
    """`link` is emulator, qemu or a URL."""
    module.require_flight()
    if link != "emulator":
        module.require_supervisor()  # older firmware cannot say which module it holds
    with open_board(module.directory / FIRMWARE, link) as opened:
        pilot = FirmwarePilot(module, opened, realtime=realtime)
        try:
            yield pilot
        except BaseException:
            with suppress(AlulaError):
                opened.write(pilot.bench.request(Reason.DISARM))
            raise


class FirmwarePilot(Pilot):
    def __init__(self, module: Module, link: Link, *, realtime: bool = False) -> None:
        self.bench, self._module, self._shadow = BenchLink(link), module, HostPilot(module)
        self._period_s, self._realtime = module.require_flight().sim_dt, realtime
        if module.manifest.code_hash:
            self.bench.require_code(module.manifest.code_hash)

    def begin(self, plant: "BenchPlant", fence_w: tuple[Point, Point] | None) -> None:
        self._shadow.begin(plant, fence_w)
        if self._module.supervised:
            self.bench.restart()
        if fence_w:
            self.bench.set_fence(*fence_w)
        self._answer = self._shadow.step(Cue(0, plant.estimate, packet="lost"))
        self._battery_percent, self._action_bias = 100, [0.0] * self._module.outputs
        self._awaited: deque[_Awaited] = deque()
        self._latencies_s: list[float] = []
        self._metronome, self._worst_cycles = Metronome(), 0

    def _orders(self, cue: Cue) -> bytes:
        """The packets that are never lost."""
        bench, packets = self.bench, b""
        for request in cue.requests:
            if request.startswith("arm"):
                packets += bench.setpoint(cue.time_us, [math.nan] * 3)  # an armed firmware would keep its last one
            packets += bench.request(_REQUESTS[request])
        if cue.battery_percent != self._battery_percent:
            self._battery_percent = cue.battery_percent
            packets += bench.battery(cue.battery_percent)
        for index, before in enumerate(self._action_bias):
            if (bias := cue.action_bias[index] if cue.action_bias else 0.0) != before:
                self._action_bias[index] = bias
                packets += bench.parameter(f"ACTION_BIAS_{index:02}", bias)
        if cue.curve and cue.goal_w:
            packets += bench.setpoint(cue.time_us, cue.goal_w) + self._curve(cue.curve)
        return packets

    def _curve(self, curve: Curve) -> bytes:
        if not isinstance(curve, Figure):
            return self.bench.spline(curve.waypoints_w, curve.speed_m_s)
        laps = curve.centre_w, curve.radius_m * (1 if curve.clockwise else -1), curve.top_speed_m_s, curve.laps
        if curve.shape == "circle":
            return self.bench.orbit(*laps)
        return self.bench.figure_eight(*laps, math.radians(curve.direction_deg))

    def _stream(self, cue: Cue) -> bytes:
        packets = [self.bench.setpoint(cue.time_us, cue.goal_w, 0.0, (*cue.vel_w, *cue.accel_w))] if cue.goal_w else []
        packets.append(self.bench.state(cue.time_us, cue.estimate, cue.resets))
        if cue.packet == "corrupt":
            packets = [_spoiled(packet, cue.time_us) for packet in packets]
        return b"" if cue.packet == "lost" else b"".join(packets)

    def step(self, cue: Cue) -> Answer:
        if len(self._awaited) >= _MOST_AWAITED:
            cue = replace(cue, packet="lost")
            self._latencies_s.append(math.inf)
        orders, stream = self._orders(cue), self._stream(cue)
        # Each copy of a duplicated state is compared by itself.
        copies = [cue]
        if cue.packet == "duplicated":
            copies = [replace(cue, packet="sound"), replace(cue, packet="sound", requests=(), curve=None)]
        shadows = [self._shadow.step(copy) for copy in copies]
        if self._realtime:
            time.sleep(self._metronome.remaining_s())
            self._metronome.advance(self._period_s)
        if cue.packet not in ("lost", "corrupt"):
            self._awaited += (_Awaited(cue.time_us, time.monotonic(), shadow) for shadow in shadows)
        if orders or stream:
            self.bench.send(orders + stream * len(copies))

        compared = None
        while self._awaited and (step := self._next_step()):
            self._take(step)
            if not compared or compared[0].tobytes() == compared[1].tobytes():  # of several, any that differs
                compared = self._answer.compared or compared
        host, refusal = shadows[-1], shadows[0].refusal
        return replace(self._answer, compared=compared, steered_w=host.steered_w, rates=host.rates, refusal=refusal)

    def _next_step(self) -> Step | None:
        """In real time it waits only until the next tick is due, and the vehicle flies on with the old commands."""
        sent_s = self._awaited[0].sent_s
        # A bench that has fallen behind still gives the firmware its whole period.
        until_due_s = max(self._metronome.remaining_s(), sent_s + self._period_s - time.monotonic())
        step = self.bench.next_step(until_due_s if self._realtime else PATIENCE_S)
        if not step and time.monotonic() - sent_s >= PATIENCE_S:
            raise self.bench.silence()
        return step

    def _take(self, step: Step) -> None:
        if all(awaited.time_us != step.time_us for awaited in self._awaited):
            return
        while (awaited := self._awaited.popleft()).time_us != step.time_us:
            self._latencies_s.append(math.inf)
        self._latencies_s.append(time.monotonic() - awaited.sent_s)
        self._worst_cycles = max(self._worst_cycles, step.cycles)
        motors = step.motors[: len(awaited.shadow.motors)]
        phase = step.phase if self._module.supervised else awaited.shadow.phase  # older firmware does not report it
        self._answer = Answer(motors, phase, step.reason, (motors, awaited.shadow.motors))

    def end(self) -> None:
        self._shadow.end()
        self.bench.disarm()

    def timing(self) -> Timing | None:
        latencies_s = self._latencies_s + [math.inf] * len(self._awaited)
        return timing_of(latencies_s, self._period_s) if self._realtime else None

    def step_cycles(self) -> int | None:
        return self._worst_cycles or None


def _spoiled(packet: bytes, seed: int) -> bytes:
    """With one bit flipped after the header. A wrong length would take the next packet with it."""
    header_bytes, damaged = 10, bytearray(packet)
    at, bit = divmod(seed // 1000 % (8 * (len(packet) - header_bytes)), 8)
    damaged[header_bytes + at] ^= 1 << bit
    return bytes(damaged)
