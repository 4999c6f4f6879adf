"""One step of attention in which the slots compete for the inputs."""

from typing import Literal, overload

from torch import Tensor

from occrl.attention import _autograd, _plain
from occrl.attention._checks import check_operands
from occrl.attention._routing import as_rows, is_fusable, read_dtype, result_dtype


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
    updates, attention = attend(q, k, v, mask, scale, eps, return_attention, fused)
    return (updates, attention) if return_attention else updates


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float | None,
    eps: float,
    maps: bool,
    fused: bool,
) -> tuple[Tensor, Tensor]:
    """The updates, and the attention, which is meaningless unless `maps`."""
    check_operands(q, k, v, mask)
    if scale is None:
        scale = max(q.shape[-1], 1) ** -0.5
    result = result_dtype(q, k, v)
    dtype = read_dtype(result, k.device)
    keys = as_rows(k, dtype)
    values = None if v is k else as_rows(v, dtype)
    if fused and is_fusable(q.shape[1], keys, v):
        updates, attention, _ = _autograd.attend(
            q, keys, values, mask, float(scale), float(eps), maps
        )
        # The backward pass reads the updates, and the caller may change them in place.
        updates = updates.to(result, copy=updates.requires_grad)
    else:
        values = keys if values is None else values
        updates, attention = _plain.attend(q, keys, values, mask, scale, eps)
    return updates.to(result), attention.to(result) if maps else attention
