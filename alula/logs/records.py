"""What every reader returns: SI units, a z-up world, and a forward-left-up body."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Stack = Literal["crazyflie", "px4", "ardupilot", "alula", "unknown"]

# What a command of 0..1 is. "throttle" is what the motor's driver got: a PWM duty, or the share of the ESC's signal
# range. "thrust" is a share of full thrust, before the autopilot's own model of the thrust curve.
CommandKind = Literal["throttle", "thrust"]


@dataclass(frozen=True)
class Signal:
    """One quantity, at the times when it was logged. Times rise strictly and all values are finite."""

    time_s: Array  # (samples,), on a clock that the signals of one log share
    values: Array  # (samples, channels)
    source: str  # the log's own name for it

    @property
    def rate_hz(self) -> float:
        return float(1 / np.median(np.diff(self.time_s)))

    def at(self, time_s: Array) -> Array:
        """Interpolated linearly, and constant beyond the ends."""
        return np.stack([np.interp(time_s, self.time_s, channel) for channel in self.values.T], axis=1)

    def held(self, time_s: Array) -> Array:
        """The latest sample at each time."""
        return self.values[(np.searchsorted(self.time_s, time_s, "right") - 1).clip(min=0)]


@dataclass(frozen=True)
class Event:
    """Something that `alula fly` noted in its log."""

    time_s: float  # on the signals' clock
    kind: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class FlightLog:
    """Motors are in the order of their stack: M1 to M4, or the autopilot's Motor 1 to N on whichever pins."""

    path: Path
    format: str
    stack: Stack
    gyro_b: Signal | None = None
    accel_b: Signal | None = None  # specific force, so +9.81 along z at rest
    quat_wxyz: Signal | None = None  # body into world; of unit length, and without jumps of sign
    pos_w: Signal | None = None
    vel_w: Signal | None = None
    commands: Signal | None = None
    rotor_speeds: Signal | None = None  # rad/s
    voltage_v: Signal | None = None
    airborne: Signal | None = None  # 1 or 0, where the autopilot's land detector was logged
    command_kind: CommandKind = "throttle"
    parameters: Mapping[str, float] = field(default_factory=dict)
    events: tuple[Event, ...] = ()
    traces: Mapping[str, Signal] = field(default_factory=dict)  # what `alula fly` computed, by name; NaN is kept
    notes: tuple[str, ...] = ()  # what was cut, dropped or assumed


@dataclass(frozen=True)
class StandLog:
    """A row for each row of the file, with NaN where a row lacks the quantity."""

    path: Path
    format: str
    rotors: int  # how many push on the load cell together
    thrust_n: Array | None = None  # of all of them
    torque_n_m: Array | None = None
    time_s: Array | None = None
    command: Array | None = None  # throttle, 0..1
    rotor_speeds: Array | None = None  # (rows, channels), rad/s
    voltage_v: Array | None = None
    notes: tuple[str, ...] = ()
