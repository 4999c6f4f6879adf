"""Turns each row's column into scipy's form of a result."""

import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from .._arrays import is_tensor
from .._backend import core

_pairs_of_one = core.matched_pairs


def matched_pairs(cols: Any) -> Any:
    """Turns a result of `hungarian` into `(rows, cols)` without the -1s.

    One problem, [n], gives one pair of arrays or tensors. A batch gives a list of them, nested as
    the leading dimensions are. Tensors stay on their device, and the call waits for it to learn
    the sizes.
    """
    if type(cols) is np.ndarray and (pairs_of_one := _pairs_of_one(cols)):
        return pairs_of_one
    if is_tensor(cols):
        from .._tensors import needs_dispatch

        torch = sys.modules["torch"]
        if (
            cols.ndim == 1
            and cols.dtype == torch.int64
            and cols.is_cpu
            and not needs_dispatch(cols)
        ):
            return tuple(map(torch.from_numpy, matched_pairs(cols.numpy())))
    elif isinstance(cols, list | tuple) and all(getattr(item, "ndim", 0) for item in cols):
        if cols and all(is_tensor(c) and c.ndim == 1 and c.device == cols[0].device for c in cols):
            return _pairs_of_tensors(list(cols))
        return [matched_pairs(problem) for problem in cols]
    else:
        cols = np.asarray(cols)
    _check(cols)
    matched = cols >= 0
    sizes = matched.sum(-1).reshape(-1).tolist()
    if is_tensor(matched):
        where = matched.nonzero(as_tuple=True)
        pairs = zip(where[-1].contiguous().split(sizes), cols[where].split(sizes), strict=True)
        return _nested(pairs, tuple(cols.shape[:-1]))
    rows, partners = matched.nonzero()[-1].copy(), cols[matched]
    bounds = pairwise(accumulate(sizes, initial=0))
    return _nested(((rows[a:b], partners[a:b]) for a, b in bounds), cols.shape[:-1])


def _check(cols: Any) -> None:
    if cols.ndim == 0 or "int" not in str(cols.dtype):
        raise ValueError(
            f"expected integer columns [..., n] from hungarian, got {cols.dtype} {list(cols.shape)}"
        )


def _pairs_of_tensors(cols: list[Any]) -> list[Any]:
    """Works on the results end to end, so that the waits for the device do not grow with them."""
    torch = sys.modules["torch"]
    joined = torch.cat(cols)
    _check(joined)
    starts = torch.tensor(
        [*accumulate((c.shape[0] for c in cols), initial=0)], device=joined.device
    )
    (where,) = (joined >= 0).nonzero(as_tuple=True)
    counts = torch.searchsorted(where.contiguous(), starts).diff()
    rows = where - starts[:-1].repeat_interleave(counts, output_size=len(where))
    sizes = counts.tolist()
    return list(zip(rows.split(sizes), joined[where].split(sizes), strict=True))


def _nested(items: Iterator[Any], shape: Sequence[int]) -> Any:
    return [_nested(items, shape[1:]) for _ in range(shape[0])] if shape else next(items)
