"""Fly the pretrained module's tour and print the result. The options renew what is shipped and what is expected."""

import argparse
import hashlib
import json
import math
import os
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from alula import load_module
from alula.files import atomic, write_json
from alula.firmware_bridge.manifest import read_manifest
from alula.firmware_bridge.pretrained import ARCHIVE, RECORD, unpack_pretrained

REACHED_M = 0.05


def mean(values):
    """NumPy's own sums and arc cosines depend on the width of the processor's vectors."""
    return round(math.fsum(values) / len(values), 9)


def tour(directory):
    # Alula builds its kernels for what torch says of the processor, and this one has no fused multiply-add.
    os.environ["ATEN_CPU_CAPABILITY"] = "default"
    from bench_helpers import flown

    from alula.hil.firmware_pilot import firmware_pilot

    module = load_module(directory)
    with firmware_pilot(module, "emulator") as pilot:
        log, result = flown(module, "tour", pilot)
    second = round(1 / module.manifest.flight.sim_dt)
    holds = [np.flatnonzero(log.leg == leg)[-second:] for leg in range(log.leg.max() + 1)]
    errors_m = [mean([math.dist(log.truth[tick, :3], log.goal_w[tick]) for tick in hold]) for hold in holds]
    # Against a level attitude on heading zero.
    angles_rad = [2 * math.asin(math.hypot(*log.truth[tick, 7:10])) for tick in np.concatenate(holds)]
    return {
        "passed": result.passed and result.bit_exact,
        "policy_fraction": result.policy_fraction,
        "waypoints_reached": sum(error_m < REACHED_M for error_m in errors_m),
        "final_error_m": errors_m[-1],
        "pose_error": {"position_m": mean(errors_m), "attitude_rad": mean(angles_rad)},
        "states_sha256": hashlib.sha256(log.truth.tobytes()).hexdigest(),
    }


def pack(policy, scratch):
    """Returns the new module."""
    module = scratch / "new"
    subprocess.run(
        [sys.executable, "-m", "alula", "compile", policy, "--adapter=crazyflie", "--out", module], check=True
    )
    (module / "policy.onnx").write_bytes(policy.read_bytes())
    return module


def ship(module):
    with atomic(ARCHIVE) as draft, tarfile.open(draft, "w:xz", preset=9) as archive:
        for path in sorted(path for path in module.rglob("*") if path.is_file()):
            member = tarfile.TarInfo(str(path.relative_to(module)))  # with no owner and no time
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="expect this flight from now on")
    parser.add_argument("--compile", nargs="?", const="", metavar="RUN", help="first compile its policy, or this run's")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        module = Path(scratch, "shipped")
        if not options.compile:
            unpack_pretrained(module)
        if options.compile is not None:
            module = pack(Path(options.compile or module) / "policy.onnx", Path(scratch))
        record = {"hash": read_manifest(module).hash, "tour": tour(module)}
        print(json.dumps(record, indent=2))
        if not record["tour"]["passed"]:
            sys.exit("The module fails its tour, so nothing was renewed.")
        if options.compile is not None:
            ship(module)
        if options.record or options.compile is not None:
            write_json(RECORD, record)


if __name__ == "__main__":
    main()
