"""Run scenarios on a module's firmware, and keep the evidence."""

from pathlib import Path

import numpy as np

from alula.errors import AlulaError
from alula.files import atomic, require_unused, timestamped, write, write_json
from alula.firmware_bridge.bench_link import BenchLink
from alula.firmware_bridge.emulator import EmulatedBoard
from alula.firmware_bridge.manifest import FIRMWARE
from alula.firmware_bridge.module import load_module
from alula.hil.flight import fly
from alula.hil.report import render_report
from alula.hil.scenarios import choose_scenarios
from alula.hil.verdict import HilResult, judge
from alula.terminal import waiting

REPORT, RESULT = "report.html", "result.json"
_LOG_FORMAT_VERSION = 1


def run_bench(
    path: Path, *, scenario: str = "all", link: str = "emulator", out: Path | None = None, seed: int = 0
) -> tuple[HilResult, Path]:
    """Returns the result, and the directory that holds its report."""
    if link != "emulator":
        raise AlulaError(
            f"There is no link '{link}'. The bench runs the firmware in its own emulator: --link emulator."
        )
    scenarios, module = choose_scenarios(scenario), load_module(path)
    task, evidence = module.task(), timestamped(path / "evidence")
    out = out or evidence
    for directory in (out, evidence):
        require_unused(directory)

    from alula.hil.plant import BenchPlant  # torch and Genesis load only once the input is known to be good
    from alula.sim.settings import RunSettings

    settings = RunSettings.parse({"world": task.world.nominal(), "seed": seed}, "Settings")
    flights, outcomes, wall_s = [], {}, 0.0
    for each in scenarios:
        plant = BenchPlant(task.vehicle, task.sim_dt, settings)
        with waiting(f"Flying '{each.name}'"), EmulatedBoard(path / FIRMWARE) as board:
            log, seconds = fly(each, BenchLink(board.exchange), module, plant)
        flights.append((each, log))
        outcomes[each.name] = judge(each, log, task.vehicle, settings.world)
        wall_s += seconds

    result = HilResult(
        passed=all(outcome.passed for outcome in outcomes.values()),
        bit_exact=all(outcome.bit_exact for outcome in outcomes.values()),
        realtime_factor=sum(len(log.time_s) for _, log in flights) * task.sim_dt / wall_s,
        module_hash=module.manifest.hash,
        link=link,
        plant=settings.engine,
        seed=seed,
        scenarios=outcomes,
    )
    with atomic(out) as draft:
        write(draft / REPORT, render_report(result, module.manifest, flights))
        write_json(draft / RESULT, result.model_dump())
        for each, log in flights:
            np.savez_compressed(draft / f"{each.name}.npz", format_version=_LOG_FORMAT_VERSION, **vars(log))
    if out != evidence:
        write_json(evidence / RESULT, result.model_dump())
    return result, out
