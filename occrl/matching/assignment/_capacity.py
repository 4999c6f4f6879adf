"""`hungarian` where a column may take several rows."""

from __future__ import annotations

import math
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import is_masked, is_plain, is_sparse, is_tensor, like, threads_for, to_array
from .._errors import which_problem
from . import _hungarian_host as host
from ._entries import as_masked
from ._settings import Settings

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray


def solve(
    cost: Any, capacity: Any, num_rows: Any, num_cols: Any, settings: Settings, threads: int | None
) -> Any:
    """Each row's column, for costs [..., n, m]."""
    array = _dense(cost)
    host.check_rank(array.shape)
    leading, (rows, cols) = array.shape[:-2], array.shape[-2:]
    rooms = _spread(capacity, (*leading, cols))
    sizes = [(rows, cols)] * math.prod(leading)
    if num_rows is not None or num_cols is not None:
        sizes = host.used_sizes(array.shape, num_rows, num_cols, settings.avoid)
    problems = list(zip(np.ndindex(*leading), sizes, strict=True))
    costs = [array[index][:n, :m] for index, (n, m) in problems]
    own_rooms = [rooms[index][:m] for index, (_, m) in problems]
    found = _solve(costs, own_rooms, settings, leading, threads_for(cost, threads))
    result = np.full((*leading, rows), -1, np.int64)
    for (index, (n, _)), own in zip(problems, found, strict=True):
        result[index][:n] = own
    return like(cost, result)


def solve_list(matrices: list[Any], capacity: Any, settings: Settings, threads: int | None) -> Any:
    """`solve` for matrices of different shapes."""
    costs = list(map(_dense, matrices))
    rooms = [
        _spread(own, costs[index].shape[1:], f" (problem {index})")
        for index, own in enumerate(_each(capacity, len(costs)))
    ]
    limit = threads_for(matrices[0] if matrices else None, threads)
    return list(map(like, matrices, _solve(costs, rooms, settings, (len(costs),), limit)))


def _solve(
    costs: list[Any], rooms: list[Any], settings: Settings, leading: Sequence[int], threads: int
) -> list[NDArray[np.int64]]:
    capacities = _joined(costs, rooms, leading)
    # Large integers are moved towards zero, and a closed column must have no say in how far.
    costs = [
        cost
        if is_plain(cost) or room.all()
        else cost[:, np.where(room, range(len(room)), room.argmax())]
        for cost, room in zip(costs, rooms, strict=True)
    ]
    return host.solve_capacities(costs, capacities, settings, leading, threads)


def _each(capacity: Any, count: int) -> Sequence[Any]:
    """The `capacity` of each problem of a list."""
    listed = isinstance(capacity, list | tuple) and any(
        isinstance(own, list | tuple) or getattr(own, "ndim", 0) for own in capacity
    )
    if not listed and getattr(capacity, "ndim", 0) < 2:
        return [capacity] * count
    if len(capacity) not in (1, count):
        raise ValueError(f"capacity lists {len(capacity)} problems, but cost lists {count}")
    return capacity if len(capacity) == count else [capacity[0]] * count


def _dense(cost: Any) -> NDArray[Any]:
    return as_masked(cost) if is_sparse(cost) else to_array(cost)


def _spread(capacity: Any, shape: Sequence[int], problem: str = "") -> NDArray[np.float64]:
    """One number for each column. Float64 holds any that is small enough to matter."""
    if is_masked(capacity):
        capacity = capacity.filled(0)
    try:
        given = to_array(capacity) if is_tensor(capacity) else np.asarray(capacity)
    except ValueError:
        raise ValueError(f"capacity has rows of different lengths{problem}") from None
    if given.dtype == object and all(isinstance(x, Real) for x in given.flat):
        given = np.reshape([float(min(max(x, -(2**62)), 2**62)) for x in given.flat], given.shape)
    if given.dtype.kind not in "fiub":
        raise TypeError(f"capacity must hold whole numbers, got {given.dtype}{problem}")
    try:
        return np.broadcast_to(given.astype(np.float64), tuple(shape))
    except ValueError:
        raise ValueError(
            f"capacity has shape {given.shape}, but must be one number or one for each column, "
            f"which is {tuple(shape)}{problem}"
        ) from None


def _joined(
    costs: list[NDArray[Any]], rooms: list[NDArray[np.float64]], leading: Sequence[int]
) -> NDArray[np.int64]:
    """All capacities end to end, none above its problem's number of rows."""
    joined, widths = np.concatenate([[], *rooms]), [len(room) for room in rooms]
    if not (whole := (joined >= 0) & (joined == np.floor(joined))).all():
        first = whole.argmin()
        where = which_problem(int(np.searchsorted(np.cumsum(widths), first, "right")), leading)
        raise ValueError(
            f"capacity must hold whole numbers that are not negative, "
            f"got {joined[first]:.10g}{where}"
        )
    return np.minimum(joined, np.repeat([len(cost) for cost in costs], widths)).astype(np.int64)
