"""Averaging sparse gradients over the ranks.

DistributedDataParallel can, but in PyTorch 2.14 its sparse all-reduce on gloo corrupts the heap
about once in a few thousand steps, and NCCL has none.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.distributed as dist


def average(weights: Sequence[torch.Tensor]) -> None:
    """Averages all the tables in one exchange. Every rank adds the parts up in the same order."""
    gradients = [weight.grad.coalesce().cpu() for weight in weights if weight.grad is not None]
    arrays = [(gradient.indices().numpy(), gradient.values().numpy()) for gradient in gradients]
    ranks: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(ranks, arrays)
    for weight, parts in zip(weights, zip(*ranks, strict=True), strict=True):
        indices, values = zip(*parts, strict=True)
        weight.grad = torch.sparse_coo_tensor(
            torch.from_numpy(np.concatenate(indices, axis=1)),
            torch.from_numpy(np.concatenate(values)) / len(ranks),
            weight.shape,
            device=weight.device,
            check_invariants=False,
        )
