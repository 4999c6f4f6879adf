"""A detector's whole matching step, beside the matchers of transformers."""

from collections.abc import Callable
from typing import Any

import pytest
import torch
from detections import random_batch
from transformers.loss.loss_deformable_detr import DeformableDetrHungarianMatcher
from transformers.loss.loss_for_object_detection import HungarianMatcher

from occrl.detection import DetrMatcher

PEERS = {"softmax": HungarianMatcher, "focal": DeformableDetrHungarianMatcher}


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("most", [1, 3, 14, 50])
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
        f"{images} × {queries} queries, " + (f"1 to {most} targets" if most > 1 else "1 target"),
        (lambda: ours(outputs, targets), 1),
        {"transformers": (lambda: theirs(outputs, targets), 1)},
        target=10,
        column=f"{cost}, {threads} thread{'s' * (threads > 1)}",
    )
