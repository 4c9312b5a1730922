"""Turns what a log holds into clean signals in Alula's frames, and keeps notes of what that cost."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from alula.errors import AlulaError
from alula.logs.records import Array, Event, FlightLog, Signal, Stack

STANDARD_GRAVITY_M_S2 = 9.80665
RAD_S_PER_RPM = np.pi / 30
FLIP = np.array([1.0, -1.0, -1.0])  # forward-right-down to forward-left-up, and north-east-down to north-west-up
FLIP_QUAT = np.array([1.0, 1.0, -1.0, -1.0])

# No vehicle gives more, so a larger value is damage, or a stack's mark for "unknown".
_LIMITS = {
    "gyro_b": 200.0,
    "accel_b": 2000.0,
    "quat_wxyz": 1.1,
    "pos_w": 1e7,
    "vel_w": 1000.0,
    "commands": 1.5,
    "rotor_speeds": 3e4,
    "voltage_v": 1000.0,
    "airborne": 1.0,
}
_LONGEST_LOG_S = 86_400.0
CUT_SHORT = "The log is cut short, as when the power goes before logging stops. It was read up to its end."


def quat_from_euler(roll_pitch_yaw: Array) -> Array:
    """Yaw, then pitch, then roll, each right-handed about the body's axis."""
    (cr, cp, cy), (sr, sp, sy) = np.cos(roll_pitch_yaw.T / 2), np.sin(roll_pitch_yaw.T / 2)
    w, x = cr * cp * cy + sr * sp * sy, sr * cp * cy - cr * sp * sy
    return np.stack([w, x, cr * sp * cy + sr * cp * sy, cr * cp * sy - sr * sp * cy], axis=1)


def into_body(quat_wxyz: Array, vector_w: Array) -> Array:
    w, axis = quat_wxyz[:, :1], -quat_wxyz[:, 1:]
    return vector_w + 2 * np.cross(axis, np.cross(axis, vector_w) + w * vector_w)


def without_restarts(log: "Collector", time_s: Array) -> Array:
    """Where the clock goes back and stays back, what follows is moved to after a gap."""
    before, after = np.minimum(time_s[:-3], time_s[1:-2]), np.maximum(time_s[2:-1], time_s[3:])
    restarts = np.flatnonzero(after < before - 1) + 2
    shifts_s = np.zeros_like(time_s)
    shifts_s[restarts] = time_s[restarts - 1] - time_s[restarts] + 10
    if len(restarts):
        log.notes.append(f"The clock restarts {len(restarts)} time(s). The parts were put one after another.")
    return time_s + np.cumsum(shifts_s)


def _in_order(time_s: Array) -> Any:
    """Which samples to keep so that time rises. One wild stamp costs itself, and not all that follow it."""
    keep = np.abs(time_s - np.median(time_s)) < _LONGEST_LOG_S
    keep[1:-1] &= ~((time_s[1:-1] > time_s[2:]) & (time_s[:-2] <= time_s[2:]))
    latest = np.maximum.accumulate(np.where(keep, time_s, -np.inf))
    keep[1:] &= time_s[1:] > latest[:-1]
    return keep


class Collector:
    """Readers offer each signal from their best source first; the first that holds anything is kept."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.signals: dict[str, Signal] = {}
        self.notes: list[str] = []
        self.events: list[Event] = []
        self.traces: dict[str, Signal] = {}

    def offer(self, name: str, time_s: ArrayLike, values: ArrayLike, source: str) -> None:
        times = np.asarray(time_s, float)
        if name in self.signals or len(times) < 2:
            return
        rows = np.asarray(values, float).reshape(len(times), -1)
        present = ~np.isnan(rows).any(axis=1) & np.isfinite(times)  # streams that share a table leave blanks
        if name == "quat_wxyz":
            present &= np.abs(rows).max(axis=1) > 0.4  # all zero until the estimator starts
        keep = present & (np.abs(rows) <= _LIMITS[name]).all(axis=1)
        if wild := present.sum() - keep.sum():
            self.notes.append(f"{wild:,} of {present.sum():,} samples of {source} are impossible, and were left out.")
        times, rows = times[keep], rows[keep]
        if len(times) < 2:
            return
        keep = _in_order(times)
        if late := (~keep).sum() - (np.diff(times) == 0).sum():
            self.notes.append(f"{late:,} of {len(keep):,} samples of {source} are out of order, and were left out.")
        times, rows = times[keep], rows[keep]
        if len(times) < 2:
            return
        if name == "quat_wxyz":
            turns = np.where(np.einsum("ij,ij->i", rows[1:], rows[:-1]) < 0, -1.0, 1.0)
            rows = rows * (np.cumprod(np.append(1.0, turns)) / np.linalg.norm(rows, axis=1))[:, None]
        self.signals[name] = Signal(times, rows.clip(0, 1) if name == "commands" else rows, source)

    def flight(self, format: str, stack: Stack, **rest: Any) -> FlightLog:
        """Time starts at the earliest sample."""
        if not self.signals:
            raise AlulaError(
                " ".join(
                    [
                        f"{self.path} holds no gyro, accelerometer, attitude or motor samples.",
                        *dict.fromkeys(self.notes),
                    ]
                )
            )
        start_s = min(signal.time_s[0] for signal in self.signals.values())
        rest |= {name: replace(signal, time_s=signal.time_s - start_s) for name, signal in self.signals.items()}
        rest["events"] = tuple(replace(event, time_s=float(event.time_s - start_s)) for event in self.events)
        rest["traces"] = {name: replace(trace, time_s=trace.time_s - start_s) for name, trace in self.traces.items()}
        return FlightLog(self.path, format, stack, notes=tuple(dict.fromkeys(self.notes)), **rest)
