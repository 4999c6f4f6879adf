"""Runs the CPU assignment kernels on dense costs in host memory."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import is_plain, plain_costs
from .._backend import core
from .._errors import unsolvable, which_problem
from ._settings import Settings, count_array, each_limit

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from ..._core import Source


def check_rank(shape: Sequence[int]) -> None:
    if len(shape) < 2:
        raise ValueError(
            f"expected a matrix (2-D array) or a batch of them, got a {len(shape)} array"
        )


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
    if isinstance(cost, np.ndarray) and not is_plain(cost):
        cost, origin = plain_costs(cost, 2, settings.maximize, _counted(shape, rows, cols))
        if origin is not None:
            settings = shifted(settings, origin.reshape(-1).tolist(), leading)
    settings = settings.broadcast(leading)
    col_of_row = np.empty(shape[:-1], np.int64)
    row_of_col = np.empty((*leading, shape[-1]), np.int64) if inverse else None
    if failure := core.hungarian(cost, rows, cols, settings, threads, col_of_row, row_of_col):
        raise failure_error(failure, shape, rows, cols)
    return col_of_row, row_of_col


def solve_list(
    costs: list[Any], settings: Settings, inverse: bool, threads: int
) -> tuple[list[NDArray[np.int64]], list[NDArray[np.int64]]]:
    """`solve` for matrices of different shapes. Without `inverse`, the second list is empty."""
    leading = (len(costs),)
    *results, failure = core.hungarian_list(
        *_plain_list(costs, settings, leading), threads, inverse
    )
    if failure:
        raise unsolvable(*failure, leading)
    return results[0], results[1]


def solve_capacities(
    costs: list[Any],
    capacities: NDArray[np.int64],
    settings: Settings,
    leading: Sequence[int],
    threads: int,
) -> list[NDArray[np.int64]]:
    """Each row's column. `capacities` are end to end, and none is above its problem's rows."""
    costs, settings = _plain_list(costs, settings, leading)
    results, failure = core.hungarian_capacities(costs, capacities, settings, threads)
    if failure:
        raise unsolvable(*failure, leading)
    return results


def _plain_list(
    costs: list[Any], settings: Settings, leading: Sequence[int]
) -> tuple[list[Any], Settings]:
    if not all(map(is_plain, costs)):
        plain = [(c, None) if is_plain(c) else plain_costs(c, 2, settings.maximize) for c in costs]
        costs = [cost for cost, _ in plain]
        settings = shifted(settings, [0 if at is None else int(at) for _, at in plain], leading)
    return costs, settings.broadcast(leading)


def shifted(settings: Settings, origins: list[int], leading: Sequence[int]) -> Settings:
    """The settings for problems whose costs have had these integers taken from them."""
    if settings.limit is None or not any(origins):
        return settings
    limits = each_limit(settings, leading)
    exact = [
        float(Fraction(limit) - origin) if math.isfinite(limit) else limit
        for limit, origin in zip(limits, origins, strict=True)
    ]
    return settings._replace(limit=np.reshape(exact, leading))


def _counted(shape: Sequence[int], rows: Any, cols: Any) -> NDArray[np.bool_] | None:
    if rows is None and cols is None:
        return None
    down = np.arange(shape[-2])[:, None] < (shape[-2] if rows is None else rows[..., None, None])
    return down & (np.arange(shape[-1]) < (shape[-1] if cols is None else cols[..., None, None]))


def used_sizes(
    shape: tuple[int, ...], num_rows: Any, num_cols: Any, avoid: bool
) -> list[tuple[int, int]]:
    """Each problem's rows and columns, without its padding."""
    rows = count_array("num_rows", shape[-2] if num_rows is None else num_rows, shape[:-2])
    cols = count_array("num_cols", shape[-1] if num_cols is None else num_cols, shape[:-2])
    assert rows is not None
    assert cols is not None
    asked = np.stack([rows.reshape(-1), cols.reshape(-1)], axis=1)
    used = asked.clip(0, shape[-2:])
    if not avoid and (wrong := (used != asked).any(1)).any():
        raise failure_error((core.Status.bad_count, int(wrong.argmax())), shape, rows, cols)
    return list(map(tuple, used.tolist()))
