"""Estimated Cortex-M4 cycles of `alula_policy`, float in and float out, for ordinary and awkward dense networks.

The budget is 1.4 cycles a multiply-add (widths rounded up to four), 12 a neuron (32 with a table) and 10 an input or
output. `--quick` compiles the first three only.
"""

import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from common import heading, row
from torch import nn

from alula.compile.compiler import compile_policy

NETWORKS = (
    ((16, 64, 64, 4), nn.ReLU, "int8"),
    ((16, 64, 64, 4), nn.Tanh, "int8"),
    ((13, 30, 50, 3), nn.ReLU, "int8"),
    ((16, 64, 64, 4), nn.ReLU, "int16"),
    ((16, 64, 64, 4), nn.ReLU, "float32"),
    ((25, 64, 64, 4), nn.ReLU, "int8"),
    ((17, 127, 129, 5), nn.ELU, "int8"),
    ((33, 65, 65, 1), nn.LeakyReLU, "int8"),
    ((3, 1000, 1), nn.ReLU, "int8"),
    ((4, 500, 4), nn.Tanh, "int8"),
    ((500, 4), nn.ReLU, "int8"),
    ((2000, 1), nn.ReLU, "int8"),
    ((4, 500), nn.ReLU, "int8"),
    ((8,) * 33, nn.Tanh, "int8"),
    ((32,) * 13, nn.ReLU, "int8"),
    ((48, 256, 128, 12), nn.ReLU, "int8"),
    ((48, 256, 128, 12), nn.ReLU, "int16"),
    ((48, 512, 256, 128, 24), nn.SiLU, "int8"),
    ((101, 397, 397, 3), nn.ReLU, "int8"),
)


def budget(widths: tuple[int, ...], table: bool) -> float:
    products = sum(a * b for a, b in pairwise(width + -width % 4 for width in widths))
    return 1.4 * products + (32 if table else 12) * sum(widths[1:-1]) + 12 * widths[-1] + 10 * (widths[0] + widths[-1])


def write_network(path: Path, widths: tuple[int, ...], activation: type[nn.Module]) -> None:
    torch.manual_seed(0)
    layers = [part for shape in pairwise(widths) for part in (nn.Linear(*shape), activation())]
    for weight in nn.Sequential(*layers).parameters():  # by default, a deep network would ignore its input
        if weight.dim() == 2:
            nn.init.orthogonal_(weight, 2**0.5 if activation is nn.ReLU else 1.0)
    torch.onnx.export(nn.Sequential(*layers[:-1]).eval(), (torch.zeros(1, widths[0]),), path, dynamo=False)


def main() -> None:
    figures = ["Cycles", "Of the budget", "Cycles a multiply-add", "Flash bytes", "Stack bytes", "Compile seconds"]
    heading(["Network", "Activation", "Precision", *figures])
    for widths, activation, precision in NETWORKS[: 3 if "--quick" in sys.argv else None]:
        with tempfile.TemporaryDirectory() as scratch:
            source, samples = Path(scratch, "net.onnx"), Path(scratch, "samples.npy")
            write_network(source, widths, activation)
            np.save(samples, torch.randn(4000, widths[0]).numpy())
            started = time.perf_counter()
            manifest = compile_policy(source, Path(scratch, "module"), calibration=samples, precision=precision)
            seconds, costs = time.perf_counter() - started, manifest.costs
        row(
            "-".join(map(str, widths)) if len(widths) < 6 else f"{len(widths) - 1} layers of {widths[0]}",
            activation.__name__ if len(widths) > 2 else "none",
            manifest.precision,
            f"{costs.policy_cycles:,}",
            f"{costs.policy_cycles / budget(widths, activation is not nn.ReLU):.0%}",
            f"{costs.policy_cycles / sum(a * b for a, b in pairwise(widths)):.2f}",
            f"{costs.flash_bytes:,}",
            costs.stack_bytes,
            f"{seconds:.1f}",
        )


if __name__ == "__main__":
    main()
