"""A vehicle's end of MAVLink's protocols, by pymavlink alone, so that it shares no code with what it tests."""

import struct

from pymavlink.dialects.v20 import ardupilotmega as mavlink

ACCEPTED, LATER, DENIED, UNSUPPORTED, FAILED = range(5)


class Services:
    """Whole parameters are ints. `heard` has every message that was meant for it, as (time, message)."""

    bytewise = True

    def __init__(self, parameters, system_id=1, key=None):
        self.parameters, self.time_s, self.heard, self.outbox = dict(parameters), 0.0, [], []
        self.plans = {0: [], 1: []}
        self.periods_s, self._due_s, self._upload = {}, {}, None
        self.mav = mavlink.MAVLink(self, system_id, 1)
        self.mav.robust_parsing = True
        if key:
            self.mav.signing.secret_key, self.mav.signing.sign_outgoing = key, True

    def write(self, packet):
        self.outbox.append(bytes(packet))

    def commands(self, number):
        return [m for _, m in self.heard if m.get_type() == "COMMAND_LONG" and m.command == number]

    def receive(self, data):
        for message in self.mav.parse_buffer(data) or ():
            if message.get_type() != "BAD_DATA" and getattr(message, "target_system", 0) in (0, self.mav.srcSystem):
                self.heard.append((self.time_s, message))
                getattr(self, f"on_{message.get_type().lower()}", bool)(message)

    def stream(self):
        for name, period_s in self.periods_s.items():
            if self.time_s >= self._due_s.get(name, 0):
                self._due_s[name] = max(self._due_s.get(name, 0) + period_s, self.time_s)
                self.send(name)

    def send(self, name):
        getattr(self, f"send_{name.lower()}")()

    def say(self, text):
        self.mav.statustext_send(mavlink.MAV_SEVERITY_CRITICAL, text.encode())

    def on_timesync(self, m):
        self.mav.timesync_send(round(self.time_s * 1e9) + 1, m.ts1)

    def on_command_long(self, m):
        handler = getattr(self, f"command_{m.command}", lambda _: UNSUPPORTED)
        self.mav.command_ack_send(m.command, handler(m), 0, 0, m.get_srcSystem(), m.get_srcComponent())

    def _sendable(self, number):
        kind = mavlink.mavlink_map.get(int(number))
        return kind.msgname if kind and hasattr(self, f"send_{kind.msgname.lower()}") else None

    def command_511(self, m):
        if name := self._sendable(m.param1):
            self.periods_s[name], self._due_s[name] = m.param2 / 1e6, self.time_s
        return ACCEPTED if name else FAILED

    def command_512(self, m):
        if name := self._sendable(m.param1):
            self.send(name)
        return ACCEPTED if name else DENIED

    def send_parameter(self, name, index=65535):
        value = self.parameters[name]
        whole = isinstance(value, int)
        message = self.mav.param_value_encode(name.encode(), value, 6 if whole else 9, len(self.parameters), index)
        if whole and self.bytewise:
            message.unpacker = struct.Struct("<iHH16sB")
        self.mav.send(message)

    def on_param_request_read(self, m):
        if 0 <= m.param_index < len(self.parameters):
            self.send_parameter(list(self.parameters)[m.param_index], m.param_index)
        elif m.param_id in self.parameters:
            self.send_parameter(m.param_id, list(self.parameters).index(m.param_id) if self.bytewise else 65535)

    def on_param_request_list(self, _):
        for index, name in enumerate(self.parameters):
            self.send_parameter(name, index)

    def on_param_set(self, m):
        if m.param_id in self.parameters:
            kind = type(self.parameters[m.param_id])
            bits = struct.unpack_from("<i", m.get_msgbuf(), 10)[0]
            self.parameters[m.param_id] = bits if kind is int and self.bytewise else kind(m.param_value)
            self.send_parameter(m.param_id)

    def on_mission_request_list(self, m):
        self.mav.mission_count_send(
            m.get_srcSystem(), m.get_srcComponent(), len(self.plans[m.mission_type]), m.mission_type
        )

    def on_mission_request_int(self, m):
        item = self.plans[m.mission_type][m.seq]
        item.target_system, item.target_component = m.get_srcSystem(), m.get_srcComponent()
        self.mav.send(item)

    def on_mission_count(self, m):
        self._upload = [], m.count
        self._pull(m)

    def on_mission_item_int(self, m):
        items, count = self._upload
        if m.seq == len(items) < count:
            items.append(m)
        elif not self.bytewise and len(items) < count:  # ArduPilot objects, and carries on
            self.mav.mission_ack_send(m.get_srcSystem(), 0, mavlink.MAV_MISSION_INVALID_SEQUENCE, m.mission_type)
        self._pull(m)

    def _pull(self, m):
        (items, count), sender = self._upload, (m.get_srcSystem(), m.get_srcComponent())
        if len(items) < count:
            ask = self.mav.mission_request_int_send if self.bytewise else self.mav.mission_request_send
            ask(*sender, len(items), m.mission_type)
        else:
            self.plans[m.mission_type] = items
            self.mav.mission_ack_send(*sender, mavlink.MAV_MISSION_ACCEPTED, m.mission_type)
