"""Hands tensors to the kernels. Imported only once a tensor has arrived."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from ._backend import PACKAGE, core, thread_limit

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .._core import Source

_DTYPES = {getattr(torch, name): dtype for name, dtype in core.DType.__members__.items()}


def real_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` without its gradient, in a dtype that the kernels read."""
    if tensor.is_complex():
        raise TypeError(f"Cannot cast array data from {tensor.dtype} to a real dtype")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise TypeError(
            f"costs must be a dense tensor, not a sparse or nested one; {PACKAGE}.hungarian takes "
            "a sparse one"
        )
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor if tensor.dtype in _DTYPES else tensor.float()


def needs_dispatch(*tensors: torch.Tensor | None) -> bool:
    """Whether torch must see the call as an op, because it is tracing, batching or faking it.

    Plain eager calls skip the dispatcher, which costs more than a small problem does.
    """
    if torch.compiler.is_compiling():
        return True
    for tensor in tensors:
        if tensor is not None and (type(tensor) is not torch.Tensor or tensor.is_meta):
            return True
    return (
        torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch.jit.is_tracing()
    )


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` with its values in host memory. Keep the result alive while its view is in use."""
    return tensor.cpu().resolve_neg()


def view(tensor: torch.Tensor) -> Source:
    """What the kernels need to read `tensor` in place."""
    return tensor.data_ptr(), _DTYPES[tensor.dtype], tensor.shape, tensor.stride()


def host_source(tensor: torch.Tensor) -> Source:
    """`view` for the CPU's kernels. 64-bit integers are an array, which `plain_costs` takes."""
    return tensor.numpy() if tensor.dtype in (torch.int64, torch.uint64) else view(tensor)


def tensor_threads(threads: int | None) -> int:
    """Tensors follow torch's thread count by default, which is 1 in a DataLoader worker."""
    return thread_limit(torch.get_num_threads() if threads is None else threads)


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    """The values of `tensor`, shared with it where numpy has its dtype."""
    tensor = real_tensor(tensor)
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
