"""`hungarian` of sparse arrays."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse
import torch

from occrl import hungarian, linear_sum_assignment
from occrl.matching import assignment_duals, k_best

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.filterwarnings("ignore:Sparse (.* tensor support|invariant checks)"),
]


def draw(rng, shape, per_row, low=-20, high=20):
    cost = rng.integers(low, high, shape).astype(float)
    return np.where(rng.random(shape) < per_row / max(shape[-1], 1), cost, np.inf)


def stored(cost):
    where = np.nonzero(cost != np.inf)
    return scipy.sparse.coo_array((cost[where], where), shape=cost.shape)


def as_tensor(cost):
    where = np.nonzero(cost != np.inf)
    return torch.sparse_coo_tensor(np.array(where), cost[where], cost.shape)


FORMS = {
    "coo": stored,
    "csr": lambda cost: stored(cost).tocsr(),
    "csc": lambda cost: stored(cost).tocsc(),
    "csr_matrix": lambda cost: scipy.sparse.csr_matrix(stored(cost)),
    "float32": lambda cost: stored(cost).tocsr().astype(np.float32),
    "int8": lambda cost: stored(cost).tocsc().astype(np.int8),
    "bsr": lambda cost: stored(cost).tobsr((1, 1)),
    "torch coo": as_tensor,
    "torch bfloat16": lambda cost: as_tensor(cost).bfloat16().requires_grad_(),
    "torch csr": lambda cost: as_tensor(cost).to_sparse_csr(),
    "torch csc": lambda cost: as_tensor(cost).to_sparse_csc(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_agrees_with_the_oracle(form, assert_optimal):
    rng = np.random.default_rng(0)
    for shape in rng.integers(1, 7, (40, 2)):
        cost = draw(rng, tuple(shape), rng.uniform(0, 4), -3, 4)
        sparse = FORMS[form](cost)
        cols, rows = hungarian(sparse, on_invalid="avoid", return_inverse=True)
        assert isinstance(cols, torch.Tensor) == form.startswith("torch")
        assert_optimal(cost, cols)
        assert_optimal(cost.T, rows)
        assert all(col < 0 or rows[col] == row for row, col in enumerate(cols))
        assert_optimal(cost, hungarian(sparse, cost_limit=1), 1)
        negated = np.where(cost == np.inf, cost, -cost)
        assert_optimal(negated, hungarian(sparse, cost_limit=-1, maximize=True), 1)


@pytest.mark.parametrize("per_row", [1, 3, 8, 60])
@pytest.mark.parametrize("kind", ["plain", "tied", "biased", "products"])
def test_large_problems(kind, per_row, assert_optimal):
    rng = np.random.default_rng(1)
    for shape in [(300, 300), (280, 300), (300, 200), (40, 400), (600, 600)]:
        cost = draw(rng, shape, per_row, 0, 3 if kind == "tied" else 100)
        if kind == "biased":
            cost += rng.integers(0, 1000, shape[1]) + rng.integers(0, 1000, (shape[0], 1))
        if kind == "products":
            cost += np.outer(np.arange(shape[0]), np.arange(shape[1]))
        assert_optimal(cost, hungarian(stored(cost), on_invalid="avoid"))
        for limit in np.quantile(cost[cost < np.inf], [0.3, 1]).round():
            assert_optimal(cost, hungarian(stored(cost).tocsr(), cost_limit=limit), limit)
        np.fill_diagonal(cost, 77)
        assert_optimal(cost, hungarian(stored(cost).tocsc()))
        assert_optimal(cost, hungarian(stored(cost).tocsr()))


def test_without_a_limit_the_shorter_side_must_be_matched():
    for cost in ([[1, np.inf], [2, np.inf]], [[np.inf, np.inf, 1], [np.inf] * 3]):
        for matrix in (np.array(cost), np.array(cost).T):
            with pytest.raises(ValueError, match="cost matrix is infeasible"):
                hungarian(stored(matrix))


def test_stored_zeros_are_allowed_and_stored_infinities_are_not():
    assert hungarian(stored(np.array([[np.inf, 0], [0, -5]])).tocsr()).tolist() == [1, 0]
    assert hungarian(scipy.sparse.csr_array([[np.inf, 9], [9, 1]])).tolist() == [1, 0]
    for form in (scipy.sparse.lil_array, scipy.sparse.dok_array):
        assert hungarian(form(np.array([[0, 9], [9, 1]]))).tolist() == [1, 0]


def test_the_zeros_that_fill_diagonals_and_blocks_are_not_allowed():
    cost = np.array([[5.0, 0, 0], [2, 4, 1], [0, 0, 6]])
    rows, tensor = scipy.sparse.csr_array(cost), torch.tensor(cost)
    for form in (rows, rows.todia(), rows.tobsr((3, 3)), tensor.to_sparse_bsr((1, 3))):
        assert hungarian(form).tolist() == [0, 1, 2]


def test_what_must_be_made_dense_is_refused_if_it_is_large():
    for solve in (assignment_duals, partial(k_best, k=2), partial(hungarian, capacity=2)):
        with pytest.raises(ValueError, match="too large to be made dense"):
            solve(scipy.sparse.eye_array(16_000))


def test_unsorted_and_duplicated_entries_add_up_and_are_left_as_they_were(assert_optimal):
    rng = np.random.default_rng(2)
    for side in [3, 5, 6, 40, 200]:
        rows, cols = rng.integers(0, side, (2, 5 * side))
        values = rng.integers(-9, 9, len(rows)).astype(float)
        cost = np.full((side, side), np.inf)
        cost[rows, cols] = 0
        np.add.at(cost, (rows, cols), values)
        order = np.argsort(rows, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(side + 1))
        compressed = scipy.sparse.csr_array((values[order], cols[order], starts), cost.shape)
        for sparse in (
            compressed,
            scipy.sparse.coo_array((values, (rows, cols)), cost.shape),
            torch.sparse_coo_tensor(np.array([rows, cols]), values, cost.shape),
        ):
            assert_optimal(cost, hungarian(sparse, cost_limit=3), 3)
        np.testing.assert_array_equal(compressed.indices, cols[order])


@pytest.mark.parametrize("bad", [np.nan, -np.inf])
def test_invalid_entries(bad):
    sparse = scipy.sparse.csr_array([[bad, 2], [3, 1]])
    with pytest.raises(ValueError, match="invalid numeric entries"):
        hungarian(sparse, cost_limit=5)
    assert hungarian(sparse, on_invalid="avoid").tolist() == [1, 0]


@pytest.mark.parametrize(
    ("array", "value"),
    [
        ("indices", [0, 2]),
        ("indices", [-1, 1]),
        ("indptr", [0, 3, 2]),
        ("indptr", [1, 1, 2]),
        ("indptr", [0, 2, 1]),
        ("indptr", [0, 2]),
        ("data", [1]),
    ],
)
def test_malformed_arrays(array, value):
    sparse = scipy.sparse.csr_array(np.eye(2))
    setattr(sparse, array, np.array(value))
    with pytest.raises(ValueError, match="the sparse matrix is malformed"):
        hungarian(sparse)


def test_huge_values_lose_no_precision(assert_optimal):
    rng = np.random.default_rng(3)
    for shape in rng.integers(2, 7, (150, 2)):
        cost = rng.random(shape)
        huge = rng.choice([1e18, 1e19, -1e30, np.finfo(float).max], 2)
        cost = np.where(rng.random(shape) < 0.5, rng.choice(huge, shape), cost)
        cost[rng.random(shape) < 0.2] = np.inf
        if np.abs(cost).min() < 1:
            assert_optimal(cost, hungarian(stored(cost), on_invalid="avoid"), None, 1e-9)
            assert_optimal(cost, hungarian(stored(cost), cost_limit=1e100), 1e100, 1e-9)


def test_large_integers_are_exact():
    sparse = scipy.sparse.csr_array(2**60 + np.eye(2, dtype=np.int64))
    assert hungarian(sparse).tolist() == [1, 0]
    assert hungarian(sparse, cost_limit=2**60 - 1).tolist() == [-1, -1]
    halves = np.array([2**59, 2**59 + 1, 2**60, 2**60, 2**60])
    doubled = scipy.sparse.coo_array((halves, ([0, 0, 0, 1, 1], [0, 0, 1, 0, 1])))
    assert hungarian(doubled).tolist() == [1, 0]


def test_batches_with_counts_and_limits(assert_optimal):
    rng = np.random.default_rng(4)
    costs = draw(rng, (2, 3, 5, 6), 3)
    rows, cols, limits = rng.integers(0, 6, (2, 3)), rng.integers(1, 7, 3), np.array([[0], [9]])
    padded = np.where(np.arange(6) < cols[:, None, None], costs, np.nan)
    result = hungarian(as_tensor(padded), num_rows=rows, num_cols=cols, cost_limit=limits)
    for i, j in np.ndindex(2, 3):
        assert_optimal(costs[i, j, : rows[i, j], : cols[j]], result[i, j, : rows[i, j]], 9 * i)
        assert (result[i, j, rows[i, j] :] == -1).all()
    with pytest.raises(ValueError, match=r"num_cols is 7, outside 0 to 6 \(problem 0, 1\)"):
        hungarian(as_tensor(costs), num_cols=[1, 7, 1])
    assert hungarian(as_tensor(costs[:0])).shape == (0, 3, 5)


def test_lists_may_mix_sparse_and_dense(assert_optimal):
    rng = np.random.default_rng(5)
    costs = [draw(rng, (n, 7 - n), 3) for n in (2, 3, 4, 5)]
    for forms in ([stored, as_tensor] * 2, [np.array, stored, torch.tensor, as_tensor]):
        given = [form(cost) for form, cost in zip(forms, costs, strict=True)]
        cols, rows = hungarian(given, cost_limit=[0, 5, 10, 15], return_inverse=True, threads=2)
        for k, cost in enumerate(costs):
            assert isinstance(cols[k], torch.Tensor) == isinstance(given[k], torch.Tensor)
            assert_optimal(cost, cols[k], 5 * k)
            assert_optimal(cost.T, rows[k], 5 * k)
        with pytest.raises(ValueError, match=r"infeasible \(problem 1\)"):
            hungarian([forms[0](np.eye(2)), scipy.sparse.csr_array((2, 2))])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
def test_empty_sides(shape):
    cols, rows = hungarian(scipy.sparse.csr_array(shape), return_inverse=True)
    assert (cols.tolist(), rows.tolist()) == ([-1] * shape[0], [-1] * shape[1])


def test_memory_follows_the_stored_cells():
    """The first matrix would take 8 terabytes."""
    side = 1_000_000
    chain = scipy.sparse.diags_array([np.ones(side), np.zeros(side - 1)], offsets=[0, 1])
    np.testing.assert_array_equal(hungarian(chain), np.arange(side))
    wide = scipy.sparse.coo_array(([1, 2, 1], ([0, 0, 1], [7, 2**28 - 1, 7])), (2, 2**28))
    assert hungarian(wide).tolist() == [2**28 - 1, 7]


@pytest.mark.parametrize("form", ["csr", "coo", "torch coo"])
def test_the_drop_in_points_to_hungarian(form):
    with pytest.raises(TypeError, match="hungarian"):
        linear_sum_assignment(FORMS[form](np.eye(2)))
