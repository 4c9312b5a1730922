"""A worker takes trial after trial from a pool's queue, so torch is imported and each kernel is loaded only once."""

import gc
import math
import os
import sys
import threading
import time
import traceback
from contextlib import chdir, suppress
from pathlib import Path

import torch

from alula.errors import AlulaError, describe_os_error
from alula.files import read_json, timestamped, write, write_json
from alula.train.learning import shortfall
from alula.train.process import Claim, is_held, try_lock
from alula.train.run import POINT, Run
from alula.train.score import torch_threads
from alula.train.search.trials import Outcome, Places, Trial
from alula.train.settings import TrainSettings
from alula.train.trainer import Summary, score_best, train

_DEATHS = 3  # of workers at one place in a trial, after which it has failed
_POLL_S = 0.1


def train_trial(trial: Trial, out: Path, *, resume: bool = False, claim: Claim | None = None) -> Summary:
    """Its score is by the yardstick."""
    out = out.resolve()
    with chdir(trial.directory if Path(trial.directory).is_dir() else "."):
        summary = train(trial.settings, out, resume=resume, claim=claim)
        if trial.yardstick:
            settings = TrainSettings.parse(trial.settings | trial.yardstick, "The trial")
            with torch_threads(settings.threads):
                summary = summary.model_copy(update=dict(score_best(Run(out), settings)))
    return summary


def _attempt(places: Places, name: str, slot: int) -> Outcome:
    run = places.run(name)
    with places.log(name).open("a") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    try:
        trial = Trial.parse(read_json(places.trial(name)), places.trial(name))
        if trial.settings.get("device") == "cuda" and torch.cuda.is_available():
            torch.cuda.set_device(slot % torch.cuda.device_count())
        if run.exists() and not (Run(run).complete or (run / POINT).exists()):  # its learner cannot resume
            run.rename(run.with_name(f"{name}.stopped-{timestamped(run).name}"))
        summary = train_trial(trial, run, resume=True)
        return Outcome(shortfall_m=shortfall(summary), summary=summary.model_dump())
    except AlulaError as error:
        return Outcome(error=str(error))
    except OSError as error:
        return Outcome(error=describe_os_error(error))
    except Exception as error:  # a user's task or learner may raise anything, and the other trials must go on
        traceback.print_exc()
        return Outcome(error=f"{type(error).__name__}: {error}")


def _take(places: Places, name: str, slot: int) -> bool:
    """Make the trial, unless another worker has it."""
    entry, point = places.queue / name, places.run(name) / POINT
    try:
        file = entry.open("r+")
    except FileNotFoundError:
        return False
    with file:
        if not try_lock(file.fileno()):
            return False
        if not places.outcome(name).exists():
            # A time limit ends a worker too, so only deaths with no progress between them count.
            place = str(point.stat().st_mtime_ns if point.exists() else 0)
            if file.read().split().count(place) >= _DEATHS:
                outcome = Outcome(error=f"Its worker died {_DEATHS} times: out of memory or time, or a crash.")
            else:
                print(place, file=file, flush=True)
                outcome = _attempt(places, name, slot)
            write_json(places.outcome(name), outcome.model_dump())
        with suppress(FileNotFoundError):
            entry.unlink()
    gc.collect()
    return True


def serve(places: Places, name: str, slot: int, patience_s: float) -> None:
    """Until there has been nothing to take for `patience_s`, or nobody is left to ask for more."""
    gc.freeze()  # what the imports made need not be searched after each trial
    write(places.worker(name), f"{os.uname().nodename} {os.getpid()}\n")
    idle_since = time.monotonic()
    while True:
        if any(_take(places, entry.name, slot) for entry in sorted(places.queue.iterdir())):
            idle_since = time.monotonic()
        elif time.monotonic() - idle_since > patience_s or not is_held(places.directory):
            return
        else:
            time.sleep(_POLL_S)


def _end_with_parent() -> None:
    os.read(0, 1)  # a pipe that closes however the parent ends
    os._exit(1)


if __name__ == "__main__":
    directory, own_name, own_slot, patience = sys.argv[1:]
    if math.isinf(float(patience)):
        threading.Thread(target=_end_with_parent, daemon=True).start()
    serve(Places(Path(directory)), own_name, int(own_slot), float(patience))
