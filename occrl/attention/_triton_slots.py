"""The slots' side of the module as Triton kernels. `_triton` launches them.

A program takes `BLOCK` slots through every layer, with a row for each channel and a column for each
slot. A product reads its right side from the tape, a chunk of rows at a time, so a barrier parts it
from the stores that put it there. The backward pass needs those values on the tape anyway.

    AT          the `Layout` of the weights and the tapes
    TILING      a `SlotTiling`
    own         a tape's address, moved to this program's columns of one round
    stride      between the rows of either tape
"""

import triton
import triton.language as tl

from occrl.attention import _layout

BLOCK = tl.constexpr(_layout.BLOCK)


@triton.jit
def _own(tape, index):
    return tape + (index * tl.num_programs(0) + tl.program_id(0)) * BLOCK


@triton.jit
def _cells(own, stride, row, count, ROWS: tl.constexpr):
    rows = tl.arange(0, ROWS)[:, None]
    return own + (row + rows) * stride + tl.arange(0, BLOCK)[None, :], rows < count


@triton.jit
def _read(own, stride, row, count, ROWS: tl.constexpr):
    cells, exist = _cells(own, stride, row, count, ROWS)
    return tl.load(cells, exist, other=0.0)


@triton.jit
def _keep(own, stride, row, count, values):
    cells, exist = _cells(own, stride, row, count, values.shape[0])
    tl.store(cells, values, exist)


@triton.jit
def _slot_cells(array, index, count, WIDTH, ROWS: tl.constexpr):
    """This program's part of one round of an array `[R, B * S, WIDTH]`, transposed."""
    slots = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    channels = tl.arange(0, ROWS)[:, None]
    cells = array + (tl.cast(index, tl.int64) * count + slots) * WIDTH + channels
    return cells, (slots < count) & (channels < WIDTH)


@triton.jit
def _gather(array, index, count, WIDTH, ROWS: tl.constexpr):
    cells, exist = _slot_cells(array, index, count, WIDTH, ROWS)
    return tl.load(cells, exist, other=0.0)


@triton.jit
def _scatter(array, index, count, WIDTH, values):
    cells, exist = _slot_cells(array, index, count, WIDTH, values.shape[0])
    tl.store(cells, values, exist)


@triton.jit
def _vector(weights, start, count, ROWS: tl.constexpr):
    rows = tl.arange(0, ROWS)[:, None]
    return tl.broadcast_to(tl.load(weights + start + rows, rows < count, other=0.0), (ROWS, BLOCK))


@triton.jit
def _add_product(
    total, matrix, count, ROW_STRIDE, DEPTH_STRIDE, own, stride, row, DEPTH, TILING: tl.constexpr
):
    """Adds `count` rows of the matrix times `DEPTH` rows of the tape."""
    rows, steps = tl.arange(0, total.shape[0])[:, None], tl.arange(0, TILING.chunk)[None, :]
    for first in range(0, DEPTH, TILING.chunk):
        cells = matrix + rows * ROW_STRIDE + (first + steps) * DEPTH_STRIDE
        left = tl.load(cells, (rows < count) & (steps < DEPTH - first), other=0.0)
        right = _read(own, stride, row + first, DEPTH - first, TILING.chunk).to(left.dtype)
        total = tl.dot(left, right, total, input_precision=TILING.precision)
    return total


@triton.jit
def _standardize(x, DIM, eps):
    """Zero mean and unit variance for each slot, and what its deviations were multiplied by."""
    exists = tl.arange(0, x.shape[0])[:, None] < DIM
    centred = tl.where(exists, x - tl.sum(tl.where(exists, x, 0.0), 0)[None, :] / DIM, 0.0)
    factor = tl.rsqrt(tl.sum(centred * centred, 0)[None, :] / DIM + tl.cast(eps, tl.float32))
    return centred * factor, factor


@triton.jit
def _normalize(x, weights, gain, shift, DIM, eps):
    unit, _ = _standardize(x, DIM, eps)
    ROWS: tl.constexpr = x.shape[0]
    return unit * _vector(weights, gain, DIM, ROWS) + _vector(weights, shift, DIM, ROWS)


@triton.jit
def _sigmoid(x):
    odds = tl.exp(-tl.abs(x))
    return tl.where(x < 0, odds, 1.0) / (1 + odds)


@triton.jit
def _gate_term(total, weights, bias, matrix, GATE, own, stride, row, DIM, TILING: tl.constexpr):
    total += _vector(weights, bias + GATE * DIM, DIM, TILING.dim)
    return _add_product(
        total, matrix + GATE * DIM * DIM, DIM, DIM, 1, own, stride, row, DIM, TILING
    )


@triton.jit
def _gru(
    state, mean, is_idle, weights, matrices, own, stride, AT: tl.constexpr, TILING: tl.constexpr
):
    DIM: tl.constexpr = AT.dim
    _keep(own, stride, AT.mean, DIM, mean)
    tl.debug_barrier()
    update = _vector(weights, AT.value_bias, DIM, TILING.dim)
    update = _add_product(
        update, matrices + AT.to_value, DIM, DIM, 1, own, stride, AT.mean, DIM, TILING
    )
    _keep(own, stride, AT.update, DIM, tl.where(is_idle, 0.0, update))
    tl.debug_barrier()

    zeros, of_update, of_state = (
        tl.zeros_like(state),
        matrices + AT.from_update,
        matrices + AT.from_state,
    )
    for gate in range(2):
        x = _gate_term(
            zeros, weights, AT.update_bias, of_update, gate, own, stride, AT.update, DIM, TILING
        )
        x = _gate_term(
            x, weights, AT.state_bias, of_state, gate, own, stride, AT.state, DIM, TILING
        )
        _keep(own, stride, AT.gates + gate * DIM, DIM, _sigmoid(x))
    recurrent = _gate_term(
        zeros, weights, AT.state_bias, of_state, 2, own, stride, AT.state, DIM, TILING
    )
    _keep(own, stride, AT.gates + 3 * DIM, DIM, recurrent)
    tl.debug_barrier()
    x = _read(own, stride, AT.gates, DIM, TILING.dim) * recurrent
    x = _gate_term(x, weights, AT.update_bias, of_update, 2, own, stride, AT.update, DIM, TILING)
    candidate = 2 * _sigmoid(2 * x) - 1
    _keep(own, stride, AT.gates + 2 * DIM, DIM, candidate)
    return candidate + _read(own, stride, AT.gates + DIM, DIM, TILING.dim) * (state - candidate)


@triton.jit
def _mlp(mixed, weights, matrices, own, stride, eps, AT: tl.constexpr, TILING: tl.constexpr):
    DIM: tl.constexpr = AT.dim
    HIDDEN: tl.constexpr = AT.hidden_dim
    _keep(own, stride, AT.mixed, DIM, mixed)
    normed = _normalize(mixed, weights, AT.mlp_gain, AT.mlp_shift, DIM, eps)
    _keep(own, stride, AT.normed_mixed, DIM, normed)
    tl.debug_barrier()
    for first in range(0, HIDDEN, TILING.hidden):
        left, matrix = HIDDEN - first, matrices + AT.to_hidden + first * DIM
        hidden = _vector(weights, AT.hidden_bias + first, left, TILING.hidden)
        hidden = _add_product(
            hidden, matrix, left, DIM, 1, own, stride, AT.normed_mixed, DIM, TILING
        )
        _keep(own, stride, AT.hidden + first, left, tl.where(hidden < 0, 0.0, hidden))
    tl.debug_barrier()
    total = mixed + _vector(weights, AT.output_bias, DIM, TILING.dim)
    return _add_product(
        total, matrices + AT.to_output, DIM, HIDDEN, 1, own, stride, AT.hidden, HIDDEN, TILING
    )


@triton.jit(do_not_specialize=["index", "rounds", "count"])
def update_slots(
    weights, matrices, tape, totals, slots, means, queries, logit_bias,
    index, rounds, count, stride, scale, query_eps, mlp_eps,
    AT: tl.constexpr, TILING: tl.constexpr,
):  # fmt: skip
    """Ends the round before `index`, if there is one, and makes the queries of round `index`."""
    DIM: tl.constexpr = AT.dim
    stride = tl.cast(stride, tl.int64)
    state = _gather(slots, 0, count, DIM, TILING.dim)
    if index > 0:
        own = _own(tape, index - 1)
        mean = _gather(means, index - 1, count, DIM, TILING.dim)
        is_idle = _gather(totals, index - 1, count, 1, 1) == 0
        mixed = _gru(state, mean, is_idle, weights, matrices, own, stride, AT, TILING)
        state = _mlp(mixed, weights, matrices, own, stride, mlp_eps, AT, TILING)
        _scatter(slots, 0, count, DIM, state)
    if index < rounds:
        own = _own(tape, index)
        _keep(own, stride, AT.state, DIM, state)
        normed = _normalize(state, weights, AT.query_gain, AT.query_shift, DIM, query_eps)
        _keep(own, stride, AT.normed_state, DIM, normed)
        tl.debug_barrier()
        query = _vector(weights, AT.query_bias, DIM, TILING.dim)
        query = _add_product(
            query, matrices + AT.to_query, DIM, DIM, 1, own, stride, AT.normed_state, DIM, TILING
        )
        _keep(own, stride, AT.query, DIM, query)
        # q·(x Wᵀ + b) = (q W)·x + q·b
        bias = tl.sum(query * _vector(weights, AT.key_bias, DIM, TILING.dim), 0)[None, :]
        _scatter(logit_bias, index, count, 1, bias * scale)
        tl.debug_barrier()
        folded = _add_product(
            tl.zeros_like(state),
            matrices + AT.to_key,
            DIM,
            1,
            DIM,
            own,
            stride,
            AT.query,
            DIM,
            TILING,
        )
        _scatter(queries, index, count, DIM, folded)


@triton.jit
def _through_norm(grad, x, weights, own, stride, gain, shift, DIM, eps):
    """Keeps the gradients of the gain and the shift, and gives that of `x`."""
    unit, factor = _standardize(x, DIM, eps)
    _keep(own, stride, shift, DIM, grad)
    _keep(own, stride, gain, DIM, grad * unit)
    grad *= _vector(weights, gain, DIM, x.shape[0])
    mean, tilt = tl.sum(grad, 0)[None, :] / DIM, tl.sum(grad * unit, 0)[None, :] / DIM
    return (grad - mean - tilt * unit) * factor


@triton.jit
def _through_query(
    grad_folded, grad_bias, weights, matrices, saved, own, stride, eps,
    AT: tl.constexpr, TILING: tl.constexpr,
):  # fmt: skip
    DIM: tl.constexpr = AT.dim
    _keep(own, stride, AT.input_norm, DIM, grad_folded)
    _keep(
        own, stride, AT.key_bias, DIM, _read(saved, stride, AT.query, DIM, TILING.dim) * grad_bias
    )
    tl.debug_barrier()
    grad = _vector(weights, AT.key_bias, DIM, TILING.dim) * grad_bias
    grad = _add_product(
        grad, matrices + AT.to_key, DIM, DIM, 1, own, stride, AT.input_norm, DIM, TILING
    )
    _keep(own, stride, AT.query_bias, DIM, grad)
    tl.debug_barrier()
    grad = _add_product(
        tl.zeros_like(grad),
        matrices + AT.to_query,
        DIM,
        1,
        DIM,
        own,
        stride,
        AT.query_bias,
        DIM,
        TILING,
    )
    state = _read(saved, stride, AT.state, DIM, TILING.dim)
    return _through_norm(grad, state, weights, own, stride, AT.query_gain, AT.query_shift, DIM, eps)


@triton.jit
def _through_mlp(
    grad, weights, matrices, saved, own, stride, eps, AT: tl.constexpr, TILING: tl.constexpr
):
    DIM: tl.constexpr = AT.dim
    HIDDEN: tl.constexpr = AT.hidden_dim
    UNITS: tl.constexpr = TILING.hidden
    _keep(own, stride, AT.output_bias, DIM, grad)
    tl.debug_barrier()
    for first in range(0, HIDDEN, TILING.hidden):
        left, matrix = HIDDEN - first, matrices + AT.to_output + first
        inner = tl.zeros((UNITS, BLOCK), tl.float32)
        inner = _add_product(
            inner, matrix, left, 1, HIDDEN, own, stride, AT.output_bias, DIM, TILING
        )
        hidden = _read(saved, stride, AT.hidden + first, left, TILING.hidden)
        _keep(own, stride, AT.hidden_bias + first, left, tl.where(hidden <= 0, 0.0, inner))
    tl.debug_barrier()
    normed = _add_product(
        tl.zeros_like(grad),
        matrices + AT.to_hidden,
        DIM,
        1,
        DIM,
        own,
        stride,
        AT.hidden_bias,
        HIDDEN,
        TILING,
    )
    mixed = _read(saved, stride, AT.mixed, DIM, TILING.dim)
    return grad + _through_norm(
        normed, mixed, weights, own, stride, AT.mlp_gain, AT.mlp_shift, DIM, eps
    )


@triton.jit
def _through_gru(
    grad, is_idle, matrices, saved, own, stride, AT: tl.constexpr, TILING: tl.constexpr
):
    """The gradients of the state and of the mean."""
    DIM: tl.constexpr = AT.dim
    kept = _read(saved, stride, AT.gates + DIM, DIM, TILING.dim)
    candidate = _read(saved, stride, AT.gates + 2 * DIM, DIM, TILING.dim)
    of_kept = (
        grad * (_read(saved, stride, AT.state, DIM, TILING.dim) - candidate) * kept * (1 - kept)
    )
    _keep(own, stride, AT.update_bias + DIM, DIM, of_kept)
    _keep(own, stride, AT.state_bias + DIM, DIM, of_kept)
    of_candidate = grad * (1 - kept) * (1 - candidate * candidate)
    reset = _read(saved, stride, AT.gates, DIM, TILING.dim)
    _keep(own, stride, AT.update_bias + 2 * DIM, DIM, of_candidate)
    _keep(own, stride, AT.state_bias + 2 * DIM, DIM, of_candidate * reset)
    recurrent = _read(saved, stride, AT.gates + 3 * DIM, DIM, TILING.dim)
    of_reset = of_candidate * recurrent * reset * (1 - reset)
    _keep(own, stride, AT.update_bias, DIM, of_reset)
    _keep(own, stride, AT.state_bias, DIM, of_reset)
    tl.debug_barrier()

    zeros = tl.zeros_like(grad)
    update = _add_product(
        zeros, matrices + AT.from_update, DIM, 1, DIM, own, stride, AT.update_bias, 3 * DIM, TILING
    )
    _keep(own, stride, AT.value_bias, DIM, tl.where(is_idle, 0.0, update))
    state = _add_product(
        grad * kept,
        matrices + AT.from_state,
        DIM,
        1,
        DIM,
        own,
        stride,
        AT.state_bias,
        3 * DIM,
        TILING,
    )
    tl.debug_barrier()
    return state, _add_product(
        zeros, matrices + AT.to_value, DIM, 1, DIM, own, stride, AT.value_bias, DIM, TILING
    )


@triton.jit(do_not_specialize=["index", "first", "rounds", "count"])
def update_slots_backward(
    weights, matrices, tape, totals, grad_slots, grad_means, grad_queries, grad_logit_bias,
    gradients, index, first, rounds, count, stride, scale, query_eps, mlp_eps,
    AT: tl.constexpr, TILING: tl.constexpr,
):  # fmt: skip
    """Goes back through what `update_slots` did, but not into a round before `first`."""
    DIM: tl.constexpr = AT.dim
    stride = tl.cast(stride, tl.int64)
    grad = _gather(grad_slots, 0, count, DIM, TILING.dim)
    if index < rounds:
        saved, own = _own(tape, index), _own(gradients, index)
        grad_bias = tl.zeros((1, BLOCK), tl.float32)
        if grad_logit_bias is not None:
            grad_bias += _gather(grad_logit_bias, 0, count, 1, 1) * tl.cast(scale, tl.float32)
        grad_folded = _gather(grad_queries, 0, count, DIM, TILING.dim)
        grad += _through_query(
            grad_folded, grad_bias, weights, matrices, saved, own, stride, query_eps, AT, TILING
        )
    if index > first:
        saved, own = _own(tape, index - 1), _own(gradients, index - 1)
        grad = _through_mlp(grad, weights, matrices, saved, own, stride, mlp_eps, AT, TILING)
        is_idle = _gather(totals, index - 1, count, 1, 1) == 0
        grad, grad_mean = _through_gru(grad, is_idle, matrices, saved, own, stride, AT, TILING)
        _scatter(grad_means, 0, count, DIM, grad_mean)
    _scatter(grad_slots, 0, count, DIM, grad)
