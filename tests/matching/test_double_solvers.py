"""The double-matching solvers against brute force and HiGHS, on both instruction sets."""

from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, milp

from occrl import double_matching, relaxed_double_matching
from occrl.reference import double_matching as reference

pytestmark = pytest.mark.usefixtures("backend")


def geometric(rng, shape, grid=None):
    count, m, sources, targets = shape
    points = rng.random((3, count, 32, 2))
    before, after, offsets = points if grid is None else np.floor(points * grid)
    moved = before[:, None, :sources] + 0.4 * offsets[:, :m, None] - 0.2
    return ((moved[:, :, :, None] - after[:, None, None, :targets]) ** 2).sum(-1)


def forbidden(rng, shape):
    """Leaves each mechanism about as many cells as decide whether a matching exists."""
    kept = rng.uniform(0.3, 1.5, (shape[0], 1, 1, 1)) / min(shape[2:])
    return np.where(rng.random(shape) < kept, rng.normal(size=shape), np.inf)


def separable(rng, shape):
    count, m, sources, targets = shape
    parts = [(count, m, 1, 1), (count, 1, sources, 1), (count, 1, 1, targets)]
    return sum(rng.integers(0, 4, part) / 10 for part in parts)


def symmetric(rng, shape):
    """Some mechanisms are equal, and so are some slots."""
    i, j, k = np.ix_(*(rng.integers(0, size, size) for size in shape[1:]))
    return rng.random(shape)[:, i, j, k]


KINDS = {
    "uniform": lambda rng, shape: rng.random(shape),
    "signed": lambda rng, shape: rng.normal(size=shape) * 100,
    "geometric": geometric,
    "repeated points": lambda rng, shape: geometric(rng, shape, grid=3),
    "whole": lambda rng, shape: rng.integers(0, 30, shape).astype(float),
    "zero-one": lambda rng, shape: (rng.random(shape) > 0.7 / shape[-1]).astype(float),
    "separable": separable,
    "forbidden": forbidden,
    "forbidden ties": lambda rng, shape: np.where(np.isinf(forbidden(rng, shape)), np.inf, 0.1),
    "symmetric": symmetric,
}
SMALL = [(1, 1, 1), (1, 3, 9), (2, 2, 2), (2, 9, 3), (3, 3, 3), (3, 4, 4), (3, 3, 9), (4, 4, 5)]
MEDIUM = [(4, 5, 5), (5, 6, 6), (7, 7, 7), (7, 8, 8), (5, 9, 12), (9, 9, 9)]


def problems(kind, shape, count):
    return KINDS[kind](np.random.default_rng([list(KINDS).index(kind), *shape]), (count, *shape))


def integer_optimum(cost):
    mechanism_rows, slot_rows = reference.constraints(cost.shape)
    allowed = np.isfinite(cost).ravel()
    result = milp(
        np.where(allowed, cost.ravel(), 0),
        constraints=[LinearConstraint(mechanism_rows, 1, 1), LinearConstraint(slot_rows, 0, 1)],
        integrality=1,
        bounds=(0, allowed),
        options={"mip_rel_gap": 0},
    )
    return np.inf if result.status == 2 else result.fun


@cache
def optima(kind, shape, count):
    solve = (lambda c: reference.double_matching(c)[0]) if shape in SMALL else integer_optimum
    return np.array([solve(cost) for cost in problems(kind, shape, count)])


@cache
def relaxed_optima(kind, shape, count):
    costs = problems(kind, shape, count)
    return np.array([reference.relaxed_double_matching(cost)[0] for cost in costs])


def chosen_cells(costs, match):
    """Checks that no slot is used twice, and returns the costs [problems, m] that were chosen."""
    for slots, size in ((match.source, costs.shape[2]), (match.target, costs.shape[3])):
        assert ((slots >= 0) & (slots < size)).all()
        assert (np.diff(np.sort(slots), axis=-1) > 0).all()
    problem, mechanism = np.indices(match.source.shape)
    return costs[problem, mechanism, match.source, match.target]


def check_matchings(costs, expected, method, tolerance):
    match = double_matching(costs, method=method, on_invalid="avoid")
    feasible = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(match.cost), feasible)
    assert (match.source[~feasible] == -1).all()
    assert (match.target[~feasible] == -1).all()
    match = type(match)(*(field[feasible] for field in match))
    slack = tolerance * np.abs(costs[np.isfinite(costs)]).max(initial=0)
    totals = chosen_cells(costs[feasible], match).sum(-1, dtype=float)
    np.testing.assert_allclose(match.cost, totals, rtol=0, atol=slack)
    assert (match.lower_bound <= match.cost).all()
    assert (match.lower_bound <= expected[feasible] + slack).all()
    if method == "exact":
        np.testing.assert_allclose(totals, expected[feasible], rtol=0, atol=slack)
        np.testing.assert_array_equal(match.cost, match.lower_bound)


def check_relaxations(costs, expected):
    weights, totals = relaxed_double_matching(costs, on_invalid="avoid")
    np.testing.assert_allclose(totals, expected, rtol=1e-7, atol=1e-7)
    feasible = np.isfinite(expected)
    assert not weights[~feasible].any()
    assert not weights[np.isinf(costs)].any()
    assert weights.min() >= 0
    np.testing.assert_allclose(weights[feasible].sum((2, 3)), 1, atol=1e-10, rtol=0)
    assert max(weights.sum((1, 2)).max(), weights.sum((1, 3)).max()) <= 1 + 1e-10
    paid = (weights * np.where(weights > 0, costs, 0)).sum((1, 2, 3))
    np.testing.assert_allclose(paid[feasible], totals[feasible], rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shapes", "count", "tolerance"),
    [(SMALL, 19, 1e-13), (MEDIUM, 2, 1e-6)],
    ids=["brute force", "milp"],
)
def test_matchings_agree_with_an_oracle(kind, shapes, count, tolerance):
    for shape in shapes:
        costs, expected = problems(kind, shape, count), optima(kind, shape, count)
        for method in ("exact", "lp"):
            check_matchings(costs, expected, method, tolerance)
            check_matchings(costs.astype(np.float32), expected, method, tolerance + 1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(4, 4, 4), (5, 5, 6), (5, 6, 6)])
def test_the_search_agrees_with_the_subset_program(kind, shape):
    """Forbidden slots make a problem too wide for the subset program, and leave its optimum."""
    costs = problems(kind, shape, 500)
    widened = np.pad(costs, [(0, 0), (0, 0), (0, 0), (0, 5)], constant_values=np.inf)
    check_matchings(widened, double_matching(costs, on_invalid="avoid").cost, "exact", 1e-12)


@pytest.mark.parametrize("kind", KINDS)
def test_relaxations_agree_with_highs(kind):
    for shape, count in [*((shape, 5) for shape in SMALL + MEDIUM), ((20, 22, 20), 1)]:
        costs, expected = problems(kind, shape, count), relaxed_optima(kind, shape, count)
        check_relaxations(costs, expected)
        rounded = double_matching(costs, method="lp", on_invalid="avoid")
        found = np.isfinite(rounded.cost)
        np.testing.assert_allclose(rounded.lower_bound[found], expected[found], atol=1e-6)


@pytest.mark.parametrize("kind", ["uniform", "repeated points", "zero-one", "forbidden ties"])
@pytest.mark.not_on("emulated")
def test_the_largest_relaxation(kind):
    shape = (32, 32, 32)
    check_relaxations(problems(kind, shape, 1), relaxed_optima(kind, shape, 1))


def test_the_largest_search_finds_a_planted_optimum():
    """Every matching pays the same for its slots, so the planted cells, which add nothing, win."""
    rng = np.random.default_rng(0)
    source, target = rng.permutation(32), rng.permutation(32)
    cost = rng.uniform(0.001, 1, (32, 32, 32))
    cost[np.arange(32), source, target] = 0
    match = double_matching(cost + rng.random((32, 1)) + rng.random(32))
    np.testing.assert_array_equal([match.source, match.target], [source, target])


def test_equal_mechanisms_and_slots_do_not_multiply_the_search():
    """Three kinds each of mechanism, source and target: millions of copies of every matching."""
    i, j, k = np.ix_(*[np.arange(15) % 3] * 3)
    costs = np.random.default_rng(0).random((300, 3, 3, 3))[:, i, j, k]
    match = double_matching(costs, max_nodes=500)
    assert (match.cost > relaxed_double_matching(costs).cost + 1e-6).any()
    np.testing.assert_array_equal(match.cost, match.lower_bound)


def test_balas_saltzman(test_data):
    with np.load(test_data / "assignment" / "ap3_balas_saltzman.npz") as data:
        assert len(data["names"]) == 20
        for name, optimum, bound in zip(
            *(data[k] for k in ("names", "optimum", "lp_bound")), strict=True
        ):
            cost = data[name]
            check_matchings(cost[None], np.array([optimum]), "exact", 0)
            check_matchings(cost[None].astype(np.float32), np.array([optimum]), "exact", 0)
            assert relaxed_double_matching(cost).cost == pytest.approx(bound, rel=1e-9)
            assert double_matching(cost, method="lp").lower_bound == pytest.approx(bound, rel=1e-9)


@pytest.mark.parametrize("shape", [(3, 4, 4), (7, 8, 8)])
@pytest.mark.parametrize(
    ("dtype", "exponent"),
    [
        (np.float64, -1074),
        (np.float64, -600),
        (np.float64, 1015),
        (np.float32, -149),
        (np.float32, 119),
    ],
)
def test_any_scale_gives_the_same_optimum(shape, dtype, exponent):
    costs = problems("whole", shape, 40) - 15
    scaled = np.ldexp(costs, exponent).astype(dtype)
    match = double_matching(scaled)
    expected = double_matching(costs).cost
    np.testing.assert_array_equal(chosen_cells(costs, match).sum(-1), expected)
    np.testing.assert_array_equal(match.cost, np.ldexp(expected, exponent))
    paid = (relaxed_double_matching(scaled).weights * costs).sum((1, 2, 3))
    np.testing.assert_allclose(paid, relaxed_double_matching(costs).cost, rtol=1e-6)


@pytest.mark.parametrize("shape", [(4, 5, 5), (8, 9, 9)])
@pytest.mark.parametrize(
    ("dtype", "huge"),
    [(np.float32, 1e9), (np.float32, None), (np.float64, 1e20), (np.float64, None)],
)
def test_huge_cells_that_can_be_avoided_act_as_forbidden(shape, dtype, huge):
    costs = problems("forbidden", shape, 200).astype(dtype)
    costs = costs[np.isfinite(double_matching(costs, on_invalid="avoid").cost)]
    assert len(costs) > 20
    masked = np.minimum(costs, dtype(huge or np.finfo(dtype).max))
    for solve in (double_matching, relaxed_double_matching):
        np.testing.assert_allclose(solve(masked).cost, solve(costs).cost, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(3, 3, 3), (3, 3, 9)])
def test_extreme_ranges_are_optimal_up_to_rounding(dtype, shape):
    info = np.finfo(dtype)
    sizes = np.array([0, info.smallest_subnormal, info.tiny, 1, 1e9, info.max / 3, info.max], dtype)
    rng = np.random.default_rng(1)
    costs = rng.choice(np.concatenate([sizes, -sizes]), (30, *shape))
    costs[::2] = np.abs(costs[::2])
    chosen = chosen_cells(costs, double_matching(costs))
    for cost, cells in zip(costs, chosen, strict=True):
        _, source, target = reference.double_matching(cost.astype(float) / 4)
        best = cost[np.arange(3), source, target]
        loss = sum(map(Fraction, cells.tolist())) - sum(map(Fraction, best.tolist()))
        assert loss <= Fraction(float(info.max)) * Fraction(4 * float(info.eps))
    chosen_cells(costs, double_matching(costs, method="lp"))
    np.testing.assert_allclose(relaxed_double_matching(costs).weights.sum((2, 3)), 1, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 2, 3), (4, 5, 5), (5, 5, 6), (7, 8, 8), (32, 32, 32)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("value", [0, 0.1, -7])
def test_a_constant_cost_gives_the_identity(shape, dtype, value):
    cost, identity = np.full(shape, value, dtype), np.arange(shape[0])
    for method in ("exact", "lp"):
        np.testing.assert_array_equal(double_matching(cost, method=method)[:2], [identity] * 2)
    np.testing.assert_array_equal(relaxed_double_matching(cost).weights.nonzero(), [identity] * 3)


@pytest.mark.parametrize("shape", [(4, 5, 5), (7, 8, 8)])
@pytest.mark.parametrize("kind", ["zero-one", "repeated points"])
def test_ties_do_not_depend_on_threads(shape, kind):
    costs = problems(kind, shape, 1001)
    for solve in (double_matching, relaxed_double_matching):
        for one, several in zip(solve(costs, threads=1), solve(costs, threads=3), strict=True):
            np.testing.assert_array_equal(one, several)
