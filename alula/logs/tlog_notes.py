"""The events and traces that `alula fly` puts among the messages of its .tlog."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from alula.errors import AlulaError
from alula.logs.binary import gather, text_of
from alula.logs.mavlink_frames import FORMAT_VERSION, NOTE_TYPE
from alula.logs.records import Array, Event, Signal
from alula.logs.signals import Collector

Message = dict[str, Any]
_STAMP = np.dtype([("us", ">u8")])
_WINDOW = 200  # messages, among which one is taken to have come with no more than the link's least delay


def _vehicle_time(data: bytes, clock: Message) -> Callable[[Message], Array]:
    """From our stamps to the vehicle's clock, by an offset that follows its drift but not the link's jitter."""

    def stamps_s(message: Message) -> Array:
        return gather(data, message["at"], _STAMP)["us"] / 1e6

    arrived_s = stamps_s(clock)
    offsets_s = np.nan_to_num(clock["time_s"] - arrived_s, nan=-np.inf)
    promptest = [at + offsets_s[at : at + _WINDOW].argmax() for at in range(0, len(offsets_s), _WINDOW)]
    return lambda message: stamps_s(message) + np.interp(stamps_s(message), arrived_s[promptest], offsets_s[promptest])


def _read_events(log: Collector, tunnels: Message, times_s: Array) -> None:
    line = bytearray()
    for row in np.flatnonzero(tunnels["payload_type"] == NOTE_TYPE):
        line += tunnels["payload"][row, : int(tunnels["payload_length"][row])].astype(np.uint8).tobytes()
        if not line.endswith(b"\n"):
            continue
        try:
            kind, values = json.loads(line)
            log.events.append(Event(times_s[row], str(kind), dict(values)))
        except (ValueError, TypeError, RecursionError):
            log.notes.append("Some of Alula's own records in the log are damaged, and were skipped.")
        line.clear()
    for event in log.events:
        if event.kind == "log" and (version := event.values.get("format_version")) != FORMAT_VERSION:
            raise AlulaError(f"{log.path} has format version {version}, newer than this Alula reads. Upgrade Alula.")


def _read_traces(log: Collector, arrays: Message, times_s: Array) -> None:
    rows_of = defaultdict[str, list[int]](list)
    for row, name in enumerate(arrays["name"]):
        rows_of[text_of(name)].append(row)
    for name, rows in rows_of.items():
        time_s, first = np.unique(times_s[rows], return_index=True)
        width = int(arrays["array_id"][rows].max())
        log.traces[name] = Signal(time_s, arrays["data"][rows][first, :width], name)


def read_notes(log: Collector, data: bytes, ours: dict[str, Message], clock: Message) -> None:
    for name, read in (("TUNNEL", _read_events), ("DEBUG_FLOAT_ARRAY", _read_traces)):
        if message := ours.get(name):
            read(log, message, _vehicle_time(data, clock)(message))
