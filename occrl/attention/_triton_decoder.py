"""The broadcast decoder as a Triton kernel. `_triton` launches it; names follow `_triton_kernels`.

A tile has a row for each pixel. One loop over the slots finds the softmax's sums and the image. A
second computes each slot again, and takes its gradient back while its layers are in registers.

    HIDDEN, LAYERS, CHANNELS   the decoder's sizes
    BLOCK                      HIDDEN, padded to a power of two of at least 16
"""

import triton
import triton.language as tl

from occrl.attention._triton_kernels import _read_block, _write_block
from occrl.attention._triton_sinkhorn import _read_rows, _write_rows

# The channels and the logit, padded.
OUTPUTS = tl.constexpr(16)


@triton.jit
def _vector(base, stride, COUNT, BLOCK: tl.constexpr):
    cells = tl.arange(0, BLOCK)[None, :]
    return tl.load(base + cells * stride, cells < COUNT, other=0.0)


@triton.jit
def _add_up(base, stride, COUNT, block):
    """Writes the sum of a block's rows."""
    cells = tl.arange(0, block.shape[1])
    tl.store(base + cells * stride, tl.sum(block, 0), cells < COUNT)


@triton.jit
def _start(INDEX, HIDDEN):
    """Where a matrix is in the weights. Its bias follows it."""
    return 2 * HIDDEN + INDEX * HIDDEN * (HIDDEN + 1)


@triton.jit
def _layers(
    weights, HIDDEN, CHANNELS, LAYERS: tl.constexpr, BLOCK: tl.constexpr, OPERAND: tl.constexpr
):
    """A matrix and a bias for each layer after the first."""
    layers = ()
    for index in tl.static_range(LAYERS):
        base = weights + _start(index, HIDDEN)
        if index < LAYERS - 1:
            matrix = _read_block(base, HIDDEN, HIDDEN, HIDDEN, BLOCK, BLOCK)
            bias = _vector(base + HIDDEN * HIDDEN, 1, HIDDEN, BLOCK)
        else:
            matrix = _read_block(base, HIDDEN, CHANNELS + 1, HIDDEN, OUTPUTS, BLOCK)
            bias = _vector(base + (CHANNELS + 1) * HIDDEN, 1, CHANNELS + 1, OUTPUTS)
        layers += ((matrix.to(OPERAND), bias),)
    return layers


@triton.jit
def _draw(first_layer, layers, bound, CHANNELS, PRECISION: tl.constexpr):
    """One slot's hidden layers, its values with zeros after them, and its logits."""
    hidden, outputs = (), first_layer
    for index in tl.static_range(len(layers)):
        matrix, bias = layers[index]
        hidden += (tl.where(outputs < 0, 0.0, outputs).to(matrix.dtype),)
        outputs = tl.dot(hidden[index], tl.trans(matrix), input_precision=PRECISION) + bias
    is_logit = tl.arange(0, OUTPUTS)[None, :] == CHANNELS
    logits = tl.sum(tl.where(is_logit, outputs, 0.0), 1)[:, None]
    if bound is not None:
        small = tl.exp(tl.abs(outputs) * (-2 / tl.cast(bound, tl.float32)))
        size = tl.cast(bound, tl.float32) * (1 - small) / (1 + small)
        outputs = tl.where(outputs < 0, -size, size)
    return hidden, tl.where(is_logit, 0.0, outputs), logits


@triton.jit
def _draw_backward(grad, hidden, layers, sums, PRECISION: tl.constexpr):
    """Adds to each layer's two gradients, and returns that of the first layer too."""
    added = ()
    for index in tl.static_range(len(layers) - 1, -1, -1):
        matrix, of_matrix, of_bias = layers[index][0], sums[index][0], sums[index][1]
        rounded = grad.to(matrix.dtype)
        of_matrix = tl.dot(tl.trans(rounded), hidden[index], of_matrix, input_precision=PRECISION)
        added = ((of_matrix, of_bias + tl.sum(grad, 0)[None, :]),) + added  # noqa: RUF005
        grad = tl.dot(rounded, matrix, input_precision=PRECISION)
        grad = tl.where(hidden[index] > 0, grad, 0.0)
    return added, grad


@triton.jit(do_not_specialize=["slots"])
def decode(
    origins, weights, positions, background, image, masks, target, grad_image, grad_masks,
    partial_errors, partial_origins, partial_weights, partial_background,
    slots, length, span, weight_count, factor, bound,
    HIDDEN: tl.constexpr, LAYERS: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr,
    TILE: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Takes `span` pixels of one item. `factor` is 1 over the size of the whole target."""
    item, begin = tl.program_id(0).to(tl.int64), tl.program_id(1) * span
    program, picture = item * tl.num_programs(1) + tl.program_id(1), item * CHANNELS * length
    first_mask = item * (slots if background is None else slots + 1)
    across, down = _vector(weights, 2, HIDDEN, BLOCK), _vector(weights + 1, 2, HIDDEN, BLOCK)
    layers = _layers(weights, HIDDEN, CHANNELS, LAYERS, BLOCK, OPERAND)
    sums = ()
    for index in tl.static_range(LAYERS):
        shapes = layers[index]
        sums += ((tl.zeros(shapes[0].shape, tl.float32), tl.zeros(shapes[1].shape, tl.float32)),)
    grad_across, grad_down = tl.zeros((1, BLOCK), tl.float32), tl.zeros((1, BLOCK), tl.float32)
    squares, grad_flat = tl.zeros((TILE, 1), tl.float32), tl.zeros((1, OUTPUTS), tl.float32)

    for first in range(begin, tl.minimum(begin + span, length), TILE):
        pixels = first + tl.arange(0, TILE)[:, None]
        present = pixels < length
        x = tl.load(positions + 2 * pixels, present, other=0.0)
        y = tl.load(positions + 2 * pixels + 1, present, other=0.0)
        slopes = x * across + y * down

        # Sums of the values, of 1 and of the masks' gradient, weighted by exp(logit - largest).
        mixed, total = tl.zeros((TILE, OUTPUTS), tl.float32), tl.zeros((TILE, 1), tl.float32)
        expected, largest = total, tl.full((TILE, 1), -3e38, tl.float32)
        if background is not None:
            largest, total = total, total + 1
            mixed += _vector(background + item * CHANNELS, 1, CHANNELS, OUTPUTS)
            if grad_masks is not None:
                row = grad_masks + (first_mask + slots) * length
                expected = _read_rows(row, length, first, 1, TILE, 1)
        for slot in range(slots):
            origin = _vector(origins + (item * slots + slot) * HIDDEN, 1, HIDDEN, BLOCK)
            _, values, logits = _draw(origin + slopes, layers, bound, CHANNELS, PRECISION)
            raised = tl.maximum(largest, logits)
            kept, share = tl.exp(largest - raised), tl.exp(logits - raised)
            largest, total = raised, kept * total + share
            mixed = kept * mixed + share * values
            if grad_masks is not None:
                row = grad_masks + (first_mask + slot) * length
                expected = kept * expected + share * _read_rows(row, length, first, 1, TILE, 1)
        inverse = 1.0 / total
        mixed *= inverse

        grad = tl.zeros((TILE, OUTPUTS), tl.float32)
        if image is not None:
            _write_rows(image + picture, length, first, CHANNELS, mixed)
        if grad_image is not None:
            grad = _read_rows(grad_image + picture, length, first, CHANNELS, TILE, OUTPUTS)
        if target is not None:
            wanted = _read_rows(target + picture, length, first, CHANNELS, TILE, OUTPUTS)
            difference = tl.where(present, mixed - wanted, 0.0)
            squares += tl.sum(difference * difference, 1)[:, None]
            grad = difference * (2 * tl.cast(factor, tl.float32))
        expected = expected * inverse + tl.sum(grad * mixed, 1)[:, None]
        if background is not None:
            rest = tl.exp(-largest) * inverse
            grad_flat += tl.sum(grad * rest, 0)[None, :]
            if masks is not None:
                _write_rows(masks + (first_mask + slots) * length, length, first, 1, rest)

        if masks is not None or partial_weights is not None:
            for slot in range(slots):
                origin = _vector(origins + (item * slots + slot) * HIDDEN, 1, HIDDEN, BLOCK)
                hidden, values, logits = _draw(origin + slopes, layers, bound, CHANNELS, PRECISION)
                mask = tl.exp(logits - largest) * inverse
                if masks is not None:
                    _write_rows(masks + (first_mask + slot) * length, length, first, 1, mask)
                if partial_weights is not None:
                    grad_mask = tl.sum(grad * values, 1)[:, None] - expected
                    if grad_masks is not None:
                        row = grad_masks + (first_mask + slot) * length
                        grad_mask += _read_rows(row, length, first, 1, TILE, 1)
                    is_logit = tl.arange(0, OUTPUTS)[None, :] == CHANNELS
                    own = mask * tl.where(is_logit, grad_mask, grad)
                    if bound is not None:
                        share = values / tl.cast(bound, tl.float32)
                        own *= 1 - share * share
                    sums, own = _draw_backward(own, hidden, layers, sums, PRECISION)
                    grad_across += tl.sum(own * x, 0)[None, :]
                    grad_down += tl.sum(own * y, 0)[None, :]
                    tile = item * tl.cdiv(length, TILE) + first // TILE
                    _add_up(partial_origins + (tile * slots + slot) * HIDDEN, 1, HIDDEN, own)

    if partial_errors is not None:
        tl.store(partial_errors + program, tl.sum(squares) * tl.cast(factor, tl.float32))
    if partial_background is not None:
        _add_up(partial_background + program * CHANNELS, 1, CHANNELS, grad_flat)
    if partial_weights is not None:
        out = partial_weights + program * weight_count
        _add_up(out, 2, HIDDEN, grad_across)
        _add_up(out + 1, 2, HIDDEN, grad_down)
        for index in tl.static_range(LAYERS):
            base, rows = out + _start(index, HIDDEN), HIDDEN if index < LAYERS - 1 else CHANNELS + 1
            _write_block(base, HIDDEN, rows, HIDDEN, sums[index][0])
            _add_up(base + rows * HIDDEN, 1, rows, sums[index][1])
