"""From an autopilot's messages to `Telemetry`, in Alula's frames."""

import math
from collections.abc import Callable
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from alula.field.autopilot import Clock, Telemetry
from alula.field.wire import Recent
from alula.firmware_bridge.channel import Message
from alula.firmware_bridge.frames import flip_quat, flip_vector
from alula.firmware_bridge.geodesy import Place, offset_w, place_at
from alula.firmware_bridge.px4_client import printable

_UNKNOWN = 65535
_SAME_MOMENT_S = 1.0


class Listener:
    """An estimate that is not finite, or repeats the stamp of the last, is left to go stale."""

    def __init__(self, telemetry: Telemetry, clock: Clock, note: Callable[[str, dict[str, Any]], None]) -> None:
        self._telemetry, self._clock, self._note = telemetry, clock, note
        self.restart_rates()

    def restart_rates(self) -> None:
        self.attitudes, self.positions = Recent(self._clock), Recent(self._clock)

    def hear(self, message: Message) -> None:
        if handler := getattr(self, f"_on_{message.get_type().lower()}", None):
            handler(self._telemetry, message)

    def _on_attitude_quaternion(self, now: Telemetry, m: Message) -> None:
        quat, omega, boot_s = (m.q1, m.q2, m.q3, m.q4), (m.rollspeed, m.pitchspeed, m.yawspeed), m.time_boot_ms / 1e3
        if math.isfinite(sum(quat) + sum(omega)) and boot_s != now.attitude_boot_s:
            now.quat_wxyz, now.omega_b = flip_quat(quat), flip_vector(omega)
            now.attitude_s, now.attitude_boot_s = self._clock(), boot_s
            self.attitudes.add()

    def _on_local_position_ned(self, now: Telemetry, m: Message) -> None:
        pos, vel, boot_s = (m.x, m.y, m.z), (m.vx, m.vy, m.vz), m.time_boot_ms / 1e3
        if math.isfinite(sum(pos) + sum(vel)) and boot_s != now.position_boot_s:
            now.pos_w, now.vel_w = flip_vector(pos), flip_vector(vel)
            now.position_s, now.position_boot_s = self._clock(), boot_s
            self.positions.add()
            if not now.armed:  # both stacks make home where they are armed
                now.home_w = now.pos_w

    def _on_global_position_int(self, now: Telemetry, m: Message) -> None:
        """The stacks flatten the earth each in its own way, so the two frames are tied together where it stands."""
        known = (m.lat or m.lon) and self._clock() - now.position_s < _SAME_MOMENT_S
        if known and not (now.origin and now.armed):
            now.origin = place_at(Place(m.lat / 1e7, m.lon / 1e7, m.alt / 1e3), [-part for part in now.pos_w])

    def _on_home_position(self, now: Telemetry, m: Message) -> None:
        if now.origin and not now.home_w:
            now.home_w = offset_w(now.origin, Place(m.latitude / 1e7, m.longitude / 1e7, m.altitude / 1e3))

    def _on_odometry(self, now: Telemetry, m: Message) -> None:
        now.resets = m.reset_counter

    def _on_extended_sys_state(self, now: Telemetry, m: Message) -> None:
        if m.landed_state != mavlink.MAV_LANDED_STATE_UNDEFINED:
            now.airborne = m.landed_state != mavlink.MAV_LANDED_STATE_ON_GROUND

    def _on_sys_status(self, now: Telemetry, m: Message) -> None:
        present, healthy = m.onboard_control_sensors_present, m.onboard_control_sensors_health
        now.ready = bool(healthy & mavlink.MAV_SYS_STATUS_PREARM_CHECK)
        now.has_pilot = bool(present & healthy & mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER)
        now.battery = m.battery_remaining / 100 if m.battery_remaining >= 0 else math.nan
        now.battery_v = m.voltage_battery / 1e3 if m.voltage_battery not in (0, _UNKNOWN) else math.nan

    def _on_gps_raw_int(self, now: Telemetry, m: Message) -> None:
        now.has_gps_fix = m.fix_type >= mavlink.GPS_FIX_TYPE_3D_FIX

    def _on_rc_channels(self, now: Telemetry, m: Message) -> None:
        channels = (getattr(m, f"chan{number + 1}_raw") for number in range(min(m.chancount, 18)))
        now.channels, now.channels_s = tuple(0 if value == _UNKNOWN else value for value in channels), self._clock()

    def _on_statustext(self, now: Telemetry, m: Message) -> None:
        if text := self.warning(m):
            now.warnings.append(text)
            self._note("warning", {"text": text})

    @staticmethod
    def warning(statustext: Message) -> str:
        return printable(statustext.text) if statustext.severity <= mavlink.MAV_SEVERITY_WARNING else ""
