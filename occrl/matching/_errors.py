"""The matchers' errors. Their texts start as scipy's do, since callers match on them."""

from collections.abc import Sequence

import numpy as np

from ._backend import core

_TEXTS = {
    core.Status.invalid: "matrix contains invalid numeric entries",
    core.Status.infeasible: "cost matrix is infeasible",
    core.Status.bad_limit: "cost_limit is NaN",
    core.Status.bad_index: "the sparse matrix is malformed: an index is out of range",
    core.Status.too_many_pairs: (
        "too many pairs are within the limit to be listed; tighten the limit, or merge identical "
        "points or boxes"
    ),
    core.Status.too_many_points: (
        "too many points for every pair to be measured: the most is 2**29 pairs; give a "
        "max_distance, or match fewer points at a time"
    ),
}


def avoids(on_invalid: str) -> bool:
    """Checks an `on_invalid` argument."""
    if on_invalid not in ("raise", "avoid"):
        raise ValueError(f"on_invalid must be 'raise' or 'avoid', got {on_invalid!r}")
    return on_invalid == "avoid"


def which_problem(index: int, leading: Sequence[int]) -> str:
    """The end of a message: ' (problem 3)', ' (problem 1, 2)', or nothing without a batch."""
    if not leading:
        return ""
    return f" (problem {', '.join(map(str, np.unravel_index(index, tuple(leading))))})"


def unsolvable(status: core.Status, index: int, leading: Sequence[int]) -> ValueError:
    """The error for an invalid or infeasible problem."""
    return ValueError(_TEXTS[status] + which_problem(index, leading))
