"""Hands the passes to the Triton kernels."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from occrl.attention import _triton_decoder, _triton_sinkhorn, _triton_slots
from occrl.attention import _triton_kernels as kernels
from occrl.attention._layout import BLOCK
from occrl.attention._problem import (
    DecoderArrays,
    Decoding,
    Factors,
    Inputs,
    Queries,
    SlotGradients,
    Slots,
)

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


class SlotTiling(NamedTuple):
    dim: int
    """The slots' width, padded to a power of two."""
    hidden: int
    """How many hidden units are computed at a time."""
    chunk: int
    """How much of a product's depth is read at a time."""
    precision: str


def try_launching(device: torch.device) -> None:
    """Raises whatever keeps Triton from building and launching a kernel."""
    _launch(kernels.nothing, (1,), device)


def prepare(inputs: Inputs) -> None:
    keys, norm = inputs.keys, inputs.norm
    items, length, width = keys.shape
    tile = 4096 // _block(max(width, 64))
    assert norm is not None
    _launch(
        kernels.normalize,
        (items * triton.cdiv(length, tile),),
        keys.device,
        keys=keys,
        mask=inputs.mask,
        weight=norm.weight,
        bias=norm.bias,
        normalized=norm.prepared,
        key_item_stride=keys.stride(0),
        key_stride=keys.stride(1),
        length=length,
        norm_eps=norm.eps,
        WIDTH=width,
        WIDTH_BLOCK=_block(width),
        TILE=tile,
    )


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


def transport(
    inputs: Inputs, queries: Queries, updates: Tensor, totals: Tensor, attention: Tensor | None
) -> None:
    cells, slots = _scores(inputs, queries, None, None), updates.shape[1]
    shares = torch.empty_like(cells[:, :slots], memory_format=torch.contiguous_format)
    _launch_on_cells(_triton_sinkhorn.plan, cells, slots, attention=shares, totals=totals)
    torch.sum(_weighted_sums(inputs, queries, shares, slots), dim=1, out=updates)
    if attention is not None:
        attention.copy_(shares)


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
    cells, slots = _scores(inputs, queries, grad_updates, grad_attention), grad_queries.shape[1]
    coefficients = factors.coefficients if factors else torch.empty_like(cells)
    results = {"coefficients": coefficients, "grad_logit_bias": grad_logit_bias}
    _launch_on_cells(_triton_sinkhorn.plan_backward, cells, slots, **results)
    sums = _weighted_sums(inputs, queries, coefficients, slots + 1).sum(dim=1)
    torch.mul(sums[:, :slots], queries.scale, out=grad_queries)
    grad_weigh.copy_(sums[:, slots])
    if factors and queries.weigh is not None:
        scaled, weigh = queries.queries.float() * queries.scale, queries.weigh
        rows = [scaled, weigh.expand(len(scaled), 1, -1), grad_updates]
        factors.directions.copy_(torch.cat(rows, dim=1))


def _scores(
    inputs: Inputs, queries: Queries, grad_updates: Tensor | None, grad_attention: Tensor | None
) -> Tensor:
    grid, arguments = _sinkhorn_arguments(inputs, queries)
    slots = queries.queries.shape[1]
    rows = slots + 1 + slots * (grad_updates is not None)
    cells = inputs.keys.new_empty(grid[0], rows, arguments["length"], dtype=torch.float32)
    _launch(
        _triton_sinkhorn.scores,
        grid,
        cells.device,
        queries=queries.queries,
        logit_bias=queries.logit_bias,
        weigh=queries.weigh,
        grad_updates=grad_updates,
        grad_maps=grad_attention,
        cells=cells,
        scale=queries.scale,
        SLOTS=slots,
        ROWS=rows,
        SLOT_BLOCK=_block(slots),
        **arguments,
    )
    return cells


def _launch_on_cells(kernel: Any, cells: Tensor, slots: int, **arguments: Any) -> None:
    (items, rows, length), block = cells.shape, triton.next_power_of_2(slots)
    sizes = {"SLOTS": slots, "ROWS": rows, "BLOCK": block, "TILE": min(256, 1024 // block)}
    _launch(kernel, (items,), cells.device, cells=cells, length=length, **sizes, **arguments)


def _weighted_sums(inputs: Inputs, queries: Queries, weights: Tensor, count: int) -> Tensor:
    """Returns each program's part, `[B, parts, count, D]`."""
    grid, arguments = _sinkhorn_arguments(inputs, queries)
    partials = weights.new_empty(*grid, count, arguments["WIDTH"], dtype=torch.float32)
    _launch(
        _triton_sinkhorn.weighted_sums,
        grid,
        weights.device,
        weights=weights,
        partial_sums=partials,
        COUNT=count,
        ROWS=weights.shape[1],
        BLOCK=_block(count),
        **arguments,
    )
    return partials


def _sinkhorn_arguments(inputs: Inputs, queries: Queries) -> tuple[tuple[int, int], dict[str, Any]]:
    grid, arguments = _round_arguments(inputs, queries)
    names = "keys mask length span WIDTH TILE CHUNK OPERAND PRECISION num_warps num_stages"
    return grid, {name: arguments[name] for name in names.split()}


def input_gradient(
    inputs: Inputs, factors: list[Factors], grad_keys: Tensor | None, grad_norm: Tensor | None
) -> None:
    keys, norm = inputs.keys, inputs.norm
    items, length, width = keys.shape
    if len(factors) > 1 or not factors[0].coefficients[0].is_contiguous():
        # The kernel takes one set of strides. Halves of one pair are read where they lie.
        factors = [Factors(left.contiguous(), right.contiguous()) for left, right in factors]
    coefficients, directions = zip(*factors, strict=True)
    tiling = _gradient_tiling(keys.dtype, width)
    programs = items * triton.cdiv(length, tiling["TILE"])
    partials = None if grad_norm is None else grad_norm.new_empty(programs, *grad_norm.shape)
    _launch(
        kernels.input_gradient,
        (programs,),
        keys.device,
        keys=keys,
        mask=inputs.mask,
        weight=norm.weight if norm else None,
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
        norm_eps=norm.eps if norm else 0.0,
        PAIRS=len(factors),
        RANK=coefficients[0].shape[1],
        WIDTH=width,
        WIDTH_BLOCK=_block(width),
        PRECISION=_ARITHMETIC[keys.dtype][1],
        **tiling,
    )
    if partials is not None:
        torch.sum(partials, dim=0, out=grad_norm)


def update_slots(
    side: Slots, index: int, slots: Tensor, means: Tensor, queries: Tensor, logit_bias: Tensor
) -> None:
    values = {"slots": slots, "means": means, "queries": queries, "logit_bias": logit_bias}
    _launch_on_slots(_triton_slots.update_slots, side, index=index, **values)


def update_slots_backward(side: Slots, index: int, first: int, flow: SlotGradients) -> None:
    kernel = _triton_slots.update_slots_backward
    _launch_on_slots(kernel, side, index=index, first=first, **flow._asdict())


def _launch_on_slots(kernel: Any, side: Slots, **arguments: Any) -> None:
    (rounds, items, slots), dim = side.totals.shape, _block(side.layout.dim)
    rows = max(dim, 64)
    # A chunk of a matrix takes at most 16 KiB, and 128 bytes of each row.
    chunk = min(dim, min(128, 16384 // rows) // side.matrices.itemsize)
    hidden = min(_block(side.layout.hidden_dim), rows)
    _launch(
        kernel,
        (triton.cdiv(items * slots, BLOCK),),
        side.tape.device,
        weights=side.weights,
        matrices=side.matrices,
        tape=side.tape,
        totals=side.totals,
        rounds=rounds,
        count=items * slots,
        stride=side.tape.stride(0),
        scale=side.scale,
        query_eps=side.query_eps,
        mlp_eps=side.mlp_eps,
        AT=side.layout,
        TILING=SlotTiling(dim, hidden, chunk, _ARITHMETIC[side.dtype][1]),
        num_warps=8 if dim > 64 else 4,
        num_stages=3,
        **arguments,
    )


def decode(decoding: Decoding, arrays: DecoderArrays, dtype: torch.dtype) -> None:
    origins, weights, positions, background, channels, layers, bound = decoding
    (items, slots, hidden), length = origins.shape, len(positions)
    operand, precision = _ARITHMETIC[dtype]
    tile = 64 if hidden <= 32 and dtype == torch.bfloat16 else 32
    span = _span(items, length, tile)
    grid, tiles = (items, triton.cdiv(length, span)), triton.cdiv(length, tile)
    # Each result, the shape of the programs' parts of it, and the dimension that holds the parts.
    sums = {
        "partial_errors": (arrays.error, (grid[0] * grid[1],), 0),
        "partial_origins": (arrays.grad_origins, (items, tiles, slots, hidden), 1),
        "partial_weights": (arrays.grad_weights, (grid[0] * grid[1], len(weights)), 0),
        "partial_background": (arrays.grad_background, (*grid, channels), 1),
    }
    partials = {
        name: x if x is None else x.new_empty(shape) for name, (x, shape, _) in sums.items()
    }
    _launch(
        _triton_decoder.decode,
        grid,
        origins.device,
        origins=origins,
        weights=weights,
        positions=positions,
        background=background,
        image=arrays.image,
        masks=arrays.masks,
        target=arrays.target,
        grad_image=arrays.grad_image,
        grad_masks=arrays.grad_masks,
        **partials,
        slots=slots,
        length=length,
        span=span,
        weight_count=len(weights),
        factor=1 / (items * channels * length),
        bound=bound or None,
        HIDDEN=hidden,
        LAYERS=layers,
        CHANNELS=channels,
        BLOCK=_block(hidden),
        TILE=tile,
        OPERAND=operand,
        PRECISION=precision,
        num_warps=4 if hidden <= 32 else 8,
        num_stages=1,
    )
    for (result, _, dim), parts in zip(sums.values(), partials.values(), strict=True):
        if parts is not None:
            torch.sum(parts, dim=dim, out=result)


def _launch(kernel: Any, grid: tuple[int, ...], device: torch.device, **arguments: Any) -> None:
    """Triton launches on the current device, whichever the tensors are on."""
    with torch.cuda.device(device if device.type == "cuda" else -1):
        kernel[grid](**arguments, enable_fp_fusion=True)


def _block(size: int) -> int:
    return max(16, triton.next_power_of_2(size))


def _span(items: int, length: int, tile: int) -> int:
    """How many of an item's inputs a program takes."""
    return tile * triton.cdiv(triton.cdiv(length, tile), triton.cdiv(_PROGRAMS, items))


def _gradient_tiling(dtype: torch.dtype, width: int) -> dict[str, int]:
    """Chosen by the registers and shared memory that the compiler reports."""
    block = _block(width)
    return {
        "TILE": max(16, min(64, 8192 // (block * dtype.itemsize))),
        "num_warps": 8 if block > 64 and dtype != torch.float32 else 4,
        "num_stages": 2 if block <= 64 else 1,
    }


def _round_tiling(dtype: torch.dtype, slots: int, widths: list[int]) -> dict[str, Any]:
    """Likewise. `widths` are those of the keys and, if they are others, the values."""
    chunk = min(_block(max(widths)), 64)
    channels = sum(triton.cdiv(width, chunk) * chunk for width in widths)
    operand, precision = _ARITHMETIC[dtype]
    # A tile has 32 KiB at most. Registers hold fewer of the operands that are widened or split.
    tile = 64 if channels <= (256 if dtype == torch.bfloat16 else 64) else 32
    stages = 2
    if (dtype == torch.float32 and channels > 256) or (slots > 16 and channels > 128):
        tile //= 2
    if dtype == torch.float32 and slots > 16 and max(widths) > 128:
        # Split in two, these queries would not fit in the shared memory of smaller GPUs.
        tile, stages, precision = 16, 1, "ieee"
    return {
        "TILE": tile,
        "CHUNK": chunk,
        "OPERAND": operand,
        "PRECISION": precision,
        "num_warps": 4,
        "num_stages": stages,
    }


def _round_arguments(inputs: Inputs, queries: Queries) -> tuple[tuple[int, int], dict[str, Any]]:
    """The grid, of items by spans of their inputs, and what forward and backward both take."""
    keys = inputs.keys if inputs.norm is None else inputs.norm.prepared
    values = keys if inputs.values is None else inputs.values
    (items, length, width), value_width = keys.shape, values.shape[2]
    slots = queries.queries.shape[1]
    tiling = _round_tiling(keys.dtype, slots, [width] + [value_width] * (values is not keys))
    span = _span(items, length, tiling["TILE"])
    return (items, triton.cdiv(length, span)), {
        "queries": queries.queries,
        "logit_bias": queries.logit_bias,
        "keys": keys,
        "values": inputs.values,
        "mask": inputs.mask,
        "key_item_stride": keys.stride(0),
        "key_stride": keys.stride(1),
        "value_item_stride": values.stride(0),
        "value_stride": values.stride(1),
        "length": length,
        "span": span,
        "scale": queries.scale,
        "eps": queries.eps,
        "SLOTS": slots,
        "WIDTH": width,
        "VALUE_WIDTH": value_width,
        "SLOT_BLOCK": _block(slots),
        **tiling,
    }
