"""Train a policy into a run directory: warm up on the fused engine, go on in Genesis, and score there."""

import errno
import io
import shlex
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import torch
import yaml

from alula import __version__
from alula.control.task_graphs import TaskGraphs
from alula.errors import AlulaError, StoppedError
from alula.files import atomic, read_json, remove_drafts, require_unused, write, write_json
from alula.sim.env import Env, require_machine
from alula.sim.registry import task_sources
from alula.sim.settings import chosen_level
from alula.sim.tasks import trace_task
from alula.terminal import console, waiting
from alula.train.curves import draw_curves
from alula.train.inherit import inherited
from alula.train.learning import Learning
from alula.train.network import Policy
from alula.train.process import SUMMARY, Claim
from alula.train.ranks import rank
from alula.train.resume import load_point
from alula.train.run import CONFIG, POINT, RECORD, TASK, Record, Run
from alula.train.score import SCORING, Score, score, torch_threads
from alula.train.settings import TrainSettings, resolve_training
from alula.train.stored_settings import stored_settings
from alula.train.team import gathered, joined
from alula.train.wandb_log import WandbLog, sign_in

_ONNX, _PROGRAM, _CURVES = "policy.onnx", "policy.pt2", "curves.png"


class Summary(Score):
    scored_in: str
    checkpoint: str = "best"
    checkpoint_step: int
    learn_s: float  # without imports, builds and the final score
    learn_s_by_engine: dict[str, float]
    learn_cpu_s: float | None = None  # which other work on the machine hardly changes
    steps: dict[str, int]
    learner: str = "ppo"
    levels: int = 0  # of the curriculum
    levels_cleared: int = 0


def train(choices: Mapping[str, Any], out: Path, *, resume: bool = False, claim: Claim | None = None) -> Summary:
    """With `resume`, a run that is at `out` goes on. A caller that gives the `claim` keeps hold of the run after."""
    going_on = resume and (out / RECORD).exists()
    if going_on:
        settings, run = stored_settings(out, choices), Run(out)
        if run.complete:
            return Summary.parse(read_json(out / SUMMARY), out / SUMMARY)
        task = run.task
    else:
        settings, vehicle = resolve_training(choices)
        require_unused(out)
        task = trace_task(settings, vehicle)
    require_machine(settings)
    with ExitStack() as stack:
        claim = claim or stack.enter_context(closing(Claim()))
        stack.enter_context(joined(settings.device))
        stack.enter_context(torch_threads(settings.threads))
        if len(set(gathered(bytes([going_on])))) > 1:
            raise AlulaError(f"To resume, every machine must see {out}.")
        if rank():
            console.quiet = True
        else:
            sign_in(settings)
        learning = _go_on(settings, task, out, claim) if going_on else _begin(settings, task, out, claim)
        try:
            return _finish(learning, out)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise AlulaError(
                f"Cannot write to {out}: {error.strerror}. Its checkpoints are whole. Make room, and go on: "
                f"alula train --resume {shlex.quote(str(out))}"
            ) from None


def _begin(settings: TrainSettings, task: TaskGraphs, out: Path, claim: Claim) -> Learning:
    # Everything that can fail to build does so before a directory exists.
    for level in settings.curriculum.levels:
        chosen_level(task.level, level.level)
    sources = task_sources(settings.task)  # while they are as they were traced
    start = inherited(settings.start_from, task, settings.network) if settings.start_from else {}
    with waiting("Building the simulator"):
        learning = Learning(settings, task)
    learning.inherit(start)
    if rank():
        learning.save_point(None)
        return learning
    record = Record(
        alula_version=__version__,
        engine=settings.engine,
        seed=settings.seed,
        episodes=settings.episodes,
        activation=settings.network.activation,
    )
    require_unused(out)
    with atomic(out) as draft:  # the rename fails if another process has taken the name since
        write(draft / CONFIG, yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False))
        write(draft / TASK, task.model_dump_json())
        for name, content in sources.items():  # a record, which Alula never runs
            write(draft / "source" / name, content)
        write_json(draft / RECORD, record.model_dump())
        learning.save_point(draft)
        claim.take(draft)
    return learning


def _go_on(settings: TrainSettings, task: TaskGraphs, out: Path, claim: Claim) -> Learning:
    if not rank():
        claim.take(out)
    gathered(b"")  # nobody else writes from here on
    progress, state = load_point(out / POINT)
    with waiting(f"Resuming from step {sum(progress.steps.values()):,}"):
        learning = Learning(settings, task)
        learning.load_point(progress, state, out)
    if not rank():
        for folder in (out, out / "checkpoints"):
            remove_drafts(folder)
        learning.rewind(Run(out))
        for name in (_ONNX, _PROGRAM, _CURVES):  # of a run that was stopped with Ctrl-C
            (out / name).unlink(missing_ok=True)
    return learning


def _finish(learning: Learning, out: Path) -> Summary:
    settings, run = learning.settings, None if rank() else Run(out)
    wandb, summary = None, None
    if run and settings.wandb.mode != "disabled":
        wandb = WandbLog(run, learning.progress.run_id, settings, learning.step)
    try:
        with _deferred_interrupt() as interrupted:
            learning.learn(run, interrupted, wandb.add if wandb else lambda _: None)
            if run:
                if not learning.finished:
                    learning.validate(run, "final")
                _export(run)
        if not learning.finished or interrupted.is_set():
            name = shlex.quote(str(out))
            raise StoppedError(
                f"Stopped after {learning.step:,} steps. The run is saved, and can be evaluated and compiled: "
                f"alula eval {name}" + f". To go on: alula train --resume {name}" * (out / POINT).exists()
            )
        if run:
            summary = _summarise(learning, run)
            write_json(out / SUMMARY, summary.model_dump())
            (out / POINT).unlink(missing_ok=True)
        return Summary.model_validate_json(gathered(summary.model_dump_json().encode() if summary else b"")[0])
    finally:
        if wandb:
            wandb.finish(summary.model_dump() if summary else None)


def _export(run: Run) -> None:
    write(run.directory / _ONNX, run.onnx_model().SerializeToString())
    program = io.BytesIO()  # torch's own writer would not report a full disk as one
    torch.export.save(Policy.stored(run, "best").cpu().program(), program)
    write(run.directory / _PROGRAM, program.getvalue())
    draw_curves(run.metrics(), run.directory / _CURVES)


def score_best(run: Run, settings: TrainSettings) -> Score:
    policy = Policy.stored(run, "best").to(settings.device)
    with waiting(f"Scoring the best checkpoint on {settings.episodes:,} new episodes"):
        return score(policy, Env(run.task, settings.episodes, settings), (settings.seed, SCORING))


def _summarise(learning: Learning, run: Run) -> Summary:
    settings, progress = learning.settings, learning.progress
    assert progress.best
    return Summary(
        **dict(score_best(run, settings)),
        scored_in=settings.engine,
        checkpoint_step=progress.best.step,
        learn_s=sum(progress.seconds.values()),
        learn_s_by_engine=progress.seconds,
        learn_cpu_s=progress.cpu_s,
        steps=progress.steps,
        learner=settings.learner,
        levels=len(learning.curriculum.levels),
        levels_cleared=learning.curriculum.index,
    )


@contextmanager
def _deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so that the run can be finished properly. A second stops at once."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield requested
        return

    def request(*_: object) -> None:
        requested.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    previous = signal.signal(signal.SIGINT, request)
    try:
        yield requested
    finally:
        signal.signal(signal.SIGINT, previous)
