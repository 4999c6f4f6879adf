"""Double matching on one thread, beside HiGHS as scipy and highspy offer it.

The peers' constraint matrices are built outside the timed calls. We solve 1,024 problems, or 32
of the largest sizes. The peers solve the first 16, or 2, and must reach our optima on them.
"""

from collections.abc import Callable

import highspy
import numpy as np
import pytest
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import LinearConstraint, linprog, milp

from occrl import double_matching, relaxed_double_matching
from occrl.matching.double._offsets import slot_pair_cost
from occrl.reference.double_matching import constraints

Costs = NDArray[np.float32]
Solver = Callable[[Costs], float]
Compare = Callable[..., object]

KINDS = ["converged", "untrained", "uniform"]


def make_costs(kind: str, m: int, slots: int) -> Costs:
    count = 1024 if slots <= 11 else 32
    rng = np.random.default_rng(0)
    if kind == "uniform":
        return rng.random((count, m, slots, slots), np.float32)
    before, after = rng.random((2, count, slots, 2))
    offsets = rng.uniform(-0.2, 0.2, (count, m, 2))
    if kind == "converged":
        after = before + rng.normal(0, 0.02, before.shape)
        after[:, :m] += offsets
        before, after = (
            np.stack([rng.permutation(latents) for latents in frame]) for frame in (before, after)
        )
    return slot_pair_cost(before, after, offsets).astype(np.float32)


def with_linprog(shape: tuple[int, ...]) -> Solver:
    equal, at_most = (sparse.csc_array(rows, dtype=float) for rows in constraints(shape))
    b_equal, b_at_most = np.ones(equal.shape[0]), np.ones(at_most.shape[0])
    return lambda cost: linprog(cost.ravel(), at_most, b_at_most, equal, b_equal).fun


def stacked_constraints(shape: tuple[int, ...]) -> LinearConstraint:
    matrix = sparse.csc_array(np.vstack(constraints(shape)), dtype=float)
    return LinearConstraint(matrix, np.where(np.arange(sum(shape)) < shape[0], 1, -np.inf), 1)


def with_milp(shape: tuple[int, ...]) -> Solver:
    rows = stacked_constraints(shape)
    return lambda cost: milp(cost.ravel(), constraints=rows, integrality=1, bounds=(0, 1)).fun


def with_reused_model(shape: tuple[int, ...]) -> Solver:
    """One highspy model, of which only the costs change.

    The last problem's basis is dropped: starting from it takes two to seven times as long.
    """
    rows, model = stacked_constraints(shape), highspy.Highs()
    for option, value in {"output_flag": False, "presolve": "off"}.items():
        model.setOptionValue(option, value)
    matrix, columns = rows.A.tocsr(), np.arange(np.prod(shape), dtype=np.int32)
    model.addVars(len(columns), np.zeros(len(columns)), np.full(len(columns), np.inf))
    model.addRows(
        sum(shape), rows.lb, rows.ub, matrix.nnz, matrix.indptr, matrix.indices, matrix.data
    )

    def solve(cost: Costs) -> float:
        model.clearSolver()
        model.changeColsCost(len(columns), columns, cost.ravel())
        model.run()
        return model.getObjectiveValue()

    return solve


def peer(
    build: Callable[[tuple[int, ...]], Solver], costs: Costs, optima: NDArray[np.float32]
) -> tuple[Callable[[], list[float]], int]:
    solve, costs = build(costs.shape[1:]), costs[: 16 if costs.shape[-1] <= 11 else 2]

    def solve_all() -> list[float]:
        return [solve(cost) for cost in costs]

    np.testing.assert_allclose(solve_all(), optima[: len(costs)], rtol=2e-4, atol=1e-6)
    return solve_all, len(costs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("m", "slots", "target"), [(4, 5, 200), (7, 8, 50), (10, 11, 20), (31, 32, None)]
)
def test_relaxed(compare: Compare, m: int, slots: int, target: int | None, kind: str) -> None:
    costs = make_costs(kind, m, slots)
    optima = relaxed_double_matching(costs).cost
    compare(
        "Relaxed LP, against linprog",
        f"m = {m}, S = {slots}, {kind}",
        (lambda: relaxed_double_matching(costs, threads=1), len(costs)),
        {
            "linprog": peer(with_linprog, costs, optima),
            "highspy, reused": peer(with_reused_model, costs, optima),
        },
        against=("linprog",),
        target=target,
        rounds=2 if target else 1,
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("m", "slots", "against", "target"),
    [(4, 5, "linprog", 500), (7, 8, "linprog", 30), (10, 11, "milp", 10), (15, 16, "milp", None)],
)
def test_exact(
    compare: Compare, m: int, slots: int, against: str, target: int | None, kind: str
) -> None:
    costs = make_costs(kind, m, slots)
    match = double_matching(costs)
    np.testing.assert_array_equal(match.cost, match.lower_bound)
    compare(
        "Exact, against linprog (the relaxation alone) up to S = 8, then milp",
        f"m = {m}, S = {slots}, {kind}",
        (lambda: double_matching(costs, threads=1), len(costs)),
        {
            "linprog": peer(with_linprog, costs, relaxed_double_matching(costs).cost),
            "milp": peer(with_milp, costs, match.cost),
        },
        against=(against,),
        target=target,
        rounds=2 if target else 1,
    )
