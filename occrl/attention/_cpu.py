"""Hands the passes to the C++ kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from occrl.attention._layout import Layout, matrix_products
from occrl.attention._problem import (
    DecoderArrays,
    Decoding,
    Factors,
    Inputs,
    Norm,
    Queries,
    SlotGradients,
    Slots,
)
from occrl.matching.launching import core

if TYPE_CHECKING:
    from occrl._core import AttentionInputs, AttentionQueries, AttentionSlots, LayerNorm, Rows


def prepare(inputs: Inputs) -> None:
    core.measure_inputs(_inputs(inputs))


def attend(
    inputs: Inputs, queries: Queries, updates: Tensor, totals: Tensor, attention: Tensor | None
) -> None:
    core.attend(
        _inputs(inputs),
        _queries(queries),
        updates.data_ptr(),
        totals.data_ptr(),
        _address(attention),
    )


def attend_backward(
    inputs: Inputs,
    queries: Queries,
    updates: Tensor,
    totals: Tensor,
    grad_updates: Tensor,
    grad_attention: Tensor | None,
    grad_queries: Tensor,
    grad_logit_bias: Tensor | None,
    factors: Factors | None,
) -> None:
    core.attend_backward(
        _inputs(inputs),
        _queries(queries),
        updates.data_ptr(),
        totals.data_ptr(),
        grad_updates.data_ptr(),
        _address(grad_attention),
        grad_queries.data_ptr(),
        _address(grad_logit_bias),
        factors.coefficients.data_ptr() if factors else None,
        factors.directions.data_ptr() if factors else None,
    )


def transport(
    inputs: Inputs, queries: Queries, updates: Tensor, totals: Tensor, attention: Tensor | None
) -> None:
    arrays = queries.weigh, updates, totals, attention
    core.transport(_inputs(inputs), _queries(queries), *map(_address, arrays))


def transport_backward(
    inputs: Inputs,
    queries: Queries,
    grad_updates: Tensor,
    grad_attention: Tensor | None,
    grad_queries: Tensor,
    grad_logit_bias: Tensor | None,
    grad_weigh: Tensor,
    factors: Factors | None,
) -> None:
    gradients = grad_updates, grad_attention, grad_queries, grad_logit_bias, grad_weigh
    arrays = queries.weigh, *gradients, *(factors or (None, None))
    core.transport_backward(_inputs(inputs), _queries(queries), *map(_address, arrays))


def input_gradient(
    inputs: Inputs, factors: list[Factors], grad_keys: Tensor | None, grad_norm: Tensor | None
) -> None:
    pairs = [(_rows(pair.coefficients), _rows(pair.directions)) for pair in factors]
    core.input_gradient(_inputs(inputs), pairs, _address(grad_keys), _address(grad_norm))


def update_slots(
    side: Slots, index: int, slots: Tensor, means: Tensor, queries: Tensor, logit_bias: Tensor
) -> None:
    core.update_slots(
        _slots(side), index, *map(Tensor.data_ptr, (slots, means, queries, logit_bias))
    )


def update_slots_backward(side: Slots, index: int, first: int, flow: SlotGradients) -> None:
    core.update_slots_backward(_slots(side), index, first, *map(_address, flow))


def weight_gradients(at: Layout, tape: Tensor, gradients: Tensor, out: Tensor) -> None:
    size, stride = out.itemsize, tape.stride(0)
    products: list[tuple[int, int, int | None, int, int]] = [
        (
            out.data_ptr() + size * start,
            left.data_ptr() + size * stride * first_left,
            right.data_ptr() + size * stride * first_right,
            rows,
            columns,
        )
        for start, left, first_left, rows, right, first_right, columns in matrix_products(
            at, tape, gradients
        )
    ]
    products.append((out.data_ptr(), gradients.data_ptr(), None, at.input_norm, 1))
    core.multiply_tapes(size == 8, products, tape.shape[1], stride, torch.get_num_threads())


def decode(decoding: Decoding, arrays: DecoderArrays, dtype: torch.dtype) -> None:
    items, slots, hidden = decoding.origins.shape
    core.decode(
        dtype == torch.float64,
        (items, slots, len(decoding.positions), decoding.channels, hidden, decoding.layers),
        tuple(map(_address, decoding[:4])),
        decoding.bound,
        tuple(map(_address, arrays)),
        torch.get_num_threads(),
    )


def _slots(side: Slots) -> AttentionSlots:
    rounds, items, slots = side.totals.shape
    return (
        side.tape.dtype == torch.float64,
        rounds,
        items * slots,
        side.tape.stride(0),
        side.layout,
        side.weights.data_ptr(),
        side.tape.data_ptr(),
        side.totals.data_ptr(),
        side.scale,
        side.query_eps,
        side.mlp_eps,
        torch.get_num_threads(),
    )


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _rows(tensor: Tensor) -> Rows:
    (_, rows, width), (item_stride, row_stride, _) = tensor.shape, tensor.stride()
    return tensor.data_ptr(), item_stride, row_stride, rows, width


def _queries(queries: Queries) -> AttentionQueries:
    return _rows(queries.queries), queries.scale, queries.eps, _address(queries.logit_bias)


def _norm(norm: Norm) -> LayerNorm:
    weight, bias, eps, statistics = norm
    return weight.data_ptr(), bias.data_ptr(), len(weight), eps, statistics.data_ptr()


def _inputs(inputs: Inputs) -> AttentionInputs:
    keys, values, mask, norm = inputs
    return (
        keys.dtype == torch.float64,
        keys.shape[0],
        _rows(keys),
        None if values is None else _rows(values),
        None if norm is None else _norm(norm),
        _address(mask),
        torch.get_num_threads(),
    )
