"""Linear assignment beside scipy and the two fastest packages that we found, on one thread."""

from collections.abc import Callable
from functools import partial
from typing import Any

import lapcpp
import laprust
import numpy as np
import pytest
import scipy.optimize
import torch
from numpy.typing import NDArray

from occrl.matching import hungarian, linear_sum_assignment, matched_pairs

PEERS = {"lapcpp": lapcpp, "laprust": laprust}
Compare = Callable[..., object]

each_kind = pytest.mark.parametrize("kind", ["uniform", "Euclidean"])
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def make_costs(kind: str, shape: tuple[int, int, int], dtype: str) -> NDArray[Any]:
    """Uniform in [0, 1), or squared distances between uniform points of two unit squares.

    The squares coincide for "Euclidean", and are half a side apart each way for "clouds apart".
    """
    rng = np.random.default_rng(0)
    batch, rows, cols = shape
    if kind == "uniform":
        return rng.random(shape).astype(dtype)
    difference = rng.random((batch, rows, 1, 2)) - rng.random((batch, 1, cols, 2))
    if kind == "clouds apart":
        difference += 0.5
    return (difference**2).sum(-1).astype(dtype)


def check_optimal(problems: Any, results: Any) -> None:
    """A time counts only for right answers."""
    for cost, cols in zip(problems[:8], results, strict=False):
        best = cost[scipy.optimize.linear_sum_assignment(cost)].sum(dtype=np.float64)
        rows = np.flatnonzero(cols >= 0)
        assert cost[rows, cols[rows]].sum(dtype=np.float64) == pytest.approx(best, rel=1e-6)


def one_by_one(solve: Callable[..., object], problems: Any) -> tuple[Callable[[], object], int]:
    matrices = list(problems)
    return lambda: [solve(matrix) for matrix in matrices], len(matrices)


@pytest.mark.parametrize(
    ("shape", "target"),
    [
        ((4096, 4, 5), 8),
        ((4096, 8, 8), 3),
        ((1024, 16, 16), 1.5),
        ((256, 32, 32), 1.5),
        ((64, 128, 128), 1.2),
        ((1, 1024, 1024), 1.2),
    ],
    ids=str,
)
@each_kind
@each_dtype
def test_batch(
    compare: Compare,
    shape: tuple[int, int, int],
    target: float,
    kind: str,
    dtype: str,
) -> None:
    compare_batch(
        compare, shape, kind, dtype, target if dtype == "float32" or target == 8 else None
    )


@pytest.mark.parametrize("shape", [(16, 128, 128), (1, 512, 512), (1, 400, 512)], ids=str)
def test_clouds_apart(compare: Compare, shape: tuple[int, int, int]) -> None:
    """Optimal transport between unlike distributions, the slow case of every solver here."""
    compare_batch(compare, shape, "clouds apart", "float32", None)


def compare_batch(
    compare: Compare,
    shape: tuple[int, int, int],
    kind: str,
    dtype: str,
    target: float | None,
) -> None:
    costs = make_costs(kind, shape, dtype)
    ours = partial(hungarian, costs, threads=1)
    check_optimal(costs, ours())
    settings = {"extend_cost": True, "return_cost": False, "n_threads": 1}
    peers = {
        name: (partial(peer.lapjv_batch, costs, **settings), len(costs))
        for name, peer in PEERS.items()
    }
    peers["scipy"] = one_by_one(scipy.optimize.linear_sum_assignment, costs)
    compare(
        f"hungarian, {dtype}",
        f"{' × '.join(map(str, shape))}, {kind}",
        (ours, len(costs)),
        peers,
        target=target,
    )


@pytest.mark.parametrize("queries", [300, 900])
@each_kind
@each_dtype
def test_detr(compare: Compare, queries: int, kind: str, dtype: str) -> None:
    """The peers have no ragged batches, and get each image's costs already contiguous."""
    costs = make_costs(kind, (16, queries, 50), dtype)
    targets = np.random.default_rng(0).integers(1, 51, len(costs))
    images = [np.ascontiguousarray(cost[:, :n]) for cost, n in zip(costs, targets, strict=True)]
    ours = partial(hungarian, costs, num_cols=targets, threads=1)
    check_optimal(images, ours())
    peers = {
        name: one_by_one(partial(peer.lapjv, extend_cost=True, return_cost=False), images)
        for name, peer in PEERS.items()
    }
    peers["scipy"] = one_by_one(scipy.optimize.linear_sum_assignment, images)
    compare(
        f"hungarian, {dtype}",
        f"16 × {queries} × (1 to 50), {kind}",
        (ours, len(costs)),
        peers,
        target=2,
    )


@pytest.mark.parametrize(
    "shape",
    [(2, 2), (3, 3), (4, 5), (8, 8), (16, 16), (64, 64), (256, 256), (1024, 1024), (900, 20)],
    ids=str,
)
@each_kind
def test_one_call(compare: Compare, shape: tuple[int, int], kind: str) -> None:
    """Many different matrices, so that the processor cannot learn one's branches."""
    costs = make_costs(kind, (min(512, 2**20 // (shape[0] * shape[1])), *shape), "float64")
    compare(
        "linear_sum_assignment",
        f"{shape[0]} × {shape[1]}, {kind}",
        one_by_one(linear_sum_assignment, costs),
        {"scipy": one_by_one(scipy.optimize.linear_sum_assignment, costs)},
        target=1,
    )


@pytest.mark.parametrize("shape", [(2, 2), (100, 7)], ids=str)
@pytest.mark.parametrize("form", ["nested list", "float32 tensor"])
def test_one_call_with_conversion(compare: Compare, shape: tuple[int, int], form: str) -> None:
    costs = make_costs("uniform", (256, *shape), "float32")
    converted = costs.tolist() if form == "nested list" else torch.from_numpy(costs)
    compare(
        "linear_sum_assignment",
        f"{shape[0]} × {shape[1]}, {form}",
        one_by_one(linear_sum_assignment, converted),
        {"scipy": one_by_one(scipy.optimize.linear_sum_assignment, converted)},
        target=1,
    )


@pytest.mark.parametrize("form", ["array", "tensor"])
def test_matched_pairs(compare: Compare, form: str) -> None:
    costs = make_costs("uniform", (256, 10, 5), "float32")
    given = costs if form == "array" else torch.from_numpy(costs)
    compare(
        "matched_pairs",
        f"10 × 5, {form}",
        one_by_one(matched_pairs, hungarian(given)),
        {"hungarian": one_by_one(hungarian, given)},
        target=1,
    )


@pytest.mark.parametrize("shape", [(65536, 8, 8), (4096, 32, 32), (256, 128, 128)], ids=str)
def test_two_threads(compare: Compare, shape: tuple[int, int, int]) -> None:
    costs = make_costs("uniform", shape, "float32")
    compare(
        "hungarian on two threads, float32",
        f"{' × '.join(map(str, shape))}, uniform",
        (partial(hungarian, costs, threads=2), len(costs)),
        {"one thread": (partial(hungarian, costs, threads=1), len(costs))},
        target=1.7,
    )
