"""Talking to a PX4 that has Alula's adapter: its reports, its goals, and PX4's own modes and arming.

Nothing here waits, since a PX4 in lockstep answers only while its simulator runs: pass on what is heard with `hear`,
and call `poll` often. The layouts are those of adapters/px4/tree/src/modules/alula/Wire.hpp.
"""

import math
import struct
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from pymavlink.dialects.v20 import common as mavlink

from alula.firmware_bridge.channel import Channel, Message
from alula.firmware_bridge.frames import AT_REST, flip_heading, flip_motion, flip_vector
from alula.firmware_bridge.status import Phase, Reason

Point = tuple[float, float, float]

_OBSTACLES = (
    None,
    "its network fails the self-test",
    "PX4's CA_AIRFRAME, CA_R_REV and CA_ROTOR parameters do not describe the module's vehicle",
    "it was started in shadow mode",
)
_SHADOW = 3
_ENGAGED, _FAULTED = 2, 4  # a role and a cause of alula_adapter.h
_NO_GOAL, _HELD, _STREAMED = range(3)
_TUNNEL_BYTES = 128
_POSITION_AND_YAW_ONLY, _NO_YAW_RATE, _NO_YAW = 0b1001_1111_1000, 0b1000_0000_0000, 0b0100_0000_0000
_FORCE = 21196
_NOBODY = (-1, -1)
SAMPLE_FLOATS = 34
_RESEND_S, _TRIES = 0.1, 20


class Mode(IntEnum):
    """PX4's nav_state. The external modes follow the first."""

    HOLD, DESCEND, OFFBOARD, LAND, FIRST_EXTERNAL = 4, 12, 14, 18, 23


MAIN_AND_SUB_MODE: dict[int, tuple[int, int]] = {Mode.HOLD: (4, 3), Mode.LAND: (4, 6), Mode.OFFBOARD: (6, 0)} | {
    Mode.FIRST_EXTERNAL + index: (4, 11 + index) for index in range(8)
}


@dataclass(frozen=True)
class Report:
    code_hash: str
    mode: int | None  # the adapter's, once PX4 has given it one
    obstacle: str | None  # why that mode cannot be selected
    shadow: bool  # the module runs, and its commands go nowhere
    engaged: bool  # the module drives the motors
    fault: Reason | None  # that ended the last engagement
    phase: Phase  # of the supervisor
    nav_state: int
    armed: bool
    simulated: bool  # SITL, or a board in HITL
    pos_w: Point  # PX4's estimate, from its own origin; NaN where it has none
    sample: tuple[float, ...]  # an action of the policy's, then its observation; or empty

    @classmethod
    def read(cls, data: Sequence[float]) -> Self | None:
        """None for values that no adapter of this release sends."""
        try:
            code_hash = b"".join(int(part).to_bytes(3) for part in data[:11]).hex()[:64]
            mode, obstacle, role, cause, phase, reason, nav_state, armed, simulated = map(int, data[11:20])
            return cls(
                code_hash=code_hash,
                mode=mode if mode in MAIN_AND_SUB_MODE and mode >= Mode.FIRST_EXTERNAL else None,
                obstacle=_OBSTACLES[obstacle],
                shadow=obstacle == _SHADOW,
                engaged=role == _ENGAGED,
                fault=Reason(reason) if cause == _FAULTED else None,
                phase=Phase(phase),
                nav_state=nav_state,
                armed=bool(armed),
                simulated=simulated == 1,
                pos_w=flip_vector(data[20:23]),
                sample=tuple(data[24:]) if data[23] else (),
            )
        except (ValueError, OverflowError, IndexError):
            return None


def pack_order(
    pos_w: Sequence[float] | None,
    *,
    action_bias: Sequence[float],
    heading_rad: float = math.nan,
    streamed: bool = False,
    fence_w: tuple[Point, Point] | None = None,
    motion_w: Sequence[float] = AT_REST,
) -> bytes:
    """A streamed goal must be renewed within 0.5 s; any other is held. There is a bias for each action."""
    nowhere = (math.nan,) * 3
    low, high = (flip_vector(corner) for corner in fence_w or (nowhere, nowhere))
    fence_ned = low[0], *high[1:], high[0], *low[1:]
    kind = _NO_GOAL if pos_w is None else _STREAMED if streamed else _HELD
    floats = (
        *flip_vector(nowhere if pos_w is None else pos_w),
        flip_heading(heading_rad),
        *flip_motion(motion_w),
        *fence_ned,
        *action_bias,
    )
    return struct.pack(f"<4sI{len(floats)}f", b"ALU1", kind, *floats)


def order_message(target: tuple[int, int], order: bytes) -> Message:
    return mavlink.MAVLink_tunnel_message(*target, 0, len(order), order.ljust(_TUNNEL_BYTES, b"\0"))


def goal_message(
    target: tuple[int, int], pos_w: Sequence[float], heading_rad: float, motion_w: Sequence[float] = AT_REST
) -> Message:
    """For an autopilot's own position controller. A heading of NaN is left to it."""
    mask = (_NO_YAW_RATE if any(motion_w) else _POSITION_AND_YAW_ONLY) | (_NO_YAW if math.isnan(heading_rad) else 0)
    values = *flip_vector(pos_w), *flip_motion(motion_w), flip_heading(heading_rad), 0.0
    return mavlink.MAVLink_set_position_target_local_ned_message(0, *target, mavlink.MAV_FRAME_LOCAL_NED, mask, *values)


def is_report(message: Message) -> bool:
    return bool(message.get_type() == "DEBUG_FLOAT_ARRAY" and (message.name, message.array_id) == ("alula", 1))


def printable(text: str) -> str:
    return "".join(filter(str.isprintable, text)).strip()


def is_px4_heartbeat(message: Message) -> bool:
    return bool(message.get_type() == "HEARTBEAT" and message.autopilot == mavlink.MAV_AUTOPILOT_PX4)


class Px4Client:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._mav = channel, channel.mav
        self._target = _NOBODY  # then the first PX4 that is heard; all others are ignored
        self._commands: deque[tuple[int, tuple[float, ...]]] = deque()
        self._sent_s, self._tries = -math.inf, 0
        self.report: Report | None = None
        self.complaints: deque[str] = deque(maxlen=3)  # PX4's latest warnings

    @property
    def connected(self) -> bool:
        return self._target != _NOBODY

    @property
    def busy(self) -> bool:
        return bool(self._commands)

    def hear(self, messages: Iterable[Message]) -> None:
        for message in messages:
            kind, source = message.get_type(), (message.get_srcSystem(), message.get_srcComponent())
            if not self.connected and is_px4_heartbeat(message):
                self._target = source
            if source != self._target:
                continue
            if is_report(message):
                self.report = Report.read(message.data) or self.report
            elif kind == "STATUSTEXT" and message.severity <= mavlink.MAV_SEVERITY_WARNING:
                self.complaints.append(printable(message.text))
            elif kind == "COMMAND_ACK" and self._accepts_ours(message):
                self._next_command()

    def _accepts_ours(self, ack: Message) -> bool:
        awaited = self._tries > 0 and ack.command == self._commands[0][0]
        return awaited and ack.target_system in (0, self._mav.srcSystem) and ack.result == mavlink.MAV_RESULT_ACCEPTED

    def _next_command(self) -> None:
        self._commands.popleft()
        self._sent_s, self._tries = -math.inf, 0

    def poll(self, time_s: float) -> None:
        """Commands go out in turn, each until it is accepted or for 2 s. Their effect shows in the reports."""
        if not self.connected or not self._commands or time_s - self._sent_s < _RESEND_S:
            return
        if self._tries == _TRIES:
            return self._next_command()
        command, parameters = self._commands[0]
        self._mav.command_long_send(*self._target, command, self._tries, *parameters, *[0.0] * (7 - len(parameters)))
        self._sent_s, self._tries = time_s, self._tries + 1

    def ask_for_reports(self, interval_s: float) -> None:
        """For this link, until PX4 restarts."""
        wanted = mavlink.MAVLINK_MSG_ID_DEBUG_FLOAT_ARRAY, interval_s * 1e6
        self._commands.append((mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, wanted))

    def set_mode(self, mode: int) -> None:
        wanted = mavlink.MAV_MODE_FLAG_CUSTOM_MODE_ENABLED, *MAIN_AND_SUB_MODE[mode]
        self._commands.append((mavlink.MAV_CMD_DO_SET_MODE, wanted))

    def arm(self) -> None:
        self._commands.append((mavlink.MAV_CMD_COMPONENT_ARM_DISARM, (1,)))

    def kill(self) -> None:
        """Disarm, even in the air, in place of whatever was still to be sent."""
        while self._commands:
            self._next_command()
        self._commands.append((mavlink.MAV_CMD_COMPONENT_ARM_DISARM, (0, _FORCE)))

    def order_packet(self, order: bytes) -> bytes:
        """To be written to the link."""
        return self._channel.pack(order_message(self._target, order))

    def offboard_packet(self, pos_w: Sequence[float], heading_rad: float, motion_w: Sequence[float] = AT_REST) -> bytes:
        """A goal for PX4's own controller, to be written to the link."""
        return self._channel.pack(goal_message(self._target, pos_w, heading_rad, motion_w))
