"""Runs the CUDA assignment kernels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from occrl.matching import _hungarian_host as host
from occrl.matching._backend import core
from occrl.matching._cuda import Queue, readable
from occrl.matching._errors import unsolvable
from occrl.matching._settings import Settings, check_count_tensor, count_array
from occrl.matching._tensors import view

if TYPE_CHECKING:
    from collections.abc import Sequence

    from occrl._core import Source

# A problem's search is sequential, and one CPU core is quicker at it than one multiprocessor. So a
# call that must wait for its answer anyway leaves a few large problems to the CPU.
FEW_PROBLEMS = 4
LARGE_SIDE = 256


def suits(count: int, short_side: int, long_side: int, avoid: bool) -> bool:
    """Whether `count` problems of at most this size are matched on the GPU."""
    limits = core.CudaKernels
    if short_side > limits.MAX_SHORT_SIDE or long_side > limits.MAX_LONG_SIDE:
        return False
    return avoid or count > FEW_PROBLEMS or short_side < LARGE_SIDE


def solve(
    queue: Queue, cost: Tensor, num_rows: Any, num_cols: Any, settings: Settings, inverse: bool
) -> tuple[Tensor, Tensor | None]:
    """Each row's column and, if `inverse`, each column's row."""
    cost, leading = readable(cost), cost.shape[:-2]
    rows = _counts("num_rows", num_rows, leading, queue)
    cols = _counts("num_cols", num_cols, leading, queue)
    col_of_row = cost.new_empty(cost.shape[:-1], dtype=torch.int64)
    row_of_col = col_of_row.new_empty((*leading, cost.shape[-1])) if inverse else None

    def launch(failure: int | None) -> None:
        counts = _on_device(rows, queue), _on_device(cols, queue)
        outputs = col_of_row.data_ptr(), _address(row_of_col)
        queue.kernels.hungarian(queue, view(cost), *counts, settings, *outputs, failure)

    if failure := queue.run(launch, avoid=settings[1]):
        raise host.failure_error(failure, cost.shape, rows, cols)
    return col_of_row, row_of_col


def solve_list(
    queue: Queue, costs: list[Tensor], settings: Settings, inverse: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """`solve` for matrices of different shapes. Without `inverse`, the second list is empty."""
    costs = [readable(cost) for cost in costs]
    if any(cost.dtype == torch.float64 for cost in costs):
        costs = [cost.double() for cost in costs]
    rows, cols = zip(*(cost.shape for cost in costs), strict=True)
    col_of_row = costs[0].new_empty(sum(rows), dtype=torch.int64)
    row_of_col = col_of_row.new_empty(sum(cols)) if inverse else None

    def launch(failure: int | None) -> None:
        outputs = col_of_row.data_ptr(), _address(row_of_col)
        queue.kernels.hungarian_list(queue, list(map(view, costs)), settings, *outputs, failure)

    if failure := queue.run(launch, avoid=settings[1]):
        raise unsolvable(*failure, (len(costs),))
    return list(col_of_row.split(rows)), [] if row_of_col is None else list(row_of_col.split(cols))


def _address(tensor: Tensor | None) -> int | None:
    return None if tensor is None else tensor.data_ptr()


def _counts(name: str, counts: Any, leading: Sequence[int], queue: Queue) -> Any:
    """One count for each problem: a tensor if they are on a device, and otherwise an array."""
    if not isinstance(counts, Tensor) or counts.device.type != queue.device.type:
        return count_array(name, counts, tuple(leading))
    check_count_tensor(name, counts, leading)
    dtype = torch.int32 if counts.dtype == torch.int32 else torch.int64
    return counts.to(queue.device, dtype).expand(leading)


def _on_device(counts: Any, queue: Queue) -> Source | None:
    if counts is None:
        return None
    if isinstance(counts, Tensor):
        return view(counts)
    address = queue.kernels.upload(queue, counts)
    return address, core.DType.int64, (counts.size,), (1,)
