"""Finds the vehicle on a link."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import TypeGuard

from pymavlink.dialects.v20 import common as mavlink

from alula.errors import AlulaError, require_extra
from alula.field.ardupilot import ArduPilot
from alula.field.autopilot import Autopilot, Clock
from alula.field.mavlink_autopilot import MavlinkAutopilot, send_heartbeat
from alula.field.protocols import Protocols
from alula.field.px4 import Px4
from alula.field.recorder import Recorder
from alula.field.signing import Signer
from alula.field.wire import Wire
from alula.firmware_bridge.channel import Message
from alula.firmware_bridge.links import Link, LinkError, open_link

_STACKS: dict[int, type[Px4] | type[ArduPilot]] = {
    mavlink.MAV_AUTOPILOT_PX4: Px4,
    mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA: ArduPilot,
    mavlink.MAV_AUTOPILOT_GENERIC: Px4,  # as MAVSDK takes it. Preflight passes it only if it has PX4's parameters.
}
_MULTIROTORS = (0, 2, 13, 14, 29, 35, 43)  # of MAV_TYPE, with the generic one
_CALL_EVERY_S = 0.25
_CRTP = ("radio://", "usb://", "crtp+udp://")


def _first_heartbeat(wire: Wire, timeout_s: float) -> Message:
    """Some links say nothing until they are spoken to, and asking saves up to a second on the others."""
    deadline_s, call_s, was_heard = wire.clock() + timeout_s, wire.clock(), False
    while (now_s := wire.clock()) < deadline_s:
        if now_s >= call_s:
            call_s = now_s + _CALL_EVERY_S
            send_heartbeat(wire)
            Protocols(wire, bytewise=False).request_heartbeat()
        for message in wire.read(call_s - now_s):
            if message.get_type() == "HEARTBEAT":
                return message
            if not was_heard:  # a listener only now knows where to write
                was_heard, call_s = True, now_s
    if wire.wrongly_signed:
        advice = "Its messages are not signed with this key, or their time is over a minute behind."
    elif wire.strangers:
        advice = f"Heard: system {', '.join(map(str, sorted(wire.strangers)))}. Choose one with --system-id."
    else:
        advice = "Check the cable, the baud rate or the port, and that no ground station holds it."
    raise LinkError(f"No heartbeat from system {wire.target[0]} on {wire.link.url} in {timeout_s:g} s. {advice}")


def _is_crtp(link: Link | str) -> TypeGuard[str]:
    return isinstance(link, str) and link.lower().startswith(_CRTP)


def connect_mavlink(
    link: Link | str,
    *,
    clock: Clock = time.monotonic,
    system_id: int = 1,
    key_file: Path | None = None,
    log: Path | None = None,
    timeout_s: float = 10.0,
) -> MavlinkAutopilot:
    """Closing the autopilot closes the link. A log is kept only if a vehicle was found."""
    if _is_crtp(link):
        raise AlulaError(f"{link} is a Crazyflie's link, and this takes MAVLink.")
    if not 1 <= system_id <= 253:
        raise AlulaError(f"--system-id is the vehicle's, from 1 to 253, and not {system_id}.")
    signer = Signer(key_file) if key_file else None
    with ExitStack() as on_failure:
        wire = Wire(open_link(link) if isinstance(link, str) else link, clock, system_id, signer)
        on_failure.callback(wire.close)
        heartbeat = _first_heartbeat(wire, timeout_s)
        if heartbeat.autopilot not in _STACKS or heartbeat.type not in _MULTIROTORS:
            raise AlulaError(
                f"System {system_id} on {wire.link.url} is not a multirotor with PX4 or ArduPilot: "
                f"its MAV_AUTOPILOT is {heartbeat.autopilot} and its MAV_TYPE is {heartbeat.type}."
            )
        if log:
            wire.recorder = Recorder(log, clock)
            wire.recorder.write(bytes(heartbeat.get_msgbuf()))
        autopilot = _STACKS[heartbeat.autopilot](wire, heartbeat)
        on_failure.pop_all()
    return autopilot


def connect(
    link: Link | str,
    *,
    clock: Clock = time.monotonic,
    system_id: int = 1,
    key_file: Path | None = None,
    log: Path | None = None,
    timeout_s: float = 10.0,
) -> Autopilot:
    """To a vehicle that speaks MAVLink, or to a Crazyflie."""
    if not _is_crtp(link):
        return connect_mavlink(link, clock=clock, system_id=system_id, key_file=key_file, log=log, timeout_s=timeout_s)
    if key_file or system_id != 1:
        raise AlulaError("A Crazyflie has no system id and no signing. The address in its link chooses it.")
    require_extra("cflib", "crazyflie", "A Crazyflie's link")
    from alula.field.crazyflie import Crazyflie
    from alula.field.crtp import Crtp

    with ExitStack() as on_failure:
        crtp = Crtp(link, timeout_s)
        on_failure.callback(crtp.close)
        autopilot = Crazyflie(crtp, clock, Recorder(log, clock) if log else None)
        on_failure.pop_all()
    return autopilot
