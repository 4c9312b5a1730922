"""Runs that are killed, resumed, detached, waited for, shared among ranks, or short of disk."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from itertools import count

import numpy as np
import psutil
import pytest
from conftest import alula, alula_json
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from alula.errors import AlulaError, CheckFailedError, StoppedError, TimedOutError
from alula.sim.goto import GoTo
from alula.train.metrics import MetricsLog
from alula.train.process import Claim, wait
from alula.train.run import Run
from alula.train.stored_settings import words
from alula.train.trainer import train

SHORT = {"task": "goto_plain", "engine": "fused", "steps": 100_000, "episodes": 64, "checkpoints": 4}
CLIMB = {"window": 200, "levels": [{"bar": 0.0, "level": {"goal_distance_m": x}} for x in (0.2, 0.5, 1.0)]}
SHORT_CLIMB = SHORT | {"curriculum": CLIMB, "ppo": {"schedule": "adaptive", "normalise_rewards": True}}


def contents(run):
    """All that a run's breaks must leave as it would have been."""
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("train/learning_rate")
    summary = json.loads((run / "summary.json").read_text())
    return {
        "files": sorted(path.name for path in run.iterdir() if path.name != "log.txt"),
        "checkpoints": {path.name: path.read_bytes() for path in (run / "checkpoints").iterdir()},
        "onnx": (run / "policy.onnx").read_bytes(),
        "metrics": [row | {"learn_s": None} for row in Run(run).metrics()],
        "events": [(event.step, event.value) for event in events],
        "summary": {key: value for key, value in summary.items() if not key.startswith("learn_")},
    }


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    run = tmp_path_factory.mktemp("unbroken") / "run"
    train(SHORT_CLIMB, run)
    return run


def until(condition, process=None):
    while not condition():
        assert process is None or process.poll() is None
        time.sleep(0.005)


def rows(run):
    return (run / "metrics.jsonl").read_bytes().count(b"\n") if (run / "metrics.jsonl").exists() else 0


@contextmanager
def before_row(number, action):
    """Act as this row of metrics is about to be written."""
    add, calls = MetricsLog.add, count(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MetricsLog, "add", lambda *given: (next(calls) == number and action(), add(*given)))
        yield


def test_a_killed_run_resumes_to_the_same_run_without_its_tasks_code(unbroken, tmp_path, monkeypatch):
    run = tmp_path / "run"
    program = """
import json, os, sys, pathlib
from alula.train.metrics import MetricsLog
from alula.train.trainer import train
add = MetricsLog.add
MetricsLog.add = lambda log, row: (add(log, row), row["step"] > 70_000 and os.kill(os.getpid(), 9))
train(json.loads(sys.argv[1]), pathlib.Path(sys.argv[2]))"""
    assert subprocess.run([sys.executable, "-c", program, json.dumps(SHORT_CLIMB), run]).returncode == -9
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"step": 7')
    assert len(Run(run).metrics()) == 18 and 0 < Run(run).metrics()[13]["curriculum/level"] < 3
    with pytest.raises(CheckFailedError, match="alula train --resume"):
        wait(run)
    with pytest.raises(AlulaError, match="was begun with seed=0"):
        train({"seed": 1}, run, resume=True)

    monkeypatch.setattr(GoTo, "reward", None)
    summary = train({}, run, resume=True)
    assert contents(run) == contents(unbroken)
    assert train({}, run, resume=True) == summary and wait(run) == (summary.model_dump(), None)


def test_ctrl_c_and_a_disk_that_fills_again_and_again_change_nothing(unbroken, tmp_path):
    run, fsync = tmp_path / "run", os.fsync
    with before_row(3, lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(StoppedError, match="--resume"):
        train(SHORT_CLIMB, run, resume=True)
    for room in (3, 7, 12):  # in files made safe

        def filling(descriptor, left=iter(range(room))):  # noqa: B008
            if next(left, None) is None:
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - 1)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            fsync(descriptor)

        with pytest.MonkeyPatch.context() as patch, pytest.raises(AlulaError, match=r"No space left.*--resume"):
            patch.setattr(os, "fsync", filling)
            train(SHORT_CLIMB, run, resume=True)
        assert all(Run(run).tensors(path.stem) for path in (run / "checkpoints").iterdir())
    train(SHORT_CLIMB, run, resume=True)
    assert contents(run) == contents(unbroken)


def test_a_run_that_is_held_or_damaged_is_not_resumed(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    (run / "summary.json").unlink()
    with closing(Claim()) as other:
        other.take(run)
        with pytest.raises(AlulaError, match=f"in use by process {os.getpid()}"):
            train({}, run, resume=True)
        with pytest.raises(TimedOutError):
            wait(run, timeout_s=0)
    with pytest.raises(AlulaError, match="cannot be resumed"):
        train({}, run, resume=True)
    (run / "resume.safetensors").write_bytes(b"\x80\x04pickle")
    with pytest.raises(AlulaError, match="is damaged"):
        train({}, run, resume=True)
    assert (run / "metrics.jsonl").read_bytes() == (unbroken / "metrics.jsonl").read_bytes()


def test_a_stored_config_never_chooses_code_to_import(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("learner: ppo", "learner: mine.py:Mine"))
    with pytest.raises(AlulaError, match=r"add learner=mine\.py:Mine"):
        train({}, run, resume=True)


def test_a_detached_run_is_waited_for_and_cleared_when_it_hangs_in_teardown(tmp_path):
    (tmp_path / "hang").mkdir()
    (tmp_path / "hang" / "task.py").write_text(
        "import atexit, sys, time\nfrom alula.sim.goto import GoToPlain\nclass Hang(GoToPlain): pass\n"
        "if '--detach' not in sys.argv: atexit.register(time.sleep, 600)\n"
    )
    settings = words(SHORT | {"task": "hang", "steps": 1}).split()
    started = alula_json("train", *settings, "--detach", cwd=tmp_path)
    process, run = psutil.Process(started["pid"]), tmp_path / started["run"]
    try:
        assert os.getsid(process.pid) == process.pid
        ended = alula_json("wait", run, "--grace", 0.2)
        assert (ended["cleared_pid"], ended["steps"]["fused"]) == (process.pid, 4096)
        until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)
        assert "Building the simulator" in (run / "log.txt").read_text()
    finally:
        if process.is_running():
            process.kill()
    assert sorted(path.name for path in run.parent.iterdir()) == [run.name]


def test_wait_exits_3_on_time_out_and_ends_neither_a_stranger_nor_a_caller_with_more_to_do(tmp_path):
    (tmp_path / "run.json").touch()
    with closing(Claim()) as claim, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as stranger:
        claim.take(tmp_path)
        assert "still running" in alula("wait", tmp_path, "--timeout", 0.1, code=3).stderr
        (tmp_path / "summary.json").write_text("{}")
        assert wait(tmp_path, timeout_s=0, grace_s=0) == ({}, None)
        holder = json.loads((tmp_path / "process.json").read_text())
        (tmp_path / "process.json").write_text(json.dumps(holder | {"pid": stranger.pid, "expendable": True}))
        assert wait(tmp_path, grace_s=0) == ({}, None) and stranger.poll() is None


def torchrun(*arguments):
    launch = ["--nnodes=1", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, "--local-addr=127.0.0.1", "-m", "alula", "train"]
    return subprocess.Popen(
        [*command, *map(str, arguments)], stdout=subprocess.PIPE, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    )


@pytest.mark.slow
def test_two_ranks_learn_as_one_does(tmp_path):
    settings = SHORT | {"steps": 400_000, "episodes": 512, "checkpoints": 1}
    with torchrun(*words(settings).split(), "--out", tmp_path / "two", "--json") as process:
        two = json.loads(process.communicate()[0])
    one = train(settings, tmp_path / "one")
    assert process.returncode == 0 and two["steps"] == one.steps
    assert min(two["success"], one.success) >= 0.95 and 0.5 < two["final_error_m"] / one.final_error_m < 2
    ones, twos = (Run(tmp_path / name).metrics() for name in ("one", "two"))
    assert [row["step"] for row in ones] == [row["step"] for row in twos]
    episodes = [sum(row.get("train/episodes", 0) for row in each) for each in (ones, twos)]
    assert episodes[1] == pytest.approx(episodes[0], rel=0.3)


@pytest.mark.slow
def test_two_ranks_resume_exactly(tmp_path):
    settings, run = words(SHORT | {"steps": 1_000_000}).split(), tmp_path / "run"
    with torchrun(*settings, "--out", run) as process:
        until(lambda: rows(run) > 80, process)
        os.kill(json.loads((run / "process.json").read_text())["pid"], signal.SIGKILL)
    with pytest.raises(AlulaError, match="by 2 process"):
        train({}, run, resume=True)
    for arguments in (["--resume", run], [*settings, "--out", tmp_path / "whole"]):
        with torchrun(*arguments) as process:
            assert process.wait() == 0
    assert contents(run) == contents(tmp_path / "whole")


@pytest.mark.slow
def test_kills_at_random_moments_change_nothing(tmp_path):
    settings, run, rng = SHORT | {"steps": 300_000, "checkpoints": 30}, tmp_path / "run", np.random.default_rng(0)
    command = [sys.executable, "-m", "alula", "train", *words(settings).split(), "--resume", run]
    for goal in (0, 9, 30, 50, 74):  # the last is in the export
        with subprocess.Popen(command) as process:
            until(lambda: run.exists() and rows(run) >= goal, process)  # noqa: B023
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
    subprocess.run(command, check=True)
    train(settings, tmp_path / "whole")
    assert contents(run) == contents(tmp_path / "whole")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "stops"),
    [
        ({"steps": 200_000, "genesis_share": 0.3}, (20, 25, 3)),  # in BPTT, the critic's stage and Genesis
        (SHORT | {"learner": "sac", "steps": 30_000}, (3,)),
        (SHORT | {"network": {"memory": 16}}, (9,)),
    ],
    ids=["default", "sac", "gru"],
)
def test_other_learners_and_genesis_resume_exactly(settings, stops, tmp_path):
    settings = settings | {"episodes": 64}
    for row in stops:
        with before_row(row, lambda: signal.raise_signal(signal.SIGINT)), pytest.raises(StoppedError):
            train(settings, tmp_path / "run", resume=True)
    train(settings, tmp_path / "run", resume=True)
    train(settings, tmp_path / "whole")
    assert contents(tmp_path / "run") == contents(tmp_path / "whole")
