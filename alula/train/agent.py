"""What a learner improves. One learner can hand it to the next, and a checkpoint to a new run."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from alula.sim.env import Env
from alula.train.critic import rescale_heads
from alula.train.network import ActorCritic, Normaliser, Policy
from alula.train.options import NetworkSettings
from alula.train.ranks import rank
from alula.train.stateful import Stateful


class Agent(Stateful):
    kept = ("model", "average", "normaliser", "returns", "generator")

    def __init__(self, env: Env, network: NetworkSettings, seed: int) -> None:
        sizes, device = (env.observation_size, env.ports["privileged"].shape[1], env.action_size), env.device.type
        self.generator = torch.Generator(device).manual_seed(seed)
        self.model, self.grad, self.average = (ActorCritic(*sizes, network, device) for _ in range(3))
        self.model.initialise(self.generator)
        if rank():  # the same weights on every rank, but noise of its own
            self.generator.manual_seed(int(np.random.SeedSequence([seed, rank()]).generate_state(1)[0]))
        self.average.flat.copy_(self.model.flat)
        self.normaliser = Normaliser(sizes[0] + sizes[1], device, network.normalise_observations)
        self.returns = Normaliser(1, device)  # the critic's unit and zero

    def policy(self) -> Policy:
        """A running mean of the actor, whose steps jitter around the optimum."""
        return Policy.of(self.average.actor, self.normaliser)

    def rescale_critic(self, returns: Tensor) -> None:
        rescale_heads([self.model.critic.head], self.returns, returns)

    def tensors(self) -> dict[str, Tensor]:
        """What a checkpoint holds. Its critic gives plain returns."""
        critic = Policy.of(self.model.critic, self.normaliser)
        critic.layers[-1].weight.mul_(self.returns.std)
        critic.layers[-1].bias.mul_(self.returns.std).add_(self.returns.mean)
        parts = self.policy().state_dict(prefix="policy.") | critic.state_dict(prefix="critic.")
        return parts | {"log_std": self.model.log_std.clone()}

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """The networks and their normaliser, from a checkpoint that fits. One without a critic leaves ours as it is."""
        for part, mlp in (("critic", self.model.critic), ("policy", self.model.actor)):  # they may share a trunk
            if f"{part}.mean" in tensors:
                self.normaliser.settle(tensors[f"{part}.mean"], tensors[f"{part}.std"])
                for name, tensor in mlp.tensors().items():
                    tensor.copy_(tensors[f"{part}.{name}"])
        self.average.flat.copy_(self.model.flat)
