"""A detector's whole matching step, beside the matchers of transformers."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from transformers.loss.loss_deformable_detr import DeformableDetrHungarianMatcher
from transformers.loss.loss_for_object_detection import HungarianMatcher

from occrl.detection import DetrMatcher

CLASSES = 91
PEERS = {"softmax": HungarianMatcher, "focal": DeformableDetrHungarianMatcher}


def random_batch(
    images: int, queries: int, most: int, device: str = "cpu"
) -> tuple[dict[str, torch.Tensor], list[dict[str, torch.Tensor]]]:
    """An untrained detector's outputs, and 1 to `most` targets in each image."""
    torch.manual_seed(0)
    outputs = {
        "logits": torch.randn(images, queries, CLASSES).to(device),
        "pred_boxes": torch.randn(images, queries, 4).sigmoid().to(device),
    }
    targets = [
        {
            "class_labels": torch.randint(CLASSES, (count,)).to(device),
            "boxes": (0.05 + torch.rand(count, 4) * torch.tensor([0.9, 0.9, 0.4, 0.4])).to(device),
        }
        for count in torch.randint(1, most + 1, (images,)).tolist()
    ]
    return outputs, targets


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("most", [3, 14, 50])
@pytest.mark.parametrize(("images", "queries"), [(8, 100), (8, 300), (16, 900)])
@pytest.mark.parametrize("cost", PEERS)
def test_detr_matcher(
    compare: Callable[..., Any], cost: str, images: int, queries: int, most: int, threads: int
) -> None:
    torch.set_num_threads(threads)
    outputs, targets = random_batch(images, queries, most)
    ours, theirs = DetrMatcher(focal=cost == "focal"), PEERS[cost](1, 5, 2)
    for own, other in zip(ours(outputs, targets), theirs(outputs, targets), strict=True):
        assert torch.equal(torch.stack(own), torch.stack(other))
    compare(
        "DETR's matcher",
        f"{images} × {queries} queries, 1 to {most} targets",
        (lambda: ours(outputs, targets), 1),
        {"transformers": (lambda: theirs(outputs, targets), 1)},
        target=10,
        column=f"{cost}, {threads} thread{'s' * (threads > 1)}",
    )
