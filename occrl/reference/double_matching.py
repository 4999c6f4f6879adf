"""Double matching as the paper states it, for one problem at a time. Slow, and easy to check."""

import math
from itertools import permutations

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog


def double_matching(cost: NDArray[np.float64]) -> tuple[float, tuple[int, ...], tuple[int, ...]]:
    """Try every matching of cost [m, S, T] (equation 7); return the best (cost, source, target).

    The cost is infinite when every matching uses a forbidden cell.
    """
    mechanisms, sources, targets = cost.shape
    cells = cost.tolist()
    return min(
        (math.fsum(cells[i][source[i]][target[i]] for i in range(mechanisms)), source, target)
        for source in permutations(range(sources), mechanisms)
        for target in permutations(range(targets), mechanisms)
    )


def constraints(shape: tuple[int, ...]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The LP's rows over the flattened weights: one for each mechanism, and one for each slot."""
    mechanism, source, target = (
        np.arange(size)[:, None] == index.ravel()
        for size, index in zip(shape, np.indices(shape), strict=True)
    )
    return mechanism, np.vstack([source, target])


def relaxed_double_matching(cost: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
    """Solve the LP of appendix B.1 for cost [m, S, T] with HiGHS; return (cost, weights).

    Each mechanism's weights sum to one, and each slot's to at most one. An infeasible LP has
    infinite cost and zero weights.
    """
    mechanism_rows, slot_rows = constraints(cost.shape)
    allowed = np.isfinite(cost).ravel()
    result = linprog(
        np.where(allowed, cost.ravel(), 0),
        A_eq=mechanism_rows,
        b_eq=np.ones(len(mechanism_rows)),
        A_ub=slot_rows,
        b_ub=np.ones(len(slot_rows)),
        bounds=np.column_stack([np.zeros(cost.size), allowed]),
    )
    if result.status == 2:
        return math.inf, np.zeros(cost.shape)
    if not result.success:
        raise RuntimeError(result.message)
    return result.fun, result.x.reshape(cost.shape)
