"""What a caller may ask of an assignment besides its costs: the direction, limits and counts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._arrays import is_tensor
from .._errors import which_problem

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray
    from torch import Tensor


class Settings(NamedTuple):
    """`limit` is None, a Python number, or a list, array or tensor of one for each problem."""

    maximize: bool = False
    avoid: bool = False
    limit: Any = None

    @property
    def has_limits(self) -> bool:
        return not (self.limit is None or isinstance(self.limit, float | int))

    def broadcast(self, leading: Sequence[int]) -> Settings:
        """With any limits as the kernels read them: float64, contiguous and on the host."""
        if not self.has_limits:
            return self
        return self._replace(
            limit=np.array(limit_array(self.limit, leading), np.float64, order="C")
        )


def checked_limit(cost_limit: Any) -> Any:
    """`Settings.limit` for a `cost_limit`. Integers stay exact, and a tensor is not read."""
    if cost_limit is None:
        return None
    if is_tensor(cost_limit):
        if cost_limit.is_complex():
            raise TypeError(f"cost_limit must be real, got {cost_limit.dtype}")
        return (cost_limit.reshape(()) if cost_limit.numel() == 1 else cost_limit).detach()
    if isinstance(cost_limit, list | tuple):
        return checked_limit(cost_limit[0]) if len(cost_limit) == 1 else cost_limit
    if isinstance(cost_limit, (np.ndarray, np.integer)):
        if cost_limit.size != 1:
            return cost_limit
        cost_limit = cost_limit.item()
    if (limit := float(cost_limit)) != limit:
        raise ValueError("cost_limit is NaN")
    return cost_limit if isinstance(cost_limit, int) else limit


def limit_array(limits: Any, leading: Sequence[int]) -> NDArray[Any]:
    """One limit for each problem, on the host."""
    if is_tensor(limits):
        limits = (limits.double() if limits.is_floating_point() else limits).numpy(force=True)
    elif isinstance(limits, list | tuple):
        limits = [limit.tolist() if is_tensor(limit) else limit for limit in limits]
    limits = np.asarray(limits)
    # Python's integers may be too large for any dtype.
    if limits.dtype.kind not in "fiub" and not all(isinstance(x, int | float) for x in limits.flat):
        raise TypeError(f"cost_limit must hold real numbers, got {limits.dtype}")
    check_broadcast("cost_limit", limits.shape, leading)
    limits = np.broadcast_to(limits, leading)
    if (missing := limits != limits).any():
        raise ValueError(f"cost_limit is NaN{which_problem(int(missing.argmax()), leading)}")
    return limits


def each_limit(settings: Settings, leading: Sequence[int]) -> list[Any]:
    """Each problem's `Settings.limit`, in C order."""
    if not settings.has_limits:
        return [settings.limit] * math.prod(leading)
    return limit_array(settings.limit, leading).reshape(-1).tolist()


def check_broadcast(name: str, shape: Sequence[int], leading: Sequence[int]) -> None:
    """Refuses counts or limits that do not broadcast to the leading dimensions."""
    pairs = zip(shape[::-1], leading[::-1], strict=False)
    if len(shape) > len(leading) or any(size != 1 and size != full for size, full in pairs):
        raise ValueError(
            f"{name} has shape {tuple(shape)}, which does not broadcast to the cost's leading "
            f"dimensions {tuple(leading)}"
        )


def check_count_tensor(name: str, counts: Tensor, leading: Sequence[int]) -> None:
    """Checks what can be known of a tensor's counts without reading them."""
    if "int" not in str(counts.dtype) and counts.numel():
        raise TypeError(f"{name} must hold integers, got {counts.dtype}")
    check_broadcast(name, counts.shape, leading)


def count_array(name: str, counts: Any, leading: Sequence[int]) -> NDArray[np.int64] | None:
    """One count for each problem, contiguous."""
    if counts is None:
        return None
    given = np.asarray(counts.cpu() if is_tensor(counts) else counts)
    if given.dtype.kind not in "iu" and given.size:
        raise TypeError(f"{name} must hold integers, got {given.dtype}")
    if given.shape != leading:
        check_broadcast(name, given.shape, leading)
    if given.dtype == np.uint64:
        given = np.minimum(given, np.uint64(np.iinfo(np.int64).max))
    result = np.empty(leading, np.int64)
    result[...] = given
    return result
