"""Runs the CUDA assignment kernels."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from .._backend import core
from .._cuda import WIDE_INTEGERS, Queue, in_two_floats, readable, towards_zero
from .._errors import unsolvable
from .._tensors import view
from . import _hungarian_host as host
from ._settings import Settings, check_broadcast, check_count_tensor, count_array, limit_array

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..._core import Source

# A problem's search is sequential, and one CPU core is quicker at it than one multiprocessor. So a
# call that must wait for its answer anyway leaves a few large problems to the CPU.
FEW_PROBLEMS = 4
LARGE_SIDE = 256

_COUNT_DTYPES = (torch.int64, torch.int32)


def prefers_gpu(count: int, short_side: int, long_side: int, avoid: bool) -> bool:
    """Whether `count` problems of at most this size are matched on the GPU."""
    limits = core.CudaKernels
    if short_side > limits.MAX_SHORT_SIDE or long_side > limits.MAX_LONG_SIDE:
        return False
    return avoid or count > FEW_PROBLEMS or short_side < LARGE_SIDE


def solve(
    queue: Queue, cost: Tensor, num_rows: Any, num_cols: Any, settings: Settings, inverse: bool
) -> tuple[Tensor, Tensor | None]:
    """Each row's column and, if `inverse`, each column's row."""
    shape = tuple(cost.shape)
    leading, origin = shape[:-2], None
    rows = None if num_rows is None else _counts("num_rows", num_rows, leading, queue)
    cols = None if num_cols is None else _counts("num_cols", num_cols, leading, queue)
    if cost.dtype in WIDE_INTEGERS:
        cost, origin = towards_zero(cost, _padding(cost, rows, cols, queue))
    cost = readable(cost)
    if settings.limit is not None:
        origins = None if origin is None else in_two_floats(origin)
        settings = settings._replace(limit=_limits(settings, leading, origins, queue))
    col_of_row = queue.empty(shape[:-1], torch.int64)
    row_of_col = queue.empty((*leading, shape[-1]), torch.int64) if inverse else None
    counts = _on_device(rows, queue), _on_device(cols, queue)
    arguments = view(cost), *counts, _viewed(settings), col_of_row.data_ptr(), _address(row_of_col)
    if failure := queue.run(queue.kernels.hungarian, *arguments, avoid=settings.avoid):
        raise host.failure_error(failure, shape, rows, cols)
    return col_of_row, row_of_col


def solve_list(
    queue: Queue, costs: list[Tensor], settings: Settings, inverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """`solve` for matrices of different shapes. Without `inverse`, the second list is empty."""
    moved = {k: towards_zero(cost) for k, cost in enumerate(costs) if cost.dtype in WIDE_INTEGERS}
    costs = [moved[k][0] if k in moved else readable(cost) for k, cost in enumerate(costs)]
    if settings.limit is not None:
        origins = None
        if moved:
            origins = costs[0].new_zeros((len(costs), 2), dtype=torch.float64)
            for k, (_, origin) in moved.items():
                origins[k] = in_two_floats(origin)
        settings = settings._replace(limit=_limits(settings, (len(costs),), origins, queue))
    if any(cost.dtype == torch.float64 for cost in costs):
        costs = [cost.double() for cost in costs]
    rows, cols = zip(*(cost.shape for cost in costs), strict=True)
    col_of_row = costs[0].new_empty(sum(rows), dtype=torch.int64)
    row_of_col = col_of_row.new_empty(sum(cols)) if inverse else None
    arguments = [*map(view, costs)], _viewed(settings), col_of_row.data_ptr(), _address(row_of_col)
    if failure := queue.run(queue.kernels.hungarian_list, *arguments, avoid=settings.avoid):
        raise unsolvable(*failure, (len(costs),))
    return list(col_of_row.split(rows)), [] if row_of_col is None else list(row_of_col.split(cols))


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _viewed(settings: Settings) -> Settings:
    limit = settings.limit
    return settings._replace(limit=view(limit)) if isinstance(limit, Tensor) else settings


def _limits(
    settings: Settings, leading: Sequence[int], origins: Tensor | None, queue: Queue
) -> Tensor | float:
    """A number, or a float on the device for each problem, less `origins` from `in_two_floats`."""
    limit = settings.limit
    if isinstance(limit, Tensor) and limit.device.type == queue.device.type:
        check_broadcast("cost_limit", limit.shape, leading)
        if origins is None:
            return readable(limit.to(queue.device)).expand(leading)
        parts = in_two_floats(limit.to(queue.device))
    elif origins is None:
        return queue.upload(settings.broadcast(leading).limit) if settings.has_limits else limit
    else:
        limits = limit_array(limit, leading if settings.has_limits else ())
        rounded = [
            (float(x), x - int(float(x)) if isinstance(x, int) else 0)
            for x in limits.ravel().tolist()
        ]
        parts = queue.upload(np.array(rounded, np.float64).reshape(*limits.shape, 2))
    return (parts - origins).sum(-1)


def _padding(cost: Tensor, rows: Any, cols: Any, queue: Queue) -> Tensor | None:
    """Which cells lie beyond the counts, if there are any."""
    padding = None
    for counts, shape in ((rows, (cost.shape[-2], 1)), (cols, (1, cost.shape[-1]))):
        if counts is not None:
            sizes = counts if isinstance(counts, Tensor) else queue.upload(counts)
            index = torch.arange(math.prod(shape), device=cost.device).view(shape)
            beyond = index >= sizes[..., None, None]
            padding = beyond if padding is None else padding | beyond
    return padding


def _counts(name: str, counts: Any, leading: tuple[int, ...], queue: Queue) -> Any:
    """One count for each problem: a tensor if they are on a device, and otherwise an array."""
    if not isinstance(counts, Tensor):
        return count_array(name, counts, leading)
    if counts.device == queue.device and counts.dtype in _COUNT_DTYPES and counts.shape == leading:
        return counts
    if counts.device.type != queue.device.type:
        return count_array(name, counts, leading)
    check_count_tensor(name, counts, leading)
    dtype = torch.int32 if counts.dtype == torch.int32 else torch.int64
    return counts.to(queue.device, dtype).expand(leading)


def _on_device(counts: Any, queue: Queue) -> Source | None:
    if counts is None:
        return None
    if isinstance(counts, Tensor):
        return view(counts)
    return queue.upload_words(counts), core.DType.int64, (counts.size,), (1,)
