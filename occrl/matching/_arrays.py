"""Turns what a caller passes into arrays that the kernels read, without importing torch."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from ._backend import core, thread_limit

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


def is_tensor(value: object) -> TypeGuard[torch.Tensor]:
    """Whoever holds a tensor has imported torch already."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def is_masked(value: object) -> bool:
    return "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray)


def is_sparse(value: object) -> bool:
    """Whether `value` is a sparse array of scipy or of torch."""
    if is_tensor(value):
        return value.layout != sys.modules["torch"].strided and "sparse" in str(value.layout)
    return "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(value)


def is_ragged(value: object) -> bool:
    """Whether `value` lists matrices, as opposed to being a nested list of numbers or of rows."""
    return isinstance(value, list | tuple) and (
        not value or any(getattr(item, "ndim", None) == 2 for item in value)
    )


def as_numpy(value: Any) -> NDArray[Any]:
    """`np.asarray`. A data frame of nullable or mixed columns gives objects, unless it is asked."""
    array = np.asarray(value)
    if array.dtype == object and hasattr(value, "__array__") and not isinstance(value, np.ndarray):
        return np.asarray(value, np.float64)
    return array


def real_array(value: Any) -> NDArray[Any]:
    """`value` itself if the kernels can read it, whatever its strides, or else a copy.

    A mask is kept, for `plain_costs`.
    """
    if type(value) is np.ndarray:
        array = value
    elif is_masked(value) or (isinstance(value, list | tuple) and any(map(is_masked, value))):
        array = np.ma.asarray(value)
    else:
        array = as_numpy(value)
    if core.is_readable(array):
        return array
    if array.dtype.kind in "fiu" and array.dtype.itemsize <= 8:
        return array.astype(array.dtype.newbyteorder("="))
    return array.astype(np.float64, casting="same_kind")


def to_array(value: Any) -> NDArray[Any]:
    """`real_array` of anything dense, tensors included."""
    if not is_tensor(value):
        return real_array(value)
    from ._tensors import to_numpy

    return to_numpy(value)


def like(given: Any, result: NDArray[Any]) -> Any:
    """`result` as a tensor on the same device, if `given` is a tensor."""
    return sys.modules["torch"].from_numpy(result).to(given.device) if is_tensor(given) else result


def stacked(results: list[NDArray[np.int64]], shape: tuple[int, ...]) -> NDArray[np.int64]:
    """The results of a batch's problems as one array."""
    return results[0] if len(shape) == 1 else np.array(results, np.int64).reshape(shape)


def threads_for(given: Any, threads: int | None) -> int:
    """The kernels' thread limit. Tensors follow torch's count by default."""
    if threads is None and is_tensor(given):
        threads = sys.modules["torch"].get_num_threads()
    return thread_limit(threads)


def is_plain(cost: object) -> bool:
    """Whether the kernels can take these costs without `plain_costs`, whatever their values."""
    if type(cost) is np.ndarray:
        return cost.dtype.kind == "f" or cost.itemsize < 8
    return not is_masked(cost)


def plain_costs(
    cost: NDArray[Any], rank: int, maximize: bool = False, counted: NDArray[np.bool_] | None = None
) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Forbids masked cells, and moves integers that are too large for float64 towards zero.

    Args:
        cost: from `real_array`. Its last `rank` dimensions are one problem.
        maximize: forbid with `-inf`.
        counted: which cells are not padding, if any are.

    Returns:
        The costs, and None or the integer that was taken from each problem's.
    """
    values, origin = np.asarray(cost), None
    allowed = ~np.ma.getmaskarray(cost) if is_masked(cost) else None
    if not is_plain(values) and values.size:
        # Where the first cell is small, a problem with large cells has a range that is large too.
        corner: Any = (..., *[0] * rank)
        first = values[corner]
        if allowed is not None or max(int(first.max()), -int(first.min())) > core.LARGE_INTEGER:
            where = (True if allowed is None else allowed) & (True if counted is None else counted)
            values, origin = _towards_zero(values, rank, where)
    if allowed is not None:
        real = values.dtype.type if values.dtype.kind == "f" else np.float64
        values = np.where(allowed, values, real(-math.inf if maximize else math.inf))
        values = values.astype(real, copy=False)
    return values, origin


def _towards_zero(values: NDArray[Any], rank: int, where: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Subtracts the point of each problem's range that is nearest zero, which cannot overflow."""
    axes, bounds = tuple(range(-rank, 0)), np.iinfo(values.dtype)
    low = values.min(axes, where=where, initial=bounds.max, keepdims=True)
    high = values.max(axes, where=where, initial=bounds.min, keepdims=True)
    zero = np.zeros_like(low)
    origin = np.where(low <= high, np.clip(zero, low, high), zero)
    return values - origin, origin.reshape(values.shape[:-rank])
