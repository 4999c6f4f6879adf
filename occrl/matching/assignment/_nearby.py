"""Matches two frames of points or boxes, without the matrix of their costs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from .._arrays import is_masked, is_ragged, is_tensor, like, stacked, threads_for, to_array
from .._backend import core, thread_limit
from .._errors import unsolvable, which_problem
from ._settings import Settings, check_broadcast

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray


def match_points(
    a: Any, b: Any, *, max_distance: Any, return_inverse: bool = False, threads: int | None = None
) -> Any:
    """Matches points as `hungarian(squared distances, cost_limit=max_distance**2)` does.

    Time and memory follow the number of pairs within `max_distance`.

    Args:
        a: [..., n, d], an array or tensor; or a list of them, each [n, d].
        b: [..., m, d], or a list as long as `a`.
        max_distance: points farther apart are not matched. One number, or one for each problem.
        return_inverse: also return the partner of each point of `b`.
        threads: the most CPU threads to use, one for each problem.

    Returns:
        The partner in `b` of each point of `a`, int64 [..., n], or -1 where it has none.
    """
    distance = _checked_bound("max_distance", max_distance, math.inf)
    return _match(a, b, "max_distance", distance * distance, return_inverse, threads)


def match_boxes(
    a: Any, b: Any, *, min_iou: Any, return_inverse: bool = False, threads: int | None = None
) -> Any:
    """Matches boxes as `hungarian(1 - IoU, cost_limit=1 - min_iou)` does.

    Boxes that do not overlap are never matched, so neither is a box without area.

    Args:
        a: [..., n, 4], as x1, y1, x2, y2, an array or tensor; or a list of them, each [n, 4].
        b: [..., m, 4], or a list as long as `a`.
        min_iou: from 0 to 1. One number, or one for each problem.
        return_inverse: also return the partner of each box of `b`.
        threads: the most CPU threads to use, one for each problem.

    Returns:
        The partner in `b` of each box of `a`, int64 [..., n], or -1 where it has none.
    """
    return _match(
        a, b, "min_iou", 1 - _checked_bound("min_iou", min_iou, 1), return_inverse, threads
    )


def _checked_bound(name: str, bound: Any, highest: float) -> Any:
    if isinstance(bound, float | int):
        if 0 <= bound <= highest:
            return float(bound)
    elif bound is not None:
        bounds = to_array(bound).astype(np.float64)
        if ((bounds >= 0) & (bounds <= highest)).all():
            return bounds.item() if bounds.size == 1 else bounds
    expected = "at least 0" if highest == math.inf else f"from 0 to {highest}"
    raise ValueError(f"{name} must be {expected}, got {bound}")


def _match(a: Any, b: Any, name: str, limit: Any, inverse: bool, threads: int | None) -> Any:
    boxes = name == "min_iou"
    if (
        type(limit) is float
        and _is_frame(a)
        and _is_frame(b)
        and a.shape[1] == b.shape[1]
        and (not boxes or a.shape[1] == 4)
    ):
        # A few points take less time to match than the checks below do.
        settings = Settings(False, False, limit)
        cols, rows, failure = core.match_nearby(
            [a], [b], boxes, settings, thread_limit(threads), inverse
        )
        if failure:
            raise _error(failure, [a], [b], boxes, ())
        return (cols[0], rows[0]) if inverse else cols[0]
    # An empty list is a frame with nothing in it.
    listed = any(is_ragged(given) and len(given) > 0 for given in (a, b))
    if listed:
        if not is_ragged(a) or not is_ragged(b):
            raise ValueError("a and b must both be lists of frames, or neither")
        if len(a) != len(b):
            raise ValueError(f"a lists {len(a)} problems, but b lists {len(b)}")
        leading: tuple[int, ...] = (len(a),)
        frames = [
            _checked(*pair, boxes, f" (problem {index})")
            for index, pair in enumerate(zip(a, b, strict=True))
        ]
        first, second = [pair[0] for pair in frames], [pair[1] for pair in frames]
    else:
        left, right = _checked(a, b, boxes)
        leading = () if left.ndim == right.ndim == 2 else _common_leading(left, right)
        first, second = _problems(left, leading), _problems(right, leading)
    check_broadcast(name, getattr(limit, "shape", ()), leading)
    max_threads = threads_for(a[0] if listed else a, threads)
    settings = Settings(limit=limit).broadcast(leading)
    cols, rows, failure = core.match_nearby(first, second, boxes, settings, max_threads, inverse)
    if failure:
        raise _error(failure, first, second, boxes, leading)
    if listed:
        kinds = [own if is_tensor(own) else other for own, other in zip(a, b, strict=True)]
        cols, rows = list(map(like, kinds, cols)), list(map(like, kinds, rows))
        return (cols, rows) if inverse else cols
    kind = a if is_tensor(a) else b
    result = like(kind, stacked(cols, (*leading, left.shape[-2])))
    return (result, like(kind, stacked(rows, (*leading, right.shape[-2])))) if inverse else result


def _is_frame(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim == 2 and core.is_readable(value)


def _checked(a: Any, b: Any, boxes: bool, problem: str = "") -> tuple[NDArray[Any], NDArray[Any]]:
    """Both frames as arrays of one width. An empty one may lack that dimension."""
    first, second = _coordinates(a), _coordinates(b)
    width = 4 if boxes else max(first.shape[-1:] + second.shape[-1:], default=0)
    first, second = (x.reshape(0, width) if x.shape == (0,) else x for x in (first, second))
    ranks = first.ndim, second.ndim
    if (
        min(ranks) < 2
        or (problem and max(ranks) > 2)
        or {first.shape[-1], second.shape[-1]} != {width}
    ):
        expected = "boxes [n, 4] and [m, 4]" if boxes else "points [n, d] and [m, d]"
        raise ValueError(f"expected {expected}, got {first.shape} and {second.shape}{problem}")
    return first, second


def _coordinates(value: Any) -> NDArray[Any]:
    array: Any = to_array(value)
    return array.astype(np.float64).filled(np.nan) if is_masked(array) else array


def _common_leading(first: NDArray[Any], second: NDArray[Any]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
    except ValueError:
        raise ValueError(
            f"the leading dimensions of {first.shape} and {second.shape} do not broadcast"
        ) from None


def _problems(array: NDArray[Any], leading: Sequence[int]) -> list[NDArray[Any]]:
    if not leading:
        return [array]
    spread = np.broadcast_to(array, (*leading, *array.shape[-2:]))
    return [spread[index] for index in np.ndindex(*leading)]


def _error(
    failure: tuple[core.Status, int],
    first: list[Any],
    second: list[Any],
    boxes: bool,
    leading: Sequence[int],
) -> ValueError:
    status, index = failure
    if status != core.Status.invalid:
        return unsolvable(status, index, leading)
    fault = _fault("a", first[index], boxes) or _fault("b", second[index], boxes)
    return ValueError(fault + which_problem(index, leading))


def _fault(name: str, frame: NDArray[Any], boxes: bool) -> str:
    if not (finite := np.isfinite(frame).all(1)).all():
        row = finite.argmin()
        return f"{name}[{row}] has a coordinate that is not finite: {frame[row].tolist()}"
    if boxes and (inverted := (frame[:, 2:] < frame[:, :2]).any(1)).any():
        row = inverted.argmax()
        return f"{name}[{row}] is inverted: {frame[row].tolist()}; boxes are x1, y1, x2, y2"
    return ""
