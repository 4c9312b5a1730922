"""An Optuna study whose only storage is an append-only history.

Its sampler is seeded and its rounds are whole, so a resumed search asks for the same trials again. The pool answers
those that it has run from their outcomes, and the history passes over the lines that it has.
"""

import json
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution

from alula.errors import AlulaError
from alula.files import read_json_lines


class History:
    def __init__(self, path: Path) -> None:
        self._path, self._earlier = path, read_json_lines(path)[::-1]
        if path.exists():
            os.truncate(path, path.read_bytes().rfind(b"\n") + 1)  # a line that a kill or a full disk has cut

    def append(self, event: Mapping[str, Any]) -> None:
        line = json.dumps(event, allow_nan=False)
        if not self._earlier:
            with self._path.open("a") as file:
                file.write(line + "\n")
        elif self._earlier.pop() != json.loads(line):
            raise AlulaError(f"{self._path} is not what this search would now write. Begin in a new directory.")


class Study:
    """Every objective is minimised."""

    def __init__(self, space: Mapping[str, BaseDistribution], seed: int, objectives: int = 1, random: int = 8) -> None:
        """The first `random` results are drawn blindly, before the sampler begins to model them."""
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._space, self._objectives = dict(space), objectives
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(
                seed=seed % 2**32, n_startup_trials=random, multivariate=True, constant_liar=True
            )
        self.optuna = optuna.create_study(directions=["minimize"] * objectives, sampler=sampler)

    def know(self, params: Mapping[str, Any], values: Sequence[float]) -> None:
        """A result from elsewhere, such as a baseline's."""
        self.optuna.add_trial(optuna.trial.create_trial(params=dict(params), distributions=self._space, values=values))

    def ask(self, count: int) -> dict[int, dict[str, Any]]:
        """Candidates' parameters, by their numbers."""
        return {trial.number: trial.params for trial in [self.optuna.ask(self._space) for _ in range(count)]}

    def discard(self, number: int) -> None:
        """As if it had never been asked for. Many such, if told, would crowd out the results."""
        self.optuna.tell(number, state=optuna.trial.TrialState.FAIL)

    def tell(self, number: int, values: Sequence[float] | None) -> None:
        """None is for a candidate that does not count. The sampler learns to avoid its like."""
        self.optuna.tell(number, values or [math.inf] * self._objectives)
