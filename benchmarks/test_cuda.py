"""The CUDA matchers beside their peers. A time runs from the Python call to an idle GPU."""

import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import pytest
import scipy.optimize
import torch
from detections import random_batch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from occrl import double_matching, hungarian, relaxed_double_matching
from occrl.detection import DetrMatcher

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
each_kind = pytest.mark.parametrize("kind", ["uniform", "Euclidean"])
Compare = Callable[..., object]
PEER = "torch-linear-assignment"
DOUBLE_SOLVERS: dict[str, Callable[..., Any]] = {
    "exact": double_matching,
    "lp": partial(double_matching, method="lp"),
    "relaxed": relaxed_double_matching,
}


@pytest.fixture(scope="module", autouse=True)
def _warm_gpu() -> None:
    """An idle GPU has lowered its clocks, which would slow the first row."""
    square, end = torch.rand(2048, 2048).cuda(), time.perf_counter() + 2
    while time.perf_counter() < end:
        square.mm(square).sum().item()


def make_costs(kind: str, batch: int, rows: int, cols: int) -> Tensor:
    """Uniform in [0, 1), or squared distances between uniform points of the unit square."""
    rand = partial(torch.rand, generator=torch.Generator().manual_seed(0))
    if kind == "uniform":
        return rand(batch, rows, cols).cuda()
    return (rand(batch, rows, 1, 2) - rand(batch, 1, cols, 2)).square().sum(-1).cuda()


def finished(call: Callable[[], object], problems: int) -> tuple[Callable[[], object], int]:
    """A contender that waits for the GPU. It runs once here, to load or compile its kernels."""

    def run() -> None:
        call()
        torch.cuda.synchronize()

    run()
    return run, problems


def check_optimal(cost: Tensor, cols: Tensor) -> None:
    """A time counts only for right answers."""
    cost, cols = cost.cpu().double(), cols.cpu()
    best = cost.numpy()[scipy.optimize.linear_sum_assignment(cost)].sum()
    assert cost[cols >= 0, cols[cols >= 0]].sum().item() == pytest.approx(best, rel=1e-5)


def title(work: str) -> str:
    return f"{work} on {torch.cuda.get_device_name()}, float32"


@pytest.mark.parametrize(
    ("shape", "target"),
    [
        ((4096, 4, 5), None),
        ((1024, 32, 32), None),
        ((256, 100, 100), None),
        ((208, 300, 100), 5),
        ((96, 900, 50), 5),
        ((208, 300, 300), 2),
        ((16, 8400, 30), None),
    ],
    ids=str,
)
@each_kind
def test_batch(
    compare: Compare, shape: tuple[int, int, int], target: float | None, kind: str
) -> None:
    """Both matchers report bad costs, and so wait for the GPU."""
    costs, count = make_costs(kind, *shape), shape[0]
    check_optimal(costs[-1], hungarian(costs)[-1])
    peers = {"occrl via the CPU": finished(lambda: hungarian(costs.cpu()).cuda(), count)}
    has_peer = find_spec("torch_linear_assignment") is not None
    if has_peer and max(shape[1:]) <= 1024:
        from torch_linear_assignment import batch_linear_assignment

        peers[PEER] = finished(lambda: batch_linear_assignment(costs), count)
    compare(
        title("hungarian") + ("" if has_peer else f"; {PEER} is not installed"),
        f"{' × '.join(map(str, shape))}, {kind}",
        finished(lambda: hungarian(costs), count),
        peers,
        against=(PEER,) if PEER in peers else (),
        target=target if PEER in peers else None,
        rounds=3,
    )


@each_kind
@pytest.mark.parametrize("on_invalid", ["raise", "avoid"])
def test_one_large_matrix(compare: Compare, on_invalid: str, kind: str) -> None:
    """With "raise" it goes to the CPU by rule; "avoid" shows what that rule is worth."""
    cost = make_costs(kind, 1, 1024, 1024)[0]
    ours = partial(hungarian, cost, on_invalid=on_invalid)
    check_optimal(cost, ours())
    compare(
        title("One large matrix"),
        f"1024 × 1024, {kind}, {on_invalid}",
        finished(ours, 1),
        {"occrl via the CPU": finished(lambda: hungarian(cost.cpu()).cuda(), 1)},
        rounds=3,
    )


@pytest.mark.parametrize("queries", [300, 900])
@each_kind
def test_detr(compare: Compare, queries: int, kind: str) -> None:
    """Six decoder layers of sixteen images. scipy's loop follows one copy of the whole batch."""
    costs = make_costs(kind, 96, queries, 50)
    targets = torch.randint(1, 51, (96,), generator=torch.Generator().manual_seed(0))
    sizes = targets.tolist()
    ours = partial(hungarian, costs, num_cols=targets.cuda(), on_invalid="avoid")
    check_optimal(costs[-1, :, : sizes[-1]], ours()[-1])

    def loop() -> object:
        images = zip(costs.cpu().numpy(), sizes, strict=True)
        return [scipy.optimize.linear_sum_assignment(cost[:, :size]) for cost, size in images]

    compare(
        title("Ragged DETR batches"),
        f"96 × {queries} × (1 to 50), {kind}",
        finished(ours, 96),
        {"copy and scipy": finished(loop, 96)},
        target=20,
    )


def test_detr_matcher(compare: Compare) -> None:
    """From an untrained detector's outputs. transformers' matcher takes one layer at a time."""
    loss = pytest.importorskip(
        "transformers.loss.loss_for_object_detection", reason="its peer, transformers, is missing"
    )
    layers, images, queries = 6, 16, 300
    outputs, targets = random_batch(layers * images, queries, 50, "cuda")
    logits, boxes = (
        outputs[key].unflatten(0, (layers, images)) for key in ("logits", "pred_boxes")
    )
    targets = targets[:images]
    labels, target_boxes = (
        pad_sequence([target[key] for target in targets], batch_first=True)
        for key in ("class_labels", "boxes")
    )
    counts = torch.tensor([len(target["boxes"]) for target in targets]).cuda()
    ours = partial(DetrMatcher().padded, logits, boxes, labels, target_boxes, counts)
    matcher = loss.HungarianMatcher(1, 5, 2)
    each_layer = [{"logits": x, "pred_boxes": y} for x, y in zip(logits, boxes, strict=True)]

    def theirs() -> list[tuple[Tensor, Tensor]]:
        return [pair for layer in each_layer for pair in matcher(layer, targets)]

    rows = zip(ours().flatten(0, 1).cpu(), theirs(), strict=True)
    same = torch.cat([row[own_queries] == own_targets for row, (own_queries, own_targets) in rows])
    assert same.float().mean() > 0.99, "only the rounding of near ties may differ"
    compare(
        title("DetrMatcher.padded"),
        f"{layers} layers of {images} × {queries} queries, 1 to 50 targets",
        finished(ours, 1),
        {"transformers": finished(theirs, 1)},
        target=20,
    )


@pytest.mark.parametrize("solver", DOUBLE_SOLVERS)
@pytest.mark.parametrize("shape", [(4096, 4, 5), (1024, 7, 8), (256, 9, 10)], ids=str)
def test_double_matching(compare: Compare, shape: tuple[int, int, int], solver: str) -> None:
    count, mechanisms, slots = shape
    costs = make_costs("uniform", count, mechanisms, slots**2).unflatten(-1, (slots, slots))
    solve = partial(DOUBLE_SOLVERS[solver], on_invalid="avoid")
    torch.testing.assert_close(solve(costs)[-1].cpu(), solve(costs.cpu())[-1])
    goal = f" (goal: 0.2 ms in all, {200 / count:.3f} each)" if count == 4096 else ""
    compare(
        title("Double matching"),
        f"{count} × (m, S = {mechanisms}, {slots}), {solver}{goal if solver == 'exact' else ''}",
        finished(lambda: solve(costs), count),
        {"occrl via the CPU": finished(lambda: [x.cuda() for x in solve(costs.cpu())], count)},
        rounds=3,
    )
