"""The recipes of docs/switching.md. Each times a user's whole step, with the costs' building."""

from collections.abc import Callable
from functools import partial
from typing import Any

import lap
import numpy as np
import pytest
import scipy.optimize
import torch
import transformers
from detections import CLASSES, random_batch
from families import crowd, iou_cost
from scipy.spatial.distance import cdist
from transformers.loss.loss_deformable_detr import DeformableDetrForObjectDetectionLoss
from transformers.loss.loss_for_object_detection import ForObjectDetectionLoss
from transformers.models.mask2former.modeling_mask2former import Mask2FormerHungarianMatcher

import occrl
from occrl.detection import patch_transformers
from occrl.matching import match_boxes

Step = Callable[[], Any]
Recipe = Callable[[str, Step, Step], None]


@pytest.fixture
def recipe(compare: Callable[..., object]) -> Recipe:
    torch.set_num_threads(1)

    def run(case: str, before: Step, after: Step) -> None:
        np.testing.assert_allclose(after(), before(), rtol=1e-6)
        compare("A whole step", case, (after, 1), {"before": (before, 1)})

    return run


def patched(step: Step) -> Step:
    """`step` under the patch, without the time that patching takes."""
    with patch_transformers() as patch:
        changes = list(patch._replaced)

    def run() -> Any:
        for owner, name, _, after in changes:
            setattr(owner, name, after)
        result = step()
        for owner, name, before, _ in changes:
            setattr(owner, name, before)
        return result

    return run


@pytest.mark.parametrize(
    ("model", "images", "queries"),
    [("DETR", 8, 100), ("Deformable DETR", 8, 300), ("Deformable DETR", 16, 900)],
)
def test_detection_loss(recipe: Recipe, model: str, images: int, queries: int) -> None:
    _, targets = random_batch(images, queries, 14)
    plain = model == "DETR"
    logits = torch.randn(6, images, queries, CLASSES + plain)
    boxes = torch.randn(6, images, queries, 4).sigmoid()
    kind = transformers.DetrConfig if plain else transformers.DeformableDetrConfig
    config = kind(num_labels=CLASSES, auxiliary_loss=True)
    loss = ForObjectDetectionLoss if plain else DeformableDetrForObjectDetectionLoss

    def step() -> float:
        return float(loss(logits[-1], targets, "cpu", boxes[-1], config, logits, boxes)[0])

    recipe(f"The patch: {model}'s loss, 6 layers of {images} × {queries}", step, patched(step))


def test_mask_matcher(recipe: Recipe) -> None:
    labels = [target["class_labels"] for target in random_batch(2, 100, 14)[1]]
    masks = [torch.rand(len(own), 128, 128).round() for own in labels]
    arguments = torch.randn(2, 100, 128, 128), torch.randn(2, 100, CLASSES), masks, labels

    def step() -> Any:
        torch.manual_seed(0)
        return torch.cat([queries for queries, _ in Mask2FormerHungarianMatcher()(*arguments)])

    recipe("The patch: Mask2Former's matcher, 2 × 100", step, patched(step))


@pytest.mark.parametrize("count", [10, 100, 1000])
@pytest.mark.parametrize("function", ["lapjv", "match_boxes"])
def test_association(recipe: Recipe, function: str, count: int) -> None:
    a, b = crowd(np.random.default_rng(0), count, count, 0.2)

    def step(lapjv: Callable[..., Any]) -> Any:
        return lapjv(iou_cost(a, b), extend_cost=True, cost_limit=0.8)[1:]

    after = {
        "lapjv": lambda: step(occrl.lapjv),
        "match_boxes": lambda: match_boxes(a, b, min_iou=0.2, return_inverse=True),
    }[function]
    recipe(f"`{function}`: IoU and matching of {count:,} boxes", partial(step, lap.lapjv), after)


@pytest.mark.parametrize("count", [10, 100, 1000])
def test_scipy(recipe: Recipe, count: int) -> None:
    a, b = np.random.default_rng(0).random((2, count, 3))
    recipe(
        f"`linear_sum_assignment`: distances and matching of {count:,} points",
        lambda: scipy.optimize.linear_sum_assignment(cdist(a, b)),
        lambda: occrl.linear_sum_assignment(cdist(a, b)),
    )


@pytest.mark.parametrize("peer", ["a scipy loop", "torch-linear-assignment"])
@pytest.mark.parametrize(("batch", "count"), [(64, 10), (64, 100)])
def test_set_loss(recipe: Recipe, peer: str, batch: int, count: int) -> None:
    torch.manual_seed(0)
    predicted, wanted = torch.rand(2, batch, count, 16)

    def step(solve: Callable[[torch.Tensor], torch.Tensor]) -> float:
        cost = torch.cdist(predicted, wanted)
        return float(cost.gather(2, solve(cost)[..., None]).mean())

    def loop(cost: torch.Tensor) -> torch.Tensor:
        cols = [scipy.optimize.linear_sum_assignment(own)[1] for own in cost.numpy()]
        return torch.from_numpy(np.stack(cols))

    if peer == "torch-linear-assignment":
        loop = pytest.importorskip("torch_linear_assignment").batch_linear_assignment
    case = f"`hungarian` for {peer}: a set loss on {batch} × {count} vectors"
    recipe(case, partial(step, loop), partial(step, occrl.hungarian))
