"""Train, compile, prove in HIL and film, in one call."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from alula.compile.compiler import compile_policy
from alula.errors import AlulaError
from alula.files import require_unused
from alula.firmware_bridge.manifest import Manifest
from alula.firmware_bridge.module import load_module
from alula.hil.bench import run_bench
from alula.hil.results import HilResult
from alula.hil.scenario import built_in_scenarios
from alula.pictures.video import render_run
from alula.sim.genesis_scene import require_system_libraries
from alula.train.settings import resolve_training
from alula.train.trainer import Summary, train
from alula.vehicle import Vehicle


@dataclass(frozen=True)
class Outcome:
    train: Summary
    compile: Manifest
    hil: HilResult
    video: Path | None


def run_pipeline(choices: Mapping[str, Any], out: Path) -> Outcome:
    """Writes `out/run`, `out/module` and `out/hil`. The run has a video, unless `render` is false."""
    require_unused(out)
    require_system_libraries(otherwise="")  # the bench needs Genesis even if training does not
    if not isinstance(craft := resolve_training(choices)[1], Vehicle):
        raise AlulaError(f"The bench takes a multirotor, which {craft.name} is not. Use alula train and alula compile.")
    summary = train(choices, out / "run")
    manifest = compile_policy(out / "run", out / "module")
    first = built_in_scenarios(load_module(out / "module").task())[:1]
    result, _ = run_bench(out / "module", scenarios=first, out=out / "hil")
    return Outcome(summary, manifest, result, render_run(out / "run") if choices.get("render", True) else None)
