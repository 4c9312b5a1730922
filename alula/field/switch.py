"""The switch that a person holds for as long as the policy may fly."""

import math
import os
import select
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from alula.field.autopilot import Autopilot

_HIGH_US = 1700
_FRESH_S = 0.5
_REPEAT_S = 0.25  # a key that is held repeats faster than this


@contextmanager
def held_switch(autopilot: Autopilot, channel: int | None) -> Iterator[Callable[[], bool]]:
    """A channel of the transmitter, counted from 1, or else the space bar."""
    seen = autopilot.telemetry
    if channel:
        yield (
            lambda: (
                autopilot.clock() - seen.channels_s < _FRESH_S and sum(seen.channels[channel - 1 : channel]) > _HIGH_US
            )
        )
        return
    presses_s = [-math.inf, -math.inf]

    def space_bar() -> bool:
        if select.select([sys.stdin], [], [], 0)[0] and b" " in os.read(sys.stdin.fileno(), 4096):
            presses_s[:] = presses_s[1], autopilot.clock()
        return autopilot.clock() - presses_s[0] < _REPEAT_S  # the one before the last, so that a tap is nothing

    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin)
    try:
        yield space_bar
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)
