"""Hands the three passes to the Triton kernels."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from occrl.attention import _triton_kernels as kernels
from occrl.attention._problem import Factors, Inputs, Queries

# Enough for several on each multiprocessor of the largest GPUs. It is a constant so that the order
# of the sums depends on the shapes alone.
_PROGRAMS = 1024

# Products run on tensor cores. TF32 holds every float16 exactly, and has the range that small
# weights and gradients need. Three TF32 products together are about as accurate as float32.
_ARITHMETIC = {
    torch.float32: (tl.float32, "tf32x3"),
    torch.float16: (tl.float32, "tf32"),
    torch.bfloat16: (tl.bfloat16, "tf32"),
}


def attend(
    inputs: Inputs, queries: Queries, updates: Tensor, totals: Tensor, attention: Tensor | None
) -> None:
    (items, parts), arguments = _round_arguments(inputs, queries)
    _, slots, width = updates.shape
    partials = {
        "partial_sums": updates.new_empty(items, parts, slots, width),
        "partial_totals": updates.new_empty(items, parts, slots),
    }
    _launch(
        kernels.forward, (items, parts), updates.device, maps=attention, **partials, **arguments
    )
    _launch(
        kernels.finish_forward,
        (items, slots),
        updates.device,
        **partials,
        updates=updates,
        totals=totals,
        parts=parts,
        SLOTS=slots,
        VALUE_WIDTH=width,
        VALUE_BLOCK=_block(width),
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
    grid, arguments = _round_arguments(inputs, queries)
    partials = grad_queries.new_empty(*grid, *grad_queries.shape[1:])
    bias_partials = None if grad_logit_bias is None else partials.new_empty(partials.shape[:3])
    if factors and inputs.values is not None and inputs.values.shape != inputs.keys.shape:
        # The kernel leaves the columns past the narrower half unwritten.
        factors.directions.zero_()
    _launch(
        kernels.backward,
        grid,
        updates.device,
        updates=updates,
        totals=totals,
        grad_updates=grad_updates,
        grad_maps=grad_attention,
        partial_grad_queries=partials,
        partial_grad_logit_bias=bias_partials,
        coefficients=factors.coefficients if factors else None,
        directions=factors.directions if factors else None,
        **arguments,
    )
    torch.sum(partials, dim=1, out=grad_queries)
    if bias_partials is not None:
        torch.sum(bias_partials, dim=1, out=grad_logit_bias)


def input_gradient(
    inputs: Inputs, factors: list[Factors], grad_keys: Tensor | None, grad_norm: Tensor
) -> None:
    keys = inputs.keys
    items, length, width = keys.shape
    if len(factors) > 1 or not factors[0].coefficients[0].is_contiguous():
        # The kernel takes one set of strides. Halves of one pair are read where they lie.
        factors = [Factors(left.contiguous(), right.contiguous()) for left, right in factors]
    coefficients, directions = zip(*factors, strict=True)
    tiling = _tiling(keys.dtype, width)
    programs = items * triton.cdiv(length, tiling["TILE"])
    partials = grad_norm.new_empty(programs, *grad_norm.shape) if grad_norm.numel() else None
    _launch(
        kernels.input_gradient,
        (programs,),
        keys.device,
        keys=keys,
        mask=inputs.mask,
        weight=inputs.norm_weight,
        coefficients=coefficients,
        directions=directions,
        grad_keys=grad_keys,
        partial_grad_norm=partials,
        key_item_stride=keys.stride(0),
        key_stride=keys.stride(1),
        coefficient_item_stride=coefficients[0].stride(0),
        direction_item_stride=directions[0].stride(0),
        direction_stride=directions[0].stride(1),
        length=length,
        norm_eps=inputs.norm_eps,
        PAIRS=len(factors),
        RANK=coefficients[0].shape[1],
        WIDTH=width,
        NORMED=grad_norm.shape[1],
        WIDTH_BLOCK=_block(width),
        PRECISION=_ARITHMETIC[keys.dtype][1],
        **tiling,
    )
    if partials is not None:
        torch.sum(partials, dim=0, out=grad_norm)


def _launch(kernel: Any, grid: tuple[int, ...], device: torch.device, **arguments: Any) -> None:
    """Triton launches on the current device, whichever the tensors are on."""
    with torch.cuda.device(device if device.type == "cuda" else -1):
        kernel[grid](**arguments, enable_fp_fusion=True)


def _block(size: int) -> int:
    return max(16, triton.next_power_of_2(size))


def _tiling(dtype: torch.dtype, width: int) -> dict[str, int]:
    """Chosen by the registers and shared memory that the compiler reports."""
    block = _block(width)
    return {
        "TILE": max(16, min(64, 8192 // (block * dtype.itemsize))),
        "num_warps": 8 if block > 64 and dtype != torch.float32 else 4,
        "num_stages": 2 if block <= 64 else 1,
    }


def _round_arguments(inputs: Inputs, queries: Queries) -> tuple[tuple[int, int], dict[str, Any]]:
    """The grid, of items by spans of their inputs, and what forward and backward both take."""
    keys = inputs.keys
    values = keys if inputs.values is None else inputs.values
    (items, length, width), value_width = keys.shape, values.shape[2]
    slots = queries.queries.shape[1]
    tiling = _tiling(keys.dtype, max(width, value_width))
    tiles = triton.cdiv(length, tiling["TILE"])
    span = tiling["TILE"] * triton.cdiv(tiles, triton.cdiv(_PROGRAMS, items))
    operand, precision = _ARITHMETIC[keys.dtype]
    if precision == "tf32x3" and slots > 16 and max(width, value_width) > 128:
        # Split in two, these queries would not fit in the shared memory of smaller GPUs.
        precision = "ieee"
    return (items, triton.cdiv(length, span)), {
        "queries": queries.queries,
        "logit_bias": queries.logit_bias,
        "keys": keys,
        "values": inputs.values,
        "mask": inputs.mask,
        "weight": inputs.norm_weight,
        "bias": inputs.norm_bias,
        "key_item_stride": keys.stride(0),
        "key_stride": keys.stride(1),
        "value_item_stride": values.stride(0),
        "value_stride": values.stride(1),
        "length": length,
        "span": span,
        "norm_eps": inputs.norm_eps,
        "scale": queries.scale,
        "eps": queries.eps,
        "SLOTS": slots,
        "WIDTH": width,
        "VALUE_WIDTH": value_width,
        "NORMED": 0 if inputs.norm_weight is None else inputs.norm_weight.shape[0],
        "SLOT_BLOCK": _block(slots),
        "WIDTH_BLOCK": _block(width),
        "VALUE_BLOCK": _block(value_width),
        "OPERAND": operand,
        "PRECISION": precision,
        **tiling,
    }
