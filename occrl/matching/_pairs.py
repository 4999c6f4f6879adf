"""Turns each row's column into scipy's form of a result."""

import sys
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from occrl.matching._arrays import is_tensor


def matched_pairs(cols: Any) -> Any:
    """Turns a result of `hungarian` into `(rows, cols)` without the -1s.

    One problem, [n], gives one pair of arrays or tensors. A batch gives a list of them, nested as
    the leading dimensions are. Tensors stay on their device, and the call waits for it to learn
    the sizes.
    """
    if isinstance(cols, list | tuple) and all(getattr(item, "ndim", 0) for item in cols):
        if cols and all(is_tensor(c) and c.ndim == 1 and c.device == cols[0].device for c in cols):
            pad = sys.modules["torch"].nn.utils.rnn.pad_sequence
            return matched_pairs(pad(list(cols), batch_first=True, padding_value=-1))
        return [matched_pairs(problem) for problem in cols]
    if not is_tensor(cols):
        cols = np.asarray(cols)
    if cols.ndim == 0 or "int" not in str(cols.dtype):
        raise ValueError(
            f"expected integer columns [..., n] from hungarian, got {cols.dtype} {list(cols.shape)}"
        )
    matched = cols >= 0
    sizes = matched.sum(-1).reshape(-1).tolist()
    if is_tensor(matched):
        where = matched.nonzero(as_tuple=True)
        pairs = zip(where[-1].contiguous().split(sizes), cols[where].split(sizes), strict=True)
        return _nested(pairs, tuple(cols.shape[:-1]))
    rows, partners = matched.nonzero()[-1].copy(), cols[matched]
    bounds = pairwise(accumulate(sizes, initial=0))
    return _nested(((rows[a:b], partners[a:b]) for a, b in bounds), cols.shape[:-1])


def _nested(items: Iterator[Any], shape: Sequence[int]) -> Any:
    return [_nested(items, shape[1:]) for _ in range(shape[0])] if shape else next(items)
