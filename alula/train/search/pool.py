"""Run trials on workers, as they are asked for. All of its state is in files, so any process may die at any moment."""

import time
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from alula.errors import AlulaError
from alula.files import read_json, write_json
from alula.train.process import last_line
from alula.train.search.launchers import Launcher, WorkersError
from alula.train.search.trials import Outcome, Places, Trial

_FALSE_STARTS = 3  # in a row
_POLL_S = 0.1


class Pool:
    """The caller holds a `Claim` on the directory, and closes the pool, which ends its workers."""

    def __init__(self, directory: Path, launcher: Launcher) -> None:
        self.places, self._launcher = Places(directory.resolve()), launcher
        self._pending: set[str] = set()
        self._workers: dict[str, tuple[int, Path]] = {}  # each one's slot and log
        self._false_starts = 0
        for folder in (self.places.queue, directory / "workers"):
            folder.mkdir(exist_ok=True)

    def outcome(self, name: str) -> Outcome | None:
        path = self.places.outcome(name)
        return Outcome.parse(read_json(path), path) if path.exists() else None

    def submit(self, name: str, trial: Trial, *, retry: bool = False) -> None:
        """A trial that has an outcome from an earlier process is not run again, unless it failed and `retry` is set."""
        path, outcome = self.places.trial(name), self.outcome(name)
        if not path.exists():
            write_json(path, trial.model_dump())
        elif Trial.parse(read_json(path), path) != trial:
            raise AlulaError(f"{path} has other settings than this trial would now get. Begin in a new directory.")
        if outcome and outcome.error and retry:
            self.places.outcome(name).unlink()
        if not self.places.outcome(name).exists():
            (self.places.queue / name).write_text("")
        self._pending.add(name)

    def outcomes(self) -> Iterator[tuple[str, Outcome]]:
        """As they come, until none is pending. More may be submitted meanwhile."""
        while self._pending:
            queued = {entry.name for entry in self.places.queue.iterdir()}
            for name in sorted(self._pending - queued):
                if outcome := self.outcome(name):
                    self._pending.remove(name)
                    yield name, outcome
            if self._pending:
                self._staff()
                time.sleep(_POLL_S)

    def run(self, trials: Mapping[str, Trial]) -> dict[str, Outcome]:
        for name, trial in trials.items():
            self.submit(name, trial)
        outcomes = dict(self.outcomes())
        return {name: outcomes[name] for name in trials}

    def _staff(self) -> None:
        for name in self._workers.keys() - self._launcher.alive():
            _, log = self._workers.pop(name)
            self._false_starts = 0 if self.places.worker(name).exists() else self._false_starts + 1
            if self._false_starts >= _FALSE_STARTS:
                raise WorkersError(f"Workers end before they are ready. {log} ends: {last_line(log) or 'nothing'}.")
        while len(self._workers) < min(self._launcher.count, len(self._pending)):
            name = uuid.uuid4().hex[:8]
            slot = min(set(range(self._launcher.count)) - {slot for slot, _ in self._workers.values()})
            self._workers[name] = slot, self._launcher.start(self.places.directory, name, slot)

    def close(self) -> None:
        self._launcher.stop()
