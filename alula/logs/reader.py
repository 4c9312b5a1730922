"""Tells a log's format from its first bytes, whatever the file is called."""

import warnings
from pathlib import Path

from alula.errors import AlulaError
from alula.files import read_bytes, read_yaml
from alula.logs import bench_log, dataflash, onboard, sd_deck, tlog, ulog
from alula.logs.column_map import ColumnMap, Table
from alula.logs.layouts import CRAZYFLIE
from alula.logs.records import FlightLog, StandLog
from alula.logs.signals import Collector
from alula.logs.tables import read_csv

MAX_LOG_BYTES = 512 * 1024**2
_OTHERS = {
    b"FMT,": "ArduPilot's log as text. Give the .bin file that it was made from",
    b"H Product:Blackbox": "a Betaflight log. Export it as CSV, and give a column map",
    b"#ROSBAG": "a ROS bag. Export it as CSV, and give a column map",
    b"version https://git-lfs": "a Git LFS pointer. Fetch the file with `git lfs pull`",
    b"PXR-USDC": "a USD scene. `alula vehicle import` reads those",
    b"#usda": "a USD scene. `alula vehicle import` reads those",
    b"\x1f\x8b": "compressed. Unpack it",
    b"\xff\xfe": "UTF-16 text. Save it as UTF-8",
    b"\xfe\xff": "UTF-16 text. Save it as UTF-8",
}


def _read_sd_deck(path: Path, data: bytes) -> FlightLog:
    log = Collector(path)
    events, log.notes = sd_deck.read_events(path, data)
    CRAZYFLIE.offer(log, [(event[sd_deck.TIME], Table(path, event)) for event in events])
    return log.flight("Crazyflie SD deck", "crazyflie", command_kind=onboard.read_card(log, events))


def _read(path: Path, data: bytes, column_map: ColumnMap | None) -> FlightLog | StandLog:
    if not data.strip():
        raise AlulaError(f"{path} is empty.")
    if data.startswith(sd_deck.MAGIC):
        return _read_sd_deck(path, data)
    if data.startswith(ulog.MAGIC):
        return ulog.read_ulog(path, data)
    if data.startswith(dataflash.MAGIC):
        return dataflash.read_dataflash(path, data)
    if data.startswith(bench_log.MAGIC):
        return bench_log.read_bench_log(path, data, MAX_LOG_BYTES)
    if tlog.is_tlog(data):
        return tlog.read_tlog(path, data)
    for start, what in _OTHERS.items():
        if data.startswith(start):
            raise AlulaError(f"{path} is {what}.")
    if b"\0" in data[:4096].rstrip(b"\0"):
        raise AlulaError(
            f"{path} is not a log that Alula reads: a Crazyflie SD-deck log, PX4 .ulg, ArduPilot .bin, MAVLink .tlog, "
            "a log of `alula hil`, or CSV in UTF-8."
        )
    return read_csv(path, data, column_map)


def read_log(path: Path, columns: Path | None = None) -> FlightLog | StandLog:
    column_map = ColumnMap.parse(read_yaml(columns), columns) if columns else None
    data = read_bytes(path, MAX_LOG_BYTES)
    # Damage gives infinities and NaNs, which are dropped and counted.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return _read(path, data, column_map)
