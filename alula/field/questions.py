"""Questions to the operator, during which the autopilot is still listened to and still hears from us."""

import os
import select
import sys
import termios
from collections.abc import Sequence

from alula.errors import CheckFailedError
from alula.field.autopilot import Autopilot


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def _read_line(autopilot: Autopilot) -> str:
    line = b""
    while not line.endswith(b"\n"):
        if not select.select([sys.stdin], [], [], 0.0)[0]:
            autopilot.poll(0.02)
        elif byte := os.read(sys.stdin.fileno(), 1):  # unbuffered, or `select` would miss the lines that follow
            line += byte
        else:
            raise CheckFailedError("Stopped, since there is nobody to answer.")
    return " ".join(line.decode(errors="replace").lower().split())


def ask(autopilot: Autopilot, question: str, choices: Sequence[str]) -> str:
    """There is no default, and what was typed before the question does not count."""
    while True:
        if sys.stdin.isatty():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        print(f"{question} [{' / '.join(choices)}] ", end="", file=sys.stderr, flush=True)
        if (answer := _read_line(autopilot)) in choices:
            return answer
