"""The costs of DETR's matcher, one pair at a time."""

import math
from collections.abc import Sequence

Numbers = Sequence[float]


def softmax_cost(logits: Numbers, label: int) -> float:
    """Minus the probability of the label."""
    largest = max(logits)
    return -math.exp(logits[label] - largest) / sum(math.exp(x - largest) for x in logits)


def focal_cost(logit: float, alpha: float, gamma: float) -> float:
    """The focal loss if the class is present, less that if it is absent."""
    p = (1 + math.tanh(logit / 2)) / 2
    present = -alpha * (1 - p) ** gamma * math.log(p + 1e-8)
    absent = -(1 - alpha) * p**gamma * math.log(1 - p + 1e-8)
    return present - absent


def generalised_iou(a: Numbers, b: Numbers) -> float:
    """Of two boxes given by centre and size. A negative size counts as 0, and so does 0 / 0."""
    overlap = hull = area_a = area_b = 1.0
    for axis in (0, 1):
        size_a, size_b = max(a[axis + 2], 0), max(b[axis + 2], 0)
        starts = a[axis] - size_a / 2, b[axis] - size_b / 2
        ends = a[axis] + size_a / 2, b[axis] + size_b / 2
        overlap *= max(min(ends) - max(starts), 0)
        hull *= max(ends) - min(starts)
        area_a, area_b = area_a * size_a, area_b * size_b
    union = area_a + area_b - overlap
    return (overlap / union if union else 0) - ((hull - union) / hull if hull else 0)


def detr_costs(
    logits: Sequence[Numbers],
    boxes: Sequence[Numbers],
    labels: Sequence[int],
    target_boxes: Sequence[Numbers],
    class_cost: float = 1,
    bbox_cost: float = 5,
    giou_cost: float = 2,
    focal: bool = False,
    alpha: float = 0.25,
    gamma: float = 2,
) -> list[list[float]]:
    """One image's costs, [queries, targets]."""
    return [
        [
            class_cost
            * (focal_cost(row[label], alpha, gamma) if focal else softmax_cost(row, label))
            + bbox_cost * sum(abs(x - y) for x, y in zip(box, target, strict=True))
            - giou_cost * generalised_iou(box, target)
            for label, target in zip(labels, target_boxes, strict=True)
        ]
        for row, box in zip(logits, boxes, strict=True)
    ]
