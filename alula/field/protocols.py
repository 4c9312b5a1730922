"""MAVLink's protocols for commands, parameters and missions, as exchanges that yield wherever they have to wait."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from pymavlink.dialects.v20 import common as mavlink

from alula.field.autopilot import RefusedError, Steps
from alula.field.items import GLOBAL_FRAMES, MISSION, Item
from alula.field.wire import Wire
from alula.firmware_bridge.channel import Message
from alula.logs.mavlink_frames import OURSELVES, V1

_TRIES = 12  # if a fifth of the packets are lost each way, one exchange in 200,000 then fails
_LEAST_PATIENCE_S, _USUAL_PATIENCE_S = 0.25, 0.5
_IN_PROGRESS_S = 10.0
_BATCH = 16  # ArduPilot queues 20 requests for parameters
_BYTEWISE = dict(enumerate("BbHhIi", start=1))  # by MAV_PARAM_TYPE
_RAW_PARAM_SET = struct.Struct("<4sBB16sB")  # passing an integer's bits through a Python float can change them
_RESULTS = {1: "not now", 2: "denied", 3: "not supported", 4: "failed", 6: "cancelled"}


class UnansweredError(RefusedError):
    """Every try met silence."""


def _scale(frame: int) -> float:
    return 1e7 if frame in GLOBAL_FRAMES else 1.0 if frame == mavlink.MAV_FRAME_MISSION else 1e4


def _is_for_us(message: Message) -> bool:
    return bool(message.target_system in (0, OURSELVES[0]) and message.target_component in (0, OURSELVES[1]))


class Protocols:
    def __init__(self, wire: Wire, *, bytewise: bool) -> None:
        """PX4 puts an integer's bytes where a parameter's float goes, and ArduPilot converts it."""
        self._wire, self._mav, self._target, self._bytewise = wire, wire.mav, wire.target, bytewise
        self.values: dict[str, float] = {}  # every parameter heard of, whoever asked for it or changed it
        self._types: dict[str, int] = {}
        self._listeners: list[tuple[tuple[str, ...], list[Message]]] = []
        self._busy: set[int | str] = set()

    def hear(self, message: Message) -> None:
        if (kind := message.get_type()) == "PARAM_VALUE":
            self.values[message.param_id], self._types[message.param_id] = self._value(message), message.param_type
            if not math.isfinite(self.values[message.param_id]):  # as good as absent
                del self.values[message.param_id]
        for kinds, heard in self._listeners:
            if kind in kinds:
                heard.append(message)

    @contextmanager
    def listening(self, *kinds: str) -> Iterator[list[Message]]:
        heard: list[Message] = []
        self._listeners.append((kinds, heard))
        try:
            yield heard
        finally:
            self._listeners = [listener for listener in self._listeners if listener[1] is not heard]

    def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> Steps[bool]:
        """By default, for as long as an answer may take on this link."""
        if timeout_s is None:
            round_trip_s = self._wire.round_trip_s
            timeout_s = _USUAL_PATIENCE_S if math.isnan(round_trip_s) else _LEAST_PATIENCE_S + 2 * round_trip_s
        deadline_s = self._wire.clock() + timeout_s
        while not condition():
            if self._wire.clock() >= deadline_s:
                return False
            yield
        return True

    def _alone(self, key: int | str, steps: Steps[None]) -> Steps[None]:
        """An answer names only its command, so one of each may be under way."""
        while key in self._busy:
            yield
        self._busy.add(key)
        try:
            yield from steps
        finally:
            self._busy.remove(key)

    def _silence(self, what: str) -> UnansweredError:
        keyless = self._wire.peer_signs and not self._wire.signs
        hint = "It signs its messages: give --key-file." if keyless else "Check the link, in both directions."
        return UnansweredError(f"The autopilot did not answer when asked to {what}. {hint}")

    def _ask(self, what: str, send: Callable[[], None], answered: Callable[[], object]) -> Steps[None]:
        for _ in range(_TRIES):
            send()
            if (yield from self.until(answered)):
                return
        raise self._silence(what)

    def send_command(self, number: int, *params: float, attempt: int = 0) -> None:
        self._mav.command_long_send(*self._target, number, attempt, *params, *[0.0] * (7 - len(params)))

    def fetch_heartbeat(self) -> Steps[None]:
        """PX4 will not send them faster than one a second, but answers a request."""
        with self.listening("HEARTBEAT") as heard:
            yield from self._ask("tell its mode", self.request_heartbeat, lambda: heard)

    def request_heartbeat(self) -> None:
        self.send_command(mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_HEARTBEAT)

    def command(
        self,
        what: str,
        number: int,
        *params: float,
        shown: Callable[[], object] | None = None,
        guarded: bool = False,
        within_s: float = 3.0,
    ) -> Steps[None]:
        """Accepted is not done, so `shown` looks for the effect in the telemetry.

        A guarded command waits for a fresh heartbeat before each try, which lets a pilot's change of mode withdraw it.
        """
        return self._alone(number, self._command(what, number, params, shown, guarded, within_s))

    def _command(
        self,
        what: str,
        number: int,
        params: Sequence[float],
        shown: Callable[[], object] | None,
        guarded: bool,
        within_s: float,
    ) -> Steps[None]:
        done, result = shown or (lambda: False), None
        for attempt in range(_TRIES):
            if guarded:
                yield from self.fetch_heartbeat()
            if done():
                return
            with self.listening("COMMAND_ACK") as heard:

                def results() -> list[int]:
                    return [ack.result for ack in heard if ack.command == number and _is_for_us(ack)]

                self.send_command(number, *params, attempt=attempt)
                yield from self.until(lambda: done() or results())
                while results()[-1:] == [mavlink.MAV_RESULT_IN_PROGRESS]:
                    heard.clear()
                    if not (yield from self.until(lambda: done() or results(), _IN_PROGRESS_S)):
                        raise RefusedError(f"The autopilot began to {what}, and never finished.")
                result = results()[-1] if results() else result
            if result == mavlink.MAV_RESULT_TEMPORARILY_REJECTED:
                yield from self.until(done)
            elif result is not None:
                break
        if result == mavlink.MAV_RESULT_ACCEPTED:
            if guarded:
                self.request_heartbeat()
            if shown and not (yield from self.until(shown, within_s)):
                raise RefusedError(f"The autopilot agreed to {what}, but has not done so.")
        # A repeat is refused if an earlier try worked. And a refusal's reason comes just after it.
        elif not (yield from self.until(done, within_s if shown and attempt else None)):
            if result is None:
                raise self._silence(what)
            raise RefusedError(f"The autopilot refused to {what}: {_RESULTS.get(result, f'result {result}')}.")

    def _value(self, message: Message) -> float:
        if not (self._bytewise and message.param_type in _BYTEWISE):
            return float(message.param_value)
        frame = message.get_msgbuf()
        return float(struct.unpack_from(f"<{_BYTEWISE[message.param_type]}", frame, 6 if frame[0] == V1 else 10)[0])

    def _request_parameter(self, name: str = "", index: int = -1) -> None:
        self._mav.param_request_read_send(*self._target, name.encode(), index)

    def parameters(self, names: Iterable[str]) -> Steps[dict[str, float]]:
        """An unknown name gets no answer. So each batch ends with a request for the first parameter, whose answer
        shows that the rest have been dealt with, and a name is absent only after silence in many answered batches.
        """
        wanted = list(dict.fromkeys(names))
        missed = dict.fromkeys(wanted, 0)
        with self.listening("PARAM_VALUE") as heard:
            while batch := [name for name, count in missed.items() if count < _TRIES][:_BATCH]:
                heard.clear()
                for name in batch:
                    self._request_parameter(name)
                    missed[name] += 1
                yield from self._ask(
                    "read parameters",
                    lambda: self._request_parameter(index=0),
                    lambda: any(m.param_index == 0 for m in heard) or {m.param_id for m in heard}.issuperset(batch),
                )
                for message in heard:
                    missed.pop(message.param_id, None)
        return {name: self.values[name] for name in wanted if name not in missed and name in self.values}

    def all_parameters(self) -> Steps[dict[str, float]]:
        with self.listening("PARAM_VALUE") as heard:
            yield from self._ask(
                "list parameters", lambda: self._mav.param_request_list_send(*self._target), lambda: heard
            )
            count, seen, fruitless = heard[0].param_count, dict[int, str](), 0
            while fruitless < _TRIES:
                before = len(seen)
                seen |= {m.param_index: m.param_id for m in heard if m.param_index < count}  # not PX4's hash
                heard.clear()
                if len(seen) == count:
                    return {name: self.values[name] for name in seen.values() if name in self.values}
                if len(seen) > before:
                    fruitless = 0
                else:
                    fruitless += 1
                    for index in [index for index in range(count) if index not in seen][:_BATCH]:
                        self._request_parameter(index=index)
                yield from self.until(lambda: heard)
        raise self._silence(f"list parameters, after {len(seen)} of {count}")

    def set_parameter(self, name: str, value: float) -> Steps[None]:
        if name not in (yield from self.parameters([name])):
            raise RefusedError(f"The autopilot has no parameter {name}.")
        kind = self._types[name]
        layout = f"<{_BYTEWISE.get(kind, 'f')}"
        try:
            packed = struct.pack(layout, int(value) if kind in _BYTEWISE and float(value).is_integer() else value)
        except (struct.error, OverflowError):
            raise RefusedError(f"{name} cannot hold {value}.") from None
        (wanted,) = struct.unpack(layout, packed)
        message = self._mav.param_set_encode(*self._target, name.encode(), 0.0, kind)
        message.unpacker = _RAW_PARAM_SET
        message.param_value = packed.ljust(4, b"\0") if self._bytewise else struct.pack("<f", wanted)
        for _ in range(_TRIES):
            self._mav.send(message)
            if (yield from self.until(lambda: self.values.get(name) == wanted)):
                return
            self._request_parameter(name)
        raise RefusedError(
            f"The autopilot keeps {name} at {self.values.get(name, math.nan):g}, and did not take {value:g}."
        )

    def upload(self, items: Sequence[Item], kind: int = MISSION) -> Steps[None]:
        return self._alone("mission", self._upload(items, kind))

    def _upload(self, items: Sequence[Item], kind: int) -> Steps[None]:
        message, unsent = self._mav.mission_count_encode(*self._target, len(items), kind), set(range(len(items)))
        repeats = 0
        with self.listening("MISSION_REQUEST_INT", "MISSION_REQUEST", "MISSION_ACK") as heard:
            while repeats < _TRIES:
                repeats += 1
                self._mav.send(message)
                while (yield from self.until(lambda: heard)):
                    answer = heard.pop(0)
                    if answer.mission_type != kind or not _is_for_us(answer):
                        continue
                    if answer.get_type() != "MISSION_ACK" and answer.seq < len(items):
                        repeats *= answer.seq not in unsent
                        unsent.discard(answer.seq)
                        message = self._item_message(answer.seq, items[answer.seq], kind)
                        break
                    result = getattr(answer, "type", mavlink.MAV_MISSION_INVALID_SEQUENCE)
                    if result == mavlink.MAV_MISSION_ACCEPTED and not unsent:
                        return
                    # ArduPilot answers a repeated item with an error, and carries on.
                    if result not in (mavlink.MAV_MISSION_ACCEPTED, mavlink.MAV_MISSION_INVALID_SEQUENCE):
                        raise RefusedError(f"The autopilot refused the upload: {_mission_result(result)}.")
        raise self._silence("take a mission")

    def _item_message(self, seq: int, item: Item, kind: int) -> Message:
        x, y = (round(value * _scale(item.frame)) if math.isfinite(value) else 2**31 - 1 for value in (item.x, item.y))
        fields = seq, item.frame, item.command, seq == 0, True, *item.params, x, y, item.z, kind
        return self._mav.mission_item_int_encode(*self._target, *fields)

    def download(self, kind: int = MISSION) -> Steps[list[Item]]:
        items: list[Item] = []
        yield from self._alone("mission", self._download(items, kind))
        return items

    def _download(self, items: list[Item], kind: int) -> Steps[None]:
        def fetch(request: Message, name: str, seq: int | None = None) -> Steps[Message]:
            with self.listening(name, "MISSION_ACK") as heard:

                def answers() -> list[Message]:
                    ours = [m for m in heard if m.mission_type == kind and _is_for_us(m)]
                    return [m for m in ours if (getattr(m, "seq", None) == seq if m.get_type() == name else m.type)]

                yield from self._ask("send its mission or fence", lambda: self._mav.send(request), answers)
                if (answer := answers()[0]).get_type() != name:
                    raise RefusedError(f"The autopilot refused the download: {_mission_result(answer.type)}.")
                return answer

        count = (yield from fetch(self._mav.mission_request_list_encode(*self._target, kind), "MISSION_COUNT")).count
        for seq in range(count):
            m = yield from fetch(
                self._mav.mission_request_int_encode(*self._target, seq, kind), "MISSION_ITEM_INT", seq
            )
            params = m.param1, m.param2, m.param3, m.param4
            items.append(Item(m.command, m.frame, params, m.x / _scale(m.frame), m.y / _scale(m.frame), m.z))
        self._mav.mission_ack_send(*self._target, mavlink.MAV_MISSION_ACCEPTED, kind)


def _mission_result(result: int) -> str:
    known = mavlink.enums["MAV_MISSION_RESULT"].get(result)
    return known.name.removeprefix("MAV_MISSION_").replace("_", " ").lower() if known else f"result {result}"
