"""Finds the stored cells of scipy's and torch's sparse arrays, for the kernels to read."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._arrays import is_tensor, plain_costs, real_array

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAX_DENSE_CELLS = 2**26


class Entries(NamedTuple):
    """One problem's stored cells, in any order, as contiguous arrays.

    `major` holds each entry's row or, if `compressed`, where each row's entries start. `minor`
    holds each entry's column. `by_columns` swaps those roles. Cells beyond `used` are padding, and
    `origin` has been taken from the values.
    """

    shape: tuple[int, int]
    used: tuple[int, int]
    major: NDArray[Any]
    minor: NDArray[Any]
    values: NDArray[Any]
    compressed: bool
    by_columns: bool
    origin: int


def entries_of(cost: Any, used: list[tuple[int, int]] | None = None) -> list[Entries]:
    """Each problem of a sparse array [..., n, m], in C order."""
    shape = int(cost.shape[-2]), int(cost.shape[-1])
    used = used or [shape] * math.prod(cost.shape[:-2])
    layout = str(cost.layout)[-3:] if is_tensor(cost) else cost.format
    if layout in ("csr", "csc") and cost.ndim == 2 and not (is_tensor(cost) and cost.dense_dim()):
        arrays = _compressed_arrays(cost, layout)
        return [_entries(shape, used[0], *arrays, compressed=True, by_columns=layout == "csc")]
    (*leading, rows, cols), values = _coordinates(cost)
    if not leading:
        return [_entries(shape, used[0], rows, cols, values)]
    problem = np.ravel_multi_index(leading, tuple(cost.shape[:-2])) if used else rows
    order = np.argsort(problem, kind="stable")
    rows, cols, values = rows[order], cols[order], values[order]
    bounds = pairwise(np.searchsorted(problem[order], np.arange(len(used) + 1)).tolist())
    return [
        _entries(shape, own, rows[a:b], cols[a:b], values[a:b])
        for own, (a, b) in zip(used, bounds, strict=True)
    ]


def as_masked(cost: Any) -> NDArray[Any]:
    """A sparse array as a dense one, with the cells that it does not store masked."""
    if math.prod(shape := tuple(cost.shape)) > _MAX_DENSE_CELLS:
        raise ValueError(
            f"a sparse array of shape {shape} is too large to be made dense, which this call "
            "needs; hungarian solves it as it is, without a capacity"
        )
    where, values = _coordinates(cost)
    values = real_array(values)
    cells = np.zeros(shape, values.dtype if values.itemsize == 8 else np.float64)
    absent = np.ones(shape, bool)
    np.add.at(cells, where, values)
    absent[where] = False
    return np.ma.array(cells, mask=absent)


def _compressed_arrays(cost: Any, layout: str) -> tuple[Any, Any, Any]:
    if not is_tensor(cost):
        return cost.indptr, cost.indices, cost.data
    from .._tensors import to_numpy

    if layout == "csr":
        major, minor = cost.crow_indices(), cost.col_indices()
    else:
        major, minor = cost.ccol_indices(), cost.row_indices()
    return to_numpy(major), to_numpy(minor), to_numpy(cost.values())


def _coordinates(cost: Any) -> tuple[tuple[Any, ...], Any]:
    """An index array for each dimension, and the values."""
    if is_tensor(cost):
        from .._tensors import to_numpy

        if cost.dense_dim():
            raise TypeError("a sparse tensor of costs must be sparse in all of its dimensions")
        coo = cost.detach().to_sparse_coo()
        where, values = tuple(to_numpy(coo._indices())), to_numpy(coo._values())
        block = cost.values().shape[-2:] if str(cost.layout)[-3:] in ("bsr", "bsc") else (1, 1)
    else:
        coo = cost.tocoo(copy=False)
        where, values = (coo.row, coo.col) if coo.ndim == 2 else coo.coords, coo.data
        block = cost.blocksize if cost.format == "bsr" else (1, 1)
    if math.prod(block) == 1:
        return where, values
    # Blocks are filled with zeros, as diagonals are. For those, `tocoo` has dropped them.
    return tuple(index[values != 0] for index in where), values[values != 0]


def _entries(
    shape: tuple[int, int],
    used: tuple[int, int],
    major: Any,
    minor: Any,
    values: Any,
    *,
    compressed: bool = False,
    by_columns: bool = False,
) -> Entries:
    index = np.int32 if major.dtype == minor.dtype == np.int32 else np.int64
    major, minor = np.require(major, index, ("C", "A")), np.require(minor, index, ("C", "A"))
    values, origin = real_array(values), None
    if plain_costs(values, 1)[1] is not None:
        # Large integers. Duplicates must add up before they move, and padding must not count.
        if compressed:
            major = np.repeat(np.arange(len(major) - 1), np.diff(major))
        rows, cols = (minor, major) if by_columns else (major, minor)
        cells, cell = np.unique(np.ravel_multi_index((rows, cols), shape), return_inverse=True)
        np.add.at(sums := np.zeros(len(cells), values.dtype), cell, values)
        rows, cols = np.divmod(cells, shape[1])
        kept = (rows < used[0]) & (cols < used[1])
        major, minor, compressed, by_columns = rows[kept], cols[kept], False, False
        values, origin = plain_costs(sums[kept], 1)
    values = np.require(
        values, np.float32 if values.dtype == np.float32 else np.float64, ("C", "A")
    )
    return Entries(shape, used, major, minor, values, compressed, by_columns, int(origin or 0))
