"""Which implementation a call takes, and in which dtype."""

import importlib
import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.torch_version import TorchVersion

from occrl.attention import _cpu

TRITON_DEVICES = ("cuda",)
TRITON_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
TRITON_MAX_SLOTS = 32
TRITON_MAX_WIDTH = 256
# Beyond this the slots' side is all large products, which torch's own do as well.
MAX_FUSED_DIM = 256


@cache
def triton_unsupported_reason(device: torch.device) -> str:
    """Why the Triton kernels cannot run on this device; empty if they can."""
    if device.type == "cuda" and (
        torch.version.hip or torch.cuda.get_device_capability(device) < (8, 0)
    ):
        return "the kernels need an NVIDIA GPU of sm_80 or later"
    try:
        version = importlib.import_module("triton").__version__
        if TorchVersion(version) < "3.6":
            return f"Triton {version} is older than 3.6"
        importlib.import_module("occrl.attention._triton").try_launching(device)
    except Exception as error:  # It may lack a C compiler, Python's headers, libcuda or a cache.
        return f"Triton cannot run ({type(error).__name__}: {error})"
    return ""


@cache
def _warn_once(cause: str) -> None:
    message = f"occrl.attention uses plain torch on this GPU, as with fused=False: {cause}"
    warnings.warn(message, RuntimeWarning, stacklevel=2)


def _has_triton(device: torch.device) -> bool:
    if cause := triton_unsupported_reason(device):
        _warn_once(cause)
    return not cause


# This is `torch.compiler.assume_constant_result`, which would take a second to import.
_has_triton._dynamo_marked_constant = True  # type: ignore[attr-defined]


def takes_triton(device: torch.device) -> bool:
    return device.type in TRITON_DEVICES


def backend_for(keys: Tensor) -> Any:
    return importlib.import_module("occrl.attention._triton") if takes_triton(keys.device) else _cpu


def is_fusable(slots: int, k: Tensor, v: Tensor) -> bool:
    """Whether a kernel takes this problem. Otherwise it is left to plain torch."""
    if min(slots, k.numel(), v.numel()) == 0:
        return False
    if takes_triton(k.device) and (
        k.dtype not in TRITON_DTYPES
        or slots > TRITON_MAX_SLOTS
        or max(k.shape[2], v.shape[2]) > TRITON_MAX_WIDTH
    ):
        return False
    return has_kernels(k.device)


def has_kernels(device: torch.device) -> bool:
    if _needs_torchs_own_ops():
        return False
    return _has_triton(device) if takes_triton(device) else device.type == "cpu"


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


def dense(tensor: Tensor | None, dtype: torch.dtype) -> Any:
    if tensor is None:
        return None
    if tensor._is_zerotensor():
        # Some derivatives, such as that of `sgn`, are zeros with no memory behind them.
        return torch.zeros(tensor.shape, dtype=dtype, device=tensor.device)
    return as_rows(tensor, dtype).contiguous()
