"""One step of attention in which the slots compete for the inputs."""

from typing import Literal, overload

import torch
from torch import Tensor

from occrl.attention import _plain
from occrl.attention._checks import check_operands
from occrl.attention._round import fused_round
from occrl.attention._routing import (
    as_rows,
    is_fusable,
    is_under_autocast,
    read_dtype,
    result_dtype,
)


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
    fused: bool = ...,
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
    fused: bool = ...,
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
    fused: bool = True,
) -> Tensor | tuple[Tensor, Tensor]:
    """Share each input out among the slots, then average each slot's share of the values.

    Args:
        q: queries, `[B, S, D]`.
        k: keys, `[B, N, D]`.
        v: values, `[B, N, E]`. If this is `k` itself, it is read only once.
        scale: multiplies the logits; `D ** -0.5` by default.
        eps: added to the attention before averaging, so that an idle slot gets the plain mean.
        mask: `[B, N]`, True where an input is present. Other keys and values are ignored.
        return_attention: also return the softmax over slots, `[B, S, N]`, zero where masked.
        fused: False computes in plain torch, which is slower but has derivatives of any order.

    Returns:
        The updates, `[B, S, E]`; zero for an item with no input present.
    """
    updates, attention = cast_and_attend(q, k, v, mask, scale, eps, return_attention, fused)
    return (updates, attention) if return_attention else updates


def cast_and_attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float | None,
    eps: float,
    maps: bool,
    fused: bool,
) -> tuple[Tensor, Tensor]:
    """`attend` for operands of any dtypes, with results in the widest or in autocast's."""
    check_operands(q, k, v, mask)
    if scale is None:
        scale = max(q.shape[-1], 1) ** -0.5
    result = result_dtype(q, k, v)
    dtype = read_dtype(result, k.device)
    keys = as_rows(k, dtype)
    values = keys if v is k else as_rows(v, dtype)
    updates, attention = attend(q, keys, values, mask, scale, eps, maps, fused)
    # The backward pass reads the updates, and the caller may change them in place.
    updates = updates.to(result, copy=updates.requires_grad)
    return updates, attention.to(result) if maps else attention


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float,
    eps: float,
    maps: bool,
    fused: bool,
    logit_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The updates, and the attention if `maps`. `k` and `v` are read in the dtype they have."""
    if not (fused and is_fusable(q.shape[1], k, v)):
        return _plain.attend(q, k, v, mask, scale, eps, logit_bias)
    operands = q, k, None if v is k else v, mask, float(scale), float(eps), maps, logit_bias
    if not is_under_autocast(k.device):
        return fused_round(*operands)[:2]
    with torch.autocast(k.device.type, enabled=False):
        return fused_round(*operands)[:2]
