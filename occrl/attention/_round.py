"""One round of attention as a differentiable op, `torch.ops.occrl.slot_attention`.

An op cannot return None, so a result that was not asked for has no elements.
"""

from typing import Any

import torch
from torch import Tensor

from occrl.attention._checks import check_operands
from occrl.attention._problem import Factors, Inputs, Queries, empty_factors
from occrl.attention._registration import differentiable, registered
from occrl.attention._routing import (
    as_rows,
    backend_for,
    dense,
    factor_dtype,
    is_fusable,
    read_dtype,
    result_dtype,
    sum_dtype,
)


def _inputs(k: Tensor, v: Tensor | None, mask: Tensor | None) -> Inputs:
    values = None if v is None else as_rows(v, k.dtype)
    return Inputs(as_rows(k, k.dtype), values, dense(mask, torch.bool))


def _empty_results(
    q: Tensor, k: Tensor, v: Tensor | None, mask: Any, scale: float, eps: float, maps: bool, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    items, slots, _width = q.shape
    precise = sum_dtype(k.dtype)
    return (
        k.new_empty((items, slots, (k if v is None else v).shape[2]), dtype=precise),
        k.new_empty((items, slots, k.shape[1] if maps else 0)),
        k.new_empty((items, slots), dtype=precise),
    )


def _forward(
    q: Tensor,
    k: Tensor,
    v: Tensor | None,
    mask: Tensor | None,
    scale: float,
    eps: float,
    maps: bool,
    logit_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The updates, the attention if `maps`, and each slot's total weight."""
    # Anyone can call the op, and the kernels trust what they are given.
    values = k if v is None else v
    check_operands(q, k, values, mask)
    if logit_bias is not None and (logit_bias.shape, logit_bias.device) != (q.shape[:2], q.device):
        raise ValueError(f"expected a logit_bias of shape {list(q.shape[:2])} on {q.device}")
    if not is_fusable(q.shape[1], k, values) or k.dtype != read_dtype(k.dtype, k.device):
        raise ValueError(
            f"no kernel takes {q.shape[1]} slots and {k.dtype} keys {list(k.shape)} on {k.device}: "
            "call occrl.attention.slot_attention, which takes any"
        )
    updates, attention, totals = _empty_results(q, k, v, mask, scale, eps, maps)
    queries = Queries(dense(q, k.dtype), scale, eps, dense(logit_bias, totals.dtype))
    backend_for(k).attend(
        _inputs(k, v, mask), queries, updates, totals, attention if maps else None
    )
    return updates, attention, totals


def _empty_gradients(
    wants_k: bool, wants_v: bool, q: Tensor, k: Tensor, v: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return (
        k.new_empty(q.shape, dtype=sum_dtype(k.dtype)),
        k.new_empty(k.shape if wants_k else 0),
        k.new_empty(v.shape if v is not None and wants_v else 0),
        k.new_empty(q.shape[:2], dtype=sum_dtype(k.dtype)),
    )


def _gradients(
    wants_k: bool,
    wants_v: bool,
    q: Tensor,
    k: Tensor,
    v: Tensor | None,
    mask: Tensor | None,
    logit_bias: Tensor | None,
    updates: Tensor,
    totals: Tensor,
    scale: float,
    eps: float,
    grad_updates: Tensor,
    grad_attention: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Those of `q`, `k`, `v` and `logit_bias`. One that is not wanted is undefined."""
    grad_q, grad_k, grad_v, grad_bias = _empty_gradients(wants_k, wants_v, q, k, v)
    backend, inputs, slots = backend_for(k), _inputs(k, v, mask), q.shape[1]
    wanted = wants_k or wants_v
    factors = empty_factors(inputs, 2 * slots, factor_dtype(k.dtype)) if wanted else None
    backend.attend_backward(
        inputs,
        Queries(dense(q, k.dtype), scale, eps, dense(logit_bias, totals.dtype)),
        updates.contiguous(),
        totals.contiguous(),
        dense(grad_updates, updates.dtype),
        dense(grad_attention, k.dtype),
        grad_q,
        None if logit_bias is None else grad_bias,
        factors,
    )
    for grad, rows in (grad_k, slice(slots)), (grad_v, slice(slots, None)):
        if factors and grad.numel():
            own = factors
            if v is not None:
                own = Factors(own.coefficients[:, rows], own.directions[:, rows, : grad.shape[2]])
            # Without a norm, this pass reads only the shape of its inputs.
            backend.input_gradient(Inputs(grad, None, None), [own], grad, None)
    return grad_q, grad_k, grad_v, grad_bias


_gradients_op = registered("_slot_attention_backward", _gradients, _empty_gradients)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    q, k, v, mask, ctx.scale, ctx.eps, ctx.maps, logit_bias = inputs
    updates, _, totals = output
    ctx.save_for_backward(q, k, v, mask, logit_bias, updates, totals)
    ctx.mark_non_differentiable(totals)
    # Maps that were only looked at should not cost a tensor of zeros.
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_updates: Any, grad_attention: Any, _: Any) -> tuple[Any, ...]:
    saved, wanted = ctx.saved_tensors, ctx.needs_input_grad
    *of_operands, grad_bias = _gradients_op(
        *(*wanted[1:3], *saved, ctx.scale, ctx.eps),
        torch.zeros_like(saved[-2]) if grad_updates is None else grad_updates,
        grad_attention if ctx.maps else None,
    )
    gradients = *of_operands, None, None, None, None, grad_bias
    # The dispatcher leaves out a last argument that has its default value.
    return tuple(grad if keep else None for grad, keep in zip(gradients, wanted, strict=False))


fused_round = differentiable("slot_attention", _forward, _empty_results, _save, _backward)


def _under_autocast(q: Tensor, k: Tensor, v: Tensor | None, *rest: Any) -> Any:
    dtype = read_dtype(result_dtype(q, k, k if v is None else v), k.device)
    with torch.autocast(k.device.type, enabled=False):
        operands = (None if x is None else x.to(dtype) for x in (q, k, v))
        return torch.ops.occrl.slot_attention(*operands, *rest)


# `register_autocast` would fix one dtype, where this follows the one that is active.
torch.library.impl("occrl::slot_attention", ["AutocastCPU", "AutocastCUDA"], _under_autocast)
