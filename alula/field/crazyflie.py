"""A Crazyflie, flown only through its high-level commander.

When streamed setpoints cease, its firmware stops the motors after 2 s. The commander hovers instead, and the adapter
lands it once our lease has run out. So each goal is a short, straight `go_to`.
"""

import math
import statistics
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from alula.errors import AlulaError
from alula.field import crazyflie_setup
from alula.field.autopilot import (
    NOWHERE,
    Autopilot,
    Clock,
    LinkQuality,
    Mode,
    Point,
    RefusedError,
    Request,
    Setup,
    Steps,
    T,
    Where,
)
from alula.field.crazyflie_setup import LEASE
from alula.field.crazyflie_telemetry import FULL_DUTY, Supervisor, Translator, blocks
from alula.field.crtp import Crtp
from alula.field.mavlink_telemetry import Listener
from alula.field.recorder import Recorder
from alula.field.wire import Recent
from alula.firmware_bridge.frames import AT_REST
from alula.firmware_bridge.px4_client import printable
from alula.logs.onboard import ENGAGED, SHADOW, STOCK
from alula.vehicle import Vehicle
from alula.vehicle.world import PositionSource

_LEASE_S, _TRUSTED_S, _PING_S = 1.0, 0.8, 0.1
_ANSWER_S, _AHEAD_S, _CLIMB_M_S, _TEST_DUTY = 2.0, 0.2, 0.5, 8000
_ROLE, _ALWAYS_THERE = "alula.role", "stabilizer.estimator"
_STOPPED = Supervisor.TUMBLED | Supervisor.LOCKED | Supervisor.CRASHED
_ON_BOARD_ONLY = "A Crazyflie's radio is too slow for --mode offboard. Compile with --adapter crazyflie."


def _at_once(result: Callable[[], T]) -> Steps[T]:
    yield from ()
    return result()


class Crazyflie(Autopilot):
    stack, piloted = "crazyflie", False

    def __init__(self, crtp: Crtp, clock: Clock, recorder: Recorder | None) -> None:
        super().__init__(clock)
        self._crtp, self._commander, self._recorder = crtp, crtp.cf.high_level_commander, recorder
        self._listener = Listener(self.telemetry, clock, self.note)
        self._translator, self._round_trips_s = Translator(self._listener, clock, recorder), Recent(clock)
        self._values, self._answers, self._console = dict[str, float](), dict[int, int](), ""
        self._info, self._full_thrust_n, self._ground_m = Supervisor(0), math.nan, math.nan
        self._source: PositionSource | None = None
        self._in_charge = self._spinning = False
        self._pings: deque[tuple[str, float]] = deque(maxlen=1)  # the parameter, and when it was sent
        self._pinged_s = self._renewed_s = self._noted_link_s = self._launched_s = -math.inf
        self._fence_w, self._goal, self._heading_rad = (NOWHERE, NOWHERE), (*NOWHERE, math.nan), 0.0
        self.note("crazyflie", {"link": crtp.url})
        self.poll(0.0)

    def poll(self, timeout_s: float) -> None:
        for kind, what in self._crtp.read(timeout_s):
            self.telemetry.heard_s = self.clock()
            getattr(self, f"_on_{kind}")(*what if isinstance(what, tuple) else (what,))
        now_s, leased = self.clock(), self._in_charge and LEASE in self._values
        if leased and self.telemetry.airborne and now_s - self._renewed_s > _TRUSTED_S:
            self._leave_to_land("its own landing, as the link failed")  # which a late goal would cancel
        if not self._pings and now_s - self._pinged_s >= _PING_S:
            renews, self._pinged_s = leased and not self.telemetry.taken_over, now_s
            self._pings.append((LEASE if renews else _ALWAYS_THERE, now_s))
            self._crtp.parameter(self._pings[0][0], 1e3 * _LEASE_S if renews else None)
        self._advance()
        if self._recorder and now_s - self._noted_link_s >= 1.0:
            self._noted_link_s = now_s
            self.note("link", asdict(self.link_quality()))

    def _on_parameter(self, name: str, value: float) -> None:
        self._values[name] = value
        if self._pings and name == self._pings[0][0]:
            _, sent_s = self._pings.pop()
            self._round_trips_s.add(self.clock() - sent_s)
            self._renewed_s = sent_s if name == LEASE else self._renewed_s

    def _on_answer(self, packet: bytes) -> None:
        self._answers[packet[0]] = packet[-1]

    def _on_console(self, text: str) -> None:
        *lines, self._console = (self._console + text)[-1000:].split("\n")
        for line in filter(None, map(printable, lines)):
            self.note("console", {"text": line})

    def _on_imu(self, boot_ms: int, values: Sequence[float]) -> None:
        self._translator.imu(boot_ms, values)

    def _on_state(self, boot_ms: int, values: Sequence[float]) -> None:
        self._translator.state(boot_ms, values, has_position=bool(self._source))

    def _on_status(self, _: int, values: Sequence[Any]) -> None:
        bits, volts, level, thrust, variance_x_m2, variance_z_m2, *adapter = values
        seen, before, info = self.telemetry, self._info, Supervisor(bits)
        self._info, self._source = info, crazyflie_setup.position_source(self._values, variance_x_m2, variance_z_m2)
        # Most Crazyflies are armed from the moment that they boot, so only our own arming counts there.
        airborne = bool(info & (Supervisor.FLYING | Supervisor.PLANNING)) or self.clock() - self._launched_s < 1.0
        armed = airborne or (Supervisor.ARMED in info and (self._in_charge or Supervisor.ARMS_ITSELF not in info))
        ready = bool(info & (Supervisor.CAN_ARM | Supervisor.CAN_FLY)) and not info & _STOPPED
        self._translator.status(volts, level, ready=ready, armed=armed, airborne=airborne)
        if info & _STOPPED & ~before:
            seen.warnings.append(f"it is {str((info & _STOPPED).name).lower()}: set it level, and restart it")
        if self._in_charge and info & _STOPPED:
            self._give_way("Killed")
        elif self._in_charge and Supervisor.PLANNING in before & ~info and seen.mode is not Mode.LAND:
            self._give_way("another client's setpoints")
        if armed != seen.armed:
            seen.armed = armed
            self._enter(seen.mode if self._in_charge else Mode.UNKNOWN)
        seen.thrust = (
            thrust / FULL_DUTY * self._values.get("alula.thrustMax", self._full_thrust_n) / self._full_thrust_n
        )
        if adapter:
            self._on_adapter(*adapter)

    def _on_adapter(self, role: int, phase: int, reason: int) -> None:
        seen = self.telemetry
        module = crazyflie_setup.module_report(self._values, role, phase, reason, shadow=self.shadow)
        if module != seen.module:
            self.note("module", asdict(module))
        seen.module, seen.module_s = module, self.clock()
        if module.engaged:
            seen.thrust = math.nan  # the policy's forces overlay that variable
        elif seen.mode is Mode.MODULE:
            self._enter(Mode.HOLD)
            if not module.fault:
                self._leave_to_land("the adapter, which handed back and lands")

    def _leave_to_land(self, why: str) -> None:
        if not self.telemetry.taken_over and self.telemetry.mode is not Mode.LAND:
            self._enter(Mode.LAND)
            self._give_way(why)

    def _enter(self, mode: Mode) -> None:
        """The firmware has no modes, so these are what we last asked of it."""
        seen = self.telemetry
        seen.mode, seen.mode_name = mode, "Idle" if mode is Mode.UNKNOWN else mode.capitalize()
        self.note("mode", {"mode": mode, "name": seen.mode_name, "armed": seen.armed})

    def _until(self, what: str, condition: Callable[[], object], timeout_s: float = _ANSWER_S) -> Steps[None]:
        deadline_s = self.clock() + timeout_s
        while not condition():
            if self.clock() > deadline_s:
                raise RefusedError(f"The Crazyflie did not {what}.")
            yield

    def _set(self, name: str, value: float) -> Steps[None]:
        self._crtp.parameter(name, value)
        self._values[name] = math.nan
        yield from self._until(f"set {name}", lambda: math.isclose(self._values[name], value, rel_tol=1e-6))

    def _command(self, what: str, number: int, send: Callable[[], None], fine: tuple[int, ...] = (0,)) -> Steps[None]:
        self._answers.pop(number, None)
        send()
        yield from self._until(f"answer the order to {what}", lambda: number in self._answers)
        if self._answers[number] not in fine:
            raise RefusedError(f"The Crazyflie refused to {what}, with error {self._answers[number]}.")

    def prepare(self, vehicle: Vehicle | None, where: Where, rate_hz: float) -> Request[None]:
        if where is Where.OFFBOARD:
            raise AlulaError(_ON_BOARD_ONLY)
        self._full_thrust_n = vehicle.propulsion.full_thrust_n if vehicle else self._values.get("alula.thrustMax", 1.0)
        wanted, asked_s = blocks(rate_hz, _ROLE in self._values), self.clock()
        self._crtp.stream(wanted)
        self._translator.restart(wanted["state"][0])
        return self._start(self._until("send its state", lambda: self.telemetry.attitude_s > asked_s + 0.1))

    def setup(self, vehicle: Vehicle, where: Where) -> Request[Setup]:
        return self._start(_at_once(lambda: crazyflie_setup.judge(self._values, self._source)))

    def link_quality(self) -> LinkQuality:
        rates_hz = self._listener.attitudes.rate_hz, self._listener.positions.rate_hz
        round_trip_s = statistics.median(self._round_trips_s.values() or [math.nan])
        return LinkQuality(*rates_hz, self._translator.loss, round_trip_s, radio=False)

    def parameters(self, names: Iterable[str]) -> Request[dict[str, float]]:
        return self._start(_at_once(lambda: {name: self._values[name] for name in names if name in self._values}))

    def set_parameter(self, name: str, value: float) -> Request[None]:
        return self._start(self._set(name, value))

    def arm(self) -> Request[None]:
        return self._give(self._arm())

    def _arm(self) -> Steps[None]:
        if self.telemetry.armed:
            raise RefusedError("The vehicle is armed already. Disarm it first.")
        if _ROLE in self._values:
            yield from self._set(_ROLE, SHADOW if self.shadow else STOCK)
        self._in_charge, self._ground_m, since_s = True, self.telemetry.pos_w[2], self.clock()
        self._enter(Mode.HOLD)
        if Supervisor.ARMS_ITSELF not in self._info:
            self._crtp.cf.supervisor.send_arming_request(True)
        yield from self._until("arm", lambda: self.telemetry.armed and Supervisor.CAN_FLY in self._info, 5.0)
        yield from self._until("take its lease", lambda: LEASE not in self._values or self._renewed_s >= since_s)

    def disarm(self) -> Request[None]:
        return self._give(self._disarm())

    def _disarm(self) -> Steps[None]:
        if self.telemetry.airborne:
            raise RefusedError("The vehicle is in the air, so Alula does not disarm it.")
        self._in_charge = False
        if Supervisor.ARMS_ITSELF not in self._info:
            self._crtp.cf.supervisor.send_arming_request(False)
        if _ROLE in self._values:
            yield from self._set(_ROLE, STOCK)
        yield from self._until("disarm", lambda: not self.telemetry.armed)

    def take_off(self, height_m: float) -> Request[None]:
        return self._give(self._take_off(height_m))

    def _take_off(self, height_m: float) -> Steps[None]:
        seen, commander = self.telemetry, self._commander
        if not (self._in_charge and seen.armed and not seen.airborne and 0 < height_m < math.inf):
            raise RefusedError("A take-off needs a vehicle that is armed and on the ground, and a height above 0.")
        w, x, y, z = seen.quat_wxyz
        self._heading_rad = math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z))
        self._launched_s, seen.airborne = self.clock(), True
        self._enter(Mode.TAKEOFF)
        climb = partial(commander.takeoff, self._ground_m + height_m, max(height_m / _CLIMB_M_S, 2.0), yaw=None)
        yield from self._command("take off", commander.COMMAND_TAKEOFF_2, climb)

    def _require_flying(self) -> None:
        """A `go_to` would start a vehicle that stands, or end a landing."""
        if not (self._in_charge and self.telemetry.airborne and self.telemetry.mode is not Mode.LAND):
            raise RefusedError("The Crazyflie is not flying under Alula's orders.")

    def _hand_back(self, mode: Mode) -> Steps[None]:
        self._require_flying()
        self._enter(mode)
        if self._values.get(_ROLE, STOCK) not in (STOCK, SHADOW):
            yield from self._set(_ROLE, STOCK)

    def guide(self) -> Request[None]:
        return self._give(self._hand_back(Mode.GUIDED))

    def hold(self) -> Request[None]:
        return self._give(self._hand_back(Mode.HOLD))

    def engage(self) -> Request[None]:
        return self._give(self._engage())

    def _engage(self) -> Steps[None]:
        seen = self.telemetry
        self._require_flying()
        if not seen.module or seen.module.obstacle:
            raise RefusedError("The module on board cannot fly. Run preflight.")
        # Its fence is a box round the place where it takes over, so it gets the least one that holds ours.
        x, y, z = (max(high - at, at - low) for low, high, at in zip(*self._fence_w, seen.pos_w, strict=True))
        yield from self._set("alula.fenceSide", max(x, y) if x > 0 else 0.0)
        yield from self._set("alula.fenceHeight", z if z > 0 else 0.0)
        since_s = self.clock()
        yield from self._set(_ROLE, ENGAGED)  # once only, as each write is a new request
        yield from self._until("engage", lambda: seen.module and seen.module.engaged and seen.module_s > since_s)
        self._enter(Mode.MODULE)

    def land(self) -> Request[None]:
        return self._give(self._land())

    def _land(self) -> Steps[None]:
        """The adapter hands back by itself."""
        seen, commander = self.telemetry, self._commander
        if not (self._in_charge and seen.airborne):
            raise RefusedError("The Crazyflie is not flying under Alula's orders.")
        self._enter(Mode.LAND)
        duration_s = 2.0 + max(seen.pos_w[2] - self._ground_m, 0.0) / _CLIMB_M_S
        descend = partial(commander.land, self._ground_m, duration_s, yaw=None)
        yield from self._command("land", commander.COMMAND_LAND_2, descend, fine=(0, 1))  # 1: it is landing already

    def set_fence(self, low_w: Point, high_w: Point) -> Request[None]:
        self._fence_w = low_w, high_w
        return self._start(_at_once(lambda: None))

    def send_goal(
        self, pos_w: Sequence[float], heading_rad: float = math.nan, motion_w: Sequence[float] = AT_REST
    ) -> None:
        if not all(map(math.isfinite, (*pos_w, *motion_w))):
            raise RefusedError("A setpoint was not finite, so it was not sent.")
        if self.telemetry.taken_over or self.telemetry.mode not in (Mode.GUIDED, Mode.MODULE):
            return
        self._heading_rad = heading_rad if math.isfinite(heading_rad) else self._heading_rad
        x, y, z = (at + _AHEAD_S * speed for at, speed in zip(pos_w, motion_w[:3], strict=True))
        if (goal := (x, y, z, self._heading_rad)) != self._goal:  # a repeat would keep it from ever arriving
            self._goal = goal
            self._commander.go_to(*goal, _AHEAD_S, linear=True)

    def send_rates(self, thrust: float, omega_b: Sequence[float]) -> None:
        raise RefusedError(_ON_BOARD_ONLY)

    def spin_motor(self, motor: int, seconds: float) -> Request[None]:
        return self._give(self._spin_motor(motor, seconds))

    def _spin_motor(self, motor: int, seconds: float) -> Steps[None]:
        if self.telemetry.armed:
            raise RefusedError("The vehicle is armed. Disarm it first.")
        for each in range(4):
            yield from self._set(f"motorPowerSet.m{each + 1}", _TEST_DUTY * (each == motor))
        self._spinning, end_s = True, self.clock() + seconds
        yield from self._set("motorPowerSet.enable", 1)
        while self.clock() < end_s:
            yield
        yield from self._set("motorPowerSet.enable", 0)
        self._spinning = False
        # The firmware takes a motor that has turned for a flight, for 2 s.
        yield from self._until("come to rest", lambda: not self.telemetry.armed, 5.0)

    def note(self, kind: str, values: dict[str, Any]) -> None:
        if self._recorder:
            self._recorder.note(kind, values)

    def trace(self, name: str, values: Sequence[float]) -> None:
        if self._recorder:
            self._recorder.trace(name, values)

    def close(self) -> None:
        try:
            if self._spinning:  # the firmware has no time-out for that
                self._requests.clear()
                self.wait(self.set_parameter("motorPowerSet.enable", 0))
        finally:
            self._crtp.close()
            if self._recorder:
                self._recorder.close()
