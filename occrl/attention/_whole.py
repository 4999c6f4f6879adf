"""Every round of an unchanged module as one differentiable op, with the slots' side fused too.

Between two passes over the inputs, one kernel takes the slots through a round's value projection,
GRU and MLP, and on to the next round's queries. One more takes their gradient back the same way.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from occrl.attention import _cpu
from occrl.attention._checks import check_operands
from occrl.attention._layout import (
    Layout,
    columns_per_round,
    empty_tape,
    layout_for,
    weight_gradients,
)
from occrl.attention._problem import (
    Factors,
    Inputs,
    Norm,
    Queries,
    SlotGradients,
    Slots,
    empty_factors,
)
from occrl.attention._registration import differentiable, registered
from occrl.attention._routing import (
    as_rows,
    backend_for,
    dense,
    factor_dtype,
    read_dtype,
    sum_dtype,
    takes_triton,
)

# Up to this many multiplications, one native call is quicker than torch's eight on the CPU.
_FEW_PRODUCTS = 2**25

# The new slots and the last attention. The rest is for the backward pass: what `prepare` made of
# the inputs, the tape, and each round's queries, logit bias, means and totals.
Results = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]


def _empty_results(
    x: Tensor,
    start: Tensor,
    weights: Tensor,
    mask: Tensor | None,
    maps: bool,
    rounds: int,
    hidden_dim: int,
    input_dtype: torch.dtype,
    *_: Any,
) -> Results:
    (items, slots, dim), precise = start.shape, sum_dtype(x.dtype)
    tape_rows = layout_for(int(dim), int(hidden_dim)).tape_rows
    # A GPU keeps the normalised inputs. On the CPU, three numbers for each are quicker.
    prepared_shape = x.shape if takes_triton(x.device) else (items, 3, x.shape[1])
    return (
        x.new_empty(start.shape, dtype=precise),
        x.new_empty((items, slots, x.shape[1] if maps else 0), dtype=input_dtype),
        x.new_empty(prepared_shape, dtype=input_dtype),
        empty_tape(tape_rows, start, rounds, precise),
        x.new_empty((rounds, items, slots, dim), dtype=input_dtype),
        x.new_empty((rounds, items, slots), dtype=precise),
        x.new_empty((rounds, items, slots, dim), dtype=precise),
        x.new_empty((rounds, items, slots), dtype=precise),
    )


def _sides(
    at: Layout,
    x: Tensor,
    weights: Tensor,
    mask: Tensor | None,
    prepared: Tensor,
    tape: Tensor,
    totals: Tensor,
    slot_dtype: torch.dtype,
    norm_eps: Sequence[float],
) -> tuple[Inputs, Slots]:
    # As with gradients, float16 has too little range to be an operand.
    matrices = weights.to(factor_dtype(slot_dtype)).contiguous()
    weights = dense(weights, tape.dtype)
    gain, shift = weights[at.input_norm : at.to_query].chunk(2)
    norm = Norm(gain, shift, norm_eps[0], prepared)
    return (
        Inputs(as_rows(x, x.dtype), None, dense(mask, torch.bool), norm),
        Slots(at, weights, matrices, slot_dtype, tape, totals, at.dim**-0.5, *norm_eps[1:]),
    )


def _forward(
    x: Tensor,
    start: Tensor,
    weights: Tensor,
    mask: Tensor | None,
    maps: bool,
    rounds: int,
    hidden_dim: int,
    input_dtype: torch.dtype,
    slot_dtype: torch.dtype,
    tracked: int,
    biased: bool,
    eps: float,
    norm_eps: Sequence[float],
    sinkhorn: bool = False,
) -> Results:
    """Binds slots to the inputs `x`.

    Args:
        weights: all of them, end to end, as `Layout` has them, and then any `weigh`.
        input_dtype: what products with the inputs take as operands.
        slot_dtype: what products with the weights take.
        tracked: how many of the last rounds are differentiated.
        biased: whether the keys have a bias.
        norm_eps: of the layer norms of the inputs, the slots and the MLP.
    """
    at = layout_for(start.shape[2], hidden_dim)
    check_operands(start, x, x, mask)
    if (
        (weights.shape, weights.device) != ((at.weight_count + sinkhorn * at.dim,), x.device)
        or not 1 <= tracked <= rounds
        or any(read_dtype(d, x.device) != d for d in (x.dtype, input_dtype, slot_dtype))
        or not sum_dtype(x.dtype) == sum_dtype(input_dtype) == sum_dtype(slot_dtype)
    ):
        raise ValueError(
            f"no kernel takes {x.dtype} inputs on {x.device} with these weights: a graph of slot "
            "attention must run on the kind of device and the dtypes that it was recorded with"
        )
    results = _empty_results(x, start, weights, mask, maps, rounds, hidden_dim, input_dtype)
    slots, attention, prepared, tape, queries, logit_bias, means, totals = results
    inputs, side = _sides(at, x, weights, mask, prepared, tape, totals, slot_dtype, norm_eps)
    backend = backend_for(x)
    backend.prepare(inputs)
    slots.copy_(start)
    weigh = side.weights[at.weight_count :] if sinkhorn else None
    attend = backend.transport if sinkhorn else backend.attend
    for index in range(rounds):
        backend.update_slots(side, index, slots, means, queries, logit_bias)
        own = Queries(queries[index], side.scale, eps, logit_bias[index] if biased else None, weigh)
        is_last = index == rounds - 1
        attend(inputs, own, means[index], totals[index], attention if maps and is_last else None)
    backend.update_slots(side, rounds, slots, means, queries, logit_bias)
    return results


def _empty_gradients(
    grad_slots: Tensor,
    grad_attention: Tensor | None,
    wants_x: bool,
    wants_weights: bool,
    x: Tensor,
    weights: Tensor,
    *_: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    precise = sum_dtype(x.dtype)
    return (
        x.new_empty(x.shape if wants_x else 0),
        x.new_empty(grad_slots.shape, dtype=precise),
        x.new_empty(weights.shape, dtype=precise),
    )


def _gradients(
    grad_slots: Tensor,
    grad_attention: Tensor | None,
    wants_x: bool,
    wants_weights: bool,
    x: Tensor,
    weights: Tensor,
    mask: Tensor | None,
    prepared: Tensor,
    tape: Tensor,
    queries: Tensor,
    logit_bias: Tensor,
    means: Tensor,
    totals: Tensor,
    hidden_dim: int,
    slot_dtype: torch.dtype,
    tracked: int,
    biased: bool,
    eps: float,
    norm_eps: Sequence[float],
    sinkhorn: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Those of `x`, of the first slots and of the weights. One that is not wanted is undefined."""
    rounds, items, slots, dim = queries.shape
    at, first = layout_for(dim, hidden_dim), rounds - tracked
    # A hook on saved tensors may have laid their values out anew.
    tape = as_rows(tape, tape.dtype)
    prepared, queries, logit_bias, means, totals = (
        saved.contiguous() for saved in (prepared, queries, logit_bias, means, totals)
    )
    inputs, side = _sides(at, x, weights, mask, prepared, tape, totals, slot_dtype, norm_eps)
    backend = backend_for(x)
    grad_x, grad, grad_weights = _empty_gradients(grad_slots, None, wants_x, True, x, weights)
    grad.copy_(grad_slots)
    grad_attention = dense(grad_attention, queries.dtype)
    gradients = tape.new_empty_strided((at.input_norm + dim, tape.shape[1]), tape.stride())
    grad_means, grad_queries = torch.empty_like(grad), torch.empty_like(grad)
    grad_bias = grad.new_empty(grad.shape[:2]) if biased else None
    flow = SlotGradients(grad, grad_means, grad_queries, grad_bias, gradients)

    factors: list[Factors] = []
    weigh = side.weights[at.weight_count :] if sinkhorn else None
    grad_weigh = grad.new_empty(tracked * sinkhorn, items, dim)
    for index in reversed(range(first, rounds)):
        backend.update_slots_backward(side, index + 1, first, flow)
        if wants_x or wants_weights:
            factors.append(empty_factors(inputs, 2 * slots + sinkhorn, factor_dtype(queries.dtype)))
        own = Queries(queries[index], side.scale, eps, logit_bias[index] if biased else None, weigh)
        flows = grad_means, grad_attention if index == rounds - 1 else None, grad_queries, grad_bias
        last = factors[-1] if factors else None
        if sinkhorn:
            backend.transport_backward(inputs, own, *flows, grad_weigh[index - first], last)
        else:
            backend.attend_backward(inputs, own, means[index], totals[index], *flows, last)
    backend.update_slots_backward(side, first, first, flow)

    if factors:
        grad_norm = grad_weights[at.input_norm : at.to_query].view(2, dim)
        backend.input_gradient(inputs, factors, grad_x if wants_x else None, grad_norm)
    if wants_weights:
        if skipped := first * columns_per_round(grad):
            tape, gradients = tape[:, skipped:], gradients[:, skipped:]
        if backend is _cpu and at.weight_count * tape.shape[1] <= _FEW_PRODUCTS:
            _cpu.weight_gradients(at, tape, gradients, grad_weights)
        else:
            weight_gradients(at, tape, gradients, side.matrices.dtype, grad_weights)
        if sinkhorn:
            torch.sum(grad_weigh, dim=(0, 1), out=grad_weights[at.weight_count :])
    return grad_x, grad, grad_weights


_gradients_op = registered("_bind_slots_backward", _gradients, _empty_gradients)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Results) -> None:
    x, _, weights, mask, ctx.maps, _, hidden_dim, _, *settings = inputs
    ctx.settings, ctx.shape = (hidden_dim, *settings), output[0].shape
    ctx.save_for_backward(x, weights, mask, *output[2:])
    ctx.mark_non_differentiable(*output[2:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_slots: Any, grad_attention: Any, *_: Any) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    wants_x, _, wants_weights = wanted = ctx.needs_input_grad[:3]
    gradients = _gradients_op(
        saved[-1].new_zeros(ctx.shape) if grad_slots is None else grad_slots,
        grad_attention if ctx.maps else None,
        *(wants_x, wants_weights, *saved, *ctx.settings),
    )
    kept = [gradient if keep else None for gradient, keep in zip(gradients, wanted, strict=True)]
    return *kept, *[None] * (len(ctx.needs_input_grad) - 3)


bind_slots = differentiable("_bind_slots", _forward, _empty_results, _save, _backward)
