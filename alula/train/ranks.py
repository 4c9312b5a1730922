"""What the processes of one `torchrun` share. A process on its own is rank 0 of 1."""

import torch.distributed as distributed
from torch import Tensor


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def ranks() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def averaged_over_ranks(tensor: Tensor) -> Tensor:
    """In place. Every rank must call it, in the same order."""
    if distributed.is_initialized():
        distributed.all_reduce(tensor)
        tensor.div_(ranks())
    return tensor
