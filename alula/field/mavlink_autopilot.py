"""What PX4 and ArduPilot have in common: telemetry, orders, and giving way to the pilot."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from pymavlink.dialects.v20 import common as mavlink

from alula.field.autopilot import Autopilot, LinkQuality, Mode, RefusedError, Request, Steps, T, Where
from alula.field.fence import Zone
from alula.field.items import FENCE, MISSION, Item, item_zones
from alula.field.mavlink_telemetry import Listener
from alula.field.protocols import Protocols, UnansweredError
from alula.field.thrust import ThrustScale
from alula.field.wire import Wire
from alula.firmware_bridge.channel import Message
from alula.firmware_bridge.frames import AT_REST, flip_vector
from alula.firmware_bridge.px4_client import goal_message
from alula.vehicle import Vehicle

_HEARTBEAT_S, _SILENCE_S = 0.2, 1.0
_RATES_AND_THRUST = 128


class MavlinkAutopilot(Autopilot):
    bytewise: ClassVar[bool]
    numbers: ClassVar[dict[Mode, int]]  # custom_mode, of those that we ask for
    arming_mode: ClassVar[Mode]

    def __init__(self, wire: Wire, heartbeat: Message) -> None:
        super().__init__(wire.clock)
        self._wire, self._protocols = wire, Protocols(wire, bytewise=self.bytewise)
        self._listener = Listener(self.telemetry, self.clock, self.note)
        self._vehicle: Vehicle | None = None
        self._scale: ThrustScale | None = None
        self._is_new = self._logged_outputs = False
        self._number = heartbeat.custom_mode
        self._asked: list[int] = []  # modes, oldest first, that have not shown yet
        self._in_charge = self._may_disarm = False
        self._sent_heartbeat_s = self._mode_s = self._noted_link_s = -math.inf
        self._on_heartbeat(heartbeat)
        self.telemetry.heard_s = wire.heard_s

    @abstractmethod
    def _describe(self, number: int) -> tuple[Mode, str]: ...

    @abstractmethod
    def _mode_params(self, number: int) -> tuple[int, int]: ...

    @abstractmethod
    def _read_scale(self, vehicle: Vehicle) -> Steps[ThrustScale | None]:
        """None if the parameters make no sense."""

    @abstractmethod
    def _streams(self, where: Where, rate_hz: float) -> dict[str, float]:
        """The stack's own, besides the common ones."""

    @abstractmethod
    def _log_outputs(self) -> Steps[None]:
        """Read the parameters that tell a log's reader what the motors' outputs mean."""

    @staticmethod
    def _is_fast(rate_hz: float) -> bool:
        """A link that is asked for the state this often is taken to carry the IMU and the motors too."""
        return rate_hz > 25

    def _follows_by_itself(self, number: int) -> bool:
        return False

    def _boost(self) -> float:
        """What the autopilot multiplies our thrust by."""
        return 1.0

    def poll(self, timeout_s: float) -> None:
        wire, telemetry, now_s = self._wire, self.telemetry, self.clock()
        # If we cannot hear it we fall silent too, so that its own failsafe acts.
        is_deaf = telemetry.armed and now_s - wire.heard_s > _SILENCE_S
        if not is_deaf and now_s - self._sent_heartbeat_s >= _HEARTBEAT_S:
            self._sent_heartbeat_s = now_s
            send_heartbeat(wire)
        if (telemetry.armed or self._in_charge) and now_s - self._mode_s >= (0.25 if wire.radio else 0.1):
            self._mode_s = now_s
            self._protocols.request_heartbeat()
        wire.ping_when_due()
        for message in wire.read(0.0 if self._is_new else timeout_s):
            self._hear(message)
        telemetry.heard_s, self._is_new = wire.heard_s, False
        self._advance()
        if wire.recorder and now_s - self._noted_link_s >= 1.0:
            self._noted_link_s = now_s
            self.note("link", asdict(self.link_quality()))
            if wire.recorder.failure and wire.recorder.failure not in telemetry.warnings:
                telemetry.warnings.append(wire.recorder.failure)

    def _hear(self, message: Message) -> None:
        if (kind := message.get_type()) == "HEARTBEAT":
            self._on_heartbeat(message)
        elif kind == "ATTITUDE_TARGET":
            thrust = message.thrust * self._boost()
            self.telemetry.thrust = (
                self._scale.fraction(thrust) if self._scale else math.nan if self._vehicle else thrust
            )
        self._listener.hear(message)
        self._protocols.hear(message)

    def _on_heartbeat(self, heartbeat: Message) -> None:
        telemetry, number = self.telemetry, heartbeat.custom_mode
        armed, (mode, name) = bool(heartbeat.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED), self._describe(number)
        watching = self._in_charge or armed or telemetry.armed
        if watching and heartbeat.system_status == mavlink.MAV_STATE_FLIGHT_TERMINATION:
            self._give_way("Killed")
        elif telemetry.armed and not armed:
            if (self._in_charge or telemetry.airborne) and not self._may_disarm:
                self._give_way("Disarmed")
            self._in_charge = False
        elif number in self._asked:
            del self._asked[: self._asked.index(number) + 1]
        elif watching and number != self._number and not self._follows_by_itself(number):
            self._give_way(name)
        if (armed, name) != (telemetry.armed, telemetry.mode_name):
            self.note("mode", {"mode": mode, "name": name, "armed": armed})
        self._number, self._mode_s = number, self.clock()
        telemetry.armed, telemetry.mode, telemetry.mode_name = armed, mode, name
        telemetry.airborne &= armed
        telemetry.simulated |= bool(heartbeat.base_mode & mavlink.MAV_MODE_FLAG_HIL_ENABLED)

    def _start(self, steps: Steps[T]) -> Request[T]:
        self._is_new = True
        return super()._start(self._with_reasons(steps))

    def _with_reasons(self, steps: Steps[T]) -> Steps[T]:
        with self._protocols.listening("STATUSTEXT") as heard:
            try:
                return (yield from steps)
            except RefusedError as error:
                said = [f'It says: "{text}".' for text in dict.fromkeys(map(Listener.warning, heard)) if text]
                raise type(error)(" ".join([str(error), *said[-3:]])) from None

    def _enter(
        self, what: str, number: int, command: int, *params: float, also: Callable[[], bool] = bool
    ) -> Steps[None]:
        """Send a command that leads to this mode. A try whose answer was lost may still arrive, so it stays asked."""
        self._asked.append(number)
        self._may_disarm = number == self.numbers[Mode.LAND]
        try:
            yield from self._protocols.command(
                what, command, *params, shown=lambda: self._number == number or also(), guarded=True
            )
        except RefusedError as error:
            if not isinstance(error, UnansweredError) and number in self._asked:
                self._asked.remove(number)
            raise

    def _set_mode(self, number: int) -> Steps[None]:
        what, params = f"change to {self._describe(number)[1]}", self._mode_params(number)
        yield from self._enter(
            what, number, mavlink.MAV_CMD_DO_SET_MODE, mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, *params
        )

    def prepare(self, vehicle: Vehicle | None, where: Where, rate_hz: float) -> Request[None]:
        return self._start(self._prepare(vehicle, where, rate_hz))

    def _prepare(self, vehicle: Vehicle | None, where: Where, rate_hz: float) -> Steps[None]:
        fast = self._is_fast(rate_hz)
        streams = dict.fromkeys(("ATTITUDE_QUATERNION", "LOCAL_POSITION_NED"), rate_hz)
        streams |= dict.fromkeys(("ATTITUDE_TARGET", "RC_CHANNELS", "EXTENDED_SYS_STATE"), 20 if fast else 5)
        streams |= dict.fromkeys(("SYS_STATUS", "GLOBAL_POSITION_INT", "GPS_RAW_INT"), 10 if fast else 2)
        streams |= {"SERVO_OUTPUT_RAW": rate_hz if fast else 2, "HOME_POSITION": 0.5} | self._streams(where, rate_hz)
        for name, each_hz in streams.items():
            params = getattr(mavlink, f"MAVLINK_MSG_ID_{name}"), 1e6 / each_hz
            try:
                yield from self._protocols.command(f"stream {name}", mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, *params)
            except UnansweredError:
                raise
            except RefusedError:  # preflight tells whether that matters
                self.note("warning", {"text": f"The autopilot does not stream {name}."})
        if self._wire.recorder and not self._logged_outputs:
            yield from self._log_outputs()
            self._logged_outputs = True
        self._listener.restart_rates()
        self._vehicle, self._scale = vehicle, (yield from self._read_scale(vehicle)) if vehicle else None

    def link_quality(self) -> LinkQuality:
        rates_hz = self._listener.attitudes.rate_hz, self._listener.positions.rate_hz
        return LinkQuality(*rates_hz, self._wire.loss, self._wire.round_trip_s, self._wire.radio)

    def parameters(self, names: Iterable[str]) -> Request[dict[str, float]]:
        return self._start(self._protocols.parameters(names))

    def all_parameters(self) -> Request[dict[str, float]]:
        """This also puts them in the log."""
        return self._start(self._protocols.all_parameters())

    def set_parameter(self, name: str, value: float) -> Request[None]:
        return self._start(self._protocols.set_parameter(name, value))

    def upload(self, items: Sequence[Item], kind: int = MISSION) -> Request[None]:
        return self._start(self._protocols.upload(items, kind))

    def download(self, kind: int = MISSION) -> Request[list[Item]]:
        return self._start(self._protocols.download(kind))

    def _read_zones(self) -> Steps[tuple[Zone, ...]]:
        return item_zones((yield from self._protocols.download(FENCE)))

    def arm(self) -> Request[None]:
        return self._give(self._arm())

    def _arm(self) -> Steps[None]:
        if self.telemetry.armed:
            raise RefusedError("The vehicle is armed already. Disarm it first.")
        yield from self._set_mode(self.numbers[self.arming_mode])
        self._in_charge = True
        try:
            yield from self._protocols.command(
                "arm", mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1, shown=lambda: self.telemetry.armed, guarded=True
            )
        except RefusedError:
            self._in_charge = False
            raise

    def disarm(self) -> Request[None]:
        return self._give(self._disarm())

    def _disarm(self) -> Steps[None]:
        if self.telemetry.airborne:
            raise RefusedError("The vehicle is in the air, so Alula does not disarm it.")
        self._may_disarm = True
        yield from self._protocols.command(
            "disarm", mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 0, shown=lambda: not self.telemetry.armed, guarded=True
        )

    def _require_standing(self, height_m: float) -> None:
        if not (self.telemetry.armed and not self.telemetry.airborne and 0 < height_m < math.inf):
            raise RefusedError("A take-off needs a vehicle that is armed and on the ground, and a height above 0.")

    def guide(self) -> Request[None]:
        return self._give(self._set_mode(self.numbers[Mode.GUIDED]))

    def hold(self) -> Request[None]:
        return self._give(self._set_mode(self.numbers[Mode.HOLD]))

    def land(self) -> Request[None]:
        return self._give(self._set_mode(self.numbers[Mode.LAND]))

    def _stream(self, message: Message, *numbers: float) -> None:
        if not all(map(math.isfinite, numbers)):
            raise RefusedError("A setpoint was not finite, so it was not sent.")
        if not self.telemetry.taken_over:
            self._wire.mav.send(message)

    def send_goal(
        self, pos_w: Sequence[float], heading_rad: float = math.nan, motion_w: Sequence[float] = AT_REST
    ) -> None:
        self._stream(goal_message(self._wire.target, pos_w, heading_rad, motion_w), *pos_w, *motion_w)

    def send_rates(self, thrust: float, omega_b: Sequence[float]) -> None:
        if self._vehicle and not self._scale:
            raise RefusedError("The autopilot's thrust parameters make no sense, so no thrust is sent. Run preflight.")
        if self.telemetry.airborne:  # on the ground, any thrust starts ArduPilot's take-off
            command = min(max((self._scale.command(thrust) if self._scale else thrust) / self._boost(), 0.0), 1.0)
            fields = 0, *self._wire.target, _RATES_AND_THRUST, (1.0, 0.0, 0.0, 0.0), *flip_vector(omega_b), command
            self._stream(self._wire.mav.set_attitude_target_encode(*fields), thrust, *omega_b)

    def _test_motor(self, command: int, *params: float) -> Steps[None]:
        for _ in range(10):  # ArduPilot calls itself armed until the test before has ended
            yield from self._protocols.fetch_heartbeat()
            if not self.telemetry.armed:
                return (yield from self._protocols.command("spin a motor", command, *params))
            yield from self._protocols.until(bool)
        raise RefusedError("The vehicle is armed. Disarm it first.")

    def note(self, kind: str, values: dict[str, Any]) -> None:
        if self._wire.recorder:
            self._wire.recorder.note(kind, values)

    def trace(self, name: str, values: Sequence[float]) -> None:
        if self._wire.recorder:
            self._wire.recorder.trace(name, values)

    def close(self) -> None:
        self._wire.close()


def send_heartbeat(wire: Wire) -> None:
    wire.mav.heartbeat_send(mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, mavlink.MAV_STATE_ACTIVE)
