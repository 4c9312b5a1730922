"""A copy of a run's metrics in Weights & Biases, in the mode that was asked for or not at all."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from alula.errors import AlulaError, require_extra
from alula.train.run import Run
from alula.train.settings import TrainSettings


def check_wandb(settings: TrainSettings) -> None:
    mode = settings.wandb.mode
    if mode == "disabled":
        return
    require_extra("wandb", "wandb", f"wandb.mode={mode}")
    if os.environ.get("WANDB_MODE", mode) != mode:
        raise AlulaError(f"wandb.mode={mode} contradicts WANDB_MODE={os.environ['WANDB_MODE']}. Change one of them.")


@contextmanager
def _refusals() -> Iterator[None]:
    import wandb

    try:
        yield
    except wandb.Error as error:
        reason = str(error).strip().splitlines()[0]
        raise AlulaError(f"Weights & Biases: {reason} Mend that, or choose wandb.mode=offline.") from None


def sign_in(settings: TrainSettings) -> None:
    """Before the run exists. Left to itself, wandb offers to go on offline."""
    check_wandb(settings)
    if settings.wandb.mode == "online":
        import wandb

        with _refusals():
            if not wandb.login(force=True, verify=True):
                raise wandb.Error("Not logged in; run `wandb login`, or set WANDB_API_KEY.")


class WandbLog:
    def __init__(self, run: Run, run_id: str, settings: TrainSettings, step: int) -> None:
        """Go on after `step`."""
        import wandb

        chosen = settings.wandb
        # An offline record cannot be continued. It is written afresh, from the run's own metrics.
        for earlier in run.directory.glob(f"wandb/offline-run-*-{run_id}"):
            shutil.rmtree(earlier)
        with _refusals():
            self._remote = wandb.init(
                **chosen.model_dump(),
                id=run_id,
                name=run.directory.resolve().name,
                dir=run.directory,
                config=settings.model_dump(mode="json"),
                resume="allow" if chosen.mode == "online" else None,
                settings=wandb.Settings(console="off", quiet=True),
            )
            if self._remote.settings.mode != chosen.mode:
                self._remote.finish(exit_code=1)
                raise wandb.Error(f"It started in another mode than {chosen.mode}.")
        self._first_step = self._remote.step
        for row in run.metrics():
            if row["step"] <= step:
                self.add(row)

    def add(self, row: Mapping[str, Any]) -> None:
        if row["step"] >= self._first_step:  # the server may be ahead of a resume point
            self._remote.log({key: x for key, x in row.items() if key != "step"}, step=row["step"], commit=True)

    def finish(self, summary: Mapping[str, Any] | None) -> None:
        self._remote.summary.update(dict(summary or {}))
        self._remote.finish(exit_code=0 if summary else 1)
