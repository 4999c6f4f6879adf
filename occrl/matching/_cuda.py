"""Decides whether a tensor's device can run the CUDA kernels, and queues work on it."""

from __future__ import annotations

import warnings
from functools import cache
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from occrl.matching._backend import core

if TYPE_CHECKING:
    from collections.abc import Callable

    from occrl._core import CudaKernels, Failure

_FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_NO_FAILURE = 2**63 - 1


class Queue:
    """One call's device and stream, and the memory that its kernels borrow from torch.

    Torch reuses that memory only for later work on the same stream, so it may be freed at once.
    """

    def __init__(self, kernels: CudaKernels, tensor: Tensor, stream: int) -> None:
        self.kernels = kernels
        self.device = tensor.device
        self.index = tensor.get_device()
        self.stream = stream
        self._borrowed: list[Tensor] = []

    def allocate(self, size: int) -> int:
        self._borrowed.append(torch.empty(size, dtype=torch.uint8, device=self.device))
        return self._borrowed[-1].data_ptr()

    def run(self, launch: Callable[[int | None], None], avoid: bool) -> Failure | None:
        """Calls `launch(failure word)`. Unless `avoid`, waits for the first problem that failed."""
        with torch.cuda.device(self.index):
            if avoid:
                launch(None)
                return None
            word = torch.full((), _NO_FAILURE, dtype=torch.int64, device=self.device)
            launch(word.data_ptr())
        if (packed := int(word)) == _NO_FAILURE:
            return None
        index, status = divmod(packed, self.kernels.STATUSES)
        return core.Status(status), index


def queue_for(tensor: Tensor, avoid: bool) -> Queue | None:
    """The current stream of the tensor's GPU, or None if it must be matched on the CPU."""
    if not tensor.is_cuda:
        return None
    index = tensor.get_device()
    if core.cuda is None or obstacle(index):
        if not avoid:
            _warn_once(index)
        return None
    return Queue(core.cuda, tensor, torch.cuda.current_stream(index).cuda_stream)


@cache
def obstacle(index: int) -> str:
    """Why this GPU cannot run the kernels; empty if it can."""
    if core.cuda is None:
        return "occrl was built without CUDA"
    if torch.version.cuda is None:
        return "it is not a CUDA device"
    with torch.cuda.device(index):
        return core.cuda.obstacle(index)


@cache
def _warn_once(index: int) -> None:
    message = f"costs on GPU {index} are copied to the CPU to be matched: {obstacle(index)}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def readable(cost: Tensor) -> Tensor:
    """`cost` itself if the kernels read its dtype, and otherwise its values in a wider one."""
    if cost.dtype in _FLOATS:
        return cost.resolve_neg()
    return cost.float() if cost.is_floating_point() else cost.double()
