"""`lapjv` against lap itself, and where lap's answer is arbitrary, against the manual."""

import lap
import numpy as np
import pytest
import scipy.sparse
import torch

from occrl import lapjv

INF, NAN = np.inf, np.nan
KINDS = {
    "float64": lambda rng, cost: cost,
    "float32": lambda rng, cost: cost.astype("float32"),
    "negative": lambda rng, cost: 1e3 * (cost - 0.5),
    "strided": lambda rng, cost: np.asfortranarray(cost)[::-1],
    "swapped bytes": lambda rng, cost: cost.astype(">f8"),
    "integers": lambda rng, cost: rng.integers(-(10**5), 10**5, cost.shape),
    "overlaps": lambda rng, cost: np.where(rng.random(cost.shape) < 0.1, cost, 2).astype("float32"),
    "masked": lambda rng, cost: np.ma.masked_less(cost, 0.3),
}
# lap writes out of bounds on a 0 × 0 matrix.
SHAPES = [(0, 3), (2, 0), (1, 1), (1, 5), (3, 3), (7, 4), (9, 9), (20, 31), (140, 137)]


def listed(result):
    return [np.asarray(part).tolist() for part in result]


def assert_same(ours, theirs):
    assert list(map(type, ours)) == list(map(type, theirs))
    for mine, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(mine, expected, strict=True)


@pytest.mark.parametrize("kind", KINDS)
def test_results_equal_laps_to_the_last_bit(isa, kind):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        cost = KINDS[kind](rng, rng.random(shape))
        for limit in (-1, 0.1, 0.8) if kind == "overlaps" else (INF, NAN, -1, 0.1, 0.8):
            assert_same(lapjv(cost, True, limit), lap.lapjv(cost, True, limit))
    assert_same(lapjv(cost, True, 0.8, False), lap.lapjv(cost, True, 0.8, False))


def test_forbidden_cells_give_laps_total_and_a_full_matching(isa):
    rng, totals = np.random.default_rng(0), []
    for _ in range(200):
        cost = rng.random(rng.integers(1, 9, 2))
        cost[rng.random(cost.shape) < 0.6] = INF
        assert_same(lapjv(cost, True, 0.8), lap.lapjv(cost, True, 0.8))
        total, x, y = lapjv(cost, True)
        assert total == lap.lapjv(cost, True)[0]
        assert (x >= 0).sum() == (y >= 0).sum() == min(cost.shape)
        assert y[x[x >= 0]].tolist() == np.flatnonzero(x >= 0).tolist()
        totals.append(total)
    assert min(totals) < max(totals) == INF


@pytest.mark.parametrize(
    ("cost", "limit", "total", "x"),
    [
        (np.empty((0, 0)), INF, 0, []),
        ([[1e9, 2e9], [2e9, 5e9]], INF, 4e9, [1, 0]),
        ([[NAN, 1], [1, 2]], INF, 2, [1, 0]),
        ([[NAN, NAN], [2, 1]], INF, NAN, [0, 1]),
        ([[NAN, NAN], [2, 1]], 5, 1, [-1, 1]),
        ([[1, -INF, 0], [2, 0, 3]], INF, -INF, [1, 0]),
        ([[1, -INF], [5, 2]], 3, -INF, [1, -1]),
        ([[1, 2], [2, 1]], -INF, 0, [-1, -1]),
    ],
)
def test_costs_on_which_lap_is_arbitrary(isa, cost, limit, total, x):
    np.testing.assert_equal(listed(lapjv(cost, True, limit))[:2], [total, x])


@pytest.mark.parametrize("side", [1, 3, 40])
def test_a_cell_at_the_limit_is_matched_and_one_just_over_it_is_not(isa, side):
    cols = np.random.default_rng(0).permutation(side)
    cost = np.ones((side, side), "float32")
    cost[np.arange(side), cols] = 0.8
    assert lapjv(cost, cost_limit=float(np.float32(0.8)))[1].tolist() == cols.tolist()
    assert lapjv(cost, cost_limit=0.8)[1].tolist() == [-1] * side


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        lambda cost: cost.astype(object),
        lambda cost: torch.tensor(cost, requires_grad=True),
        lambda cost: torch.tensor(cost).bfloat16(),
    ],
)
def test_any_array_like_gives_arrays(convert):
    cost = np.array([[4.0, 1], [2, 9], [0, 7]])
    assert_same(lapjv(convert(cost), extend_cost=True), lap.lapjv(cost, extend_cost=True))


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((), {}),
        ((3,), {}),
        ((2, 2, 2), {}),
        ((2, 3), {}),
        ((0, 3), {}),
        ((2, 3), {"cost_limit": 1}),
        ((2, 2), {"cost_limit": None}),
        ((2, 2), {"cost_limit": "1"}),
        ((2, 2), {"extend_cost": None}),
        ((2, 2), {"return_cost": "no"}),
    ],
)
def test_errors_start_as_laps_do(shape, options):
    with pytest.raises((TypeError, ValueError)) as theirs:
        lap.lapjv(np.ones(shape), **options)
    with pytest.raises(theirs.type) as ours:
        lapjv(np.ones(shape), **options)
    assert str(ours.value).startswith(str(theirs.value))


@pytest.mark.parametrize("cost", [None, scipy.sparse.eye(2)])
def test_what_is_no_dense_matrix_is_named(cost):
    with pytest.raises(TypeError, match=f"expected a dense matrix, got {type(cost).__name__}"):
        lapjv(cost)
