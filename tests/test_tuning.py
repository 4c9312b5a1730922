"""Tuning's rules, against trials whose outcomes come from a formula."""

import math
import random

import pytest
import scipy.stats
from conftest import alula_json

from alula.errors import AlulaError
from alula.files import read_json_lines
from alula.train.catalogue import CUSTOM, LEARNERS
from alula.train.search.space import hyperparameters, options
from alula.train.search.study import History
from alula.train.search.trials import Outcome, Planner
from alula.train.search.tune import Budget, Tuning
from alula.train.search.verdict import Result
from alula.train.settings import resolve_training
from alula.train.stored_settings import dotted, nested

PLAIN = {"task": "goto_plain", "engine": "fused"}


@pytest.fixture(scope="module")
def baseline():
    return Planner().trial(PLAIN)


class Formula:
    """A pool. `law` gives a trial's shortfall, success and time from its dotted settings."""

    def __init__(self, law):
        self.law = law

    def run(self, trials):
        outcomes = {}
        for name, trial in trials.items():
            shortfall_m, success, cpu_s = self.law(dotted(trial.settings))
            noise = random.Random(name).lognormvariate(0, 0.01)
            outcomes[name] = Outcome(
                shortfall_m=shortfall_m * noise, summary={"success": success, "learn_cpu_s": cpu_s}
            )
        return outcomes


def tuned(baseline, law, path, **budget):
    found = Tuning(baseline, Budget(**budget), Formula(law), History(path), "0").search()
    return found, read_json_lines(path)


def test_only_a_candidate_that_converges_in_time_and_wins_again_counts(baseline, tmp_path):
    def law(trial):
        lucky = trial["ppo.normalise_values"] and trial["seed"] < 2
        slow, unsound, good = trial["network.quantiles"] > 1, trial["network.shared_trunk"], trial["ppo.value_clip"]
        return (
            0.01 * (0.1 if slow or unsound else 0.5 if good else 1) * (0.7 if lucky else 1),
            1 - 0.1 * unsound,
            1 + 1.1 * slow,
        )

    found, history = tuned(baseline, law, tmp_path / "history.jsonl", rounds=0)
    assert found["changes"] == {"ppo.value_clip": 0.2}
    assert found["tuned"]["shortfall_m"] == pytest.approx(found["baseline"]["shortfall_m"] / 2, rel=0.03)
    first = {key: line["verdict"] for line in history if line["round"] == 1 for key in line["changes"]}
    assert (first["network.quantiles"], first["network.shared_trunk"]) == ("too slow", "not converged")
    duels = [line for line in history if line["phase"] in ("challenge", "report")]
    assert [line["verdict"] for line in duels] == ["wins", "no clear win", "wins"]
    seeds = [seed for line in (history[0], *duels) for seed in line["seeds"]]
    assert len(seeds) == len(set(seeds))


def test_it_climbs_a_hill_stops_after_barren_rounds_and_resumes_by_appending(baseline, tmp_path):
    def law(trial):
        return 0.01 * (1 + math.log(trial["ppo.learning_rate"] / 0.006) ** 2), 1.0, 1.0

    path = tmp_path / "history.jsonl"
    found, history = tuned(baseline, law, path, patience=2)
    assert found["changes"]["ppo.learning_rate"] == pytest.approx(0.006, rel=0.25)
    assert list(dict.fromkeys(line["phase"] for line in history))[:2] == ["baseline", "options"]
    assert found["rounds"] == 2 + max(line["round"] for line in history[:-2] if line["verdict"] == "wins") < 20

    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert tuned(baseline, law, path, patience=2)[0] == found and path.read_bytes() == whole
    with pytest.raises(AlulaError, match="is not what this search would now write"):
        tuned(baseline, law, path, seeds=3)
    assert path.read_bytes() == whole


def test_a_win_is_scipys_paired_test():
    rng, verdicts = random.Random(0), []
    for _ in range(100):
        ours, theirs = ([rng.gauss(mean, 0.3) for _ in range(5)] for mean in (0, 0.3))
        verdicts.append(Result(tuple(map(math.exp, ours))).beats(Result(tuple(map(math.exp, theirs)))))
        assert verdicts[-1] == (scipy.stats.ttest_rel(ours, theirs, alternative="less").pvalue < 0.05)
    assert 10 < sum(verdicts) < 90 and not Result((0.99, 0.99)).beats(Result((1, 1)))


@pytest.mark.parametrize("learner", sorted(LEARNERS.keys() - {CUSTOM}))
def test_every_learners_options_and_the_ends_of_its_ranges_are_valid(learner):
    choices = PLAIN | {"learner": learner}
    settings = resolve_training(choices)[0]
    space, centre = hyperparameters(settings)
    assert f"{learner}.learning_rate" in space and centre.items() <= dotted(settings.model_dump()).items()
    ends = [{key: x} for key, span in space.items() for x in getattr(span, "choices", None) or (span.low, span.high)]
    for change in options(settings):
        assert resolve_training(choices | nested(change))[0] != settings
    for change in ends:
        type(settings.recipe).parse(dict(settings.recipe) | nested(change)[learner], change)


@pytest.mark.slow
def test_the_command_tunes_each_learner_and_its_result_is_a_preset(tmp_path):
    words = ("task=goto_plain", "engine=fused", "steps=40000", "episodes=64", "checkpoints=1", "learner=ppo,bptt")
    budget = ("--rounds=1", "--candidates=2", "--seeds=1", "--fresh-seeds=2", "--converged=0", "--workers=1")
    result = alula_json("tune", *words, *budget, "--out", tmp_path / "t")
    assert [study["learner"] for study in result["studies"]] == ["ppo", "bptt"]
    for study in result["studies"]:
        chosen = dotted(resolve_training(PLAIN | {"preset": study["preset"]})[0].model_dump())
        assert (study["changes"] | {"learner": study["learner"]}).items() <= chosen.items()
    history = (tmp_path / "t" / "history.jsonl").read_bytes()
    (tmp_path / "t" / "summary.json").unlink()
    assert alula_json("tune", "--resume", tmp_path / "t") == result
    assert (tmp_path / "t" / "history.jsonl").read_bytes() == history
