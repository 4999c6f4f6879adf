"""Linear assignment in exact rational arithmetic."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache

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
