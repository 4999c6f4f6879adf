"""A tracker's problems on one thread: limits, sparse costs, and the k best matchings."""

import math
import os
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import fastlap
import lap
import lapcpp
import numpy as np
import pytest
import scipy.sparse
from families import crowd, euclidean, iou_cost, near_pairs, scattered, uniform
from mot import read_boxes
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from occrl.matching import hungarian, k_best, lapjv, match_boxes, match_points

Compare = Callable[..., object]
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_sequence = pytest.mark.parametrize(
    "sequence", ["TUD-Campus", "PETS09-S2L1", "ETH-Bahnhof", "Venice-2", "MOT17-04", "MOT20-01"]
)
LIMIT = 0.8


def saving(cost: Any, rows: Any, cols: Any, limit: float) -> float:
    kept = (cols >= 0) & (cols < cost.shape[1])
    return float((limit - cost[rows[kept], cols[kept]].astype(float)).sum())


def compare_limited(
    compare: Compare, case: str, frames: list[Any], dtype: str, target: float
) -> None:
    """One call for each pair of frames, as a tracker makes them."""
    costs = [iou_cost(a, b).astype(dtype) for a, b in frames]
    theirs = partial(lapcpp.lapjv, extend_cost=True, cost_limit=LIMIT, return_cost=False)
    for cost in costs[:20]:
        ours = saving(cost, np.arange(len(cost)), hungarian(cost, cost_limit=LIMIT), LIMIT)
        assert ours == pytest.approx(saving(cost, *theirs(cost), LIMIT), rel=1e-6)

    def each(solve: Callable[..., object]) -> tuple[Callable[[], object], int]:
        return lambda: [solve(c, cost_limit=LIMIT, return_inverse=True) for c in costs], len(costs)

    def each_of_theirs() -> object:
        solve = lapcpp.lapjv
        return [solve(c, extend_cost=True, cost_limit=LIMIT, return_cost=False) for c in costs]

    compare(
        f"With cost_limit, {dtype}",
        case,
        each(hungarian),
        {"lapcpp": (each_of_theirs, len(costs))},
        target=target,
    )


def mot_frames(sequence: str) -> tuple[str, list[Any]]:
    """The name of the case, and the sequence's pairs of frames."""
    if not os.environ.get("OCCRL_TEST_DATA"):
        pytest.skip("OCCRL_TEST_DATA is not set")
    boxes, _ = read_boxes(Path(os.environ["OCCRL_TEST_DATA"], "mot", f"{sequence}.txt.gz"))
    rng = np.random.default_rng(0)
    frames = [(a, rng.permutation(b)) for a, b in pairwise(boxes) if len(a) and len(b)]
    return f"{sequence}, {np.mean([len(a) for a, _ in frames]):.0f} boxes", frames


@each_sequence
@each_dtype
def test_mot(compare: Compare, sequence: str, dtype: str) -> None:
    case, frames = mot_frames(sequence)
    compare_limited(compare, case, frames, dtype, 1.5 if "MOT" in sequence else 1)


@pytest.mark.parametrize("new", [0, 0.2, 0.5])
@pytest.mark.parametrize("count", [100, 500, 2000])
@each_dtype
def test_crowd(compare: Compare, count: int, new: float, dtype: str) -> None:
    rng = np.random.default_rng(0)
    frames = [crowd(rng, count, count, new) for _ in range(max(1, 300_000 // count**2))]
    compare_limited(compare, f"{count:,} boxes, {new:.0%} new", frames, dtype, 1.5)


def compare_lapjv(compare: Compare, case: str, costs: list[Any], limit: float) -> None:
    for cost in costs[:20]:
        assert lapjv(cost, True, limit)[0] == pytest.approx(lap.lapjv(cost, True, limit)[0])

    def each(solve: Callable[..., object]) -> tuple[Callable[[], object], int]:
        return lambda: [solve(c, extend_cost=True, cost_limit=limit) for c in costs], len(costs)

    compare("lapjv", case, each(lapjv), {"lap": each(lap.lapjv)}, target=1)


@each_sequence
def test_lapjv_mot(compare: Compare, sequence: str) -> None:
    case, frames = mot_frames(sequence)
    compare_lapjv(compare, case, [iou_cost(a, b).astype("float32") for a, b in frames], LIMIT)


@pytest.mark.parametrize("limit", [math.inf, LIMIT])
@pytest.mark.parametrize("side", [1, 4, 16, 64, 256])
def test_lapjv_uniform(compare: Compare, side: int, limit: float) -> None:
    costs = list(np.random.default_rng(0).random((1024 // side, side, side)))
    compare_lapjv(compare, f"{side} × {side}, uniform, limit {limit}", costs, limit)


@pytest.mark.parametrize("count", [10, 100, 2000])
def test_boxes(compare: Compare, count: int) -> None:
    """The whole step, from the boxes."""
    a, b = crowd(np.random.default_rng(0), count, count, 0.2)
    compare(
        "match_boxes",
        f"{count:,} boxes, 20% new",
        (partial(match_boxes, a, b, min_iou=1 - LIMIT), 1),
        {"numpy and lapcpp": (lambda: lapcpp.lapjv(iou_cost(a, b), cost_limit=LIMIT), 1)},
    )


def square_form(cost: Any, limit: float) -> Any:
    """The limit for a solver that needs a square: every row and column gets a stand-in."""
    rows, cols = cost.shape
    mirror = scipy.sparse.csr_array(
        (np.full(cost.nnz, 1e-300), cost.indices, cost.indptr), cost.shape
    )
    alone = [scipy.sparse.eye_array(side) * limit / 2 for side in (rows, cols)]
    square = scipy.sparse.block_array([[cost, alone[0]], [alone[1], mirror.T]], format="csr")
    square.sort_indices()
    return scipy.sparse.csr_matrix(square, dtype=np.float64)


@pytest.mark.parametrize(("count", "dims"), [(2000, 2), (20_000, 2), (20_000, 3), (100_000, 2)])
@each_dtype
def test_sparse(compare: Compare, count: int, dims: int, dtype: str) -> None:
    """The peers get their matrices, with stand-ins for the limit, already built."""
    a, b, radius = scattered(np.random.default_rng(0), count, dims)
    cost, limit = near_pairs(a, b, radius).astype(dtype), radius**2
    square = square_form(cost, limit)
    wide = scipy.sparse.hstack([cost, scipy.sparse.eye_array(count) * limit], format="csr")
    theirs = []
    solvers: dict[str, Callable[[], object]] = {
        "lapmod": lambda: lap.lapmod(2 * count, square.data, square.indptr, square.indices),
        "fastlap": lambda: fastlap.solve_lap(square, "lapmod"),
        "scipy": lambda: theirs.append(min_weight_full_bipartite_matching(wide)),
    }
    ours = partial(hungarian, cost, cost_limit=limit, threads=1)
    compare(
        f"Sparse, {dtype}",
        f"{count:,} points in {dims}D",
        (ours, 1),
        {name: (solve, 1) for name, solve in solvers.items()},
        target=3,
    )
    best = saving(cost, *theirs[0], limit)
    assert saving(cost, np.arange(count), ours(), limit) == pytest.approx(best, rel=1e-9)


@pytest.mark.parametrize("form", ["hungarian", "match_points"])
def test_scaling(compare: Compare, form: str) -> None:
    """For each thousand points, so that linear growth is 1× and twentyfold growth is 0.5×."""

    def contender(count: int) -> tuple[Callable[[], object], int]:
        a, b, radius = scattered(np.random.default_rng(0), count, 2)
        if form == "match_points":
            return partial(match_points, a, b, max_distance=radius), count // 1000
        return partial(hungarian, near_pairs(a, b, radius), cost_limit=radius**2), count // 1000

    peers = {"100,000 points": contender(100_000)}
    compare("A million points, by the thousand", form, contender(1_000_000), peers, target=0.5)


@pytest.mark.parametrize("side", [20, 100])
@pytest.mark.parametrize("family", [uniform, euclidean])
def test_k_best(compare: Compare, side: int, family: Callable[..., Any]) -> None:
    cost = family(np.random.default_rng(0), side, side)
    theirs = partial(fastlap.solve_lap_kbest, cost, k=100)
    for total, (expected, *_) in zip(k_best(cost, 100)[1], theirs(), strict=True):
        assert math.isclose(total, expected)
    compare(
        "k_best, k = 100",
        f"{side} × {side}, {family.__name__}",
        (partial(k_best, cost, 100), 1),
        {"fastlap": (theirs, 1)},
        target=2,
    )
