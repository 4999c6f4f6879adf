"""Double matching of tensors, and the torch ops that let it be compiled and vmapped."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _cuda
from .._backend import PACKAGE, core
from .._errors import unsolvable
from .._tensors import needs_dispatch, on_host, real_tensor, tensor_threads, view
from ._host import check_shape, match_into, relax_into

MatchFields = tuple[Tensor, Tensor, Tensor, Tensor]

# Ctrl-C cannot end a kernel, so its search is short whatever max_nodes allows.
MAX_GPU_NODES = 100_000


def result_dtype(dtype: torch.dtype) -> torch.dtype:
    """float32 for the narrower floats, and float64 for every other real dtype."""
    return torch.float32 if dtype.is_floating_point and dtype != torch.float64 else torch.float64


def as_float_tensors(values: Sequence[Any], device: torch.device) -> list[Tensor]:
    """Arrays and tensors as tensors of one float dtype, which the tensors among them decide."""
    dtype = torch.bool
    for value in values:
        if isinstance(value, Tensor):
            dtype = torch.promote_types(dtype, real_tensor(value).dtype)
    dtype = result_dtype(dtype)
    return [
        value.detach().to(dtype)
        if isinstance(value, Tensor)
        else torch.from_numpy(value.copy()).to(device, dtype)
        for value in values
    ]


def _empty_match(cost: Tensor, *_options: object) -> MatchFields:
    check_shape(cost.shape)
    real, slots, totals = result_dtype(cost.dtype), cost.shape[:-2], cost.shape[:-3]
    return (
        cost.new_empty(slots, dtype=torch.int64),
        cost.new_empty(slots, dtype=torch.int64),
        cost.new_empty(totals, dtype=real),
        cost.new_empty(totals, dtype=real),
    )


def _empty_relaxation(cost: Tensor, *_options: object) -> tuple[Tensor, Tensor]:
    check_shape(cost.shape)
    real = result_dtype(cost.dtype)
    return cost.new_empty(cost.shape, dtype=real), cost.new_empty(cost.shape[:-3], dtype=real)


def _moved(cost: Tensor) -> tuple[Tensor, Tensor]:
    """Moves each mechanism's integers towards zero. Also gives their origins' sum, in two parts."""
    check_shape(cost.shape)
    cost, origins = _cuda.towards_zero(cost)
    return cost, _cuda.in_two_floats(origins).sum(-2)


def _restored(total: Tensor, origins: Tensor) -> Tensor:
    return total + origins[..., 1] + origins[..., 0]


def _finished(failure: tuple[core.Status, int] | None, cost: Tensor) -> bool:
    """False if a GPU reached its limit of nodes or pivots, and the CPU must take over."""
    if failure and failure[0] != core.Status.out_of_nodes:
        raise unsolvable(*failure, cost.shape[:-3])
    return failure is None


def _match(
    cost: Tensor, exact: bool, max_nodes: int, avoid: bool, threads: int | None
) -> MatchFields:
    if cost.dtype in _cuda.WIDE_INTEGERS:
        cost, origins = _moved(cost)
        source, target, total, bound = _match(cost, exact, max_nodes, avoid, threads)
        return source, target, _restored(total, origins), _restored(bound, origins)
    limit = tensor_threads(threads)
    queue = _cuda.queue_for(cost, avoid)
    if queue and not (exact and max(cost.shape[-2:], default=0) > queue.kernels.MAX_EXACT_SLOTS):
        fields, held = _empty_match(cost), _cuda.readable(cost)
        arguments = view(held), *map(Tensor.data_ptr, fields), exact, min(max_nodes, MAX_GPU_NODES)
        if _finished(queue.run(queue.kernels.double_matching, *arguments, avoid=avoid), cost):
            return fields
    host = on_host(cost)
    source, target, total, bound = fields = _empty_match(host)
    outputs, wide = [field.data_ptr() for field in fields], total.dtype == torch.float64
    match_into(outputs, view(host), host.shape, wide, exact, max_nodes, avoid, limit)
    device = cost.device
    return source.to(device), target.to(device), total.to(device), bound.to(device)


def _relax(cost: Tensor, avoid: bool, threads: int | None) -> tuple[Tensor, Tensor]:
    if cost.dtype in _cuda.WIDE_INTEGERS:
        cost, origins = _moved(cost)
        weights, total = _relax(cost, avoid, threads)
        return weights, _restored(total, origins)
    limit = tensor_threads(threads)
    if queue := _cuda.queue_for(cost, avoid):
        fields, held = _empty_relaxation(cost), _cuda.readable(cost)
        kernel, outputs = queue.kernels.relaxed_double_matching, [*map(Tensor.data_ptr, fields)]
        if _finished(queue.run(kernel, view(held), *outputs, avoid=avoid), cost):
            return fields
    host = on_host(cost)
    weights, total = _empty_relaxation(host)
    outputs, wide = [weights.data_ptr(), total.data_ptr()], total.dtype == torch.float64
    relax_into(outputs, view(host), host.shape, wide, avoid, limit)
    return weights.to(cost.device), total.to(cost.device)


def _register(name: str, solve: Callable[..., Any], empty: Callable[..., Any]) -> Any:
    """Gives `solve` for any real tensor. It goes through an op if torch must see the call."""
    op = torch.library.custom_op(f"{PACKAGE}::{name}", solve, mutates_args=())
    op.register_fake(empty)

    def batched(_info: object, dims: tuple[int, ...], cost: Tensor, *options: object) -> Any:
        fields = op(cost.movedim(dims[0], 0), *options)
        return fields, (0,) * len(fields)

    def call(cost: Tensor, *options: object) -> Any:
        cost = real_tensor(cost)
        if not needs_dispatch(cost):
            return solve(cost, *options)
        # Under vmap, the op sees a dimension more, and a gradient that `real_tensor` could not.
        check_shape(cost.shape)
        return op(cost.detach(), *options)

    op.register_vmap(batched)
    return call


match = _register("double_matching", _match, _empty_match)
relax = _register("relaxed_double_matching", _relax, _empty_relaxation)
