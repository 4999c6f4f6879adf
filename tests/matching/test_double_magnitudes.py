"""Double matching of huge values, large integers and masked cells, against exact arithmetic."""

from fractions import Fraction
from functools import cache
from itertools import permutations

import numpy as np
import pytest
import torch

import occrl
from occrl import double_matching, relaxed_double_matching
from occrl.matching import match_offsets
from occrl.reference import double_matching as reference

each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])
each_method = pytest.mark.parametrize("method", ["exact", "lp"])
# Huge values, and stand-ins that rank solutions alike and that HiGHS can add exactly enough.
HUGE = {
    "one": {1e9: 2**12},
    "vast": {1e30: 2**12},
    "multiples": {2.0**90: 2**12, 5 * 2.0**90: 5 * 2**12},
    "both signs": {1e20: 2**12, -1e20: -(2**12)},
    "far apart": {1e18: 2**10, 3e38: 2**20},
}


def paid(cost, source, target):
    return sum(Fraction(cost[cell].item()) for cell in zip(range(99), source, target, strict=False))


def optimum(cost):
    """Brute force in whole numbers, of which float64 would lose the smaller."""
    m, sources, targets = cost.shape
    cells = [[[int(Fraction(v) * 64) for v in row] for row in own] for own in cost.tolist()]
    totals = (
        sum(cells[i][source[i]][target[i]] for i in range(m))
        for source in permutations(range(sources), m)
        for target in permutations(range(targets), m)
    )
    return Fraction(min(totals), 64)


@cache
def problems(kind, shape, count):
    """Costs in float32, and their stand-ins. Few cells are small, so most need a huge one."""
    rng = np.random.default_rng([list(HUGE).index(kind), *shape])
    size = (count, *shape)
    small, which = rng.integers(0, 64, size) / 64, rng.integers(0, len(HUGE[kind]), size)
    kept = rng.random(size) < 0.6 / shape[1]
    if kind == "both signs":
        which, kept = (rng.random(size) < 0.05).astype(int), rng.random(size) < 0.3
        which[:, 0], kept[:, 0] = 0, False
    return [
        np.where(kept, small, np.array(list(values))[which]).astype(np.float32)
        for values in (HUGE[kind], HUGE[kind].values())
    ]


@cache
def optima(kind, shape, count):
    return [optimum(cost) for cost in problems(kind, shape, count)[0]]


@cache
def relaxed_optima(kind, shape, count):
    stand_ins = problems(kind, shape, count)[1].astype(float)
    return [reference.relaxed_double_matching(cost)[0] for cost in stand_ins]


@each_dtype
@each_method
@pytest.mark.parametrize("huge", [1e9, 1e30])
def test_a_padded_mechanism(huge, method, dtype, backend):
    cost = np.array([[[huge, huge], [huge, huge]], [[0, 5], [5, 9]]], dtype)
    match = double_matching(cost, method=method)
    assert cost[1, match.source[1], match.target[1]] == 0
    assert match.cost == match.lower_bound == dtype(huge)


@each_dtype
def test_a_mechanism_whose_cells_are_all_huge_and_all_differ(dtype, backend):
    rng = np.random.default_rng(0)
    costs = rng.integers(0, 64, (16, 3, 4, 4)) / 64
    costs[:, 0] = rng.uniform(1e30, 2e30, (16, 4, 4))
    costs = costs.astype(dtype)
    for cost, *slots in zip(costs, *double_matching(costs)[:2], strict=True):
        assert paid(cost, *slots) == optimum(cost)


@each_dtype
@pytest.mark.parametrize("kind", HUGE)
@pytest.mark.parametrize("shape", [(3, 3, 3), (4, 4, 4), (2, 2, 9)])
def test_huge_values_cost_no_precision_in_exact_matching(shape, kind, dtype, backend):
    costs = problems(kind, shape, 24)[0].astype(dtype)
    match = double_matching(costs)
    np.testing.assert_array_equal(match.cost, match.lower_bound)
    for k, best in enumerate(optima(kind, shape, 24)):
        assert paid(costs[k], match.source[k], match.target[k]) == best
        if kind != "both signs" and best < float(np.finfo(dtype).max):
            assert match.cost[k] == pytest.approx(float(best), rel=1e-6)


@each_dtype
@pytest.mark.parametrize("kind", HUGE)
@pytest.mark.parametrize("shape", [(3, 3, 3), (5, 5, 5), (7, 7, 8)])
def test_huge_values_cost_no_precision_in_relaxation(shape, kind, dtype, backend):
    costs, stand_ins = problems(kind, shape, 8)
    weights, totals = relaxed_double_matching(costs.astype(dtype))
    # Weights in float32 are too coarse to be multiplied by the stand-ins.
    exact = np.vectorize(lambda w: float(Fraction(w).limit_denominator(1000)))
    weights = weights.astype(float)
    weights[weights > 0] = exact(weights[weights > 0])
    np.testing.assert_allclose(
        (weights * stand_ins).sum((1, 2, 3)), relaxed_optima(kind, shape, 8), rtol=0, atol=1e-6
    )
    slack = 1e-12 * max(map(abs, HUGE[kind])) if kind == "both signs" else 0
    expected = (weights * costs).sum((1, 2, 3))
    held = expected < np.finfo(dtype).max
    np.testing.assert_allclose(totals[held], expected[held], rtol=1e-6, atol=slack)
    rounded = double_matching(costs.astype(dtype), method="lp")
    np.testing.assert_allclose(rounded.lower_bound, totals, rtol=1e-6, atol=slack)


def test_a_search_that_runs_out_bounds_the_original_costs(isa):
    costs = np.random.default_rng(0).integers(0, 999, (20, 9, 9, 9)).astype(float)
    best = double_matching(costs[:, 1:]).cost - 1e12
    costs[:, 0] = -1e12
    match = double_matching(costs, max_nodes=1, on_invalid="avoid")
    assert (match.lower_bound < match.cost).any()
    assert (best - 200 < match.lower_bound).all()
    assert (match.lower_bound <= best).all()
    assert (best <= match.cost).all()


@pytest.mark.parametrize(
    ("dtype", "origins"),
    [(np.int64, [0, 2**53, -(2**63), 2**63 - 99]), (np.uint64, [0, 2**63 - 9, 2**64 - 99])],
)
def test_large_integers(dtype, origins, backend):
    rng = np.random.default_rng(1)
    small = rng.integers(0, 99, (24, 3, 3, 4))
    origins = rng.choice(np.array(origins, dtype), (24, 3, 1, 1))
    origins[:8] = origins[:8, :1]
    costs, shifts = origins + small.astype(dtype), origins.astype(object).sum((1, 2, 3))
    match = double_matching(costs)
    for k, cost in enumerate(costs):
        assert paid(cost, match.source[k], match.target[k]) == optimum(cost)
        assert match.cost[k] == match.lower_bound[k] == float(optimum(cost))
    weights, totals = relaxed_double_matching(costs)
    expected = [reference.relaxed_double_matching(cost)[0] for cost in small.astype(float)]
    np.testing.assert_allclose((weights * small).sum((1, 2, 3)), expected, atol=1e-9)
    expected = [float(shift + Fraction(rest)) for shift, rest in zip(shifts, expected, strict=True)]
    np.testing.assert_allclose(totals, expected, rtol=1e-15, atol=1e-9)
    np.testing.assert_allclose(double_matching(costs, method="lp").lower_bound, totals, rtol=1e-15)


def test_large_integers_in_a_tensor_on_the_cpu():
    cost = 2**60 + torch.tensor([[[1, 1], [1, 1]], [[0, 5], [5, 9]]])
    match = torch.vmap(occrl.double_matching)(cost[None])
    assert (match.source.tolist(), match.cost.item()) == ([[1, 0]], 2.0**61)


@pytest.mark.parametrize(("dtype", "origin"), [("f4", 0), ("f8", 0), ("i2", 0), ("i8", 2**60)])
def test_masked_cells_are_forbidden(dtype, origin, isa):
    rng = np.random.default_rng(2)
    small, mask = rng.integers(1, 99, (24, 3, 3, 4)), rng.random((24, 3, 3, 4)) < 0.8
    costs = np.ma.array(np.where(mask, 0, small + origin).astype(dtype), mask=mask)
    plain = np.where(mask, np.inf, small)
    expected = [reference.double_matching(cost)[0] for cost in plain]
    assert 0 < np.isinf(expected).sum() < 20
    for given in (costs, list(costs)):
        match = double_matching(given, on_invalid="avoid")
        assert match.cost.dtype == ("f4" if dtype == "f4" else "f8")
        np.testing.assert_array_equal(match.cost, np.add(expected, 3 * origin))
        chosen = plain[*np.indices(match.source.shape), match.source, match.target].sum(-1)
        np.testing.assert_array_equal(np.where(match.source[:, 0] < 0, np.inf, chosen), expected)
    weights = relaxed_double_matching(costs, on_invalid="avoid").weights
    np.testing.assert_array_equal(
        weights, relaxed_double_matching(plain.astype(weights.dtype), on_invalid="avoid").weights
    )


@pytest.mark.parametrize("method", ["hungarian", "lp", "exact"])
@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_masked_slots_and_extra_costs_are_not_matched(method, convert):
    before, after = np.zeros((3, 1)), np.array([[1.0], [2.0], [4.0]])
    offsets, first = convert([[1.0]]), np.ma.array(np.zeros((3, 1)), mask=[[1], [0], [0]])
    assert match_offsets(before, after, offsets, method=method).target.tolist() == [0]
    assert match_offsets(before + first, after, offsets, method=method).source.tolist() == [1]
    for match in [
        match_offsets(before, after + first, offsets, method=method),
        match_offsets(before, after, offsets, method=method, extra_cost=first[:, 0]),
    ]:
        assert not np.ma.isMaskedArray(match.cost)
        assert (match.target.tolist(), float(match.cost)) == ([1], 1)
    with pytest.raises(ValueError, match="infeasible"):
        match_offsets(convert(before), after, first[:1], method=method)
