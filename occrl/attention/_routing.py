"""Which implementation a call takes, and in which dtype."""

import importlib.util

import torch
from torch import Tensor
from torch.autograd import forward_ad

TRITON_DEVICES = ("cuda",) if importlib.util.find_spec("triton") and not torch.version.hip else ()
TRITON_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
TRITON_MAX_SLOTS = 32
TRITON_MAX_WIDTH = 256
# Beyond this the slots' side is all large products, which torch's own do as well.
MAX_FUSED_DIM = 256


def describe() -> dict[str, str]:
    """What is active, for `occrl info`."""
    on_gpu = "Triton, from sm_80" if TRITON_DEVICES else "plain torch, for want of Triton for CUDA"
    return {"slot attention": f"C++ on the CPU; on a GPU, {on_gpu}"}


def takes_triton(device: torch.device) -> bool:
    return device.type in TRITON_DEVICES


def is_fusable(slots: int, k: Tensor, v: Tensor) -> bool:
    """Whether a kernel takes this problem. Otherwise it is left to plain torch."""
    if min(slots, k.numel(), v.numel()) == 0 or _needs_torchs_own_ops():
        return False
    if not takes_triton(k.device):
        return k.is_cpu
    return (
        k.dtype in TRITON_DTYPES
        and slots <= TRITON_MAX_SLOTS
        and max(k.shape[2], v.shape[2]) <= TRITON_MAX_WIDTH
        and not (k.is_cuda and torch.cuda.get_device_capability(k.device) < (8, 0))
    )


def is_in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def _needs_torchs_own_ops() -> bool:
    """`torch.func`, forward-mode differentiation and ONNX have no rules for the kernels."""
    if torch._C._are_functorch_transforms_active() or is_in_forward_mode():
        return True
    # Asked last, because torch imports its exporter on first use.
    is_recording = torch.compiler.is_exporting() or torch.jit.is_tracing()
    return is_recording and torch.onnx.is_in_onnx_export()


def sum_dtype(dtype: torch.dtype) -> torch.dtype:
    """What sums and the softmax are computed in."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def factor_dtype(dtype: torch.dtype) -> torch.dtype:
    """What gradients are held in between passes. They would underflow in float16."""
    return dtype if dtype == torch.bfloat16 else sum_dtype(dtype)


def read_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """What the kernels read inputs as. Those for the CPU know no half precision."""
    return dtype if takes_triton(device) else sum_dtype(dtype)


def is_under_autocast(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def result_dtype(q: Tensor, k: Tensor, v: Tensor) -> torch.dtype:
    """Autocast's dtype where it applies, as for a matrix product, or else the widest given."""
    widest = torch.promote_types(q.dtype, torch.promote_types(k.dtype, v.dtype))
    if widest != torch.float64 and is_under_autocast(k.device):
        return torch.get_autocast_dtype(k.device.type)
    return widest


def as_rows(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """`tensor` in `dtype` with its last dimension contiguous, copied only if need be."""
    if tensor.dtype != dtype:
        tensor = tensor.to(dtype, memory_format=torch.contiguous_format)
    return tensor if tensor.stride(-1) == 1 else tensor.clone(memory_format=torch.contiguous_format)
