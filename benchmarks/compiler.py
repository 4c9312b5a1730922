"""Action error against onnxruntime, and the time of the whole `alula compile` command, at default settings.

Calibration and trial observations are separate draws of unit normal noise. A recurrent policy runs for 500 steps.
"""

import argparse
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import torch
from common import heading, row
from torch import nn

from alula import load_module
from alula.compile.accuracy import Error, actions_of, onnxruntime_actions
from alula.compile.onnx_ports import find_ports
from alula.compile.onnx_reader import read_network

ROOT = Path(__file__).parents[1]


class Cloned(nn.Module):
    """NanoBench's behaviour-cloning policy, one step at a time."""

    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.head = nn.LSTM(14, 128, 2), mlp((128, 64, 4), nn.ReLU)

    def forward(self, observation: torch.Tensor, h: torch.Tensor, c: torch.Tensor) -> tuple[torch.Tensor, ...]:
        features, (h, c) = self.lstm(observation[None], (h, c))
        return self.head(features[0]), h, c


def mlp(widths: tuple[int, ...], activation: type[nn.Module]) -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(*[part for shape in pairwise(widths) for part in (nn.Linear(*shape), activation())][:-1])


def exported(module: nn.Module, *shapes: tuple[int, ...]) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module.eval(), tuple(map(torch.zeros, shapes)), Path(scratch, "net.onnx"), dynamo=False)
        return onnx.load(Path(scratch, "net.onnx"))


def policies(folder: Path) -> Iterator[tuple[str, onnx.ModelProto]]:
    for widths in ((16, 64, 64, 4), (61, 401, 423, 13)):
        yield f"Untrained, {'-'.join(map(str, widths))}", exported(mlp(widths, nn.ReLU), (1, widths[0]))
    if not folder.is_dir():
        print(f"The real policies are left out, since {folder} is missing.", file=sys.stderr)
        return
    yield "Saxion X500", onnx.load(folder / "saxion_x500_hover.onnx")
    yield "MuJoCo Playground Go1", onnx.load(folder / "playground_go1.onnx")
    yield "RAPTOR", runpy.run_path(str(ROOT / "examples/raptor/to_onnx.py"))["to_onnx"](folder / "raptor_checkpoint.h5")

    def weights(name: str, key: str) -> dict[str, torch.Tensor]:
        return dict(torch.load(folder / name, weights_only=True, map_location="cpu")[key])

    # Neither checkpoint names its activation, so tanh and ReLU are assumed.
    holder, cloned = nn.ModuleDict({"actor": mlp((17, 128, 128, 4), nn.Tanh)}), Cloned()
    stored = weights("genesis_drone_rsl_rl_model_500.pt", "model_state_dict")
    holder.load_state_dict({name: stored[name] for name in holder.state_dict()})
    yield "GenesisDroneEnv", exported(holder["actor"], (1, 17))
    cloned.load_state_dict(weights("nanobench_bc_lstm.pt", "model_state"))
    yield "NanoBench LSTM", exported(cloned, (1, 14), (2, 1, 128), (2, 1, 128))


def measure(name: str, model: onnx.ModelProto, scratch: Path) -> None:
    rng, network = np.random.default_rng(0), read_network(model)
    onnx.save(model, scratch / "net.onnx")
    np.save(scratch / "seen.npy", rng.normal(size=(10_000, network.inputs)).astype(np.float32))
    command = [sys.executable, "-m", "alula", "compile", "net.onnx", "--calibration", "seen.npy", "--out", "module"]
    fresh = os.environ | {"ALULA_CACHE": str(scratch / "cache")}
    started, used = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run([*command, "--json"], cwd=scratch, env=fresh, stdout=subprocess.PIPE, check=True)
    wall_s, cpu_s, result = time.perf_counter() - started, sum(os.times()[2:4]) - used, json.loads(done.stdout)

    unseen = rng.normal(size=(500, 8, network.inputs)).astype(np.float32)
    expected = onnxruntime_actions(model, find_ports(model.graph), unseen)
    error = Error.between(expected, actions_of(load_module(scratch / "module").policy, unseen))
    weights = sum(layer.weight.size for layer in network.layers.values())
    raised = sum(x["inputs"] * x["outputs"] for x in result["layers"] if x["precision"] != "int8") / weights
    costs = f"{result['policy_cycles']:,}", f"{result['flash_bytes']:,}"
    row(name, f"{weights:,}", f"{raised:.0%}", f"{error.share:.2%}", *costs, f"{wall_s:.1f}", f"{cpu_s:.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", type=Path, default=ROOT.parent / "shared/data/policies")
    folder = parser.parse_args().policies
    heading(["Policy", "Weights", "Above 8 bits", "Error of spread", "Cycles", "Flash bytes", "Seconds", "CPU seconds"])
    for name, model in policies(folder):
        with tempfile.TemporaryDirectory() as scratch:
            measure(name, model, Path(scratch))


if __name__ == "__main__":
    main()
