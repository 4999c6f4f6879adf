"""One step of attention in which the slots compete for the inputs."""

from typing import Literal, overload

import torch
from torch import Tensor


@overload
def slot_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = ...,
    eps: float = ...,
    mask: Tensor | None = ...,
    return_attention: Literal[False] = ...,
) -> Tensor: ...
@overload
def slot_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = ...,
    eps: float = ...,
    mask: Tensor | None = ...,
    return_attention: Literal[True],
) -> tuple[Tensor, Tensor]: ...
def slot_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    eps: float = 1e-8,
    mask: Tensor | None = None,
    return_attention: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Share each input out among the slots, then average each slot's share of the values.

    Args:
        q: queries, `[B, S, D]`.
        k: keys, `[B, N, D]`.
        v: values, `[B, N, E]`.
        scale: multiplies the logits; `D ** -0.5` by default.
        eps: added to the attention before averaging, so that an idle slot gets the plain mean.
        mask: `[B, N]`, True where an input is present. Other keys and values are ignored.
        return_attention: also return the softmax over slots, `[B, S, N]`, zero where masked.

    Returns:
        The updates, `[B, S, E]`; zero for an item with no input present.
    """
    _check_shapes(q, k, v, mask)
    if scale is None:
        scale = q.shape[-1] ** -0.5
    result = v.dtype
    precise = torch.promote_types(result, torch.float32)
    q, k, v = q.to(precise), k.to(precise), v.to(precise)
    if mask is not None:
        k, v = k.where(mask[..., None], 0), v.where(mask[..., None], 0)
    with torch.autocast(q.device.type, enabled=False):
        attention = torch.bmm(q * scale, k.mT).softmax(dim=1)
        weights = attention + eps
        if mask is not None:
            attention, weights = attention * mask[:, None], weights * mask[:, None]
        total = weights.sum(dim=2, keepdim=True)
        updates = (torch.bmm(weights, v) / total.masked_fill(total == 0, 1)).to(result)
    return (updates, attention.to(result)) if return_attention else updates


def _check_shapes(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> None:
    if (
        not q.ndim == k.ndim == v.ndim == 3
        or k.shape[:2] != v.shape[:2]
        or q.shape[::2] != k.shape[::2]
    ):
        raise ValueError(
            "expected q [B, S, D], k [B, N, D] and v [B, N, E], "
            f"got {list(q.shape)}, {list(k.shape)} and {list(v.shape)}"
        )
    if mask is not None and (mask.dtype != torch.bool or mask.shape != k.shape[:2]):
        raise ValueError(
            f"expected a bool mask of shape {list(k.shape[:2])}, "
            f"got {mask.dtype} of shape {list(mask.shape)}"
        )
