"""The CUDA assignment kernel's limits, huge values and starts, against exact arithmetic."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment

from occrl import hungarian
from occrl.reference import assignment as reference

FAMILIES = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/families.py"))["FAMILIES"]
FAMILIES["Biased columns, gated"] = lambda rng, *shape: np.where(
    rng.random(shape) < 0.3, 1e9, FAMILIES["Biased columns"](rng, *shape)
)
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def on(device, array):
    return torch.from_numpy(np.array(array)).to(device)


def assert_optimal(cost, cols, limit=None, maximize=False):
    sign = -1 if maximize else 1
    values = [[sign * value for value in row] for row in cost.tolist()]
    cols, limit = cols.tolist(), None if limit is None else sign * limit
    taken = [col for col in cols if col >= 0]
    assert len(set(taken)) == len(taken)
    assert all(col < 0 for col in cols[len(values) :])
    best = reference.objective(values, reference.hungarian(values, limit), limit)
    assert reference.objective(values, cols[: len(values)], limit) == best, (cost, limit)


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize("kind", ["array", "list", "float64", "float32", "bfloat16", "int64"])
def test_each_problem_has_its_own_limit(kind, maximize, device):
    rng = np.random.default_rng(0)
    costs = rng.integers(0, 20, (3, 4, 4, 5)).astype(np.float32)
    for shape in [(3, 4), (3, 1), (4,), ()]:
        limits = rng.integers(0, 20, shape)
        if kind in ("array", "list"):
            given = limits if kind == "array" else limits.tolist()
        else:
            given = on(device, limits).to(getattr(torch, kind))
        options = {"cost_limit": given, "maximize": maximize}
        cols = hungarian(on(device, costs), **options)
        for at in np.ndindex(3, 4):
            assert_optimal(costs[at], cols[at], int(np.broadcast_to(limits, (3, 4))[at]), maximize)
        if shape in [(4,), ()]:
            ragged = [cost[: k + 1].T for k, cost in enumerate(costs[0])]
            for k, cols in enumerate(hungarian([on(device, c) for c in ragged], **options)):
                assert_optimal(ragged[k], cols, int(np.broadcast_to(limits, 4)[k]), maximize)


def test_a_cell_at_its_limit_is_admitted(device):
    cost = torch.full((3, 1, 1), 0.8, device=device)
    limits = torch.tensor([0.8, 0.79, torch.inf], device=device)
    assert hungarian(cost, cost_limit=limits).flatten().tolist() == [0, -1, 0]
    assert hungarian(-cost, cost_limit=-limits, maximize=True).flatten().tolist() == [0, -1, 0]


@pytest.mark.parametrize("form", [torch.clone, list, torch.Tensor.long])
def test_bad_limits(form, device):
    cost, limits = form(torch.ones(3, 2, 2, device=device)), np.array([2, np.nan, 2])
    for given in (limits, on(device, limits)):
        with pytest.raises(ValueError, match=r"cost_limit is NaN \(problem 1\)"):
            hungarian(cost, cost_limit=given)
        with pytest.raises(ValueError, match=r"cost_limit has shape \(2,\)"):
            hungarian(cost, cost_limit=given[::2])
    with pytest.raises(ValueError, match=r"cost_limit is NaN \(problem 1\)"):
        hungarian(cost, cost_limit=limits, on_invalid="avoid")
    options = {"cost_limit": on(device, limits), "on_invalid": "avoid", "return_inverse": True}
    for side in hungarian(cost, **options):
        assert [each.tolist() for each in side] == [[0, 1], [-1, -1], [0, 1]]


def test_two_huge_values(device):
    cost = torch.tensor([[3, 1, 1e8], [1e8, 1e9, 5], [1e8, 1e9, 9]], device=device)
    assert hungarian(cost).tolist() == [1, 2, 0]


@each_dtype
@pytest.mark.parametrize(
    "huge",
    [(1e8, 1e9), (1e5, 1e7, 1e9), (1e9, -3e9), (1e9, 1e20, -1e30), (2.0**100, 3 * 2.0**99), ()],
)
def test_several_huge_values_lose_no_precision(huge, dtype, device):
    rng = np.random.default_rng(1)
    huge = huge or (np.finfo(dtype).max, 1e18, -1e9)
    for shape in [(24, 3, 3), (12, 4, 5), (12, 5, 4)]:
        small = rng.integers(1, 64, shape) / 64
        costs = np.where(rng.random(shape) < 0.65, rng.choice(huge, shape), small).astype(dtype)
        costs[rng.random(shape) < 0.05] = np.inf
        limits = rng.choice([0.5, *np.abs(huge).astype(dtype), 1e25], len(costs))
        plain = hungarian(on(device, costs), on_invalid="avoid")
        limited = hungarian(on(device, costs), cost_limit=limits)
        for k, cost in enumerate(costs):
            assert_optimal(cost, plain[k])
            assert_optimal(cost, limited[k], limits[k])


@pytest.mark.parametrize("shape", [(20, 20), (60, 64), (140, 30)])
def test_several_huge_values_in_every_group(shape, device):
    rng = np.random.default_rng(2)
    cost = np.where(rng.random(shape) < 0.97, 1e6, rng.integers(0, 1000, shape))
    cost[rng.random(shape) < 0.5] = cost[:, :3] = 1e9
    huge = np.select([cost == 1e9, cost == 1e6], [1e30, 1e15], cost).astype(np.float32)
    cols = hungarian(on(device, huge)).cpu().numpy()
    assert cost[cols >= 0, cols[cols >= 0]].sum() == cost[linear_sum_assignment(cost)].sum()


def test_large_integers(device):
    assert hungarian(2**53 + torch.eye(2, dtype=torch.int64, device=device)).tolist() == [1, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.uint64])
@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 3, 0)])
def test_empty_problems_with_limits_and_counts(shape, dtype, device):
    cost, zeros = torch.ones(shape, device=device).to(dtype), np.zeros(shape[0], int)
    cols = hungarian(cost, cost_limit=zeros, num_rows=zeros)
    np.testing.assert_array_equal(cols.cpu(), np.full(shape[:2], -1), strict=True)


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize(
    ("dtype", "origins"),
    [(np.int64, [0, -9, 2**53, -(2**63), 2**63 - 20]), (np.uint64, [0, 2**63 - 9, 2**64 - 20])],
)
def test_large_integers_with_counts_limits_and_lists(dtype, origins, maximize, device):
    rng = np.random.default_rng(3)
    origins = np.array(origins * 3, dtype)
    costs = origins[:, None, None] + rng.integers(0, 20, (len(origins), 4, 5)).astype(dtype)
    rows, cols = rng.integers(0, 5, (2, len(costs)))
    padded = np.zeros_like(costs)
    for k, cost in enumerate(costs):
        padded[k, : rows[k], : cols[k]] = cost[: rows[k], : cols[k]]
    ragged = [cost[: rows[k], : cols[k]] for k, cost in enumerate(costs)]
    own = origins + dtype(9)
    for limit in [None, own, on(device, own), own.astype(float), int(own[2]), 2**70, 4.5]:
        options = {"cost_limit": limit, "maximize": maximize}
        limits = limit.tolist() if hasattr(limit, "shape") else [limit] * len(costs)
        for results in [
            hungarian(on(device, padded), num_rows=rows, num_cols=on(device, cols), **options),
            hungarian([on(device, cost) for cost in ragged], **options),
        ]:
            for cost, result, each in zip(ragged, results, limits, strict=True):
                assert_optimal(cost, result, each, maximize)


@pytest.mark.parametrize("shape", [(7, 8), (8, 8), (14, 14), (12, 15), (20, 36), (66, 130)])
def test_every_start_gives_the_optimum(shape, device):
    """Biased columns change the prices. Whole numbers let scipy pay a penalty for NaN exactly."""
    rng = np.random.default_rng(4)
    count, (rows, cols) = (48 if shape[1] < 20 else 8), shape
    bias = rng.integers(0, 20 * cols, (count, 1, cols)) * rng.integers(1, 3, (count, rows, 1))
    costs = (bias + rng.integers(0, 30, (count, *shape))).astype(np.float32)
    costs[1::4][rng.random(costs[1::4].shape) < 0.4] = np.nan
    costs[2::4, 1] = costs[2::8, :, 3] = np.nan
    costs[3::4, -3:, 2:] = np.nan
    results = hungarian(on(device, costs), on_invalid="avoid", return_inverse=True)
    for cost, cols, rows in zip(costs, *(side.cpu().numpy() for side in results), strict=True):
        best = cost[linear_sum_assignment(np.nan_to_num(cost, nan=1e6))]
        paid = cost[cols >= 0, cols[cols >= 0]]
        assert (len(paid), paid.sum()) == (np.isfinite(best).sum(), np.nansum(best))
        np.testing.assert_array_equal(np.sort(rows[rows >= 0]), np.flatnonzero(cols >= 0))


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("family", "rows", "share", "bound"),
    [
        ("Uniform", 128, None, 7),
        ("Constant", 128, None, 1),
        ("Integers, 0 to 1", 128, None, 1.5),
        ("1 − IoU, 50% new", 128, None, 3),
        ("1 − IoU, 50% new", 128, 0.1, 3),
        ("Biased rows", 128, None, 8),
        ("Biased rows", 128, 0.1, 3),
        ("Biased columns", 120, None, 11),
        ("Biased columns", 120, 0.7, 20),
        ("Biased columns, one inf", 128, None, 9.5),
        ("Biased columns, gated", 128, None, 12),
        ("Biased rows and columns", 128, None, 15),
        ("i + j", 64, None, 6),
        ("Clouds apart", 32, None, 8),
        ("i + j, one inf", 128, None, 5),
        ("Integers, 0 to 99", 400, None, 5),
        ("Integers with offsets", 400, None, 16),
        ("Rank one", 128, 0.1, 8),
    ],
)
def test_steps_for_each_row(family, rows, share, bound, emulator, emulate):
    """Searches that scan every matched row would take `rows / 2`."""
    emulate(emulator)
    cost = FAMILIES[family](np.random.default_rng(0), rows, max(rows, 128)).astype(np.float32)
    limit, before = share and float(np.quantile(cost, share)), emulator.steps_taken()
    hungarian(torch.from_numpy(cost), cost_limit=limit, on_invalid="avoid")
    assert rows <= emulator.steps_taken() - before <= bound * rows
