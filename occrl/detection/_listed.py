"""Matches a list of each image's targets, and gives pairs as DETR's matcher does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..matching.launching import core
from ._checks import check_integers, check_predictions, check_real
from ._kernels import Costs, Targets, match

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from .._core import OnInvalid

Pairs = list[tuple[Tensor, Tensor]]

_LOGITS = "logits", "pred_logits"
_LABELS = "class_labels", "labels"


def match_listed(
    outputs: Mapping[str, Any],
    targets: Sequence[Mapping[str, Any]],
    groups: int,
    costs: Costs,
    on_invalid: OnInvalid,
) -> Pairs:
    if torch.compiler.is_compiling():
        # The number of pairs depends on values. As a decorator, this would import the compiler.
        return torch.compiler.disable(match_listed)(outputs, targets, groups, costs, on_invalid)
    logits, boxes = _entry(outputs, _LOGITS), _entry(outputs, ("pred_boxes",))
    check_predictions(logits, boxes, groups, layers=False)
    if len(targets) != logits.shape[0]:
        raise ValueError(f"outputs has {logits.shape[0]} images, but targets has {len(targets)}")
    joined = _joined(targets)
    result, failure = match(logits, boxes, joined, groups, costs.checked(), on_invalid, wait=True)
    if failure:
        image = failure[1] // groups
        cause = _cause(failure[0], logits[image], boxes[image], targets[image])
        raise ValueError(f"image {image} cannot be matched: {cause}")
    runs, sizes = core.pair_runs(result.numpy(force=True) if isinstance(result, Tensor) else result)
    # Unlike views, these parts have versions of their own, and take half the time to make.
    parts = iter(torch.from_numpy(runs).unsafe_split_with_sizes(sizes))
    return list(zip(parts, parts, strict=True))


def _entry(entries: Mapping[str, Any], keys: tuple[str, ...], image: int | None = None) -> Any:
    for key in keys:
        if key in entries:
            return entries[key]
    owner = "outputs" if image is None else f"targets[{image}]"
    raise KeyError(f"{owner} has no {' or '.join(map(repr, keys))}")


def _joined(targets: Sequence[Mapping[str, Any]]) -> Targets:
    labels, boxes, starts, max_count = [], [], [0], 0
    for image, target in enumerate(targets):
        own_labels, own_boxes = _entry(target, _LABELS, image), _entry(target, ("boxes",), image)
        if not (isinstance(own_labels, Tensor) and isinstance(own_boxes, Tensor)):
            raise TypeError(f"the labels and boxes of image {image} must be tensors")
        count = own_labels.numel()
        # An image without targets often has `torch.tensor([])`, which is float and has one axis.
        if count or own_boxes.numel():
            if own_labels.ndim != 1 or own_boxes.shape != (count, 4):
                raise ValueError(
                    f"expected labels [targets] and boxes [targets, 4], but image {image} has "
                    f"{list(own_labels.shape)} and {list(own_boxes.shape)}"
                )
            labels.append(own_labels)
            boxes.append(own_boxes)
            max_count = count if count > max_count else max_count
        starts.append(starts[-1] + count)
    all_labels = torch.cat(labels) if labels else torch.empty(0, dtype=torch.int64, device="cpu")
    all_boxes = torch.cat(boxes) if boxes else torch.empty((0, 4), device="cpu")
    check_integers("labels", all_labels)
    check_real("boxes", all_boxes)
    return Targets(all_labels, all_boxes, max_count, np.array(starts, np.int64))


def _cause(status: core.Status, logits: Tensor, boxes: Tensor, target: Mapping[str, Any]) -> str:
    if status == core.Status.bad_index:
        classes = logits.shape[-1]
        label = next(n for n in _entry(target, _LABELS).tolist() if not 0 <= n < classes)
        return f"it has the label {label}, but the logits have {classes} classes"
    suspects = {"target boxes": target["boxes"], "predicted boxes": boxes, "logits": logits}
    culprit = next((name for name, v in suspects.items() if not v.isfinite().all()), "costs")
    return (
        f"its {culprit} hold a NaN or an infinity, so its cost matrix contains invalid numeric "
        "entries; on_invalid='avoid' leaves those pairs out"
    )
