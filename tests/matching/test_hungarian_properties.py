"""Seeded families of problems against exact rationals, scipy and lap."""

from fractions import Fraction

import numpy as np
import pytest
import scipy.optimize
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from occrl import hungarian, linear_sum_assignment
from occrl.reference import assignment as reference

pytestmark = pytest.mark.usefixtures("backend")
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])

FAMILIES = {
    "uniform": lambda rng, shape: rng.random(shape),
    "signed": lambda rng, shape: rng.normal(size=shape) * 100,
    "tied": lambda rng, shape: rng.integers(0, 3, shape),
    "binary": lambda rng, shape: rng.random(shape) < 0.9,
    "offset": lambda rng, shape: rng.integers(0, 50, shape) + 100_000,
    "heavy tails": lambda rng, shape: np.exp(4 * rng.normal(size=shape)),
    "geometric": lambda rng, shape: (
        (rng.random((*shape[:-1], 1, 2)) - rng.random((*shape[:-2], 1, shape[-1], 2))) ** 2
    ).sum(-1),
    "clouds apart": lambda rng, shape: (
        (rng.random((*shape[:-1], 1, 2)) + rng.random((*shape[:-2], 1, shape[-1], 2))) ** 2
    ).sum(-1),
    "tied products": lambda rng, shape: (
        rng.integers(0, 9, (*shape[:-1], 1)) * rng.integers(0, 9, (*shape[:-2], 1, shape[-1]))
    ),
    "rank one": lambda rng, shape: (
        rng.random((*shape[:-1], 1)) * rng.random((*shape[:-2], 1, shape[-1]))
    ),
    "additive": lambda rng, shape: (
        rng.integers(0, 9, (*shape[:-1], 1)) + rng.integers(0, 9, (*shape[:-2], 1, shape[-1]))
    ),
}
# Each side of every change of method and of vector count.
SIDES = [1, 2, 3, 4, 5, 7, 8, 9, 12, 13, 16, 17, 24, 25, 32, 33, 48, 49, 64, 65, 96, 97, 150]


def total(cost, cols):
    rows = np.flatnonzero(cols >= 0)
    assert len(set(cols[rows])) == len(rows), "a column is used twice"
    return cost[rows, cols[rows]].sum(dtype=np.float64)


def rounding(cost):
    return 4 * min(cost.shape) * np.finfo(cost.dtype).eps * float(np.abs(cost).max())


def solve_both_ways(costs, **options):
    """A batch, which tiny problems take through the lanes, and a list, which they do not."""
    yield from zip(costs, hungarian(costs, **options), strict=True)
    yield from zip(costs, hungarian(list(costs), **options), strict=True)


def assert_exactly_optimal(cost, cols, limit=None, tolerance=0.0):
    values = cost.tolist()
    total(np.zeros(cost.shape), cols)
    left_out, paid = reference.objective(values, cols.tolist(), limit)
    best = reference.objective(values, reference.hungarian(values, limit), limit)
    assert left_out == best[0], cost
    assert paid - best[1] <= Fraction(tolerance), cost


def small_shapes(rng, count):
    return [(32, *rng.integers(1, 6, 2)) for _ in range(count)]


@each_dtype
@pytest.mark.parametrize("family", FAMILIES)
def test_totals_agree_with_scipy(family, dtype):
    rng = np.random.default_rng(0)
    for rows in SIDES:
        for cols in (rows, rng.choice(SIDES)):
            maximize = bool(rng.integers(2))
            shape = (35 if max(rows, cols) <= 13 else 2, rows, cols)
            costs = FAMILIES[family](rng, shape).astype(dtype)
            for cost, result in solve_both_ways(costs, maximize=maximize):
                best = cost[scipy.optimize.linear_sum_assignment(cost, maximize)]
                assert (result >= 0).sum() == min(rows, cols)
                assert abs(total(cost, result) - best.sum(dtype=np.float64)) <= rounding(cost)


@each_dtype
@pytest.mark.parametrize("family", ["uniform", "geometric", "clouds apart"])
@pytest.mark.not_on("emulated", "cuda")
def test_the_drop_in_gives_scipys_indices(family, dtype):
    rng = np.random.default_rng(1)
    for shape in [*rng.choice(SIDES, (40, 2)), (600, 600), (900, 30), (3, 2500)]:
        cost = FAMILIES[family](rng, tuple(shape)).astype(dtype)
        for maximize in (False, True):
            expected = scipy.optimize.linear_sum_assignment(cost, maximize)
            np.testing.assert_array_equal(linear_sum_assignment(cost, maximize), expected)


@each_dtype
@pytest.mark.parametrize("side", [260, 512, 700])
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.not_on("emulated")
def test_large_square_problems(family, side, dtype):
    cost = FAMILIES[family](np.random.default_rng(side), (side, side)).astype(dtype)
    best = cost[scipy.optimize.linear_sum_assignment(cost)].sum(dtype=np.float64)
    assert total(cost, hungarian(cost)) - best <= rounding(cost) / 16


@each_dtype
def test_forbidden_cells_and_infeasibility_agree_with_scipy(dtype):
    rng = np.random.default_rng(2)
    outcomes = set()
    for rows, cols in rng.choice(SIDES, (150, 2)):
        cost = rng.integers(0, 100, (rows, cols)).astype(dtype)
        cost[rng.random(cost.shape) > rng.uniform(1, 6) / max(rows, cols)] = np.inf
        try:
            best = cost[scipy.optimize.linear_sum_assignment(cost)].sum()
        except ValueError:
            with pytest.raises(ValueError, match="cost matrix is infeasible"):
                hungarian(np.stack([cost] * 32))
            outcomes.add("infeasible")
        else:
            assert total(cost, hungarian(np.stack([cost] * 32))[-1]) == best
            outcomes.add("feasible")
    assert len(outcomes) == 2


@each_dtype
def test_avoid_matches_most_rows_at_least_cost(dtype):
    rng = np.random.default_rng(3)
    for shape in small_shapes(rng, 10):
        costs = rng.integers(-20, 20, shape).astype(dtype)
        bad = rng.random(shape) < rng.uniform(0.2, 0.8)
        costs[bad] = rng.choice([np.nan, np.inf, -np.inf], bad.sum())
        for cost, cols in solve_both_ways(costs, on_invalid="avoid"):
            assert_exactly_optimal(cost, cols)
        for cost, cols in solve_both_ways(costs, on_invalid="avoid", maximize=True, cost_limit=3):
            assert_exactly_optimal(-cost, cols, limit=-3)


@each_dtype
def test_avoid_on_large_sparse_problems(dtype):
    """Small integers let scipy solve the same problem with a penalty in place of NaN."""
    rng = np.random.default_rng(4)
    for rows, cols in rng.choice(SIDES[8:], (60, 2)):
        cost = rng.integers(0, 100, (rows, cols)).astype(dtype)
        cost[rng.random(cost.shape) > rng.uniform(0.5, 3) / max(rows, cols)] = np.nan
        paid = cost[scipy.optimize.linear_sum_assignment(np.nan_to_num(cost, nan=1e6))]
        result = hungarian(cost, on_invalid="avoid")
        assert (result >= 0).sum() == np.isfinite(paid).sum()
        assert total(cost, result) == np.nansum(paid)


@each_dtype
@pytest.mark.parametrize("huge", [1e4, 1e9, 1e20, "max"])
@pytest.mark.parametrize("signs", [(1,), (-1,), (1, -1)])
def test_a_repeated_huge_value_loses_no_precision(signs, huge, dtype):
    rng = np.random.default_rng(5)
    huge = np.finfo(dtype).max if huge == "max" else huge
    for shape in small_shapes(rng, 3):
        costs = rng.random(shape).astype(dtype)
        chosen = rng.random(shape) < rng.uniform(0.3, 0.8)
        costs[chosen] = huge * rng.choice(signs, chosen.sum())
        costs[rng.random(shape) < 0.05] = np.inf
        for cost, cols in solve_both_ways(costs, on_invalid="avoid"):
            assert_exactly_optimal(cost, cols, tolerance=1e-6)


@each_dtype
@pytest.mark.parametrize("shape", [(40, 40), (100, 100), (300, 30)])
def test_a_huge_value_in_large_problems(shape, dtype):
    rng = np.random.default_rng(6)
    cost = rng.integers(0, 1000, shape).astype(np.float64)
    cost[rng.random(shape) < 0.9] = cost[:, :5] = 1e7
    best = cost[scipy.optimize.linear_sum_assignment(cost)].sum()
    huge = np.where(cost == 1e7, np.finfo(dtype).max, cost).astype(dtype)
    assert total(cost, hungarian(huge)) == best
    assert cost[linear_sum_assignment(huge)].sum() == best


def test_a_penalty_added_to_float32_costs_loses_no_precision():
    rng = np.random.default_rng(7)
    shape = (35, 8, 8)
    costs = (rng.random(shape) + 1e6 * (rng.random(shape) < 0.7)).astype(np.float32)
    for cost, cols in solve_both_ways(costs):
        best = cost[scipy.optimize.linear_sum_assignment(cost)].sum(dtype=np.float64)
        assert total(cost, cols) - best < 1e-6


@each_dtype
@pytest.mark.parametrize("limit", [-np.inf, -1, 0.1, 0.5, 3, 1e9, 1e20, 1e300])
def test_limits_of_any_size(limit, dtype):
    rng = np.random.default_rng(8)
    for shape in small_shapes(rng, 3):
        costs = (rng.random(shape) - 0.2).astype(dtype)
        costs[rng.random(shape) < 0.4] = np.inf
        costs[rng.random(shape) < 0.1] = 1e15
        for cost, cols in solve_both_ways(costs, cost_limit=limit):
            if limit == -np.inf:
                assert (cols == -1).all()
            else:
                assert_exactly_optimal(cost, cols, limit, tolerance=1e-6)


def test_an_infinite_limit_matches_most_rows():
    rng = np.random.default_rng(9)
    costs = np.where(rng.random((32, 5, 4)) < 0.6, np.inf, rng.integers(0, 99, (32, 5, 4)))
    for cost, cols in solve_both_ways(costs, cost_limit=np.inf):
        assert_exactly_optimal(cost, cols)


@pytest.mark.parametrize("family", ["uniform", "geometric", "tied"])
def test_limits_agree_with_lap(family):
    lap = pytest.importorskip("lap")
    rng = np.random.default_rng(10)
    for shape in rng.choice(SIDES, (60, 2)):
        cost = FAMILIES[family](rng, tuple(shape)).astype(np.float64)
        limit = rng.uniform(0.01, 1.5) ** 3
        _, their_cols, their_rows = lap.lapjv(cost, extend_cost=True, cost_limit=limit)
        cols, rows = hungarian(cost, cost_limit=limit, return_inverse=True)
        assert total(cost - limit, cols) == pytest.approx(total(cost - limit, their_cols))
        if family != "tied":
            np.testing.assert_array_equal(cols, their_cols)
            np.testing.assert_array_equal(rows, their_rows)


@each_dtype
@settings(
    derandomize=True,
    deadline=None,
    max_examples=150,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(data=st.data())
def test_any_floats_at_all(dtype, data):
    """NaN, infinities, denormals and the extremes, optimal up to rounding at the largest."""
    cost = data.draw(arrays(dtype, array_shapes(min_dims=2, max_dims=2, max_side=5)))
    finite = np.where(np.isfinite(cost), cost, 0)
    tolerance = 20 * float(np.finfo(dtype).eps) * float(np.abs(finite).max())
    for cols in (hungarian(c, on_invalid="avoid") for c in (cost, np.stack([cost] * 32))):
        assert_exactly_optimal(cost, cols.reshape(-1, len(cost))[-1], tolerance=tolerance)


@each_dtype
@pytest.mark.parametrize("side", [6, 20, 70, 300])
def test_random_bits_give_a_valid_matching(side, dtype):
    rng = np.random.default_rng(11)
    for cols in (side, side + 3):
        shape = (33 if side < 100 else 2, side, cols)
        costs = np.frombuffer(rng.bytes(np.prod(shape) * dtype().itemsize), dtype).reshape(shape)
        for cost, result in solve_both_ways(costs, on_invalid="avoid"):
            assert total(~np.isfinite(cost), result) == 0
            assert (result >= 0).all()


@each_dtype
@pytest.mark.parametrize("side", [6, 20, 300])
def test_scaling_to_the_ends_of_the_range_keeps_the_optimum(side, dtype):
    info = np.finfo(dtype)
    rng = np.random.default_rng(12)
    products = np.outer(*rng.integers(-30, 30, (2, side)))
    cost = (products + rng.integers(-9, 9, (side, side))).astype(dtype)
    best = cost[scipy.optimize.linear_sum_assignment(cost)].sum()
    for scale in (info.smallest_subnormal, dtype(2) ** (info.maxexp - 10)):
        batch = np.stack([cost * scale] * (32 if side < 10 else 1))
        assert total(cost, hungarian(batch)[0]) == best


@each_dtype
def test_a_constant_matrix_gives_the_identity(dtype):
    for rows in [*SIDES, 300]:
        for cols in (rows, rows + 3, max(rows - 2, 1)):
            identity = np.where(np.arange(rows) < cols, np.arange(rows), -1)
            costs = np.full((33 if rows < 20 else 1, rows, cols), 0.1, dtype)
            for options in ({}, {"maximize": True}, {"cost_limit": 1}):
                assert all((c == identity).all() for _, c in solve_both_ways(costs, **options))


@pytest.mark.parametrize("shape", [(20_001, 4, 5), (999, 20, 20), (9, 200, 200)])
def test_ties_do_not_depend_on_threads(shape):
    costs = FAMILIES["tied"](np.random.default_rng(13), shape).astype(np.float32)
    alone = hungarian(costs, threads=1)
    for threads in (2, 7):
        np.testing.assert_array_equal(hungarian(costs, threads=threads), alone)


def test_or_library_optima(test_data):
    with np.load(test_data / "assignment" / "lap_orlib.npz") as instances:
        assert len(instances["names"]) == 4
        for name, optimum in zip(instances["names"], instances["optimum"], strict=True):
            cost = instances[name]
            assert total(cost, hungarian(cost)) == optimum
            assert total(cost, hungarian(cost.astype(np.float32))) == optimum
            assert cost[linear_sum_assignment(cost)].sum() == optimum
