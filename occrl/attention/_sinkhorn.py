"""Attention as a transport plan (Zhang et al. 2023), in plain torch.

Under a softmax, two slots often settle on one object and leave another to the background. A plan
makes that rare, since every input's weight must go to some slot, and each slot takes as much.
"""

import torch
from torch import Tensor

from occrl.attention._problem import SCALINGS, TRACE


def input_weights(logits: Tensor, mask: Tensor | None) -> Tensor:
    """The softmax of `[B, 1, N]` over the inputs that are present, or over all if none is."""
    if mask is not None:
        absent = ~mask & mask.any(dim=1, keepdim=True)
        logits = logits.masked_fill(absent[:, None], -torch.inf)
    return logits.softmax(dim=2)


def transport_plan(logits: Tensor, weights: Tensor, scalings: int = SCALINGS) -> Tensor:
    """Share out the inputs' `weights` `[B, 1, N]` by Sinkhorn's scaling of logits `[B, S, N]`.

    Each input's column of the result sums to its weight, and the slots' rows tend to equal sums.
    """
    kernel = logits.softmax(dim=1) + TRACE
    slots, for_inputs = logits.shape[1], weights
    for _ in range(scalings):
        scaled = kernel / (slots * (kernel * for_inputs).sum(dim=2, keepdim=True))
        for_inputs = weights / scaled.sum(dim=1, keepdim=True)
    return scaled * for_inputs
