"""Linear assignment in exact rational arithmetic."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from itertools import permutations

Costs = Sequence[Sequence[float]]


def objective(cost: Costs, cols: Sequence[int], limit: float | None = None) -> tuple[int, Fraction]:
    """What a matching is ranked by, lower being better: rows left out, then the total.

    With a limit, only the total of (cost - limit) counts.
    """
    paid = [Fraction(cost[row][col]) for row, col in enumerate(cols) if col >= 0]
    if limit is None:
        return len(cols) - len(paid), sum(paid, Fraction())
    return 0, sum((value - Fraction(limit) for value in paid), Fraction())


def hungarian(cost: Costs, limit: float | None = None) -> list[int]:
    """Each row's column, or -1, in a matching of least `objective` over the finite cells."""

    @cache
    def best(row: int, taken: frozenset[int]) -> tuple[int, ...]:
        """Tries every choice for `row`, with the best completion of each."""
        if row == len(cost):
            return ()
        allowed = [
            c for c, value in enumerate(cost[row]) if math.isfinite(value) and c not in taken
        ]
        choices = [(col, *best(row + 1, taken | {col})) for col in allowed]
        choices.append((-1, *best(row + 1, taken)))
        return min(choices, key=lambda cols: objective(cost[row:], cols, limit))

    return list(best(0, frozenset()))


def k_best(cost: Costs, k: int) -> list[tuple[Fraction, list[int]]]:
    """The totals and columns of the `k` cheapest matchings that cover the shorter side."""
    rows, cols = len(cost), len(cost[0]) if cost else 0
    choices = [*range(cols), *[-1] * (rows - cols)]
    ranked = sorted(
        (objective(cost, matching)[1], list(matching))
        for matching in set(permutations(choices, rows))
        if all(col < 0 or math.isfinite(cost[row][col]) for row, col in enumerate(matching))
    )
    return ranked[:k]


def assignment_duals(cost: Costs) -> tuple[list[int], list[Fraction], list[Fraction]]:
    """An optimal matching of a feasible problem, with potentials for its rows and its columns.

    Those of the longer side are the highest that are at most zero, found by Bellman and Ford's
    method.
    """
    cols = hungarian(cost)
    width = len(cost[0]) if cost else 0
    if len(cost) > width:
        rows, v, u = assignment_duals(list(zip(*cost, strict=True)))
        cols = [rows.index(row) if row in rows else -1 for row in range(len(cost))]
        return cols, u or [Fraction()] * len(cost), v
    u, v = [Fraction()] * len(cost), [Fraction()] * width
    for _ in range(len(cost) + 1):
        u = [Fraction(cost[row][col]) - v[col] for row, col in enumerate(cols)]
        for row, values in enumerate(cost):
            v = [
                min(price, Fraction(value) - u[row]) if math.isfinite(value) else price
                for price, value in zip(v, values, strict=True)
            ]
    return cols, u, v


def dual_error(
    cost: Costs, cols: Sequence[int], u: Sequence[float], v: Sequence[float]
) -> Fraction:
    """How far potentials are from proving a matching optimal: their worst broken condition."""
    errors = [Fraction()]
    for row, values in enumerate(cost):
        for col, value in enumerate(values):
            if math.isfinite(value):
                slack = Fraction(value) - Fraction(u[row]) - Fraction(v[col])
                errors.append(abs(slack) if cols[row] == col else -slack)
    if len(u) != len(v):
        longer = u if len(u) > len(v) else v
        matched = {row if longer is u else col for row, col in enumerate(cols) if col >= 0}
        errors += [Fraction(x if k in matched else abs(x)) for k, x in enumerate(longer)]
    return max(errors)
