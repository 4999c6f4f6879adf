"""The three passes over the inputs, as functions of tensors that know nothing of autograd.

Each has a twin, `empty_…`, that allocates its results and also serves as its fake. An op cannot
return None, so a result that was not asked for has no elements.
"""

import importlib
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor

from occrl.attention import _cpu
from occrl.attention._problem import Factors, Inputs, Queries
from occrl.attention._routing import as_rows, factor_dtype, sum_dtype, takes_triton
from occrl.matching.launching import needs_dispatch

P = ParamSpec("P")
R = TypeVar("R")


def must_dispatch(arguments: tuple[Any, ...]) -> bool:
    """A parameter is the one subclass of tensor whose memory a kernel may read directly."""
    return needs_dispatch(
        *[a for a in arguments if isinstance(a, Tensor) and type(a) is not torch.nn.Parameter]
    )


def registered(name: str, fake: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes a function an op, which eager calls bypass."""

    def register(function: Callable[P, R]) -> Callable[P, R]:
        op = torch.library.custom_op(name, function, mutates_args=())
        op.register_fake(fake)

        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return (op if must_dispatch(args) else function)(*args, **kwargs)

        return call

    return register


def backend_for(keys: Tensor) -> Any:
    if takes_triton(keys.device):
        return importlib.import_module("occrl.attention._triton")
    return _cpu


def dense(tensor: Tensor | None, dtype: torch.dtype) -> Any:
    if tensor is None:
        return None
    if tensor._is_zerotensor():
        # Some derivatives, such as that of `sgn`, are zeros with no memory behind them.
        return torch.zeros(tensor.shape, dtype=dtype, device=tensor.device)
    return as_rows(tensor, dtype).contiguous()


def _inputs(
    k: Tensor,
    v: Tensor | None,
    mask: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    norm_eps: float,
) -> Inputs:
    precise = sum_dtype(k.dtype)
    return Inputs(
        as_rows(k, k.dtype),
        None if v is None else as_rows(v, k.dtype),
        dense(mask, torch.bool),
        dense(weight, precise),
        dense(bias, precise),
        norm_eps,
    )


def empty_results(
    q: Tensor, k: Tensor, v: Tensor | None, maps: bool
) -> tuple[Tensor, Tensor, Tensor]:
    items, slots, _ = q.shape
    precise = sum_dtype(k.dtype)
    return (
        k.new_empty((items, slots, (k if v is None else v).shape[2]), dtype=precise),
        k.new_empty((items, slots, k.shape[1] if maps else 0)),
        k.new_empty((items, slots), dtype=precise),
    )


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor | None,
    mask: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    norm_eps: float,
    scale: float,
    eps: float,
    maps: bool,
    logit_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The updates, the attention if `maps`, and each slot's total weight."""
    updates, attention, totals = empty_results(q, k, v, maps)
    backend_for(k).attend(
        _inputs(k, v, mask, weight, bias, norm_eps),
        Queries(dense(q, k.dtype), scale, eps, dense(logit_bias, totals.dtype)),
        updates,
        totals,
        attention if maps else None,
    )
    return updates, attention, totals


def factor_shapes(slots: int, k: Tensor, v: Tensor | None) -> list[tuple[int, int, int]]:
    """The first `slots` rows of each factor belong to the keys, and the rest to the values."""
    items, length, width = k.shape
    widest = width if v is None else max(width, v.shape[2])
    return [(items, 2 * slots, length), (items, 2 * slots, widest)]


def empty_gradients(
    q: Tensor, logit_bias: Tensor | None, k: Tensor, v: Tensor | None, factored: bool, *_: Any
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    coefficients, directions = factor_shapes(q.shape[1] if factored else 0, k, v)
    return (
        k.new_empty(q.shape, dtype=sum_dtype(k.dtype)),
        k.new_empty(0 if logit_bias is None else q.shape[:2], dtype=sum_dtype(k.dtype)),
        k.new_empty(coefficients, dtype=factor_dtype(k.dtype)),
        k.new_empty(directions, dtype=factor_dtype(k.dtype)),
    )


@registered("occrl::_slot_attention_backward", empty_gradients)
def attend_backward(
    q: Tensor,
    logit_bias: Tensor | None,
    k: Tensor,
    v: Tensor | None,
    factored: bool,
    mask: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    updates: Tensor,
    totals: Tensor,
    norm_eps: float,
    scale: float,
    eps: float,
    grad_updates: Tensor,
    grad_attention: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The gradients of `q` and `logit_bias` and, if `factored`, the factors of the inputs'."""
    grad_q, grad_bias, coefficients, directions = empty_gradients(q, logit_bias, k, v, factored)
    backend_for(k).attend_backward(
        _inputs(k, v, mask, weight, bias, norm_eps),
        Queries(dense(q, k.dtype), scale, eps, dense(logit_bias, totals.dtype)),
        updates.contiguous(),
        totals.contiguous(),
        dense(grad_updates, updates.dtype),
        dense(grad_attention, k.dtype),
        grad_q,
        None if logit_bias is None else grad_bias,
        Factors(coefficients, directions) if factored else None,
    )
    return grad_q, grad_bias, coefficients, directions


def empty_input_gradient(
    x: Tensor, wanted: bool, weight: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    normed = 0 if weight is None else weight.shape[0]
    return x.new_empty(x.shape if wanted else 0), x.new_empty((2, normed), dtype=sum_dtype(x.dtype))


@registered("occrl::_slot_attention_input_gradient", empty_input_gradient)
def input_gradient(
    x: Tensor,
    wanted: bool,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    norm_eps: float,
    factors: list[Tensor],
) -> tuple[Tensor, Tensor]:
    """The gradient of `x` if `wanted`, and those of the norm's weight and bias, stacked.

    `factors` holds coefficients and directions by turns.
    """
    grad_x, grad_norm = empty_input_gradient(x, wanted, weight)
    rows = [as_rows(factor, factor.dtype) for factor in factors]
    backend_for(x).input_gradient(
        _inputs(x, None, mask, weight, bias, norm_eps),
        list(map(Factors, rows[::2], rows[1::2])),
        grad_x if wanted else None,
        grad_norm,
    )
    return grad_x, grad_norm
