"""Writes a flight's .tlog as it goes: every frame in either direction after its time, and our own records."""

import json
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

from alula import __version__
from alula.errors import AlulaError
from alula.field.autopilot import Clock
from alula.logs.mavlink_frames import FORMAT_VERSION, NOTE_BYTES, NOTE_TYPE, OURSELVES, TRACE_FLOATS

_SAVE_EVERY_S = 0.25


class Recorder:
    """A memory card can stall for longer than an autopilot waits for a setpoint. So one thread writes, which saves the
    log from a kill, and another waits for the card, which saves it from a loss of power.

    A full disk ends the log and not the flight: `failure` then says so.
    """

    def __init__(self, path: Path, clock: Clock) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("xb", buffering=0)
        except OSError as error:
            raise AlulaError(f"Cannot start the log {path}: {error.strerror}. Alula never overwrites.") from None
        self.path, self._clock, self._epoch_s = path, clock, time.time() - clock()
        self.failure: str | None = None
        self._mav = mavlink.MAVLink(self, *OURSELVES)
        self._waiting: deque[bytes] = deque()
        self._closing = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=(job,), daemon=True) for job in (self._save, self._sync)
        ]
        for thread in self._threads:
            thread.start()
        self.note("log", {"format_version": FORMAT_VERSION, "alula": __version__})

    def _now_us(self) -> int:
        return round(1e6 * (self._epoch_s + self._clock()))

    def write(self, frame: bytes) -> None:
        if not self.failure:
            self._waiting.append(self._now_us().to_bytes(8) + frame)

    def note(self, kind: str, values: dict[str, Any]) -> None:
        line = json.dumps([kind, values], separators=(",", ":"), default=str).encode() + b"\n"
        for at in range(0, len(line), NOTE_BYTES):
            part = line[at : at + NOTE_BYTES]
            self._mav.tunnel_send(*OURSELVES, NOTE_TYPE, len(part), part.ljust(NOTE_BYTES, b"\0"))

    def trace(self, name: str, values: Sequence[float]) -> None:
        if len(values) > TRACE_FLOATS:
            raise ValueError(f"A trace holds up to {TRACE_FLOATS} numbers, not {len(values)}")
        padded = [*values, *[0.0] * (TRACE_FLOATS - len(values))]
        self._mav.debug_float_array_send(self._now_us(), name.encode(), len(values), padded)

    def _save(self) -> None:
        data = b"".join([self._waiting.popleft() for _ in range(len(self._waiting))])
        while data:
            data = data[self._file.write(data) :]

    def _sync(self) -> None:
        os.fsync(self._file.fileno())

    def _attempt(self, job: Callable[[], None]) -> None:
        try:
            if not self.failure:
                job()
        except OSError as error:
            self.failure = f"The log {self.path} has stopped: {error.strerror}."

    def _repeat(self, job: Callable[[], None]) -> None:
        while not self._closing.wait(_SAVE_EVERY_S):
            self._attempt(job)

    def close(self) -> None:
        if self._closing.is_set():
            return
        self._closing.set()
        for thread in self._threads:
            thread.join()
        self._attempt(self._save)
        self._attempt(self._sync)
        self._file.close()
