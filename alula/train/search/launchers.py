"""Where a pool's workers run: in processes of this machine, or as SLURM jobs."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Protocol

import psutil
from pydantic import Field

from alula.errors import AlulaError, require_extra
from alula.schema import Schema
from alula.train.process import child_environment

_WORKER = (sys.executable, "-P", "-m", "alula.train.search.worker")
# What Python and the caches need. No other variable leaves this process unless it is named.
_BASICS = ("PATH", "HOME", "USER", "LANG", "PYTHONPATH", "LD_LIBRARY_PATH", "XDG_CACHE_HOME", "ALULA_CACHE")
_OUR_OPTIONS = ("export", "export-file", "array", "wrap", "output", "error")
_SLURM_WORKERS, _SLURM_PATIENCE_S, _SQUEUE_PERIOD_S = 8, 60, 15


class WorkersError(AlulaError):
    """None could be started. The trials are not to blame."""


class Where(Schema):
    workers: Annotated[int, Field(ge=1, le=4096)] | None = None
    slurm: bool = False
    sbatch: dict[Annotated[str, Field(pattern=r"^[a-z][a-z-]*$")], Annotated[str, Field(pattern=r"^[^\n\r]*$")]] = (
        Field(default={})
    )
    env: tuple[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], ...] = ()  # names, and never their values


class Launcher(Protocol):
    count: int

    def start(self, directory: Path, name: str, slot: int) -> Path:
        """Start a worker, and give its log."""

    def alive(self) -> set[str]:
        """The names of those that are running or waiting to."""

    def stop(self) -> None: ...


def launcher_for(where: Where, settings: Sequence[dict[str, Any]]) -> Launcher:
    """For trials with these resolved settings. It starts nothing yet."""
    if missing := [name for name in where.env if name not in os.environ]:
        raise AlulaError(f"--env {missing[0]}: that variable is not set here.")
    threads, cuda = max(each["threads"] for each in settings), any(each["device"] == "cuda" for each in settings)
    if where.slurm:
        return Slurm(where, threads, cuda)
    count = max(len(psutil.Process().cpu_affinity()) // threads, 1)
    if cuda:
        import torch

        if not (count := torch.cuda.device_count()):
            raise AlulaError("device=cuda was asked for, but torch finds no GPU here. Use device=cpu, or --slurm.")
    return Local(where.workers or count)


class Local:
    def __init__(self, count: int) -> None:
        self.count = count
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, directory: Path, name: str, slot: int) -> Path:
        log, command = directory / "workers" / f"{name}.log", [*_WORKER, str(directory), name, str(slot), "inf"]
        with log.open("a") as file:
            self._processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=file,
                env=child_environment(),
                start_new_session=True,
            )
        return log

    def alive(self) -> set[str]:
        return {name for name, process in self._processes.items() if process.poll() is None}

    def stop(self) -> None:
        for process in self._processes.values():
            with process:
                process.kill()  # a run can be resumed from any moment


class Slurm:
    """submitit's pickle holds a command line and nothing else. Results come back as JSON, so we never load one."""

    def __init__(self, where: Where, threads: int, cuda: bool) -> None:
        require_extra("submitit", "slurm", "--slurm")
        if missing := [name for name in ("sbatch", "srun", "squeue", "scancel") if not shutil.which(name)]:
            raise AlulaError(f"--slurm needs SLURM's commands, and there is no {missing[0]} on the PATH.")
        if ours := [key for key in where.sbatch if key in _OUR_OPTIONS]:
            raise AlulaError(f"--sbatch {ours[0]} is set by Alula. To pass a variable, name it with --env.")
        self.count = where.workers or _SLURM_WORKERS
        asks_for_gpu = any(key.startswith(("gpus", "gres")) for key in where.sbatch)
        self._options: dict[str, Any] = {
            "job_name": "alula",
            "time": 240,
            "cpus_per_task": threads,
            **({"gpus_per_node": 1} if cuda and not asks_for_gpu else {}),
            **{key.replace("-", "_"): value or True for key, value in where.sbatch.items()},
            "export": ",".join(name for name in (*_BASICS, *where.env) if name in os.environ),
        }
        self._jobs: dict[str, str] = {}
        self._next_look_at = 0.0

    def start(self, directory: Path, name: str, slot: int) -> Path:
        import submitit

        executor = submitit.SlurmExecutor(directory / "workers")
        executor.update_parameters(
            additional_parameters=self._options, stderr_to_stdout=True, use_srun=False, wckey=None
        )
        command = [*_WORKER, str(directory), name, "0", str(_SLURM_PATIENCE_S)]
        try:
            # By exec, which also drops submitit's signal handlers: at its time limit a worker just ends.
            job = executor.submit(os.execv, command[0], command)
        except submitit.core.utils.FailedJobError as error:
            raise WorkersError(f"sbatch refused the job ({' '.join(str(error).split())}).") from None
        self._jobs[name], self._next_look_at = job.job_id, time.monotonic() + _SQUEUE_PERIOD_S
        return job.paths.stdout

    def alive(self) -> set[str]:
        """By squeue, since submitit asks sacct, which needs an accounting database."""
        if self._jobs and time.monotonic() >= self._next_look_at:
            command = ["squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%i"]
            listed = subprocess.run(command, capture_output=True, text=True)
            if not listed.returncode:  # a controller that does not answer says nothing of the jobs
                self._jobs = {name: job for name, job in self._jobs.items() if job in listed.stdout.split()}
            self._next_look_at = time.monotonic() + _SQUEUE_PERIOD_S
        return set(self._jobs)

    def stop(self) -> None:
        if self._jobs:
            subprocess.run(["scancel", "--quiet", *self._jobs.values()])
