"""One run on the processes of a `torchrun`. They share out its environments, and the first alone writes."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

import safetensors.torch
import torch
import torch.distributed as distributed
from torch import Tensor

from alula.errors import AlulaError
from alula.train.ranks import ranks
from alula.train.settings import TrainSettings


@contextmanager
def joined(device: str) -> Iterator[None]:
    if not distributed.is_torchelastic_launched() or distributed.is_initialized() or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("cpu:gloo,cuda:nccl" if device == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def share_of(settings: TrainSettings) -> TrainSettings:
    """One rank's part, so that a run's batches and its count of updates do not depend on the number of ranks."""
    if ranks() == 1:
        return settings
    if settings.learner not in ("ppo", "bptt"):
        raise AlulaError(f"learner={settings.learner} trains in one process. Under torchrun, choose ppo or bptt.")
    values = settings.model_dump()
    for name in {settings.learner, "ppo" if settings.engine == "genesis" else settings.learner}:
        section = values[name]
        if section["num_envs"] % ranks():
            raise AlulaError(f"{name}.num_envs={section['num_envs']} must be a multiple of the {ranks()} processes.")
        section |= {"num_envs": section["num_envs"] // ranks(), "steps": -(-section["steps"] // ranks())}
    values["steps"] = settings.steps and -(-settings.steps // ranks())
    return TrainSettings.parse(values, f"Settings, shared among {ranks()} processes")


def gathered(data: bytes) -> list[bytes]:
    """Every rank's, on every rank. torch's own function for objects would unpickle what arrives."""
    if ranks() == 1:
        return [data]
    sizes = [torch.zeros(1, dtype=torch.int64, device="cpu") for _ in range(ranks())]
    distributed.all_gather(sizes, torch.tensor([len(data)], device="cpu"))
    padded = torch.frombuffer(bytearray(data.ljust(1 + max(map(int, sizes)))), dtype=torch.uint8)
    parts = [torch.empty_like(padded) for _ in sizes]
    distributed.all_gather(parts, padded)
    return [part[: int(size)].numpy().tobytes() for part, size in zip(parts, sizes, strict=True)]


def gathered_states(state: dict[str, Tensor]) -> list[dict[str, Tensor]]:
    return [state] if ranks() == 1 else list(map(safetensors.torch.load, gathered(safetensors.torch.save(state))))


def pooled(metrics: dict[str, float], *flags: bool) -> tuple[dict[str, float], list[bool]]:
    """The metrics of all ranks' environments, and each flag if any rank has raised it."""
    if ranks() == 1:
        return metrics, list(flags)
    rows, raised = zip(*map(json.loads, gathered(json.dumps([metrics, flags]).encode())), strict=True)

    def mean(key: str, having: list[Mapping[str, float]]) -> float:
        if key == "train/episodes":
            return sum(row[key] for row in having)
        by_episode = key.startswith(("reward/", "train/success", "train/failure", "train/final_", "train/episode_"))
        return fmean([row[key] for row in having], [row["train/episodes"] if by_episode else 1 for row in having])

    keys = dict.fromkeys(key for row in rows for key in row)
    means = {key: mean(key, [row for row in rows if key in row]) for key in keys}
    return means, [any(column) for column in zip(*raised, strict=True)]
