"""Runs the CPU assignment kernels on host memory, and checks the counts of ragged batches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from occrl.matching._arrays import is_tensor
from occrl.matching._backend import core
from occrl.matching._errors import unsolvable, which_problem

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray
    from torch import Tensor

    from occrl._core import Settings, Source


def check_rank(shape: Sequence[int]) -> None:
    if len(shape) < 2:
        raise ValueError(
            f"expected a matrix (2-D array) or a batch of them, got a {len(shape)} array"
        )


def check_counts(name: str, shape: Sequence[int], leading: Sequence[int]) -> None:
    """Refuses counts that do not broadcast to the leading dimensions."""
    pairs = zip(shape[::-1], leading[::-1], strict=False)
    if len(shape) > len(leading) or any(size != 1 and size != full for size, full in pairs):
        raise ValueError(
            f"{name} has shape {tuple(shape)}, which does not broadcast to the cost's leading "
            f"dimensions {tuple(leading)}"
        )


def check_count_tensor(name: str, counts: Tensor, leading: Sequence[int]) -> None:
    """Checks what can be known of a tensor's counts without reading them."""
    if "int" not in str(counts.dtype) and counts.numel():
        raise TypeError(f"{name} must hold integers, got {counts.dtype}")
    check_counts(name, counts.shape, leading)


def count_array(name: str, counts: Any, leading: Sequence[int]) -> NDArray[np.int64] | None:
    """One count for each problem, contiguous."""
    if counts is None:
        return None
    given = np.asarray(counts.cpu() if is_tensor(counts) else counts)
    if given.dtype.kind not in "iu" and given.size:
        raise TypeError(f"{name} must hold integers, got {given.dtype}")
    if given.shape != leading:
        check_counts(name, given.shape, leading)
    if given.dtype == np.uint64:
        given = np.minimum(given, np.uint64(np.iinfo(np.int64).max))
    result = np.empty(leading, np.int64)
    result[...] = given
    return result


def failure_error(
    failure: tuple[core.Status, int], shape: Sequence[int], num_rows: Any, num_cols: Any
) -> ValueError:
    """The error for a batch of this shape. Counts are None, or have one entry for each problem."""
    status, index = failure
    if status != core.Status.bad_count:
        return unsolvable(status, index, shape[:-2])
    rows = 0 if num_rows is None else int(num_rows.reshape(-1)[index])
    where = which_problem(index, shape[:-2])
    if not 0 <= rows <= shape[-2]:
        return _out_of_range("num_rows", rows, shape[-2], where)
    return _out_of_range("num_cols", int(num_cols.reshape(-1)[index]), shape[-1], where)


def _out_of_range(name: str, count: int, size: int, where: str) -> ValueError:
    return ValueError(f"{name} is {count}, outside 0 to {size}{where}")


def solve(
    cost: Source,
    shape: tuple[int, ...],
    num_rows: Any,
    num_cols: Any,
    settings: Settings,
    inverse: bool,
    threads: int,
) -> tuple[Any, Any]:
    """Each row's column and, if `inverse`, each column's row."""
    leading = shape[:-2]
    rows = count_array("num_rows", num_rows, leading)
    cols = count_array("num_cols", num_cols, leading)
    col_of_row = np.empty(shape[:-1], np.int64)
    row_of_col = np.empty((*leading, shape[-1]), np.int64) if inverse else None
    if failure := core.hungarian(cost, rows, cols, settings, threads, col_of_row, row_of_col):
        raise failure_error(failure, shape, rows, cols)
    return col_of_row, row_of_col


def solve_list(
    costs: list[Source], settings: Settings, inverse: bool, threads: int
) -> tuple[list[NDArray[np.int64]], list[NDArray[np.int64]]]:
    """`solve` for matrices of different shapes. Without `inverse`, the second list is empty."""
    col_of_row, row_of_col, failure = core.hungarian_list(costs, settings, threads, inverse)
    if failure:
        raise unsolvable(*failure, (len(costs),))
    return col_of_row, row_of_col
