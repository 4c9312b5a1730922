"""The process behind a run, a sweep or a tuning: only one holds the directory, it may be detached, and others wait."""

import fcntl
import math
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import psutil

from alula.errors import AlulaError, CheckFailedError, TimedOutError
from alula.files import read_json, write_json
from alula.schema import Schema

SUMMARY, LOG = "summary.json", "log.txt"
_LOCK, _HOLDER = ".lock", "process.json"
_MARKS = {"run.json": "train"} | {f"{name}.json": name for name in ("sweep", "tune", "codesign")}  # and its command
_POLL_S = 0.05


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    """The kernel drops such a lock however its process ends, and it follows the file through a rename."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_held(directory: Path) -> bool:
    try:
        with (directory / _LOCK).open() as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


class _Holder(Schema):
    format_version: Literal[1] = 1
    host: str
    pid: int
    expendable: bool  # after the completion record, it has nothing left to do but exit


def _holder(directory: Path) -> _Holder | None:
    path = directory / _HOLDER
    return _Holder.parse(read_json(path), path) if path.exists() else None


class Claim:
    """A hold on a directory, until `close` or the end of this process."""

    def __init__(self, *, expendable: bool = False) -> None:
        self._expendable = expendable
        self._descriptor: int | None = None

    def take(self, directory: Path, *, reopen: bool = False) -> None:
        """To `reopen` is to remove the completion record, before anyone can take it for this process's own."""
        self._descriptor = os.open(directory / _LOCK, os.O_RDWR | os.O_CREAT, 0o644)
        for _ in range(20):  # `is_held` has it for a moment
            if try_lock(self._descriptor):
                if reopen:
                    (directory / SUMMARY).unlink(missing_ok=True)
                self._announce(directory)
                return
            time.sleep(_POLL_S)
        self.close()
        holder = _holder(directory)
        who = f"process {holder.pid} on {holder.host}" if holder else "another process"
        raise AlulaError(f"{directory} is in use by {who}. Stop that, or let it finish: alula wait {directory}")

    def _announce(self, directory: Path) -> None:
        holder = _Holder(host=os.uname().nodename, pid=os.getpid(), expendable=self._expendable)
        write_json(directory / _HOLDER, holder.model_dump())

    def become_expendable(self, directory: Path) -> None:
        self._expendable = True
        if self._descriptor is not None:
            self._announce(directory)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def last_line(log: Path) -> str:
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(log.stat().st_size - 4096, 0))
        return file.read().decode(errors="replace").strip().rpartition("\n")[2]
    return ""


def child_environment() -> dict[str, str]:
    """In which `python -P` imports what this process would."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}  # noqa: PTH100


def detach(arguments: Sequence[str], directory: Path) -> int:
    """Run this `alula` command in a session of its own, and give its process id once it holds the directory.

    Until then a mistake is still reported here, to the one who can mend it.
    """
    directory.resolve().parent.mkdir(parents=True, exist_ok=True)
    early_log = directory.resolve().with_name(f".{directory.resolve().name}.{os.getpid()}.log")
    log = directory / LOG if (directory / _LOCK).exists() else early_log
    with log.open("a") as file:
        command = [sys.executable, "-P", "-m", "alula", *arguments]
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=child_environment(), start_new_session=True
        )
    try:
        while True:
            code, holder = child.poll(), _holder(directory)
            if code == 0 or (holder and holder.pid == child.pid):
                log.replace(directory / LOG)
                return child.pid
            if code is not None:
                raise (CheckFailedError if code == 1 else AlulaError)(last_line(log) or f"It ended with code {code}.")
            time.sleep(_POLL_S)
    except KeyboardInterrupt:
        child.terminate()
        raise
    finally:
        early_log.unlink(missing_ok=True)


def wait(directory: Path, timeout_s: float = math.inf, grace_s: float = 10.0) -> tuple[dict[str, Any], int | None]:
    """The completion record, and the id of a process that had to be ended because it hung after writing it."""
    deadline, record = time.monotonic() + timeout_s, directory / SUMMARY
    command = next((name for mark, name in _MARKS.items() if (directory / mark).is_file()), None)
    if not command:
        early = "" if directory.exists() else " One appears only once it has started; --detach returns then."
        raise AlulaError(f"{directory} is not a run, a sweep or a tuning: it has none of {', '.join(_MARKS)}.{early}")
    while is_held(directory) and not (record.exists() and (holder := _holder(directory)) and holder.expendable):
        if time.monotonic() >= deadline:
            if record.exists():
                break
            raise TimedOutError(f"{directory} is still running after {timeout_s:g} s.")
        time.sleep(_POLL_S)
    if not record.exists():
        said = last_line(directory / LOG)
        raise CheckFailedError(
            f"{directory} is not complete, and its process has ended.{f' Its log ends: {said}' * bool(said)}\n"
            f"To go on: alula {command} --resume {directory}"
        )
    summary = read_json(record)
    if not isinstance(summary, dict):
        raise AlulaError(f"{record} is damaged: it holds no JSON object.")
    return summary, _clear(directory, grace_s)


def _clear(directory: Path, grace_s: float) -> int | None:
    holder, deadline = _holder(directory), time.monotonic() + grace_s
    if not (holder and holder.expendable):
        return None
    while is_held(directory) and time.monotonic() < deadline:
        time.sleep(_POLL_S)
    # An id proves nothing: it may have been reused, or come from another machine. Only the holder has the lock open.
    with suppress(psutil.Error, OSError, ValueError):
        process, lock = psutil.Process(holder.pid), str(directory.resolve() / _LOCK)
        if (
            (directory / SUMMARY).exists()
            and is_held(directory)
            and any(file.path == lock for file in process.open_files())
        ):
            for member in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            return holder.pid
    return None
