"""The transitions that SAC and TD3 learn from."""

from typing import NamedTuple

import torch
from torch import Tensor

from alula.train.network import Normaliser
from alula.train.stateful import Stateful


class Transitions(NamedTuple):
    """Views of rows. A *pair* is what a critic takes: the observation, the privileged values and the action."""

    pair: Tensor
    later_pair: Tensor  # its action is for the learner to fill in
    next_observation: Tensor  # one step on
    reward: Tensor  # the discounted sum between the two
    discount: Tensor  # of the later pair's value; zero after a failure


def look_ahead(rewards: Tensor, dones: Tensor, time_outs: Tensor, gamma: float, count: int) -> tuple[Tensor, ...]:
    """From each step, over `count` steps, or fewer where the episode or the record ends first.

    Gives the discounted sum of rewards, the discount of what follows, and the last step summed. All are [steps, envs].
    """
    onward = (~dones | time_outs) * gamma  # a time-out is no failure: the flight would have gone on
    sums, discounts, going = rewards.clone(), onward.clone(), ~dones
    last = torch.arange(len(rewards), device=rewards.device)[:, None].repeat(1, rewards.shape[1])
    for ahead in range(1, min(count, len(rewards))):
        going = going[:-1]
        sums[:-ahead] += going * discounts[:-ahead] * rewards[ahead:]
        discounts[:-ahead] *= torch.where(going, onward[ahead:], 1.0)
        last[:-ahead] += going
        going = going & ~dones[ahead:]
    return sums, discounts, last


class Replay(Stateful):
    """A ring of rows. They are stored raw, since the normaliser moves on."""

    kept = ("rows", "added")

    def __init__(
        self, capacity: int, observations: int, inputs: int, actions: int, minibatch: int, device: str
    ) -> None:
        self.observations, self.inputs, self.pair_size = observations, inputs, inputs + actions
        sizes = [self.pair_size, self.pair_size, observations, 1, 1]
        self.rows, self.added = torch.zeros(capacity, sum(sizes), device=device), 0
        self._sample = self.rows.new_empty(minibatch, self.rows.shape[1])
        self._views = Transitions(*self._sample.split(sizes, 1))
        self._offset, self._scale = torch.zeros_like(self.rows[0]), torch.ones_like(self.rows[0])

    def add(
        self, inputs: Tensor, actions: Tensor, after: Tensor, rewards: Tensor, discounts: Tensor, last: Tensor
    ) -> None:
        """Each is [steps, environments, ...]. `after` is what each step led to; the rest is from `look_ahead`."""
        later = after[last, torch.arange(last.shape[1], device=last.device)]
        ends = after[..., : self.observations], rewards[..., None], discounts[..., None]
        rows = torch.cat([inputs, actions, later, actions, *ends], 2).flatten(0, 1)
        places = torch.arange(self.added, self.added + len(rows), device=rows.device) % len(self.rows)
        self.rows.index_copy_(0, places, rows)
        self.added += len(rows)

    def scale_by(self, normaliser: Normaliser, reward_scale: Tensor | float) -> None:
        for start, size in ((0, self.inputs), (self.pair_size, self.inputs), (2 * self.pair_size, self.observations)):
            self._scale[start : start + size] = 1 / normaliser.std[:size]
            self._offset[start : start + size] = -normaliser.mean[:size] / normaliser.std[:size]
        self._scale[-2] = reward_scale

    def sample(self, generator: torch.Generator) -> Transitions:
        """Scaled, and overwritten by the next call."""
        count, sample = min(self.added, len(self.rows)), self._sample
        chosen = torch.randint(count, (len(sample),), generator=generator, device=sample.device)
        torch.addcmul(self._offset, torch.index_select(self.rows, 0, chosen, out=sample), self._scale, out=sample)
        return self._views
