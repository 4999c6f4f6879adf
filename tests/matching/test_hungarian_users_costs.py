"""Gated, tied, biased, masked and huge costs, and limits, on the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch
from families import FAMILIES

from occrl import hungarian, linear_sum_assignment
from occrl.matching import match_points

pytestmark = pytest.mark.usefixtures("isa")
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_benchmarks_families_are_solved_exactly(family, assert_optimal):
    """Costs are rounded to a grid on which scipy's sums are exact."""
    rng = np.random.default_rng(0)
    for shape in [(30, 30), (130, 130), (120, 135), (150, 70), (40, 200)]:
        cost = (FAMILIES[family](rng, *shape) * 1024.0).round() / 1024
        cost = cost.astype(np.float32)
        finite = cost[np.isfinite(cost)]
        rounding = 1e-6 * float(np.median(np.abs(finite)))
        for dtype, tolerance in ((np.float32, rounding), (np.float64, 0)):
            assert_optimal(cost, hungarian(cost.astype(dtype)), None, tolerance)
        for limit in np.quantile(finite, [0.02, 0.1, 0.5], method="lower").tolist():
            assert_optimal(cost, hungarian(cost, cost_limit=limit), limit, rounding)
        assert_optimal(cost, hungarian(np.asfortranarray(-cost, float), maximize=True))


@each_dtype
def test_a_ceiling_is_only_a_guess(dtype, assert_optimal):
    """Most cells share a cost, but a few, or whole lines, lie above it."""
    rng = np.random.default_rng(1)
    for shape in rng.choice([30, 64, 70, 100], (60, 2)):
        cost = np.where(rng.random(shape) < 0.02, rng.integers(0, 50, shape), 50).astype(dtype)
        above = rng.choice([51, 900, np.inf])
        cost[rng.random(shape) < rng.choice([0, 0.02])] = above
        cost[rng.random(shape[0]) < 0.02] = cost[:, rng.random(shape[1]) < 0.02] = above
        assert_optimal(cost, hungarian(cost, on_invalid="avoid"))
        for limit in (49, 50, 60, 1000):
            assert_optimal(cost, hungarian(cost, cost_limit=limit), limit)


@each_dtype
@pytest.mark.parametrize("bad", [np.nan, -np.inf])
@pytest.mark.parametrize("limit", [None, 0.5])
def test_one_invalid_cell_is_found_anywhere(limit, bad, dtype):
    rng = np.random.default_rng(2)
    for shape in rng.choice([5, 21, 33, 70, 131], (40, 2)):
        cost = rng.random(shape) if rng.random() < 0.5 else np.ones(shape)
        cell = tuple(rng.choice([0, side - 1, rng.integers(side)]) for side in shape)
        cost[cell] = bad
        with pytest.raises(ValueError, match="invalid numeric entries"):
            hungarian(cost.astype(dtype), cost_limit=limit)
        assert (
            hungarian(cost.astype(dtype), cost_limit=limit, on_invalid="avoid")[cell[0]] != cell[1]
        )


@each_dtype
@pytest.mark.parametrize("pad", [50, 99, 1e9])
def test_lines_of_padding_anywhere(pad, dtype, assert_optimal):
    rng = np.random.default_rng(7)
    for rows, cols in rng.choice([70, 75, 130], (15, 2)):
        cost = rng.integers(0, 100, (rows, cols)).astype(dtype)
        cost[rng.random(rows) < rng.choice([0, 0.2, 0.6])] = pad
        cost[:, rng.random(cols) < rng.choice([0.1, 0.3, 0.7])] = pad
        assert_optimal(cost, hungarian(cost))
        assert_optimal(cost, hungarian(cost, cost_limit=30), 30)


def test_a_gate_beside_dummy_columns():
    cost = np.float32([[3, 1, 1e8], [1e8, 1e9, 5], [1e8, 1e9, 9]])
    assert hungarian(cost).tolist() == [1, 2, 0]
    assert (
        hungarian([cost] * 2)[1].tolist()
        == hungarian(np.stack([cost] * 64))[9].tolist()
        == [1, 2, 0]
    )


@each_dtype
@pytest.mark.parametrize(
    "huge", [(1e8, 1e9), (1e5, 1e9, 1e20), (-1e9, 3e9), (1e18, 1e30), (1e20, 2e20), (1e9, 3e38)]
)
def test_several_huge_values_lose_no_precision(huge, dtype, assert_optimal):
    rng = np.random.default_rng(3)
    for shape in rng.integers(2, 6, (6, 2)):
        costs = rng.integers(-4, 60, (32, *shape)).astype(dtype)
        chosen = rng.random(costs.shape) < rng.uniform(0.3, 0.8)
        costs[chosen] = rng.choice(huge, chosen.sum())
        for cost, together in zip(costs, hungarian(costs), strict=True):
            for cols in (together, hungarian(cost)):
                assert_optimal(cost, cols)


@pytest.mark.parametrize("shape", [(20, 20), (100, 100), (90, 100), (200, 40)])
@pytest.mark.parametrize("share", [0.5, 0.9, 0.98])
def test_several_huge_values_in_large_problems(share, shape, assert_optimal):
    rng = np.random.default_rng(4)
    cost = rng.integers(0, 100, shape).astype(np.float32)
    cost[rng.random(shape) < share] = cost[:4] = 1e9
    cost[:, :6] = 1e8
    assert_optimal(cost, hungarian(cost))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int32, np.uint64, bool])
def test_masked_cells_are_forbidden(dtype):
    cost = np.ma.array([[0, 1], [1, 0]], dtype, mask=[[1, 0], [0, 0]])
    assert hungarian(cost).tolist() == hungarian(list(cost)).tolist() == [1, 0]
    assert hungarian(cost[::-1], maximize=True).tolist() == [0, 1]
    assert hungarian([cost, cost.data])[0].tolist() == [1, 0]
    assert hungarian([cost, torch.eye(2)])[0].tolist() == [1, 0]
    assert hungarian(np.ma.stack([cost] * 40), num_rows=1)[-1].tolist() == [1, -1]
    assert linear_sum_assignment(cost)[1].tolist() == [0, 1]
    with pytest.raises(ValueError, match="infeasible"):
        hungarian(np.ma.array(cost, mask=[[1, 1], [0, 0]]))


def test_what_a_mask_hides_is_not_read():
    assert hungarian(np.ma.masked_invalid([[np.nan, 1], [1, -np.inf]])).tolist() == [1, 0]
    assert hungarian(np.ma.masked_equal([[0, 2**60 + 1, 2**60]], 0)).tolist() == [2]


@pytest.mark.parametrize(
    ("dtype", "offset"),
    [(np.int64, 2**53), (np.int64, -(2**63)), (np.int64, 2**63 - 99), (np.uint64, 2**64 - 99)],
)
def test_large_integers_are_exact(dtype, offset, assert_optimal):
    rng = np.random.default_rng(5)
    small = rng.integers(0, 50, (40, 4, 5))
    costs = small.astype(dtype) + dtype(offset)
    padded = np.pad(costs, [(0, 0), (0, 1), (0, 1)])
    for results in (
        hungarian(costs),
        hungarian(list(costs)),
        map(hungarian, costs),
        hungarian(torch.from_numpy(costs)),
        hungarian(padded, num_rows=4, num_cols=5)[:, :4],
    ):
        for cost, cols in zip(small, results, strict=True):
            assert_optimal(cost, cols)
    for given in (costs, list(costs)):
        for cost, cols in zip(small, hungarian(given, cost_limit=offset + 11), strict=True):
            assert_optimal(cost, cols, 11)
    assert hungarian(2**53 + np.eye(2, dtype=int)).tolist() == [1, 0]


@each_dtype
@pytest.mark.parametrize("shape", [(4, 5), (5, 3), (30, 30)])
def test_a_limit_for_each_problem(shape, dtype, assert_optimal):
    rng = np.random.default_rng(6)
    costs = rng.integers(0, 200, (2, 19, *shape)).astype(dtype)
    for limits in (rng.integers(0, 99, (2, 19)), rng.integers(0, 99, 19), np.array([[5], [70]])):
        each = np.broadcast_to(limits, (2, 19))
        for result in (
            hungarian(costs, cost_limit=limits.tolist()),
            hungarian(-costs, cost_limit=-limits, maximize=True),
            hungarian(torch.tensor(costs), cost_limit=torch.tensor(limits).half()),
            [hungarian(list(own), cost_limit=row) for own, row in zip(costs, each, strict=True)],
        ):
            for i, j in np.ndindex(2, 19):
                assert_optimal(costs[i, j], result[i][j], int(each[i, j]))


def test_bad_limits():
    costs = np.ones((2, 3, 3))
    with pytest.raises(ValueError, match=r"cost_limit is NaN \(problem 1\)"):
        hungarian(costs, cost_limit=[1, np.nan], on_invalid="avoid")
    for given in (costs, list(costs), costs[0], torch.tensor(costs)):
        with pytest.raises(ValueError, match=r"cost_limit has shape \(3,\)"):
            hungarian(given, cost_limit=[1, 2, 3])
    with pytest.raises(TypeError, match="cost_limit must hold real numbers"):
        hungarian(costs, cost_limit=[1, None])
    for one in ([2], np.float32(2), np.array([2]), torch.tensor([[2.0]])):
        assert hungarian(costs[0], cost_limit=one).tolist() == [0, 1, 2]


def test_limits_under_vmap_and_compile():
    costs, limits = torch.rand(6, 4, 5), torch.linspace(0, 0.5, 6)
    expected = hungarian(costs, cost_limit=limits)

    def match(cost, limit):
        return hungarian(cost, cost_limit=limit)

    assert torch.equal(torch.vmap(match)(costs, limits), expected)
    assert torch.equal(torch.vmap(match, (None, 0))(costs[5], limits)[5], expected[5])
    compiled = torch.compile(match, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(costs, limits), expected)
    assert torch.equal(compiled(costs, limits.tolist()), expected)
    assert torch.equal(torch.stack(compiled(list(costs), limits)), expected)


def test_data_frames_of_nullable_and_mixed_columns():
    for frame in (
        pd.DataFrame([[4, 1], [2, 9]]).convert_dtypes(),
        pd.DataFrame({"a": [4.5, 0.0], "b": [True, True]}),
    ):
        assert linear_sum_assignment(frame)[1].tolist() == [1, 0]
        assert hungarian(frame).tolist() == hungarian([frame])[0].tolist() == [1, 0]
        assert match_points(frame, frame[::-1], max_distance=1).tolist() == [1, 0]


@pytest.mark.parametrize("share", [0.02, 0.1, 0.3])
def test_limits_that_leave_a_share_of_the_cells(share, assert_optimal):
    rng = np.random.default_rng(0)
    for name in ("Uniform", "Rank four", "Cosine distances", "Half inf", "L1 distances on a grid"):
        for shape in [(24, 24), (50, 60), (130, 130), (150, 70)]:
            cost = (FAMILIES[name](rng, *shape) * 1024.0).round()
            limit = np.quantile(cost[cost < np.inf], share, method="higher")
            assert_optimal(cost, hungarian(cost, cost_limit=limit), limit)
            negated = -cost.astype(np.float32)
            assert_optimal(cost, hungarian(negated, cost_limit=-limit, maximize=True), limit)


@pytest.mark.parametrize("batch", [(), (64,)])
def test_a_limit_beyond_float32_admits_its_largest_number(batch):
    gate = np.finfo(np.float32).max
    cost = np.broadcast_to(np.float32([[np.inf, gate], [gate, np.inf]]), (*batch, 2, 2))
    assert (hungarian(cost, cost_limit=1e300) == [1, 0]).all()
