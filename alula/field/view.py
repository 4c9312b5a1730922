"""The terminal during a flight: its events, a line that is kept up to date, and the signals that stop it."""

import gc
import math
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from alula.field.procedure import Flight

_REFRESH_S = 0.2
_CLEAR_LINE = "\r\x1b[K"
# A closed terminal or Ctrl-Z would otherwise end or freeze the stream without a word to the autopilot.
_SIGNALS = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM", signal.SIGHUP: "SIGHUP", signal.SIGTSTP: "Ctrl-Z"}


def status_line(flight: Flight) -> str:
    seen, goal, link = flight.seen, flight.goal, flight.link
    parts = [
        f"{flight.stage}{f' ({flight.doing})' if flight.doing else ''}",
        "POLICY" if flight.by_policy else seen.mode_name,
        "{:+.2f} {:+.2f} {:+.2f} m".format(*seen.pos_w),
        f"{math.hypot(*seen.vel_w):.1f} m/s",
        *([f"off {math.dist(goal.pos_w, seen.pos_w):.2f} m"] if goal else []),
        f"battery {seen.battery:.0%}",
        f"thrust {seen.thrust:.0%}",
        f"link {link.attitude_hz:.0f} Hz, {link.loss:.0%} lost",
    ]
    return " | ".join(parts).replace("nan%", "?")


@contextmanager
def watching(flight: Flight) -> Iterator[None]:
    """It writes from a thread of its own, so a terminal that is slow or paused cannot hold the flight up."""
    over, live, shown = threading.Event(), sys.stderr.isatty(), 0

    def show() -> None:
        nonlocal shown
        last = False
        while not last:
            last = over.wait(_REFRESH_S)
            events = flight.events[shown:]
            shown += len(events)
            line = status_line(flight)[: shutil.get_terminal_size().columns - 1] if live and not last else ""
            with suppress(OSError):
                print(_CLEAR_LINE * live, *(f"{each}\n" for each in events), line, sep="", end="", file=sys.stderr)
                sys.stderr.flush()

    def stop(number: int, _: object) -> None:
        flight.stop(f"It was stopped by {_SIGNALS[signal.Signals(number)]}.")

    handlers = {number: signal.signal(number, stop) for number in _SIGNALS}
    thread = threading.Thread(target=show, daemon=True)
    gc.freeze()  # a collection of everything that has been imported takes longer than a policy period
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(timeout=1)
        gc.unfreeze()
        for number, handler in handlers.items():
            signal.signal(number, handler)
