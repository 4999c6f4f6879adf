"""One assignment problem, with the contract of the `lap` package."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import is_sparse, is_tensor, to_array
from .._backend import core

if TYPE_CHECKING:
    from numpy.typing import NDArray

_solve = core.lapjv


def lapjv(
    cost: Any, extend_cost: bool = False, cost_limit: float = math.inf, return_cost: bool = True
) -> tuple[Any, ...]:
    """Solves one assignment problem in float64, with the contract of `lap.lapjv`.

    Args:
        cost: [n, m], an array, a nested list, or a tensor on any device. Cells of `inf` or NaN are
            matched only where there is no limit and no other way to match the shorter side.
        extend_cost: accept a matrix that is not square.
        cost_limit: minimise the sum of (cost - limit) over matched pairs, leaving rows unmatched
            where that is cheaper.
        return_cost: whether the result starts with the total.

    Returns:
        The total of the matched cells, which is `inf` if the problem is infeasible; `x` [n], each
        row's column; and `y` [m], each column's row. Both are numpy int32, with -1 for no partner.

    Raises:
        ValueError: for another rank, or for a rectangle without `extend_cost`.
    """
    result = _solve(cost, extend_cost, cost_limit, return_cost) or _solve(
        _as_matrix(cost), extend_cost, cost_limit, return_cost
    )
    if result is None:
        raise ValueError("2-dimensional array expected")
    return result


def _as_matrix(cost: Any) -> NDArray[Any]:
    if is_tensor(cost):
        return to_array(cost)
    if cost is None or is_sparse(cost):
        kind = type(cost).__name__
        raise TypeError(f"Argument 'cost' has incorrect type (expected a dense matrix, got {kind})")
    return np.array(cost, np.float64)
