"""Flight logs and thrust-stand runs, from the files that their tools write."""

from pathlib import Path

from alula.logs.records import FlightLog, Signal, StandLog

__all__ = ["FlightLog", "Signal", "StandLog", "read_log"]


def read_log(path: Path, columns: Path | None = None) -> FlightLog | StandLog:
    """`columns` names a column map, which applies to CSV only."""
    from alula.logs import reader  # only now: `alula fly` writes a log, and has to start quickly

    return reader.read_log(path, columns)
