"""MAVLink to and from one system: finds the frames, checks them, logs them, and measures the link."""

import math
import re
import statistics
from collections import deque

from pymavlink.dialects.v20 import common as mavlink

from alula.field.autopilot import Clock
from alula.field.recorder import Recorder
from alula.field.signing import Signer
from alula.firmware_bridge.channel import Message
from alula.firmware_bridge.links import Link
from alula.logs.mavlink_frames import OURSELVES, V1, V2, Frame, frame_at

_MARKER = re.compile(b"[%c%c]" % (V1, V2))
# An autopilot streams much else, which is logged but would cost the control loop too much to decode.
_DECODED = frozenset(
    getattr(mavlink, f"MAVLINK_MSG_ID_{name}")
    for group in (
        "HEARTBEAT SYS_STATUS EXTENDED_SYS_STATE STATUSTEXT TIMESYNC RC_CHANNELS DEBUG_FLOAT_ARRAY ATTITUDE_TARGET",
        "ATTITUDE_QUATERNION LOCAL_POSITION_NED ODOMETRY GLOBAL_POSITION_INT GPS_RAW_INT HOME_POSITION",
        "COMMAND_ACK PARAM_VALUE MISSION_COUNT MISSION_REQUEST MISSION_REQUEST_INT MISSION_ITEM_INT MISSION_ACK",
    )
    for name in group.split()
)
_MOST_READS = 500  # in one call, so that a flood cannot hold up the setpoints
_WINDOW_S = 3.0
_PING_S = 0.2
_FASTEST_RADIO_BAUD = 115_200
_OVERTAKEN, _OVERTAKEN_WITHIN_S = 16, 0.1  # how far behind a packet may be, and still be late and not after a gap


class Recent:
    """The values of the last few seconds. They expire a few at a time, so that no call is slow."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._since_s, self._times_s = clock, clock(), deque[float]()
        self._values: deque[float] = deque()

    def add(self, value: float = 0.0) -> None:
        self.values().append(value)
        self._times_s.append(self._clock())

    def values(self) -> deque[float]:
        oldest_s = self._clock() - _WINDOW_S
        while self._times_s and self._times_s[0] < oldest_s:
            self._times_s.popleft()
            self._values.popleft()
        return self._values

    @property
    def rate_hz(self) -> float:
        return len(self.values()) / min(max(self._clock() - self._since_s, 1e-3), _WINDOW_S)


class Wire:
    """`mav.NAME_send(...)` sends. `read` gives the autopilot's messages, and nobody else's."""

    def __init__(self, link: Link, clock: Clock, system_id: int, signer: Signer | None) -> None:
        self.link, self.clock, self._signer = link, clock, signer
        self.recorder: Recorder | None = None
        self.target = (system_id, mavlink.MAV_COMP_ID_AUTOPILOT1)
        self.mav = mavlink.MAVLink(self, *OURSELVES)
        self.heard_s = -math.inf
        self.radio = link.baud is not None and link.baud <= _FASTEST_RADIO_BAUD
        self.strangers: set[int] = set()  # the ids of other autopilots
        self.signs, self.peer_signs, self.wrongly_signed = signer is not None, False, False
        self._unread = b""
        self._sequence: int | None = None
        self._gaps, self._round_trips_s = Recent(clock), Recent(clock)
        self._pings_s: deque[float] = deque([-math.inf], maxlen=20)

    def write(self, frame: bytes) -> None:
        if self._signer:
            found = frame_at(frame, 0)
            assert found
            marked = frame[:2] + b"\x01" + frame[3:-2]
            checksum = mavlink.x25crc(marked[1:] + bytes([mavlink.mavlink_map[found.number].crc_extra])).crc
            frame = self._signer.signed(marked + checksum.to_bytes(2, "little"))
        self.link.write(frame)
        if self.recorder:
            self.recorder.write(frame)

    def read(self, timeout_s: float) -> list[Message]:
        """All that has arrived, so that a backlog is never taken for news."""
        messages: list[Message] = []
        for _ in range(_MOST_READS):
            if not (data := self.link.read(timeout_s)):
                break
            messages += self._parse(self._unread + data)
            timeout_s = 0.0
        return messages

    def _parse(self, data: bytes) -> list[Message]:
        """After damage the search goes on from the next byte, so a false start costs no sound frame."""
        messages, at = [], 0
        self._unread = b""
        while marker := _MARKER.search(data, at):
            at = marker.start() + 1
            if not (frame := frame_at(data, marker.start())):
                continue
            if frame.end > len(data):
                self._unread = data[frame.start :]
                break
            kind = mavlink.mavlink_map.get(frame.number)
            if kind:
                sound = frame.is_sound(data, kind)
            else:  # of another dialect, whose checksums we lack
                sound = frame.sender == self.target and (frame.end == len(data) or data[frame.end] in (V1, V2))
            if sound:
                at, packet = frame.end, data[frame.start : frame.end]
                if self._admits(frame, packet) and frame.number in _DECODED:
                    messages.append(self._decoded(packet))
        return messages

    def _admits(self, frame: Frame, packet: bytes) -> bool:
        if frame.number == mavlink.MAVLINK_MSG_ID_SETUP_SIGNING:  # it holds a key
            return False
        if frame.number == mavlink.MAVLINK_MSG_ID_RADIO_STATUS:  # a radio has an id of its own, and no key
            self.radio = True
        elif frame.sender != self.target:
            if frame.number == mavlink.MAVLINK_MSG_ID_HEARTBEAT and frame.sender[1] == self.target[1]:
                self.strangers.add(frame.sender[0])
            return False
        elif self._signer and not (frame.is_signed and self._signer.accepts(packet, frame.sender)):
            self.wrongly_signed = True
            return False
        if self.recorder:
            self.recorder.write(packet)
        return (
            frame.sender == self.target and frame.number != mavlink.MAVLINK_MSG_ID_RADIO_STATUS and self._is_new(frame)
        )

    def _is_new(self, frame: Frame) -> bool:
        ahead = 1 if self._sequence is None else (frame.sequence - self._sequence) % 256
        if ahead >= 256 - _OVERTAKEN and self.clock() - self.heard_s < _OVERTAKEN_WITHIN_S:
            return False
        self._gaps.add(max(ahead - 1, 0))
        self._sequence, self.heard_s, self.peer_signs = frame.sequence, self.clock(), frame.is_signed
        self.link.trust_sender()
        return True

    def _decoded(self, packet: bytes) -> Message:
        message = self.mav.decode(bytearray(packet))
        if message.get_type() == "TIMESYNC" and message.tc1:
            for sent_s in self._pings_s:
                if math.isfinite(sent_s) and message.ts1 == round(sent_s * 1e9):
                    self._round_trips_s.add(self.clock() - sent_s)
        return message

    def ping_when_due(self) -> None:
        if (now_s := self.clock()) - self._pings_s[-1] >= _PING_S:
            self._pings_s.append(now_s)
            self.mav.timesync_send(0, round(now_s * 1e9))

    @property
    def round_trip_s(self) -> float:
        return statistics.median(self._round_trips_s.values() or [math.nan])

    @property
    def loss(self) -> float:
        gaps = self._gaps.values()
        return 1 - len(gaps) / (sum(gaps) + len(gaps)) if gaps else 1.0

    def close(self) -> None:
        for part in (self.recorder, self._signer, self.link):
            if part:
                part.close()
