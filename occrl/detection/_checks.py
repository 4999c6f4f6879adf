"""Checks the shapes and dtypes of predictions and targets, without reading their values."""

from typing import Any

import torch
from torch import Tensor


def check_predictions(logits: Tensor, boxes: Tensor, groups: int, layers: bool) -> None:
    """With `layers`, they may have any leading dimensions."""
    check_real("logits", logits)
    check_real("pred_boxes", boxes)
    shape = logits.shape
    fits = len(shape) >= 3 if layers else len(shape) == 3
    if not fits or shape[-1] == 0 or boxes.shape != (*shape[:-1], 4):
        leading = "..., " if layers else ""
        raise ValueError(
            f"expected logits [{leading}images, queries, classes] and boxes [{leading}images, "
            f"queries, 4], got {list(shape)} and {list(boxes.shape)}"
        )
    if groups < 1 or shape[-2] % groups:
        raise ValueError(f"{shape[-2]} queries cannot be split into {groups} equal groups")


def check_real(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    if value.is_complex() or value.layout != torch.strided:
        raise TypeError(f"{name} must be real and dense, got {value.dtype}, {value.layout}")


def check_integers(name: str, value: Any) -> None:
    check_real(name, value)
    if (value.is_floating_point() or value.dtype == torch.bool) and value.numel():
        raise TypeError(f"{name} must hold integers, got {value.dtype}")
