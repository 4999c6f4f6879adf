"""Makes torch ops of the functions that launch kernels. Eager calls skip the dispatcher."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._C._functorch import is_batchedtensor, is_legacy_batchedtensor
from torch.autograd.forward_ad import unpack_dual

from occrl.attention._routing import is_in_forward_mode
from occrl.matching.launching import needs_dispatch

R = TypeVar("R")


def must_dispatch(arguments: tuple[Any, ...]) -> bool:
    """A parameter is the one subclass of tensor whose memory a kernel may read directly."""
    return needs_dispatch(
        *[a for a in arguments if isinstance(a, Tensor) and type(a) is not torch.nn.Parameter]
    )


def registered(name: str, function: Callable[..., R], fake: Callable[..., R]) -> Callable[..., R]:
    """Registers an op that has no derivative."""
    op = torch.library.custom_op(f"occrl::{name}", function, mutates_args=())
    op.register_fake(fake)
    return lambda *inputs: (op if must_dispatch(inputs) else function)(*inputs)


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
        f"a fused kernel {problem}, pass fused=False to slot_attention, SlotAttention or "
        "BroadcastDecoder"
    )


def differentiable(
    name: str,
    forward: Callable[..., Any],
    fake: Callable[..., Any],
    save: Callable[..., None],
    backward: Callable[..., Any],
) -> Callable[..., Any]:
    """Registers an op with a derivative. Eager calls take a `Function` with the same rules."""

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
        return op(*inputs) if must_dispatch(inputs) else eager.apply(*inputs)

    return call
