"""Whatever a learner must keep for a run to go on exactly where it stopped."""

from collections.abc import Mapping

import torch
from torch import Tensor


class Stateful:
    kept: tuple[str, ...] = ()  # attributes: tensors, numbers, generators, and others of this kind

    def state(self) -> dict[str, Tensor]:
        """A snapshot on the CPU, ready for safetensors."""
        state: dict[str, Tensor] = {}
        for name in self.kept:
            match getattr(self, name):
                case Stateful() as part:
                    state |= {f"{name}.{key}": tensor for key, tensor in part.state().items()}
                case torch.Generator() as generator:
                    state[name] = generator.get_state()
                case Tensor() as tensor:
                    state[name] = tensor.to("cpu", copy=True).contiguous()
                case number:
                    state[name] = torch.tensor([number], dtype=torch.float64)
        return state

    @torch.inference_mode()
    def load_state(self, state: Mapping[str, Tensor]) -> None:
        for name in self.kept:
            match getattr(self, name):
                case Stateful() as part:
                    part.load_state(within(state, name))
                case torch.Generator() as generator:
                    generator.set_state(state[name])
                case Tensor() as tensor:
                    tensor.copy_(state[name])
                case number:
                    setattr(self, name, type(number)(state[name].item()))


def within(tensors: Mapping[str, Tensor], part: str) -> dict[str, Tensor]:
    return {name.removeprefix(f"{part}."): tensor for name, tensor in tensors.items() if name.startswith(f"{part}.")}
