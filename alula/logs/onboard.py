"""The record that an adapter keeps of its module, in an autopilot's own log."""

import numpy as np

from alula.logs.records import Array, CommandKind, Signal
from alula.logs.sd_deck import TIME
from alula.logs.signals import Collector

ADAPTER_TRACE = "adapter"  # role, cause, phase and reason; then the goal's position and heading
STOCK, SHADOW, ENGAGED = range(3)
_RECORD = ("role", "cause", "phase", "reason", "goalX", "goalY", "goalZ", "goalHeading")
_STATE = {"pos_w": "pos XYZ", "vel_w": "vel XYZ", "quat_wxyz": "quat WXYZ", "gyro_b": "omega XYZ"}


def keep_record(log: Collector, time_s: Array, rows: Array) -> None:
    time_s, first = np.unique(time_s, return_index=True)
    log.traces[ADAPTER_TRACE] = Signal(time_s, rows[first].astype(float), "the adapter")


def _joined(events: list[dict[str, Array]]) -> dict[str, Array]:
    """A record is several events, raised one after another. Where the card dropped one, its values are NaN."""
    first, *others = [event for event in events if "alula.count" in event] or [{}]
    joined = dict(first)
    for event in others:
        nearest = np.interp(first[TIME], event[TIME], np.arange(len(event[TIME]))).round().astype(int)
        same = event["alula.count"][nearest] == first["alula.count"]
        joined = {name: np.where(same, column[nearest], np.nan) for name, column in event.items()} | joined
    return {name.removeprefix("alula."): column for name, column in joined.items()}


def read_card(log: Collector, events: list[dict[str, Array]]) -> CommandKind:
    """Offers what the firmware's own variables have not given. The module's commands count only while it flies."""
    record = _joined(events)

    def columns(*names: str) -> Array | None:
        return np.stack([record[name] for name in names], axis=1) if set(names) <= set(record) else None

    if (rows := columns(*_RECORD)) is None:
        return "throttle"
    keep_record(log, record[TIME], rows)
    for signal, names in _STATE.items():
        prefix, axes = names.split()
        if (values := columns(*(prefix + axis for axis in axes))) is not None:
            log.offer(signal, record[TIME], values, f"alula.{prefix}")
    if "commands" in log.signals or (motors := columns("m1", "m2", "m3", "m4")) is None:
        return "throttle"
    engaged = record["role"] == ENGAGED
    log.offer("commands", record[TIME][engaged], motors[engaged], "alula.m")
    return "thrust"
