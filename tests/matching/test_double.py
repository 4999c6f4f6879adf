"""What callers of the double matchers can rely on: inputs, errors, budgets and interrupts."""

import os
import signal
import threading
from functools import partial

import numpy as np
import pytest

from occrl import double_matching, relaxed_double_matching

SOLVERS = [double_matching, partial(double_matching, method="lp"), relaxed_double_matching]
each_solver = pytest.mark.parametrize("solve", SOLVERS, ids=["exact", "lp", "relaxed"])


def uniform(*shape):
    return np.random.default_rng(0).random(shape)


def assert_same(result, expected):
    for field, expected_field in zip(result, expected, strict=True):
        np.testing.assert_array_equal(field, expected_field)


def parity_problem(size):
    """Cells whose indices sum to a multiple of an even size: an LP solution, but no matching."""
    return np.where(np.indices((size,) * 3).sum(0) % size == 0, 1.0, np.inf)


@each_solver
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "i8", "f2", "f4", ">f4", "f8", "g"])
def test_dtypes(solve, dtype):
    cost = np.floor(uniform(5, 3, 4, 4) ** 2 * 20).astype(dtype)
    result = solve(cost)
    assert result.cost.dtype == (np.float32 if dtype in ("f2", "f4", ">f4") else np.float64)
    np.testing.assert_allclose(result.cost, solve(cost.astype(float)).cost, rtol=1e-6)


@each_solver
def test_views_and_lists_are_read_and_left_unchanged(solve):
    base = uniform(4, 6, 9, 5, 8)
    before = base.copy()
    views = [base[::-1, ::2, :3, ::-1, ::2], base.transpose(4, 0, 3, 1, 2), base[0, 0, :2]]
    for view in [*views, np.broadcast_to(base[0, 0, :3, :, :1], (2, 3, 5, 4))]:
        assert_same(solve(view), solve(view.copy()))
        assert_same(solve(view.tolist()), solve(view))
        assert solve(view).cost.shape == view.shape[:-3]
    np.testing.assert_array_equal(base, before)


@pytest.mark.parametrize("shape", [(0, 2, 3, 3), (2, 0, 3, 3), (2, 0, 0, 4), (0, 0, 0)])
def test_empty_sizes(shape):
    for method in ("exact", "lp"):
        match = double_matching(np.zeros(shape), method=method)
        assert match.source.shape == match.target.shape == shape[:-2]
        assert match.source.dtype == np.int64
        assert_same(match[2:], [np.zeros(shape[:-3])] * 2)
    assert_same(relaxed_double_matching(np.zeros(shape)), [np.zeros(shape), np.zeros(shape[:-3])])


@each_solver
@pytest.mark.parametrize(
    ("shape", "text"),
    [
        ((3, 3), "expected costs of shape"),
        ((2, 33, 4), "at most 32"),
        ((2, 4, 33), "at most 32"),
        ((3, 2, 4), "3 mechanisms"),
        ((3, 4, 2), "3 mechanisms"),
    ],
)
def test_bad_shapes_are_refused_even_when_avoiding(solve, shape, text):
    with pytest.raises(ValueError, match=text):
        solve(np.zeros(shape), on_invalid="avoid")


@pytest.mark.parametrize(
    "option", [{"method": "greedy"}, {"max_nodes": 0}, {"on_invalid": "ignore"}, {"threads": 0}]
)
def test_bad_options_are_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        double_matching(uniform(2, 2, 2), **option)


@each_solver
@pytest.mark.usefixtures("isa")
@pytest.mark.parametrize("slots", [3, 9])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_an_invalid_entry_is_found_in_any_cell(solve, slots, value):
    cells = 2 * slots * slots
    costs = uniform(cells, cells).astype(np.float32)
    np.fill_diagonal(costs, value)
    assert np.isposinf(solve(costs.reshape(-1, 2, slots, slots), on_invalid="avoid").cost).all()


@each_solver
@pytest.mark.parametrize(
    ("cells", "value", "text"),
    [
        (np.s_[1, 2, 0], np.nan, "matrix contains invalid numeric entries"),
        (np.s_[1], np.inf, "cost matrix is infeasible"),
        (np.s_[:, 1:], np.inf, "cost matrix is infeasible"),
    ],
)
def test_the_first_bad_problem_is_named_or_avoided(solve, cells, value, text):
    costs = uniform(3, 900, 2, 3, 3)
    expected = solve(costs)
    bad = np.zeros((3, 900), bool)
    for index in [(1, 7), (1, 8), (2, 500)]:
        costs[index][cells], bad[index] = value, True
    with pytest.raises(ValueError, match=rf"^{text} \(problem 1, 7\)$"):
        solve(costs, threads=3)
    with pytest.raises(ValueError, match=f"^{text}$"):
        solve(costs[1, 7])
    result = solve(costs, on_invalid="avoid")
    assert_same([field[~bad] for field in result], [field[~bad] for field in expected])
    marks = {"source": -1, "target": -1, "weights": 0, "cost": np.inf, "lower_bound": np.inf}
    for name, field in result._asdict().items():
        assert (field[bad] == marks[name]).all()


@pytest.mark.parametrize("method", ["exact", "lp"])
@pytest.mark.parametrize("size", [2, 8])
def test_a_feasible_relaxation_may_have_no_matching(method, size):
    assert relaxed_double_matching(parity_problem(size)).cost == pytest.approx(size)
    with pytest.raises(ValueError, match="cost matrix is infeasible"):
        double_matching(parity_problem(size), method=method)


@pytest.mark.parametrize("max_nodes", [1, 2, 10])
def test_a_spent_budget_gives_the_best_matching_and_a_true_bound(max_nodes):
    costs = uniform(20, 14, 14, 14)
    optimum = double_matching(costs).cost
    with pytest.warns(RuntimeWarning, match=f"max_nodes={max_nodes} ran out") as caught:
        match = double_matching(costs, max_nodes=max_nodes)
    assert [warning.filename for warning in caught] == [__file__]
    assert f"for {(match.lower_bound < match.cost).sum()} problem" in str(caught[0].message)
    assert (match.lower_bound >= relaxed_double_matching(costs).cost - 1e-12).all()
    assert (match.lower_bound <= optimum + 1e-12).all()
    assert (match.cost >= optimum - 1e-12).all()
    assert (np.sort(match[:2]) == np.arange(14)).all()
    assert_same(double_matching(costs, max_nodes=max_nodes, on_invalid="avoid"), match)


@pytest.mark.parametrize("method", ["exact", "lp"])
def test_a_spent_budget_without_a_matching(method):
    costs = np.stack([np.ones((16, 16, 16)), parity_problem(16)])
    with pytest.raises(RuntimeError, match=r"max_nodes=50 \(problem 1\)"):
        double_matching(costs, method=method, max_nodes=50)
    match = double_matching(costs, method=method, max_nodes=50, on_invalid="avoid")
    assert match.cost.tolist() == [16, np.inf]
    assert (match.source[1] == -1).all()


@pytest.mark.skipif(os.name != "posix", reason="sends itself SIGINT")
@pytest.mark.parametrize("problems", [1, 2])
def test_ctrl_c_ends_an_endless_search(problems):
    costs = np.stack([parity_problem(32)] * problems)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer = threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            double_matching(costs, max_nodes=10**30, threads=2)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
