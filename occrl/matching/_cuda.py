"""Decides whether a tensor's device can run the CUDA kernels, and queues work on it."""

from __future__ import annotations

import warnings
from collections import defaultdict
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ._backend import PACKAGE, core

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from numpy.typing import NDArray

    from .._core import CudaKernels, Failure

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_NO_FAILURE = 2**63 - 1
# float64 does not hold every value of these.
WIDE_INTEGERS = (torch.int64, torch.uint64)
# Failure words that no kernel is using, and that still hold _NO_FAILURE. A new one takes a launch.
_idle_words: defaultdict[torch.device, list[Tensor]] = defaultdict(list)

_T = TypeVar("_T")


class Queue:
    """One call's device and stream, and the memory that its kernels borrow from torch.

    Torch reuses that memory only for later work on the same stream, so it may be freed at once.
    """

    def __init__(
        self, kernels: CudaKernels, tensor: Tensor, stream: int, is_current: bool = True
    ) -> None:
        """`is_current` says that the tensor's device is torch's current one."""
        self.kernels = kernels
        self.device = tensor.device
        self.index = tensor.get_device()
        self.stream = stream
        self._is_current = is_current
        self._borrowed: list[Tensor] = []

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        # torch parses a shape in half the time when it is named.
        return torch.empty(size=shape, dtype=dtype, device=self.device)

    def allocate(self, size: int) -> int:
        self._borrowed.append(self.empty((size,), torch.uint8))
        return self._borrowed[-1].data_ptr()

    def upload_words(self, words: NDArray[np.int64]) -> int:
        """The address of a contiguous array's copy. Unlike torch's copy, this never waits."""
        return self._with_device(self.kernels.upload, self, words)

    def upload(self, array: NDArray[Any]) -> Tensor:
        """An int64 or float64 array as a tensor on the device, without waiting."""
        self.upload_words(array.ravel().view(np.int64))
        return self._borrowed[-1].view(getattr(torch, array.dtype.name)).view(array.shape)

    def run(self, kernel: Callable[..., None], *arguments: object, avoid: bool) -> Failure | None:
        """Calls `kernel(self, *arguments, failure word)`. Unless `avoid`, waits for any failure."""
        if avoid:
            self._with_device(kernel, self, *arguments, None)
            return None
        idle = _idle_words[self.device]
        try:
            word = idle.pop()
        except IndexError:
            word = torch.full((), _NO_FAILURE, dtype=torch.int64, device=self.device)
        self._with_device(kernel, self, *arguments, word.data_ptr())
        if (packed := int(word)) == _NO_FAILURE:
            idle.append(word)  # Reading it waited for the kernel, so any stream may use it next.
            return None
        index, status = divmod(packed, self.kernels.STATUSES)
        return core.Status(status), index

    def _with_device(self, call: Callable[..., _T], *arguments: object) -> _T:
        """A launch makes its device the current one, so another must be restored after it."""
        if self._is_current:
            return call(*arguments)
        with torch.cuda.device(self.index):
            return call(*arguments)


def queue_for(tensor: Tensor, avoid: bool) -> Queue | None:
    """The current stream of the tensor's GPU, or None if it must be matched on the CPU."""
    if not tensor.is_cuda:
        return None
    index = tensor.get_device()
    if core.cuda is None or unsupported_reason(index):
        if not avoid:
            _warn_once(index)
        return None
    # The public torch.cuda.current_stream builds an object. This is what compiled graphs call.
    stream = torch._C._cuda_getCurrentRawStream(index)
    return Queue(core.cuda, tensor, stream, index == torch.cuda.current_device())


@cache
def unsupported_reason(index: int) -> str:
    """Why this GPU cannot run the kernels; empty if it can."""
    if core.cuda is None:
        return f"{PACKAGE} was built without CUDA"
    if torch.version.cuda is None:
        return "it is not a CUDA device"
    with torch.cuda.device(index):
        return core.cuda.unsupported_reason(index)


@cache
def _warn_once(index: int) -> None:
    message = (
        f"costs on GPU {index} are copied to the CPU to be matched: {unsupported_reason(index)}"
    )
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def readable(cost: Tensor) -> Tensor:
    """`cost` itself if the kernels read its dtype, and otherwise its values in a wider one."""
    if cost.dtype in _FLOATS:
        return cost.resolve_neg() if cost.is_neg() else cost
    return cost.float() if cost.is_floating_point() else cost.double()


def towards_zero(cost: Tensor, padding: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """What `plain_costs` does for matrices of 64-bit integers, without reading them on the host.

    Returns:
        The costs in float64, and the integer that was taken from each matrix.
    """
    if not cost.numel():
        return cost.double(), cost.new_zeros(cost.shape[:-2])
    # torch has no arithmetic on uint64. With their top bit flipped, they sort as int64 does.
    bounds = torch.iinfo(torch.int64)
    zero = bounds.min if cost.dtype == torch.uint64 else 0
    signed = cost.view(torch.int64) ^ zero if zero else cost
    low = (signed if padding is None else signed.masked_fill(padding, bounds.max)).amin((-2, -1))
    high = (signed if padding is None else signed.masked_fill(padding, bounds.min)).amax((-2, -1))
    origin = torch.maximum(low, high.clamp(max=zero))
    moved = signed - origin[..., None, None]
    return moved.view(cost.dtype).double(), (origin ^ zero).view(cost.dtype)


def in_two_floats(values: Tensor) -> Tensor:
    """float64 [..., 2] whose sums are exactly `values`. The first holds the high bits."""
    if values.dtype not in WIDE_INTEGERS:
        return torch.stack([values.double(), torch.zeros_like(values, dtype=torch.float64)], -1)
    bits = values.view(torch.int64)
    low = bits.fmod(2**32) if values.dtype == torch.int64 else bits & (2**32 - 1)
    return torch.stack([(bits - low).view(values.dtype).double(), low.double()], -1)
