"""What logging and checkpoints cost, and what a sweep gains by reusing its workers.

    python benchmarks/workbench.py overhead [KEY=VALUE ...]   # default: goto, then goto_plain on the fused engine
    python benchmarks/workbench.py sweep [TRIALS]             # default: 32

Run each twice, and keep the second: the first builds kernels.
"""

import json
import resource
import subprocess
import sys
import time
from collections import defaultdict
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory

from common import heading, row

PLAIN = ["task=goto_plain", "engine=fused"]
PARTS = ("metrics", "checkpoint files", "resume points", "validation", "curves.png")
CLOCKS = {"wall": time.perf_counter, "processor": time.process_time}


def timed_run(words: list[str]) -> None:
    """One `alula train`, from its imports on, with a stopwatch on each part."""
    started = {name: clock() for name, clock in CLOCKS.items()}
    from alula.cli.common import parse_settings
    from alula.train import learning, trainer

    spent: dict[str, dict[str, float]] = {name: defaultdict(float) for name in CLOCKS}

    def watch(owner: object, attribute: str, part: str) -> None:
        function = getattr(owner, attribute)

        @wraps(function)
        def watched(*arguments: object) -> object:
            before = {name: clock() for name, clock in CLOCKS.items()}
            result = function(*arguments)
            for name, clock in CLOCKS.items():
                spent[name][part] += clock() - before[name]
            return result

        setattr(owner, attribute, watched)

    watch(learning.MetricsLog, "add", "metrics")
    watch(learning.Learning, "save", "checkpoint files")
    watch(learning.Learning, "save_point", "resume points")
    watch(learning, "score", "validation")
    watch(trainer, "draw_curves", "curves.png")
    watch(learning.Learning, "learn", "loop")
    with TemporaryDirectory(dir=".") as scratch:  # on a real disk, which /tmp may not be
        trainer.train(parse_settings(words), Path(scratch) / "run")
    print(json.dumps({name: spent[name] | {"run": clock() - started[name]} for name, clock in CLOCKS.items()}))


def overhead(runs: list[list[str]]) -> None:
    shares = (
        "Writing, of the loop",
        "With validation, of the loop",
        "Those, of the run",
        "With the curves, of the run",
    )
    heading(["Run", "Clock", "Run (s)", "Learning loop (s)", *(f"{part} (ms)" for part in PARTS), *shares])
    for words in runs:
        output = subprocess.check_output([sys.executable, __file__, "timed", *words], stderr=subprocess.DEVNULL)
        for clock, spent in json.loads(output.splitlines()[-1]).items():
            writing, scored, drawn = (sum(spent[part] for part in PARTS[:count]) for count in (3, 4, 5))
            ratios = (writing / spent["loop"], scored / spent["loop"], scored / spent["run"], drawn / spent["run"])
            times = (f"{spent['run']:.1f}", f"{spent['loop']:.1f}", *(f"{1e3 * spent[part]:.0f}" for part in PARTS))
            row(" ".join(words), clock, *times, *(f"{ratio:.1%}" for ratio in ratios))


def alula(*words: object) -> tuple[dict, float, float]:
    """Its result, and the wall and processor time of it and its workers."""
    used, started = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    output = subprocess.check_output([sys.executable, "-m", "alula", *map(str, words), "--json"])
    return (
        json.loads(output),
        time.perf_counter() - started,
        sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used,
    )


def sweep(trials: int) -> None:
    with TemporaryDirectory(dir=".") as scratch:
        _, _, alone_s = alula("train", *PLAIN, "--out", Path(scratch) / "alone")
        result, wall_s, used_s = alula("sweep", *PLAIN, f"seed=range({trials})", "--out", Path(scratch) / "sweep")
    heading(["Trials", "Wall (s)", "Processor (s)", "A process for each would take", "Least success"])
    least = min(trial["success"] for trial in result["ranking"])
    row(trials, f"{wall_s:.1f}", f"{used_s:.1f}", f"{trials * alone_s / used_s:.1f} times that", f"{least:.4f}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["timed", *words]:
            timed_run(words)
        case ["overhead", *words]:
            overhead([words] if words else [["task=goto"], PLAIN])
        case ["sweep", *count]:
            sweep(int(count[0]) if count else 32)
        case _:
            sys.exit(__doc__)
