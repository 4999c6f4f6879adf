"""The fused passes as differentiable ops.

`attend` stands alone. `open_rounds` and `attend_round` serve a module whose layers have to be
called, and whose rounds all read the same inputs. Autograd would have each round write a gradient
the size of the inputs, and then add them up. Instead `open_rounds` gives each round two
placeholders, which take no memory. A round returns the thin factors of its gradient as the
"gradients" of its placeholders, so they all arrive at the backward of `open_rounds`, which
multiplies them out in one pass.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import is_batchedtensor, is_legacy_batchedtensor
from torch.autograd.forward_ad import unpack_dual

from occrl.attention import _passes
from occrl.attention._checks import check_operands
from occrl.attention._routing import (
    factor_dtype,
    is_fusable,
    is_in_forward_mode,
    read_dtype,
    result_dtype,
)


def _check_backward(grads: tuple[Any, ...]) -> None:
    """Refuses what only the backward pass can see, by when it is too late to choose plain torch."""
    tensors = [grad for grad in grads if type(grad) is Tensor]
    if torch.is_grad_enabled():
        problem = "has no second derivative: to use create_graph=True"
    elif any(map(is_legacy_batchedtensor, tensors)) or any(map(is_batchedtensor, tensors)):
        problem = "takes one gradient at a time: to use vectorize=True, is_grads_batched or vmap"
    elif is_in_forward_mode() and any(unpack_dual(grad).tangent is not None for grad in tensors):
        problem = "has no second derivative: to give the backward pass a dual tensor"
    else:
        return
    raise RuntimeError(
        f"fused slot attention {problem}, pass fused=False to slot_attention or SlotAttention"
    )


def differentiable(
    name: str,
    forward: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None],
    backward: Callable[..., Any],
) -> Callable[..., Any]:
    """Registers an op. Eager calls take a `Function` with the same rules, which costs less."""

    def backward_once(ctx: Any, *grads: Any) -> Any:
        _check_backward(grads)
        return backward(ctx, *grads)

    def forward_and_save(ctx: Any, *inputs: Any) -> Any:
        output = forward(*inputs)
        save(ctx, inputs, output)
        return tuple(output)

    op = torch.library.custom_op(f"occrl::{name}", forward, mutates_args=())
    op.register_fake(fake)
    op.register_autograd(backward_once, setup_context=save)
    rules = {"forward": staticmethod(forward_and_save), "backward": staticmethod(backward_once)}
    eager: Any = type(name, (torch.autograd.Function,), rules)

    def call(*inputs: Any) -> Any:
        return op(*inputs) if _passes.must_dispatch(inputs) else eager.apply(*inputs)

    return call


def _save_step(
    ctx: Any, operands: tuple[Any, ...], settings: tuple[Any, ...], output: tuple[Tensor, ...]
) -> None:
    updates, _, totals = output
    *ctx.settings, ctx.maps = settings
    ctx.save_for_backward(*operands, updates, totals)
    ctx.mark_non_differentiable(totals)
    # Maps that were only looked at should not cost a tensor of zeros.
    ctx.set_materialize_grads(False)


def _step_backward(
    ctx: Any, factored: bool, grad_updates: Tensor | None, grad_attention: Tensor | None
) -> tuple[tuple[Any, ...], tuple[Tensor, Tensor, Tensor, Tensor]]:
    """Gives the saved tensors too, since checkpointing lets them be unpacked only once."""
    q, logit_bias, k, v, mask, weight, bias, updates, totals = ctx.saved_tensors
    norm_eps, scale, eps = ctx.settings
    return (k, v, weight, bias, mask), _passes.attend_backward(
        *(q, logit_bias, k, v, factored, mask, weight, bias, updates, totals, norm_eps, scale, eps),
        torch.zeros_like(updates) if grad_updates is None else grad_updates,
        grad_attention if ctx.maps else None,
    )


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor | None,
    mask: Tensor | None,
    scale: float,
    eps: float,
    maps: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    # Anyone can call the op, and the kernels trust what they are given.
    values = k if v is None else v
    check_operands(q, k, values, mask)
    if not is_fusable(q.shape[1], k, values) or k.dtype != read_dtype(k.dtype, k.device):
        raise ValueError(
            f"no kernel takes {q.shape[1]} slots and {k.dtype} keys {list(k.shape)} on {k.device}: "
            "call occrl.attention.slot_attention, which takes any"
        )
    return _passes.attend(q, k, v, mask, None, None, 0.0, scale, eps, maps)


def _save_attend(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    _save_step(ctx, (inputs[0], None, *inputs[1:4], None, None), (0.0, *inputs[4:]), output)


def _attend_backward(ctx: Any, grad_updates: Any, grad_attention: Any, _: Any) -> tuple[Any, ...]:
    wants_k, wants_v = ctx.needs_input_grad[1:3]
    (k, v, *_), (grad_q, _, *factors) = _step_backward(
        ctx, wants_k or wants_v, grad_updates, grad_attention
    )

    def multiplied_out(x: Tensor, rows: slice) -> Tensor:
        own = [factors[0][:, rows], factors[1][:, rows, : x.shape[2]]]
        return _passes.input_gradient(x, True, None, None, None, 0.0, own)[0]

    slots = grad_q.shape[1]
    grad_k = multiplied_out(k, slice(None if v is None else slots)) if wants_k else None
    grad_v = multiplied_out(v, slice(slots, None)) if wants_v else None
    return grad_q, grad_k, grad_v, None, None, None, None


attend = differentiable(
    "slot_attention",
    _attend,
    lambda q, k, v, mask, scale, eps, maps: _passes.empty_results(q, k, v, maps),
    _save_attend,
    _attend_backward,
)


def _attend_under_autocast(q: Tensor, k: Tensor, v: Tensor | None, *rest: Any) -> Any:
    dtype = read_dtype(result_dtype(q, k, k if v is None else v), k.device)
    with torch.autocast(k.device.type, enabled=False):
        operands = (None if x is None else x.to(dtype) for x in (q, k, v))
        return torch.ops.occrl.slot_attention(*operands, *rest)


# `register_autocast` would fix one dtype, where this follows the one that is active.
torch.library.impl("occrl::slot_attention", ["AutocastCPU", "AutocastCUDA"], _attend_under_autocast)


def _open_rounds(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    norm_eps: float,
    slots: int,
    rounds: int,
) -> list[Tensor]:
    shapes = _passes.factor_shapes(slots, x, None) * rounds
    return [x.new_empty_strided(shape, (0, 0, 0), dtype=factor_dtype(x.dtype)) for shape in shapes]


def _save_open_rounds(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.norm_eps = inputs[4]


def _input_gradients(
    x: Tensor, wanted: bool, weight: Tensor | None, *rest: Any
) -> tuple[Tensor | None, ...]:
    """Those of the inputs, and of the norm's weight and bias."""
    grad_x, grad_norm = _passes.input_gradient(x, wanted, weight, *rest)
    return grad_x if wanted else None, *((None, None) if weight is None else grad_norm.unbind())


def _open_rounds_backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
    # The op passes one list where the Function passes its elements.
    factors = list(grads if isinstance(grads[0], Tensor) else grads[0])
    x, weight, bias, mask = ctx.saved_tensors
    wanted = ctx.needs_input_grad[0]
    return *_input_gradients(x, wanted, weight, bias, mask, ctx.norm_eps, factors), *[None] * 4


open_rounds = differentiable(
    "_open_slot_rounds", _open_rounds, _open_rounds, _save_open_rounds, _open_rounds_backward
)


def _attend_round(
    q: Tensor,
    x: Tensor,
    mask: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    norm_eps: float,
    eps: float,
    maps: bool,
    coefficients: Tensor | None,
    directions: Tensor | None,
    logit_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    check_operands(q, x, x, mask)
    return _passes.attend(q, x, None, mask, weight, bias, norm_eps, 1.0, eps, maps, logit_bias)


def _save_round(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    q, x, mask, weight, bias, norm_eps, eps, maps, _, _, logit_bias = inputs
    _save_step(
        ctx, (q, logit_bias, x, None, mask, weight, bias), (norm_eps, 1.0, eps, maps), output
    )


def _round_backward(ctx: Any, grad_updates: Any, grad_attention: Any, _: Any) -> tuple[Any, ...]:
    needs = ctx.needs_input_grad
    wants_x, is_opened = needs[1], needs[8]
    factored = is_opened or any(needs[1:5])
    (x, _, weight, bias, mask), (grad_q, grad_logit_bias, *factors) = _step_backward(
        ctx, factored, grad_updates, grad_attention
    )
    grad_x = grad_weight = grad_bias = None
    if factored and not is_opened:
        # A graph that was recorded without gradients has no placeholders, yet may be run with them.
        grad_x, grad_weight, grad_bias = _input_gradients(
            x, wants_x, weight, bias, mask, ctx.settings[0], factors
        )
    return (
        *(grad_q, grad_x, None, grad_weight, grad_bias, None, None, None),
        *(factors if is_opened else [None, None]),
        # The dispatcher leaves out a last argument that has its default value.
        *(grad_logit_bias if wanted else None for wanted in needs[10:]),
    )


attend_round = differentiable(
    "_slot_round",
    _attend_round,
    lambda q, x, *rest: _passes.empty_results(q, x, None, maps=rest[5]),
    _save_round,
    _round_backward,
)
