"""The bench's end of the MAVLink conversation with the bench firmware, in lockstep."""

import io
import math
from collections.abc import Callable, Sequence
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from alula.errors import CheckFailedError
from alula.firmware_bridge.frames import flip_heading, flip_quat, flip_vector

_VEHICLE = (1, mavlink.MAV_COMP_ID_AUTOPILOT1)
_BENCH = (255, mavlink.MAV_COMP_ID_MISSIONPLANNER)
_POSITION_AND_YAW_ONLY = 0b1001_1111_1000
_UNKNOWN_COVARIANCE = [math.nan] + [0.0] * 20


class BenchLink:
    def __init__(self, exchange: Callable[[bytes], bytes]) -> None:
        self._exchange = exchange
        self._queued = io.BytesIO()
        self._mav = mavlink.MAVLink(self._queued, *_BENCH)
        self._await("HEARTBEAT")

    def _await(self, kind: str) -> Any:
        request = self._queued.getvalue()
        self._queued.seek(0)
        self._queued.truncate()
        reply = self._exchange(request)
        try:
            messages = self._mav.parse_buffer(reply) or []
        except mavlink.MAVError as error:
            raise CheckFailedError(f"The firmware sent a bad MAVLink packet: {error}.") from None
        for message in messages:
            if message.get_type() == kind:
                return message
        raise CheckFailedError(f"The firmware did not send the {kind} that was due.")

    def set_armed(self, armed: bool) -> None:
        self._mav.command_long_send(*_VEHICLE, mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 0, float(armed), *[0.0] * 6)
        if self._await("COMMAND_ACK").result != mavlink.MAV_RESULT_ACCEPTED:
            raise CheckFailedError(f"The firmware refused to {'arm' if armed else 'disarm'}.")

    def set_goal(self, time_us: int, pos_w: Sequence[float], heading_rad: float) -> None:
        """It goes out with the next step."""
        header = time_us // 1000, *_VEHICLE, mavlink.MAV_FRAME_LOCAL_NED, _POSITION_AND_YAW_ONLY
        self._mav.set_position_target_local_ned_send(
            *header, *flip_vector(pos_w), *[0.0] * 6, flip_heading(heading_rad), 0.0
        )

    def step(
        self,
        time_us: int,
        pos_w: Sequence[float],
        vel_w: Sequence[float],
        quat_wxyz: Sequence[float],
        omega_b: Sequence[float],
    ) -> tuple[list[float], bool]:
        """Send a state estimate. Returns the sixteen motor commands, and whether the policy gave them."""
        frames = mavlink.MAV_FRAME_LOCAL_NED, mavlink.MAV_FRAME_LOCAL_NED
        motion = *flip_vector(pos_w), flip_quat(quat_wxyz), *flip_vector(vel_w), *flip_vector(omega_b)
        self._mav.odometry_send(time_us, *frames, *motion, _UNKNOWN_COVARIANCE, _UNKNOWN_COVARIANCE)
        reply = self._await("HIL_ACTUATOR_CONTROLS")
        if reply.time_usec != time_us:
            raise CheckFailedError(f"The firmware answered for time {reply.time_usec} µs instead of {time_us} µs.")
        return reply.controls, bool(reply.mode & mavlink.MAV_MODE_FLAG_GUIDED_ENABLED)
