"""The decoder's two differentiable ops: one for its image and masks, and one for its error.

An op cannot return None, so a result that does not exist has no elements.
"""

from typing import Any

import torch
from torch import Tensor

from occrl.attention._problem import DecoderArrays, Decoding
from occrl.attention._registration import differentiable, registered
from occrl.attention._routing import (
    TRITON_DTYPES,
    backend_for,
    dense,
    has_kernels,
    sum_dtype,
    takes_triton,
)

# Beyond this the time goes to large matrix products, which torch's own do as well.
MAX_HIDDEN = 256
# A Triton program keeps every layer on its multiprocessor. These are the widest for each number.
TRITON_MAX_HIDDEN, TRITON_MAX_CHANNELS = {1: 64, 2: 64, 3: 32}, 15

Gradients = tuple[Tensor, Tensor, Tensor]
"""Those of the origins, the weights and the background."""


def fits_kernels(origins: Tensor, positions: Tensor, channels: int, layers: int) -> bool:
    """Whether a kernel takes this problem. Otherwise it is left to plain torch."""
    if 0 in (origins.numel(), positions.numel()) or (
        positions.requires_grad and torch.is_grad_enabled()
    ):
        return False
    return _has_sizes(origins, channels, layers) and has_kernels(origins.device)


def _has_sizes(origins: Tensor, channels: int, layers: int) -> bool:
    if not takes_triton(origins.device):
        return origins.shape[2] <= MAX_HIDDEN
    return (
        origins.dtype in TRITON_DTYPES
        and origins.shape[2] <= TRITON_MAX_HIDDEN.get(layers, 0)
        and channels <= TRITON_MAX_CHANNELS
    )


def decode(decoding: Decoding) -> tuple[Tensor, Tensor]:
    """The image and the masks, in float32 at least."""
    return _decode(*decoding)


def squared_error(decoding: Decoding, target: Tensor) -> Tensor:
    leaves = decoding.origins, decoding.weights, decoding.background
    # A recorded graph may be differentiated later, whatever holds now.
    tracked = (
        torch.compiler.is_exporting()
        or torch.jit.is_tracing()
        or (torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in leaves))
    )
    return _error(*decoding, target, tracked)[0]


def _run(decoding: Decoding, arrays: DecoderArrays) -> None:
    """Anyone can call an op, and the kernels trust what they are given."""
    origins, weights, positions, background, channels, layers, bound = decoding
    (items, _, hidden), pixels = origins.shape, positions.shape[0]
    expected = [
        (weights, (2 * hidden + ((layers - 1) * hidden + channels + 1) * (hidden + 1),)),
        (positions, (pixels, 2)),
        (background, (items, channels)),
        (arrays.target, (items, channels, pixels)),
    ]
    if (
        min(channels, layers, origins.numel(), pixels) < 1
        or not (_has_sizes(origins, channels, layers) and has_kernels(origins.device))
        or any(
            x is not None and (x.shape, x.device) != (shape, origins.device)
            for x, shape in expected
        )
    ):
        raise ValueError(
            f"no kernel takes this decoding of {list(origins.shape)} on {origins.device}: call "
            "occrl.attention.BroadcastDecoder, which takes any"
        )
    precise = sum_dtype(origins.dtype)
    origins, weights, positions, background = (dense(x, precise) for x in decoding[:4])
    read = {x: dense(getattr(arrays, x), precise) for x in ("target", "grad_image", "grad_masks")}
    backend_for(origins).decode(
        Decoding(origins, weights, positions, background, channels, layers, bound),
        arrays._replace(**read),
        decoding.origins.dtype,
    )


def _empty(origins: Tensor, shape: Any) -> Tensor:
    return origins.new_empty(shape, dtype=sum_dtype(origins.dtype))


def _empty_picture(
    origins: Tensor, weights: Tensor, positions: Tensor, background: Any, channels: int, *_: Any
) -> tuple[Tensor, Tensor]:
    (items, slots, _hidden), pixels = origins.shape, positions.shape[0]
    masks = slots + (background is not None)
    return _empty(origins, (items, channels, pixels)), _empty(origins, (items, masks, pixels))


def _empty_gradients(
    origins: Tensor, weights: Tensor, positions: Tensor, background: Tensor | None, *_: Any
) -> Gradients:
    of_background = _empty(origins, 0 if background is None else background.shape)
    return _empty(origins, origins.shape), _empty(origins, weights.shape), of_background


def _into(gradients: Gradients, **others: Tensor | None) -> DecoderArrays:
    names = "grad_origins", "grad_weights", "grad_background"
    named = {name: x for name, x in zip(names, gradients, strict=True) if x.numel()}
    return DecoderArrays(**named, **others)


def _wanted(ctx: Any, gradients: Any) -> tuple[Any, ...]:
    if ctx.needs_input_grad[2] or any(ctx.needs_input_grad[4:]):
        raise RuntimeError("this graph was recorded for positions and a target with no gradient")
    origins, weights, background = gradients
    padded = origins, weights, None, background, *[None] * 5
    return tuple(x if keep else None for x, keep in zip(padded, ctx.needs_input_grad, strict=False))


def _picture(
    origins: Tensor,
    weights: Tensor,
    positions: Tensor,
    background: Tensor | None,
    channels: int,
    layers: int,
    bound: float,
) -> tuple[Tensor, Tensor]:
    decoding = Decoding(origins, weights, positions, background, channels, layers, bound)
    image, masks = _empty_picture(*decoding)
    _run(decoding, DecoderArrays(image, masks))
    return image, masks


def _picture_gradients(
    origins: Tensor,
    weights: Tensor,
    positions: Tensor,
    background: Tensor | None,
    channels: int,
    layers: int,
    bound: float,
    grad_image: Tensor | None,
    grad_masks: Tensor | None,
) -> Gradients:
    decoding = Decoding(origins, weights, positions, background, channels, layers, bound)
    gradients = _empty_gradients(*decoding)
    _run(decoding, _into(gradients, grad_image=grad_image, grad_masks=grad_masks))
    return gradients


_picture_gradients_op = registered("_decode_backward", _picture_gradients, _empty_gradients)


def _save_decoding(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:4])
    ctx.sizes = inputs[4:]
    ctx.set_materialize_grads(False)


def _picture_backward(ctx: Any, grad_image: Any, grad_masks: Any) -> tuple[Any, ...]:
    operands = *ctx.saved_tensors, *ctx.sizes, grad_image, grad_masks
    return _wanted(ctx, _picture_gradients_op(*operands))


_decode = differentiable("_decode", _picture, _empty_picture, _save_decoding, _picture_backward)


def _empty_error(origins: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    if others[-1]:
        return _empty(origins, ()), *_empty_gradients(origins, *others)
    return _empty(origins, ()), _empty(origins, 0), _empty(origins, 0), _empty(origins, 0)


def _error_and_gradients(
    origins: Tensor,
    weights: Tensor,
    positions: Tensor,
    background: Tensor | None,
    channels: int,
    layers: int,
    bound: float,
    target: Tensor,
    tracked: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    decoding = Decoding(origins, weights, positions, background, channels, layers, bound)
    results = _empty_error(*decoding, tracked)
    _run(decoding, _into(results[1:], target=target, error=results[0]))
    return results


def _save_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _error_backward(ctx: Any, grad_error: Tensor | None, *_: Any) -> tuple[Any, ...]:
    return _wanted(ctx, [None if grad_error is None else grad_error * x for x in ctx.saved_tensors])


_error = differentiable(
    "_decoder_error", _error_and_gradients, _empty_error, _save_gradients, _error_backward
)
