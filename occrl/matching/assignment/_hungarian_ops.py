"""`hungarian` for tensors, and its op `torch.ops.occrl.hungarian`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .. import _cuda
from .._arrays import like
from .._backend import PACKAGE
from .._tensors import host_source, needs_dispatch, on_host, real_tensor, tensor_threads
from . import _cuda_hungarian
from . import _hungarian_host as host
from ._settings import Settings, check_broadcast, check_count_tensor


def solve_tensor(
    cost: Tensor,
    num_rows: Any,
    num_cols: Any,
    settings: Settings,
    inverse: bool,
    threads: int | None,
) -> tuple[Tensor, Tensor | None]:
    cost = real_tensor(cost)
    host.check_rank(cost.shape)
    if not needs_dispatch(cost, settings.limit if isinstance(settings.limit, Tensor) else None):
        return _solve(cost, num_rows, num_cols, settings, inverse, threads)
    rows = count_tensor("num_rows", num_rows, cost)
    cols = count_tensor("num_cols", num_cols, cost)
    if not settings.has_limits:
        return _op(cost, rows, cols, *settings, threads)
    limits = limit_tensor(settings.limit, cost.shape[:-2])
    return _op(cost, rows, cols, settings.maximize, settings.avoid, None, threads, limits)


def solve_tensor_list(
    costs: list[Any], settings: Settings, inverse: bool, threads: int | None
) -> tuple[list[Any], list[Any]]:
    """Each result is of its own matrix's kind, so the list may mix devices and numpy arrays."""
    if needs_dispatch(*(cost for cost in costs if isinstance(cost, Tensor))):
        each = [settings] * len(costs)
        if settings.has_limits:
            limits = limit_tensor(settings.limit, (len(costs),)).expand(len(costs))
            each = [Settings(settings.maximize, settings.avoid, limit) for limit in limits]
        results = [
            solve_tensor(torch.as_tensor(cost), None, None, own, inverse, threads)
            for cost, own in zip(costs, each, strict=True)
        ]
        return [result[0] for result in results], [result[1] for result in results]
    limit = tensor_threads(threads)
    if queue := _queue_for_list(costs, settings.avoid):
        return _cuda_hungarian.solve_list(queue, list(map(real_tensor, costs)), settings, inverse)
    held = [on_host(real_tensor(cost)) if isinstance(cost, Tensor) else cost for cost in costs]
    sources = [host_source(cost) if isinstance(cost, Tensor) else cost for cost in held]
    col_of_row, row_of_col = host.solve_list(sources, settings, inverse, limit)
    return list(map(like, costs, col_of_row)), list(map(like, costs, row_of_col))


def _queue_for_list(costs: list[Any], avoid: bool) -> _cuda.Queue | None:
    queue = _cuda.queue_for(costs[0], avoid) if isinstance(costs[0], Tensor) else None
    if not queue or any(not isinstance(c, Tensor) or c.device != queue.device for c in costs):
        return None
    short, long = (max(side(cost.shape) for cost in costs) for side in (min, max))
    return queue if _cuda_hungarian.prefers_gpu(len(costs), short, long, avoid) else None


def _solve(
    cost: Tensor,
    num_rows: Any,
    num_cols: Any,
    settings: Settings,
    inverse: bool,
    threads: int | None,
) -> tuple[Tensor, Any]:
    limit = tensor_threads(threads)
    if queue := _cuda.queue_for(cost, settings.avoid):
        short, long = sorted(cost.shape[-2:])
        if _cuda_hungarian.prefers_gpu(cost.shape[:-2].numel(), short, long, settings.avoid):
            return _cuda_hungarian.solve(queue, cost, num_rows, num_cols, settings, inverse)
    held = on_host(cost)
    col_of_row, row_of_col = host.solve(
        host_source(held), tuple(cost.shape), num_rows, num_cols, settings, inverse, limit
    )
    return (
        torch.from_numpy(col_of_row).to(cost.device),
        torch.from_numpy(row_of_col).to(cost.device) if inverse else None,
    )


def limit_tensor(limits: Any, leading: tuple[int, ...]) -> Tensor:
    tensor = limits if isinstance(limits, Tensor) else torch.as_tensor(limits, dtype=torch.float64)
    check_broadcast("cost_limit", tensor.shape, leading)
    return tensor


def count_tensor(name: str, counts: Any, cost: Tensor) -> Tensor | None:
    if counts is None:
        return None
    # torch.tensor, unlike as_tensor, keeps traced sizes symbolic.
    tensor = counts if isinstance(counts, Tensor) else torch.tensor(counts)
    check_count_tensor(name, tensor, cost.shape[:-2])
    return tensor.long()


@torch.library.custom_op(f"{PACKAGE}::hungarian", mutates_args=())
def _op(
    cost: Tensor,
    num_rows: Tensor | None,
    num_cols: Tensor | None,
    maximize: bool,
    avoid: bool,
    cost_limit: float | None,
    threads: int | None,
    cost_limits: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    host.check_rank(cost.shape)
    settings = Settings(maximize, avoid, cost_limit if cost_limits is None else cost_limits)
    return _solve(real_tensor(cost), num_rows, num_cols, settings, True, threads)


@_op.register_fake
def _(cost: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    *leading, rows, cols = cost.shape
    return (
        cost.new_empty((*leading, rows), dtype=torch.int64),
        cost.new_empty((*leading, cols), dtype=torch.int64),
    )


@_op.register_vmap
def _(
    info: Any,
    in_dims: tuple[int | None, ...],
    cost: Tensor,
    num_rows: Tensor | None,
    num_cols: Tensor | None,
    maximize: bool,
    avoid: bool,
    cost_limit: float | None,
    threads: int | None,
    cost_limits: Tensor | None = None,
) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
    """The mapped dimension becomes the first leading one."""
    if in_dims[0] is None:
        cost = cost.expand(info.batch_size, *cost.shape)
    else:
        cost = cost.movedim(in_dims[0], 0)
    rows = mapped_first(num_rows, in_dims[1], cost.ndim - 2)
    cols = mapped_first(num_cols, in_dims[2], cost.ndim - 2)
    limits = None if cost_limits is None else mapped_first(cost_limits, in_dims[7], cost.ndim - 2)
    return _op(cost, rows, cols, maximize, avoid, cost_limit, threads, limits), (0, 0)


def mapped_first(values: Tensor | None, dim: int | None, rank: int) -> Tensor | None:
    """Puts vmap's dimension first of `rank`, so that the rest broadcast as they did without it."""
    if values is None or dim is None:
        return values
    values = values.movedim(dim, 0)
    return values[(slice(None), *[None] * (rank - values.ndim))]
