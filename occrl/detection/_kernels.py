"""Runs the native matcher on the device where the predictions are."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..matching.launching import core, cuda, tensor_threads, view

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .._core import Failure, OnInvalid, Source

_FLOATS = (torch.float32, torch.bfloat16, torch.float16, torch.float64)


class Costs(NamedTuple):
    """The settings of `DetrMatcher` that decide the cost of a pair."""

    class_cost: float
    bbox_cost: float
    giou_cost: float
    focal: bool = False
    alpha: float = 0.25
    gamma: float = 2

    def checked(self) -> Costs:
        weights = self.class_cost, self.bbox_cost, self.giou_cost
        if not all(map(math.isfinite, (*weights, self.alpha, self.gamma))) or self.gamma < 0:
            raise ValueError(f"the settings must be finite, and gamma at least 0; got {self}")
        if not any(weights):
            raise ValueError("class_cost, bbox_cost and giou_cost cannot all be 0")
        return self


class Targets(NamedTuple):
    """The targets of all images, end to end, with either `starts` or `counts`.

    Image i has those from `starts[i]` to `starts[i + 1]`, or the first `counts[i]` of the
    `max_count` that follow `i * max_count`.
    """

    labels: Tensor
    boxes: Tensor
    max_count: int
    starts: NDArray[np.int64] | None = None
    counts: Tensor | None = None


class Call(NamedTuple):
    """`Detections` of csrc/detection/problem.h."""

    logits: Source
    boxes: Source
    images: int
    groups: int
    labels: int
    target_boxes: Source
    max_count: int
    starts: NDArray[np.int64] | int | None
    counts: int | None
    costs: Costs
    on_invalid: OnInvalid


def match(
    logits: Tensor,
    boxes: Tensor,
    targets: Targets,
    groups: int,
    costs: Costs,
    on_invalid: OnInvalid,
    wait: bool,
) -> tuple[Tensor | NDArray[np.int64], Failure | None]:
    """Each query's target, [..., B, Q]: an array if the CPU found them, and otherwise a tensor.

    With `wait`, a GPU is asked for its first failure too. Its index counts groups, not images.
    """
    shape = logits.shape[:-1]
    if 0 in shape:
        return np.empty(shape, np.int64), None
    short, long = sorted((shape[-1] // groups, targets.max_count))
    queue = cuda.queue_for(logits, avoid=not wait)
    if short > core.CudaKernels.MAX_SHORT_SIDE or long > core.CudaKernels.MAX_LONG_SIDE:
        queue = None
    device = queue.device if queue else None

    # These names keep the tensors alive for as long as their addresses are in use.
    logits, boxes = _floats(logits, device), _floats(boxes, device)
    if boxes.dtype == torch.float64:
        logits = logits.double()
    if groups > 1:
        logits, boxes = logits.unflatten(-2, (groups, -1)), boxes.unflatten(-2, (groups, -1))
    labels = _placed(targets.labels, device).long().contiguous()
    target_boxes = _floats(targets.boxes, device).contiguous()
    starts: Any = targets.starts
    counts = targets.counts
    if queue and starts is not None:
        starts = queue.upload_words(starts)
    elif queue and counts is not None and counts.is_cpu:
        counts = queue.upload(counts.long().numpy())
    elif counts is not None:
        counts = _placed(counts, device).long().contiguous()
    call = Call(
        view(logits),
        view(boxes),
        shape[-2],
        groups,
        labels.data_ptr(),
        view(target_boxes),
        targets.max_count,
        starts,
        None if counts is None else counts.data_ptr(),
        costs,
        on_invalid,
    )

    if not queue:
        array = np.empty(shape, np.int64)
        return array, core.match_detections(call, tensor_threads(None), array)
    result = queue.empty(shape, torch.int64)
    return result, queue.run(core.queue_detections, call, result.data_ptr(), avoid=not wait)


def _placed(tensor: Tensor, gpu: torch.device | None) -> Tensor:
    if gpu is None:
        return tensor if tensor.is_cpu else tensor.cpu()
    return tensor if tensor.device == gpu else tensor.to(gpu, non_blocking=gpu.type != "cpu")


def _floats(tensor: Tensor, gpu: torch.device | None) -> Tensor:
    tensor = _placed(tensor, gpu)
    if tensor.dtype not in _FLOATS:
        return tensor.float()
    return tensor.resolve_neg() if tensor.is_neg() else tensor
