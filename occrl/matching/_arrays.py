"""Turns what a caller passes into arrays that the kernels read, without importing torch."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from occrl.matching._backend import core

if TYPE_CHECKING:
    import torch
    from numpy.typing import NDArray


def is_tensor(value: object) -> TypeGuard[torch.Tensor]:
    """Whoever holds a tensor has imported torch already."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def real_array(value: Any) -> NDArray[Any]:
    """`value` itself if the kernels can read it, whatever its strides, or else a copy."""
    array = np.asarray(value)
    if core.is_readable(array):
        return array
    if array.dtype.kind in "fiu" and array.dtype.itemsize <= 8:
        return array.astype(array.dtype.newbyteorder("="))
    return array.astype(np.float64, casting="same_kind")
