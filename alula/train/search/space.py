"""What tuning may change for a learner: its options, one at a time, and its hyperparameters around their defaults."""

from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from alula.train.catalogue import LEARNERS
from alula.train.settings import TrainSettings
from alula.train.stored_settings import dotted

# Each option's value when it is off and on. A GRU is left out: it changes what flies, and not just how it learns.
_SWITCHES = {"quantiles": (1, 8), "value_clip": (None, 0.2)}
# By how many times each may be larger or smaller. `steps` is not here, since more of them would always win.
_SCALED = {
    **{"learning_rate": 3, "muon_rate": 3, "entropy_bonus": 10, "averaging": 3, "gradient_cap": 3},
    **{"clip": 2, "initial_std": 1.5, "final_std": 3, "tau": 3},
}
_COUNTS = ("epochs", "minibatches", "updates", "n_step")
_DOUBLED = ("num_envs", "horizon", "minibatch")
_DISCOUNTS = ("gamma", "gae_lambda", "decay")  # what scales is their distance from 1


def options(settings: TrainSettings) -> list[dict[str, Any]]:
    """Each option, switched to what it is not."""
    values, changes = dotted(settings.model_dump()), []
    for key in LEARNERS[settings.section].options:
        name = key.rpartition(".")[2]
        of_a_critic = name not in ("normalise_observations", "memory")
        if name == "memory" or (of_a_critic and (settings.learner, settings.engine) == ("bptt", "fused")):
            continue
        off, on = _SWITCHES.get(name, (False, True))
        changes.append({key: on if values[key] == off else off})
    return changes


def hyperparameters(settings: TrainSettings) -> tuple[dict[str, BaseDistribution], dict[str, Any]]:
    """The space, and the baseline's place in it."""
    space: dict[str, BaseDistribution] = {}
    values = {f"{settings.section}.{name}": value for name, value in settings.recipe}
    for key, value in values.items():
        name = key.rpartition(".")[2]
        if name in _SCALED and value:
            rules = type(settings.recipe).model_fields[name].metadata
            least = max([value / _SCALED[name], *(rule.ge for rule in rules if hasattr(rule, "ge"))])
            most = min([value * _SCALED[name], *(rule.le for rule in rules if hasattr(rule, "le"))])
            space[key] = FloatDistribution(least, most, log=True)
        elif name in _COUNTS:
            space[key] = IntDistribution(max(value // 2, 1), 2 * value, log=True)
        elif name in _DOUBLED:
            space[key] = CategoricalDistribution(sorted({max(value // 2, 1), value, 2 * value}))
        elif name in _DISCOUNTS:
            space[key] = FloatDistribution(max(min(1 - 2 * (1 - value), value - 0.03), 0), 1 - (1 - value) / 2)
    return space, {key: values[key] for key in space}


def rounded(params: Mapping[str, Any]) -> dict[str, Any]:
    return {key: float(f"{value:.3g}") if isinstance(value, float) else value for key, value in params.items()}
