"""Matches padded targets, and registers that as `torch.ops.occrl.detr_match`."""

from typing import Any

import torch
from torch import Tensor

from ..matching.launching import PACKAGE, core, needs_dispatch
from ._checks import check_integers, check_predictions, check_real
from ._kernels import Costs, Targets, match


def match_padded(
    logits: Tensor,
    boxes: Tensor,
    labels: Tensor,
    target_boxes: Tensor,
    counts: Any,
    groups: int,
    costs: Costs,
) -> Tensor:
    if not isinstance(counts, Tensor):
        counts = torch.tensor(counts, device="cpu")
    tensors = logits, boxes, labels, target_boxes, counts
    if not needs_dispatch(*tensors):
        return _match(logits, boxes, labels, target_boxes, counts, groups, *costs)
    _check(*tensors, groups)
    return _op(
        logits.detach(), boxes.detach(), labels, target_boxes.detach(), counts, groups, *costs
    )


def _check(
    logits: Tensor, boxes: Tensor, labels: Tensor, target_boxes: Tensor, counts: Tensor, groups: int
) -> None:
    check_predictions(logits, boxes, groups, layers=True)
    check_integers("labels", labels)
    check_real("target_boxes", target_boxes)
    check_integers("counts", counts)
    images = logits.shape[-3]
    if (
        labels.ndim != 2
        or labels.shape[0] != images
        or target_boxes.shape != (*labels.shape, 4)
        or counts.shape != (images,)
    ):
        raise ValueError(
            f"expected labels [{images}, targets], target_boxes [{images}, targets, 4] and counts "
            f"[{images}], got {list(labels.shape)}, {list(target_boxes.shape)} and "
            f"{list(counts.shape)}"
        )


def _match(
    logits: Tensor,
    boxes: Tensor,
    labels: Tensor,
    target_boxes: Tensor,
    counts: Tensor,
    groups: int,
    class_cost: float,
    bbox_cost: float,
    giou_cost: float,
    focal: bool,
    alpha: float,
    gamma: float,
) -> Tensor:
    _check(logits, boxes, labels, target_boxes, counts, groups)
    costs = Costs(class_cost, bbox_cost, giou_cost, focal, alpha, gamma).checked()
    targets = Targets(labels, target_boxes, labels.shape[1], counts=counts)
    result, _ = match(logits, boxes, targets, groups, costs, core.OnInvalid.avoid, wait=False)
    return result if isinstance(result, Tensor) else torch.as_tensor(result, device=logits.device)


_op = torch.library.custom_op(f"{PACKAGE}::detr_match", _match, mutates_args=())


@_op.register_fake
def _(logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.int64)
