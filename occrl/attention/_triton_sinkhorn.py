"""Sinkhorn attention as Triton kernels. `_triton` launches them; names follow `_triton_kernels`.

`scores` and `weighted_sums` read the inputs, a span for each program. Between them, one program
scales all of an item's kernel, which is small. csrc/slot_attention/sinkhorn.cpp has the formulas.

    cells   `[B, ROWS, N]`: the kernel K, the weights' logits and then, on the way back, the
            gradient G of the attention
"""

import triton
import triton.language as tl

from occrl.attention import _problem
from occrl.attention._triton_kernels import (
    _add_weighted,
    _attention,
    _dot_each_slot,
    _map_cells,
    _present,
    _read_chunks,
    _rounded,
    _write_chunks,
    _zero_chunks,
)

SCALINGS, TRACE = tl.constexpr(_problem.SCALINGS), tl.constexpr(_problem.TRACE)


@triton.jit
def _row(array, item, row, length, ROWS):
    return array + (item * ROWS + row) * length


@triton.jit
def _read_rows(base, length, first, COUNT, TILE: tl.constexpr, BLOCK: tl.constexpr):
    cells, exist = _map_cells(base, length, first, COUNT, TILE, BLOCK)
    return tl.load(cells, exist, other=0.0).to(tl.float32)


@triton.jit
def _write_rows(base, length, first, COUNT, block):
    cells, exist = _map_cells(base, length, first, COUNT, block.shape[0], block.shape[1])
    tl.store(cells, block, exist)


@triton.jit(do_not_specialize_on_alignment=["logit_bias", "weigh"])
def scores(
    queries, logit_bias, weigh, keys, mask, grad_updates, grad_maps, cells, length, span, scale,
    SLOTS: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr, SLOT_BLOCK: tl.constexpr,
    TILE: tl.constexpr, CHUNK: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Fills the cells of `span` inputs of one item."""
    item, begin = tl.program_id(0).to(tl.int64), tl.program_id(1) * span
    is_slot = tl.arange(0, SLOT_BLOCK)[:, None] < SLOTS
    q = _read_chunks(queries, WIDTH, item * SLOTS, is_slot, WIDTH, CHUNK, OPERAND)
    one = tl.full((1, 1), True, tl.int1)
    direction = _read_chunks(weigh, WIDTH, 0, one, WIDTH, CHUNK, tl.float32)
    if grad_updates is not None:
        grad = _read_chunks(grad_updates, WIDTH, item * SLOTS, is_slot, WIDTH, CHUNK, OPERAND)
    for first in range(begin, tl.minimum(begin + span, length), TILE):
        present = _present(mask, item, length, first, TILE)
        k = _read_chunks(keys + item * length * WIDTH, WIDTH, first, present, WIDTH, CHUNK, OPERAND)
        shares, _ = _attention(k, q, logit_bias, item, present, scale, 0.0, SLOTS, PRECISION)
        _write_rows(_row(cells, item, 0, length, ROWS), length, first, SLOTS, shares + TRACE)
        logits = tl.zeros((TILE, 1), tl.float32)
        for index in tl.static_range(len(k)):
            logits += tl.sum(k[index].to(tl.float32) * direction[index], 1)[:, None]
        logits = tl.where(present, logits, float("-inf"))
        _write_rows(_row(cells, item, SLOTS, length, ROWS), length, first, 1, logits)
        if grad_updates is not None:
            own = _dot_each_slot(k, grad, PRECISION)
            if grad_maps is not None:
                maps = _row(grad_maps, item, 0, length, SLOTS)
                own += _read_rows(maps, length, first, SLOTS, TILE, SLOT_BLOCK)
            _write_rows(_row(cells, item, SLOTS + 1, length, ROWS), length, first, SLOTS, own)


@triton.jit
def _weight_logits(own, length, first, SLOTS, TILE: tl.constexpr):
    inputs = first + tl.arange(0, TILE)[:, None]
    row = own + tl.cast(length, tl.int64) * SLOTS
    return tl.load(row + inputs, inputs < length, other=float("-inf"))


@triton.jit
def _inverse(x):
    return tl.where(x == 0, 0.0, 1.0 / tl.where(x == 0, 1.0, x))


@triton.jit
def _over_slots(kernel, factors):
    return tl.sum(kernel * factors, 1)[:, None]


@triton.jit
def _tile(own, length, first, largest, SLOTS, TILE: tl.constexpr, BLOCK: tl.constexpr):
    """K and w, which are zero in all padding."""
    weights = tl.exp(_weight_logits(own, length, first, SLOTS, TILE) - largest)
    return _read_rows(own, length, first, SLOTS, TILE, BLOCK), weights


@triton.jit
def _v(kernel, weights, us, INDEX: tl.constexpr):
    if INDEX > 0:
        weights *= _inverse(_over_slots(kernel, us[INDEX - 1]))
    return weights


@triton.jit
def _solve(own, length, SLOTS, TILE: tl.constexpr, BLOCK: tl.constexpr):
    """The largest logit of the weights, and each u."""
    most = tl.full((TILE, 1), -3e38, tl.float32)
    for first in range(0, length, TILE):
        most = tl.maximum(most, _weight_logits(own, length, first, SLOTS, TILE))
    largest, us = tl.max(most), ()
    for index in tl.static_range(SCALINGS + 1):
        sums = tl.zeros((TILE, BLOCK), tl.float32)
        for first in range(0, length, TILE):
            kernel, weights = _tile(own, length, first, largest, SLOTS, TILE, BLOCK)
            sums += kernel * _v(kernel, weights, us, index)
        us += (_inverse(tl.sum(sums, 0)[None, :]),)
    return largest, us


@triton.jit(do_not_specialize_on_alignment=["totals"])
def plan(
    cells, attention, totals, length,
    SLOTS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Writes one item's attention."""
    item, slots = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)[None, :]
    own = _row(cells, item, 0, length, ROWS)
    largest, us = _solve(own, length, SLOTS, TILE, BLOCK)
    tl.store(totals + item * SLOTS + slots, (us[0] != 0).to(tl.float32), slots < SLOTS)
    for first in range(0, length, TILE):
        kernel, weights = _tile(own, length, first, largest, SLOTS, TILE, BLOCK)
        shares = kernel * _v(kernel, weights, us, SCALINGS) * us[SCALINGS]
        _write_rows(_row(attention, item, 0, length, SLOTS), length, first, SLOTS, shares)


@triton.jit
def _back_one_scaling(kernel, weights, us, grad_kv, INDEX: tl.constexpr):
    """From the gradient of K v after a scaling, those of log v and of that scaling's Kᵀ u."""
    inverse = _inverse(_over_slots(kernel, us[INDEX]))
    grad_log_v = _over_slots(kernel, grad_kv) * (weights * inverse)
    return grad_log_v, -grad_log_v * inverse


@triton.jit(do_not_specialize_on_alignment=["grad_logit_bias"])
def plan_backward(
    cells, coefficients, grad_logit_bias, length,
    SLOTS: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """Writes the gradients of an item's logits, of slots and of weights, and its attention."""
    item, slots = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)[None, :]
    own, grads = _row(cells, item, 0, length, ROWS), _row(cells, item, SLOTS + 1, length, ROWS)
    largest, us = _solve(own, length, SLOTS, TILE, BLOCK)
    sums = tl.zeros((TILE, BLOCK), tl.float32)
    for first in range(0, length, TILE):
        kernel, weights = _tile(own, length, first, largest, SLOTS, TILE, BLOCK)
        shares = kernel * _v(kernel, weights, us, SCALINGS) * us[SCALINGS]
        sums += shares * _read_rows(grads, length, first, SLOTS, TILE, BLOCK)
    mean = tl.sum(sums, 0)[None, :]

    # The gradients of each K v, the last scaling's first.
    grad_kvs = ()
    for done in tl.static_range(SCALINGS):
        sums = tl.zeros((TILE, BLOCK), tl.float32)
        for first in range(0, length, TILE):
            kernel, weights = _tile(own, length, first, largest, SLOTS, TILE, BLOCK)
            if done == 0:
                later = (_read_rows(grads, length, first, SLOTS, TILE, BLOCK) - mean) * us[SCALINGS]
            else:
                later = grad_kvs[done - 1]
            sums += kernel * _back_one_scaling(kernel, weights, us, later, SCALINGS - 1 - done)[1]
        u = us[SCALINGS - 1 - done]
        grad_kvs += (-tl.sum(sums, 0)[None, :] * u * u,)

    sums = tl.zeros((TILE, BLOCK), tl.float32)
    for first in range(0, length, TILE):
        kernel, weights = _tile(own, length, first, largest, SLOTS, TILE, BLOCK)
        last = (_read_rows(grads, length, first, SLOTS, TILE, BLOCK) - mean) * us[SCALINGS]
        each = (last,) + grad_kvs  # noqa: RUF005
        grad_kernel = weights * each[SCALINGS]
        grad_weights = weights * _over_slots(kernel, each[SCALINGS])
        for index in tl.static_range(SCALINGS):
            grad_kv = each[SCALINGS - 1 - index]
            grad_log_v, grad_ku = _back_one_scaling(kernel, weights, us, grad_kv, index)
            grad_kernel += us[index] * grad_ku + grad_kv * _v(kernel, weights, us, index + 1)
            grad_weights += grad_log_v
        shares = tl.where(kernel == 0, 0.0, kernel - TRACE)
        grad_logits = shares * (grad_kernel - _over_slots(shares, grad_kernel))
        sums += grad_logits
        attention = kernel * _v(kernel, weights, us, SCALINGS) * us[SCALINGS]
        _write_rows(_row(coefficients, item, 0, length, ROWS), length, first, SLOTS, grad_logits)
        _write_rows(_row(coefficients, item, SLOTS, length, ROWS), length, first, 1, grad_weights)
        rest = _row(coefficients, item, SLOTS + 1, length, ROWS)
        _write_rows(rest, length, first, SLOTS, attention)
    if grad_logit_bias is not None:
        tl.store(grad_logit_bias + item * SLOTS + slots, tl.sum(sums, 0)[None, :], slots < SLOTS)


@triton.jit
def weighted_sums(
    keys, mask, weights, partial_sums, length, span,
    COUNT: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr, BLOCK: tl.constexpr,
    TILE: tl.constexpr, CHUNK: tl.constexpr, OPERAND: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """Sums `span` inputs of one item, by each of the first COUNT rows of `weights`."""
    item, begin = tl.program_id(0).to(tl.int64), tl.program_id(1) * span
    sums = _zero_chunks(WIDTH, CHUNK, BLOCK)
    for first in range(begin, tl.minimum(begin + span, length), TILE):
        present = _present(mask, item, length, first, TILE)
        k = _read_chunks(keys + item * length * WIDTH, WIDTH, first, present, WIDTH, CHUNK, OPERAND)
        own = _read_rows(_row(weights, item, 0, length, ROWS), length, first, COUNT, TILE, BLOCK)
        sums = _add_weighted(sums, k, _rounded(own, OPERAND, PRECISION), PRECISION)
    part = (item * tl.num_programs(1) + tl.program_id(1)) * COUNT
    _write_chunks(partial_sums + part * WIDTH, WIDTH, COUNT, WIDTH, sums, 1.0)
