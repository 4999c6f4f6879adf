"""`hungarian` for sparse costs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._arrays import is_sparse, like, stacked, threads_for, to_array
from .._backend import core
from .._errors import unsolvable
from . import _hungarian_host as host
from ._entries import Entries, entries_of
from ._settings import Settings, each_limit

if TYPE_CHECKING:
    from collections.abc import Sequence


def solve(
    cost: Any, num_rows: Any, num_cols: Any, settings: Settings, inverse: bool, threads: int | None
) -> tuple[Any, Any]:
    """Each row's column and, if `inverse`, each column's row."""
    host.check_rank(shape := tuple(cost.shape))
    used = None
    if num_rows is not None or num_cols is not None:
        used = host.used_sizes(shape, num_rows, num_cols, settings.avoid)
    problems, leading = entries_of(cost, used), shape[:-2]
    cols, rows = _solve(problems, leading, settings, inverse, threads_for(cost, threads))
    return (
        like(cost, stacked(cols, shape[:-1])),
        like(cost, stacked(rows, (*leading, shape[-1]))) if inverse else None,
    )


def solve_list(
    costs: list[Any], settings: Settings, inverse: bool, threads: int | None
) -> tuple[list[Any], list[Any]]:
    """`solve` for a list of matrices. Its dense ones go to the dense solver."""
    leading, limit = (len(costs),), threads_for(costs[0], threads)
    problems = [entries_of(cost)[0] if is_sparse(cost) else to_array(cost) for cost in costs]
    if all(isinstance(problem, Entries) for problem in problems):
        results = _solve(problems, leading, settings, inverse, limit)
    else:
        limits = each_limit(settings, leading)
        results = [], []
        for index, problem in enumerate(problems):
            own = settings._replace(limit=limits[index])
            try:
                if isinstance(problem, Entries):
                    (cols,), (rows,) = _solve([problem], (), own, True, 1)
                else:
                    cols, rows = host.solve(problem, problem.shape, None, None, own, True, 1)
            except ValueError as error:
                raise ValueError(f"{error} (problem {index})") from None
            results[0].append(cols)
            results[1].append(rows)
    return list(map(like, costs, results[0])), list(map(like, costs, results[1]))


def _solve(
    problems: list[Any], leading: Sequence[int], settings: Settings, inverse: bool, threads: int
) -> tuple[list[Any], list[Any]]:
    settings = host.shifted(settings, [problem.origin for problem in problems], leading)
    cols, rows, failure = core.hungarian_sparse(
        problems, settings.broadcast(leading), threads, inverse
    )
    if failure:
        raise unsolvable(*failure, leading)
    return cols, rows
