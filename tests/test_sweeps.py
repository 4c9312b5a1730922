"""Sweeps, their workers, and SLURM's stand-in."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from conftest import alula, alula_json
from test_long_runs import until

from alula.cli.common import parse_lists
from alula.errors import AlulaError
from alula.train.evaluate import evaluate
from alula.train.process import wait
from alula.train.search import launchers
from alula.train.search.launchers import Where
from alula.train.search.sweep import Design, plan, stored_trial, sweep
from alula.train.search.worker import train_trial

TINY = ("task=goto_plain", "engine=fused", "steps=16384", "episodes=64", "checkpoints=1")
FRAGILE = """
import os, pathlib, sys
from alula.sim.goto import GoToPlain
class Fragile(GoToPlain):
    @classmethod
    def defaults(cls, vehicle, choices):
        if sys.argv[0].endswith("worker.py") and not pathlib.Path("mended").exists():
            if choices["seed"] == 1:
                raise ZeroDivisionError("a slip")
            if choices["seed"] == 2:
                os.kill(os.getpid(), 9)
        return super().defaults(vehicle, choices)
"""


def design(*words):
    return Design().under(parse_lists(list(words)))


def weights(run):
    return (Path(run) / "checkpoints" / "final.safetensors").read_bytes()


def test_lists_split_at_their_own_commas_only():
    words = ["seed=range(2,5)", "network.actor=[8,8],[4]", r"vehicle=a\,b: c.yaml,x500", "ppo.value_clip=null,1e-1"]
    assert parse_lists([*words, "world={wind_m_s: 1, delay_s: 0}"]) == {
        "seed": [2, 3, 4],
        "network.actor": [[8, 8], [4]],
        "vehicle": ["a,b: c.yaml", "x500"],
        "ppo.value_clip": [None, 0.1],
        "world": [{"wind_m_s": 1, "delay_s": 0}],
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ppo.gamma=0.9,1.1", r"Trial 1 \(ppo.gamma=1.1\).*No trial was begun"),
        ("sead=1,2", "Did you mean 'seed'"),
        ("vehicle=x500,crazyfly", "Did you mean 'crazyflie'"),
        ("level.pace=1,2", "'pace' is not among"),
        ("start_from=null,nowhere", "nowhere is not a run"),
        ("seed=1,", "empty value"),
        ("seed=1,1", "a value twice"),
        ("seed=range(999999999999)", "the limit is 10,000"),
        ("seed", "key=value"),
    ],
)
def test_a_bad_trial_stops_the_sweep_before_it_exists(words, message, tmp_path):
    with pytest.raises(AlulaError, match=message):
        sweep(design(*TINY, words), tmp_path / "sweep")
    assert not any(tmp_path.iterdir())


def test_an_ablation_changes_one_thing_at_a_time_and_never_the_learner():
    example = Design.read(Path(__file__).parents[1] / "examples" / "ablation.yaml").under({"seed": [7]})
    baseline, *others = plan(example, Where()).trials
    assert {key for entry in others for key in entry.changes} == set(example.ablate) and len(example.ablate) == 4
    for entry in others:
        assert sum(value != baseline.trial.settings[key] for key, value in entry.trial.settings.items()) == 1
    with pytest.raises(AlulaError, match="differ in their learner too: bptt and ppo"):
        plan(Design(ablate={"ppo.clip": [0.1]}), Where())


def test_a_sweep_survives_a_failure_and_a_kill_and_ranks_by_one_yardstick(tmp_path):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    out, words = tmp_path / "sweep", (*TINY, "task=fragile.py", "seed=0,1", "level.goal_distance_m=0.1,1.5")
    command = [sys.executable, "-m", "alula", "sweep", *words, "--out", out, "--workers", "1"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        until((out / "runs" / "0001").exists, process)
        (worker,) = psutil.Process(process.pid).children()
        process.kill()
    until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    first = (out / "runs" / "0000" / "summary.json").stat().st_mtime_ns

    result = alula_json("sweep", "--resume", out, code=1)
    assert [(row["trial"], "a slip" in row["error"]) for row in result["failed"]] == [(2, True), (3, True)]
    assert (out / "runs" / "0000" / "summary.json").stat().st_mtime_ns == first
    assert wait(out)[0]["ranking"] == result["ranking"] and len(list(out.glob("workers/*.ready"))) == 2
    shortfalls = [row["shortfall_m"] for row in result["ranking"]]
    assert shortfalls == sorted(shortfalls) and len(shortfalls) == 2
    for row in result["ranking"]:
        assert row["final_error_m"] == evaluate(Path(row["run"]), {"level": {"goal_distance_m": 1.5}}).final_error_m

    train_trial(stored_trial(out, 1), tmp_path / "again")
    assert weights(tmp_path / "again") == weights(out / "runs" / "0001")


@pytest.mark.slow
def test_a_trial_that_kills_its_workers_fails_alone_and_is_tried_again_on_resume(tmp_path):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    result = alula_json("sweep", *TINY, "task=fragile.py", "seed=2,3", "--out=s", "--workers=1", cwd=tmp_path, code=1)
    assert "died 3 times" in result["failed"][0]["error"] and [row["trial"] for row in result["ranking"]] == [1]
    (tmp_path / "mended").touch()
    alula("sweep", "--resume", "s", "--detach", cwd=tmp_path)
    assert alula_json("wait", tmp_path / "s")["groups"][0]["trials"] == [0, 1]
    assert "Run: again" in alula("sweep", "--rerun", "s", 1, "--out", "again", cwd=tmp_path).stdout
    assert weights(tmp_path / "again") == weights(tmp_path / "s" / "runs" / "0001")


def test_workers_that_cannot_start_end_the_sweep(tmp_path, monkeypatch):
    monkeypatch.setattr(launchers, "_WORKER", ("sh", "-c", "echo no torch here"))
    with pytest.raises(AlulaError, match=r"before they are ready.*no torch here"):
        sweep(design(*TINY), tmp_path / "sweep")


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Commands that run a job's script at once, with the variables that it exports and no others."""
    programs = {
        "sbatch": """
import os, re, subprocess, sys
script = open(sys.argv[1]).read()
if "partition=none" in script:
    sys.exit("sbatch: error: invalid partition specified: none")
env = {name: os.environ[name] for name in re.search("--export=(.*)", script)[1].split(",")}
job = subprocess.Popen(["bash", "-c", "SLURM_JOB_ID=$$; export SLURM_JOB_ID; exec bash -c \\"$0\\"", script], env=env,
                       stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True)
print("Submitted batch job", job.pid)
print(job.pid, file=open(sys.argv[0] + ".jobs", "a"))""",
        "squeue": "import sys; print(open(sys.argv[0].replace('squeue', 'sbatch.jobs')).read())",
        "scancel": "import os, sys; [os.killpg(int(job), 9) for job in sys.argv[2:]]",
        "srun": "",
    }
    (tmp_path / "bin").mkdir()
    for name, text in programs.items():
        (tmp_path / "bin" / name).write_text(f"#!{sys.executable}\n{text}")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")


def test_slurm_jobs_get_the_named_variables_and_no_file_holds_one(slurm, tmp_path, monkeypatch):
    monkeypatch.setenv("NAMED", "open-sesame")
    monkeypatch.setenv("UNNAMED", "open-sesame")
    (tmp_path / "nosy.py").write_text(
        "import os, sys\nfrom alula.sim.goto import GoToPlain\nclass Nosy(GoToPlain): pass\n"
        "if 'SLURM_JOB_ID' in os.environ: print(sorted(name for name in os.environ if 'NAMED' in name), flush=True)"
    )
    trials, out = design(*TINY, f"task={tmp_path / 'nosy.py'}"), tmp_path / "sweep"
    assert len(sweep(trials, out, Where(slurm=True, env=["NAMED"], sbatch={"time": "5"}))["ranking"]) == 1
    assert "['NAMED']" in (out / "trials" / "0000.log").read_text()
    assert "#SBATCH --time=5\n" in next(out.glob("workers/*_submission.sh")).read_text()
    assert not [path for path in out.rglob("*") if path.is_file() and b"open-sesame" in path.read_bytes()]
    assert json.loads((out / "sweep.json").read_text())["where"]["env"] == ["NAMED"]

    with pytest.raises(AlulaError, match=r"sbatch refused.*invalid partition"):
        sweep(trials, tmp_path / "refused", Where(slurm=True, sbatch={"partition": "none"}))
    with pytest.raises(AlulaError, match="not set here"):
        sweep(trials, tmp_path / "unset", Where(slurm=True, env=["NOT_SET_ANYWHERE"]))
    with pytest.raises(AlulaError, match="comment"):
        Where.parse({"sbatch": {"comment": "a\nrm x"}}, "Options")
