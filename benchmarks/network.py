"""Estimated Cortex-M4 cycles of `alula_policy` on dense ReLU networks, float in and float out."""

import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from common import heading, row

from alula.compile.compiler import compile_policy


def main() -> None:
    heading(["Network", "Cycles", "Cycles a multiply-add", "Flash bytes", "Stack bytes", "Compile seconds"])
    for widths in ((16, 64, 64, 4), (13, 30, 3), (48, 256, 128, 12)):
        torch.manual_seed(0)
        layers = [part for shape in pairwise(widths) for part in (torch.nn.Linear(*shape), torch.nn.ReLU())]
        with tempfile.TemporaryDirectory() as scratch:
            source, samples = Path(scratch, "net.onnx"), Path(scratch, "samples.npy")
            torch.onnx.export(
                torch.nn.Sequential(*layers[:-1]).eval(), (torch.zeros(1, widths[0]),), source, verbose=False
            )
            np.save(samples, torch.randn(2000, widths[0]).numpy())
            started = time.perf_counter()
            costs = compile_policy(source, Path(scratch, "module"), calibration=samples).costs
        each = costs.policy_cycles / sum(inputs * outputs for inputs, outputs in pairwise(widths))
        name, seconds = "-".join(map(str, widths)), time.perf_counter() - started
        row(
            name,
            f"{costs.policy_cycles:,}",
            f"{each:.2f}",
            f"{costs.flash_bytes:,}",
            costs.stack_bytes,
            f"{seconds:.1f}",
        )


if __name__ == "__main__":
    main()
