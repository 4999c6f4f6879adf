"""`assignment_duals` and `k_best` against exact rationals."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import torch

from occrl.matching import assignment_duals, k_best
from occrl.reference import assignment as reference

pytestmark = pytest.mark.usefixtures("isa")

KINDS = {
    "integers": lambda rng, shape: rng.integers(-50, 50, shape),
    "tied": lambda rng, shape: rng.integers(0, 2, shape),
    "dyadic": lambda rng, shape: rng.integers(0, 2**20, shape).astype(np.float32) / 2**20,
    "products": lambda rng, shape: np.outer(*(rng.integers(0, 30, side) for side in shape)),
    "forbidden": lambda rng, shape: np.where(
        (rng.random(shape) < 0.5) | np.eye(*shape, dtype=bool), rng.integers(0, 9, shape), np.inf
    ),
    "gated": lambda rng, shape: np.where(
        rng.random(shape) < 0.5, rng.choice([1e8, 1e9], shape), rng.integers(0, 9, shape)
    ).astype(np.float32),
}
each_kind = pytest.mark.parametrize("kind", KINDS)


def total(cost, cols):
    return reference.objective(cost.tolist(), cols.tolist())[1]


@each_kind
def test_duals_prove_the_matching_optimal(kind):
    rng = np.random.default_rng(0)
    for shape in [*rng.integers(1, 7, (40, 2)), (30, 30), (90, 90), (85, 100), (100, 9)]:
        cost = KINDS[kind](rng, tuple(shape))
        cols, u, v = assignment_duals(cost)
        assert u.dtype == v.dtype == np.float64
        assert (cols >= 0).sum() == min(shape)
        tolerance = 0 if max(shape) < 80 else 1e-14 * max(np.abs(u).max(), np.abs(v).max())
        assert reference.dual_error(cost.tolist(), cols, u, v) <= tolerance
        assert u.sum() + v.sum() == pytest.approx(float(total(cost, cols)), rel=1e-12, abs=1e-9)
        cols, u, v = assignment_duals(-cost, maximize=True)
        assert reference.dual_error(cost.tolist(), cols, -u, -v) <= tolerance


@each_kind
def test_the_oracles_duals_are_exact_and_its_check_can_fail(kind):
    rng = np.random.default_rng(1)
    for shape in rng.integers(1, 6, (20, 2)):
        cost = KINDS[kind](rng, tuple(shape))
        cols, u, v = reference.assignment_duals(cost.tolist())
        assert reference.dual_error(cost.tolist(), cols, u, v) == 0
        assert sum(u) + sum(v) == total(cost, assignment_duals(cost)[0])
        assert reference.dual_error(cost.tolist(), cols, [u[0] + 1, *u[1:]], v) > 0


@pytest.mark.parametrize("huge", [1e20, np.finfo(float).max / 8])
def test_huge_values_leave_the_matchings_exact(huge):
    rng = np.random.default_rng(2)
    for shape in rng.integers(2, 6, (40, 2)):
        cost = np.where(rng.random(shape) < 0.6, huge, rng.integers(1, 99, shape))
        best = [exact for exact, _ in reference.k_best(cost.tolist(), 10)]
        cols, u, v = assignment_duals(cost)
        assert total(cost, cols) == best[0]
        assert reference.dual_error(cost.tolist(), cols, u, v) <= 1e-15 * huge
        assert [total(cost, cols) for cols in k_best(cost, len(best))[0]] == best


@each_kind
def test_k_best_agrees_with_enumeration(kind):
    rng = np.random.default_rng(3)
    for shape in [*rng.integers(1, 6, (40, 2)), (6, 6), (3, 9), (7, 3)]:
        cost, k = KINDS[kind](rng, tuple(shape)), rng.choice([1, 7, 800])
        expected = [exact for exact, _ in reference.k_best(cost.tolist(), k)]
        found = len(expected)
        for sign in (1, -1):
            cols, totals = k_best(sign * cost, k, maximize=sign < 0)
            assert cols.shape == (k, shape[0])
            assert [total(cost, own) for own in cols[:found]] == expected
            assert (sign * totals).tolist() == [*map(float, expected), *[np.inf] * (k - found)]
            assert len({tuple(own) for own in cols[:found]}) == found
            assert all(len(set(own[own >= 0])) == min(shape) for own in cols[:found])
            assert (cols[found:] == -1).all()


def murty_by_scipy(cost, k):
    """Solves every part from scratch."""

    def solved(part):
        try:
            rows, cols = scipy.optimize.linear_sum_assignment(part)
        except ValueError:
            return []
        return [(part[rows, cols].sum(), cols, part)]

    waiting, totals = solved(cost.astype(float)), []
    while len(totals) < k:
        waiting.sort(key=lambda entry: -entry[0])
        least, cols, part = waiting.pop()
        totals.append(least)
        for row, col in enumerate(cols):
            child, kept = part.copy(), part[row, col]
            child[row, col] = part[row] = np.inf
            part[row, col] = kept
            waiting += solved(child)
    return totals


@each_kind
@pytest.mark.parametrize("shape", [(20, 20), (15, 40), (82, 90)])
def test_k_best_of_larger_problems(shape, kind):
    cost, k = KINDS[kind](np.random.default_rng(4), shape), 600 // shape[0]
    cols, totals = k_best(cost, k)
    assert totals.tolist() == murty_by_scipy(cost, k) == k_best(cost.T, k)[1].tolist()
    assert len({tuple(own) for own in cols}) == k


@pytest.mark.parametrize("solve", [assignment_duals, lambda cost, **kw: k_best(cost, 3, **kw)])
def test_every_kind_of_input(solve):
    costs = np.random.default_rng(5).integers(1, 999, (2, 3, 4, 5)).astype(float)
    costs[..., 0, 1] = np.inf
    alone = [np.array(x) for x in zip(*map(solve, costs.reshape(6, 4, 5)), strict=True)]
    zeroed, flat = np.nan_to_num(costs, posinf=0), costs.reshape(6, 4, 5)
    for given in (
        costs,
        np.ma.masked_equal(zeroed.astype(int), 0),
        torch.tensor(costs, requires_grad=True).float(),
        torch.tensor(zeroed).to_sparse(),
        list(flat),
        [scipy.sparse.csr_array(matrix) for matrix in zeroed.reshape(6, 4, 5)],
    ):
        for result, expected in zip(solve(given, threads=2), alone, strict=True):
            assert isinstance(result, torch.Tensor) == isinstance(given, torch.Tensor)
            np.testing.assert_array_equal(np.reshape(np.asarray(result), expected.shape), expected)
    costs[1, 2, 3] = np.inf
    with pytest.raises(ValueError, match=r"infeasible \(problem 1, 2\)"):
        solve(costs)
    with pytest.raises(ValueError, match=r"invalid numeric entries \(problem 1\)"):
        solve([np.eye(2), np.eye(2) * np.nan])
    with pytest.raises(ValueError, match="too large to be made dense"):
        solve(scipy.sparse.eye_array(100_000))


def test_large_integers():
    cost = 2**60 + np.array([[1, 0], [0, 1]])
    assert k_best(cost, 2)[0].tolist() == [[1, 0], [0, 1]]
    assert k_best(cost, 3)[1].tolist() == [2.0**61, 2.0**61, np.inf]
    cols, u, v = assignment_duals(cost)
    assert (cols.tolist(), u.sum() + v.sum()) == ([1, 0], 2.0**61)


def test_empty_problems_have_one_matching():
    cols, totals = k_best(np.empty((2, 0)), 2)
    assert (cols.tolist(), totals.tolist()) == ([[-1, -1]] * 2, [0, np.inf])
    assert [x.tolist() for x in assignment_duals(np.empty((0, 2)))] == [[], [], [0, 0]]
    assert k_best(np.eye(3), 0)[0].shape == (0, 3)
    assert k_best([], 2) == ([], [])


def test_bad_k():
    with pytest.raises(ValueError, match="k must not be negative"):
        k_best(np.eye(2), -1)
    with pytest.raises(ValueError, match=r"k=10+ needs too much memory .* the most is \d+"):
        k_best(np.eye(2), 10**30)
    with pytest.raises(TypeError, match="integer"):
        k_best(np.eye(2), 1.5)
