"""Default policies for every built-in vehicle: success in Genesis, margins, and the HIL tour. Exits 1 on a miss."""

import argparse
import sys
import tempfile
from pathlib import Path

from common import heading, row

from alula.pipeline import run_pipeline
from alula.train.evaluate import evaluate
from alula.vehicle import builtin_names, load_vehicle

MARGINS = {
    "Twice the lag": {"motor_lag_factor": 2},
    "40 ms delay": {"delay_s": 0.04},
    "Thrust -25%": {"thrust_factor": 0.75},
    "Thrust +25%": {"thrust_factor": 1.25},
}


def trial(vehicle: str, seed: int, warm_start: bool, device: str) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        outcome = run_pipeline(
            {"vehicle": vehicle, "seed": seed, "warm_start": warm_start, "device": device}, Path(scratch)
        )
        nominal = dict(load_vehicle(vehicle).default_world.nominal())
        margins = [
            evaluate(Path(scratch, "module"), {"engine": "fused", "world": nominal | change})
            for change in MARGINS.values()
        ]
    train, tour = outcome.train, outcome.hil.scenarios["tour"]
    row(
        vehicle + ("" if warm_start else ", no warm start"),
        seed,
        f"{train.success:.4f}",
        f"{1e3 * train.final_error_m:.1f}",
        f"{train.learn_s:.0f} ({train.learn_s_by_engine['genesis'] / train.learn_s:.0%})",
        f"{1e3 * tour.final_error_m:.1f}",
        f"{outcome.hil.realtime_factor:.1f}",
        *(round(margin.failure * margin.episodes) for margin in margins),
    )
    return train.success >= (0.995 if warm_start else 0.99) and tour.passed and tour.final_error_m <= 0.005


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--vehicles", nargs="*", default=builtin_names())
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    parser.add_argument("--cold-seeds", type=int, nargs="*", default=[0, 1, 2], help="Crazyflie, with warm_start=false")
    options = parser.parse_args()

    figures = ["Success", "Error, mm", "Learning, s (in Genesis)", "HIL error, mm", "HIL, x real time"]
    heading(["Vehicle", "Seed", *figures, *(f"Failures: {name}" for name in MARGINS)])
    trials = [(vehicle, seed, True) for vehicle in options.vehicles for seed in options.seeds]
    trials += [("crazyflie", seed, False) for seed in options.cold_seeds]
    results = [trial(*each, options.device) for each in trials]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
