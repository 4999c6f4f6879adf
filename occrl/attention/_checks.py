"""What callers' tensors must satisfy before a kernel sees their addresses."""

import torch
from torch import Tensor


def check_operands(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> None:
    if (
        not q.ndim == k.ndim == v.ndim == 3
        or k.shape[:2] != v.shape[:2]
        or q.shape[::2] != k.shape[::2]
    ):
        raise ValueError(
            "expected q [B, S, D], k [B, N, D] and v [B, N, E], "
            f"got {list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
        )
    if not (q.is_floating_point() and k.is_floating_point() and v.is_floating_point()):
        raise TypeError(f"q, k and v must be floating point, got {q.dtype}, {k.dtype}, {v.dtype}")
    if not q.device == k.device == v.device:
        raise ValueError(f"q, k and v must share a device, got {q.device}, {k.device}, {v.device}")
    check_mask(mask, k)


def check_mask(mask: Tensor | None, inputs: Tensor) -> None:
    if mask is not None and (
        mask.dtype != torch.bool or mask.shape != inputs.shape[:2] or mask.device != inputs.device
    ):
        raise ValueError(
            f"expected a bool mask of shape {list(inputs.shape[:2])} on {inputs.device}, "
            f"got {mask.dtype} of shape {list(mask.shape)} on {mask.device}"
        )
