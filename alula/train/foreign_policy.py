"""A policy that other code trained, as one of ours: for a run, or for an ONNX file that carries its task."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from alula.errors import AlulaError
from alula.files import write
from alula.sim.env import Env
from alula.train.network import Policy
from alula.train.onnx_policy import to_onnx
from alula.train.options import Activation

ACTIVATIONS: dict[type[nn.Module], Activation] = {nn.ReLU: "relu", nn.ELU: "elu", nn.Tanh: "tanh"}
_TOLERANCE = 1e-3
_WANTED = "Alula exports linear layers with one kind of activation (ReLU, ELU or tanh), and perhaps a last tanh."

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Scaling:
    """(observation - mean) / std, within plus or minus `clip`."""

    mean: NDArray[Any] | torch.Tensor | float = 0.0
    std: NDArray[Any] | torch.Tensor | float = 1.0
    clip: float | None = None


@dataclass(frozen=True)
class Actor:
    """`act` is the library's own deterministic policy, on raw observations. What is stored must agree with it."""

    layers: Iterable[nn.Module]
    scaling: Scaling = Scaling()
    act: Callable[[Floats], Floats] | None = None


def write_policy(path: str | Path, env: Env, actor: Actor) -> Path:
    path = Path(path).expanduser()
    if os.path.lexists(path):
        raise AlulaError(f"{path} already exists, and Alula never overwrites. Choose another name, or remove it.")
    policy = policy_of(actor, env)
    tensors = {name: tensor.numpy(force=True) for name, tensor in policy.state_dict().items()}
    write(path, to_onnx(tensors, policy.activation, env.task, "exported").SerializeToString())
    return path


@torch.no_grad()
def policy_of(actor: Actor, env: Env) -> Policy:
    layers = [layer for layer in actor.layers if not isinstance(layer, nn.Identity)]
    policy = _converted(layers, actor.scaling, env).to(env.device)
    seen, rng, std = env.ports["observation"].cpu().numpy(), np.random.default_rng(0), policy.std.numpy(force=True)
    trials = rng.choice(seen, 256) + rng.normal(size=(256, seen.shape[1])) * rng.uniform(0, 2, (256, 1)) * std
    trials = torch.tensor(trials, dtype=torch.float32, device=env.device)
    if actor.act:
        theirs = actor.act(trials.numpy(force=True))
    else:
        limit = actor.scaling.clip or math.inf
        theirs = nn.Sequential(*layers)(((trials - policy.mean) / policy.std).clamp(-limit, limit)).numpy(force=True)
    error = np.abs(policy(trials).numpy(force=True) - np.clip(theirs, -1, 1)).max()
    if not np.isfinite(error):
        raise AlulaError("The policy's actions are not finite, so nothing was written. Its training has diverged.")
    if error > _TOLERANCE:
        raise AlulaError(f"The export would differ from this policy by {error:.2g}, so nothing was written. {_WANTED}")
    return policy


def _converted(layers: list[nn.Module], scaling: Scaling, env: Env) -> Policy:
    squashed = bool(layers) and isinstance(layers[-1], nn.Tanh)
    layers = layers[:-1] if squashed else layers
    linear, kinds = [x for x in layers[::2] if isinstance(x, nn.Linear)], {type(layer) for layer in layers[1::2]}
    if 2 * len(linear) - 1 != len(layers) or len(kinds) > 1 or not kinds <= ACTIVATIONS.keys():
        raise AlulaError(f"{_WANTED} This policy has {', '.join(type(layer).__name__ for layer in layers)}.")
    sizes, wanted = (linear[0].in_features, linear[-1].out_features), (env.observation_size, env.action_size)
    if sizes != wanted:
        raise AlulaError(
            f"The policy has {sizes[0]} inputs and {sizes[1]} outputs, but the task has {wanted[0]} and {wanted[1]}. "
            "Only the task's own observation reaches a module, so change that, and not a wrapper."
        )

    tensors = {name: torch.as_tensor(getattr(scaling, name)).expand(sizes[0]) for name in ("mean", "std")}
    for index, layer in enumerate(linear):
        bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
        tensors[f"weight{index}"], tensors[f"bias{index}"] = layer.weight, bias
    if scaling.clip is not None:
        tensors["input_limit"] = torch.tensor([scaling.clip])
    if squashed:
        tensors["squash"] = torch.ones(1)
    copies = {name: x.detach().to(torch.float32, copy=True).contiguous() for name, x in tensors.items()}
    return Policy(copies, next((name for kind, name in ACTIVATIONS.items() if kind in kinds), "relu"))
