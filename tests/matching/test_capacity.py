"""`hungarian` with capacities, against the same problem with its columns repeated."""

import numpy as np
import pytest
import scipy.sparse
import torch
from families import TRANSPORT, capacities

from occrl import hungarian

pytestmark = pytest.mark.kernels
COST = np.array([[1, 5], [2, 9], [3, 4], [0, 9]])


@pytest.fixture
def check(assert_optimal):
    def check(cost, room, cols, limit=None, tolerance=0):
        room = np.minimum(np.broadcast_to(room, cost.shape[1]), len(cost)).astype(int)
        assert (np.bincount(cols[cols >= 0], minlength=len(room)) <= room).all()
        places = np.full(len(cols), -1)
        for col, first in enumerate(np.cumsum(room) - room):
            places[cols == col] = first + np.arange(np.sum(cols == col))
        assert_optimal(cost.repeat(room, axis=1), places, limit, tolerance)

    return check


def draw(rng, rows, cols):
    kinds = [
        rng.integers(-99, 99, (rows, cols)) + rng.integers(0, 300, cols),
        rng.integers(0, 3, (rows, cols)),
        rng.integers(0, 50, (3, cols))[rng.integers(0, 3, rows)],
        np.outer(rng.permutation(rows), np.arange(cols)),
    ]
    forbidden = rng.random((rows, cols)) < rng.choice([0, 0, 0.3, 0.8])
    return np.where(forbidden, np.inf, kinds[rng.integers(len(kinds))])


def test_costs_whose_rows_fill_whole_pages(isa, check):
    cost = np.random.default_rng(0).integers(-999, 999, (300, 512))
    check(cost, 4, hungarian(cost, capacity=4))


@pytest.mark.parametrize(("most_rows", "most_cols", "count"), [(6, 4, 150), (200, 20, 100)])
def test_random_problems_are_solved_exactly(isa, check, most_rows, most_cols, count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        rows, cols = rng.integers(1, [most_rows + 1, most_cols + 1])
        cost = draw(rng, rows, cols)
        room = rng.integers(0, 2 + rng.choice([1, 2, 4]) * rows // cols, cols)
        found = hungarian(cost, capacity=room, on_invalid="avoid")
        check(cost, room, found)
        if np.sum(found >= 0) == min(rows, room.sum()):
            check(cost, room, hungarian(-cost.astype(np.float32), capacity=room, maximize=True))
        else:
            with pytest.raises(ValueError, match="infeasible"):
                hungarian(cost, capacity=room)
        limit = int(rng.choice([1, 30, 200]))
        check(
            cost, room, hungarian(np.asfortranarray(cost), capacity=room, cost_limit=limit), limit
        )


@pytest.mark.parametrize("family", TRANSPORT)
@pytest.mark.parametrize("equal", [True, False])
def test_users_costs(isa, check, family, equal):
    rng = np.random.default_rng(1)
    for rows, cols in [(500, 3), (500, 70)]:
        cost = (TRANSPORT[family](rng, rows, cols) * 2**20).round()
        room = capacities(rng, rows, cols, equal)
        check(cost, room, hungarian(cost, capacity=room))


@pytest.mark.parametrize("huge", [1e9, 1e30, np.finfo(float).max])
def test_gates_leave_small_costs_their_precision(check, huge):
    rng = np.random.default_rng(2)
    for share in (0.3, 0.9):
        cost, gated = rng.integers(1, 99, (90, 6)).astype(float), rng.random((90, 6)) < share
        cols = hungarian(np.where(gated, huge, cost), capacity=15)
        check(np.where(gated, 1e6, cost), 15, cols)
        check(cost, 9, hungarian(cost, capacity=9, cost_limit=huge))


def test_huge_costs_that_only_a_sample_needs_leave_no_trace(check):
    rng = np.random.default_rng(3)
    cost, half = rng.integers(0, 99, (240, 6)).astype(float), rng.permutation(240) < 120
    gated = half[:, None] == (np.arange(6) < 3)
    cols = hungarian(np.where(gated, rng.uniform(1e30, 2e30, cost.shape), cost), capacity=40)
    check(np.where(gated, np.inf, cost), 40, cols)


def test_large_integers_are_exact(check):
    cost = np.random.default_rng(4).integers(0, 9, (30, 4))
    check(cost, 8, hungarian(cost + 2**62, capacity=8))
    check(cost, 8, hungarian(cost + 2**62, capacity=8, cost_limit=2**62 + 3), 3)
    check(
        cost, [0, 9, 9, 9], hungarian(cost + np.array([0, 1, 1, 1]) * 2**62, capacity=[0, 9, 9, 9])
    )


def test_batches_padding_and_lists_agree_with_single_problems():
    rng = np.random.default_rng(5)
    costs, room = rng.random((2, 3, 40, 5)), rng.integers(3, 12, (3, 5))
    rows, cols, limits = [40, 7, 0], [5, 3, 2], [0.5, 2, 1]
    parts = [costs[1, k, : rows[k], : cols[k]].copy() for k in range(3)]
    rooms = [room[k, : cols[k]].copy() for k in range(3)]
    alone = [hungarian(parts[k], capacity=rooms[k], cost_limit=limits[k]) for k in range(3)]
    costs[:, 1, 7:], room[1, 3:] = np.nan, -1
    batch = hungarian(costs, capacity=room, num_rows=rows, num_cols=cols, cost_limit=limits)
    listed = hungarian(parts, capacity=rooms, cost_limit=limits, threads=2)
    for k in range(3):
        assert batch[1, k].tolist() == alone[k].tolist() + [-1] * (40 - rows[k])
        assert listed[k].tolist() == alone[k].tolist()
    assert [each.tolist() for each in hungarian([COST, COST[:1]], capacity=[2, 1])] == [
        [0, -1, 1, 0],
        [0],
    ]


def test_other_kinds_of_cost():
    expected = [1, 0, 1, 0]
    assert hungarian(COST.tolist(), capacity=2).tolist() == expected
    assert hungarian(scipy.sparse.csr_array(COST + 1), capacity=2).tolist() == expected
    assert hungarian(np.ma.masked_equal(COST, 5), capacity=2).tolist() == [0, 1, 1, 0]
    tensor = torch.tensor(COST, dtype=torch.bfloat16, requires_grad=True)
    assert torch.equal(hungarian(tensor, capacity=torch.tensor([2, 2])), torch.tensor(expected))
    for shape in [(0, 3), (3, 0), (0, 3, 2)]:
        np.testing.assert_equal(hungarian(np.ones(shape), capacity=2), np.full(shape[:-1], -1))
    assert hungarian([], capacity=2) == []


def test_compiled_and_mapped_calls_agree():
    costs, room = torch.rand(3, 2, 20, 4), torch.randint(2, 9, (3, 4))

    def solve(cost, own):
        even = hungarian(cost, capacity=cost.shape[-2] // 4, maximize=True)
        return even, hungarian(cost, capacity=own, cost_limit=0.4, num_rows=15)

    expected = solve(costs, room[:, None])
    compiled = torch.compile(solve, fullgraph=True, dynamic=True, backend="aot_eager")
    torch.testing.assert_close(compiled(costs, room[:, None]), expected)
    torch.testing.assert_close(torch.vmap(solve)(costs, room), expected)


@pytest.mark.parametrize("room", [4.0, np.inf, 10**400, [2**63, 4], np.uint64(2**64 - 1), [4]])
def test_any_large_whole_number_is_a_capacity(room):
    assert hungarian(COST, capacity=room).tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("room", "error", "message"),
    [
        (-1, ValueError, "not negative, got -1"),
        (-(10**400), ValueError, "not negative"),
        ([[2, 2], [2, 1.5]], ValueError, r"whole numbers .* got 1.5 \(problem 1\)"),
        (np.nan, ValueError, "got nan"),
        ([1, 1, 1], ValueError, r"shape \(3,\), .* each column"),
        ([[1, 1], [1]], ValueError, "different lengths"),
        ("2", TypeError, "whole numbers"),
        ([2, None], TypeError, "whole numbers"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_capacities_name_their_cause(room, error, message):
    with pytest.raises(error, match=message):
        hungarian(np.stack([COST, COST]), capacity=room)


def test_other_refusals():
    with pytest.raises(ValueError, match="return_inverse cannot go with capacity"):
        hungarian(COST, capacity=2, return_inverse=True)
    with pytest.raises(ValueError, match="lists 3 problems, but cost lists 2"):
        hungarian([COST, COST], capacity=[[1]] * 3)
    with pytest.raises(ValueError, match="invalid numeric entries"):
        hungarian([[1, np.nan]], capacity=1)
    assert hungarian([[1, np.nan]], capacity=[1, 0]).tolist() == [0]


def test_memory_does_not_grow_with_the_capacities():
    """Repeated columns would take terabytes."""
    cost = np.random.default_rng(6).random((600_000, 2))
    cols = hungarian(cost, capacity=[100_000, 10**9], maximize=True)
    assert set(np.flatnonzero(cols == 0)) == set(np.argsort(cost[:, 1] - cost[:, 0])[:100_000])
