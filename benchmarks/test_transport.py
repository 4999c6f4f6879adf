"""Capacities and complete sparse problems, on one thread. The peers' inputs are already built."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import lap
import numpy as np
import ot
import pytest
import scipy.sparse
from families import TRANSPORT, capacities, neighbours, random_graph
from ortools.graph.python.linear_sum_assignment import SimpleLinearSumAssignment
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from test_tracking import square_form

from occrl.matching import hungarian, matched_pairs

Compare = Callable[..., Any]
GRAPHS = {
    "16 nearest in 2D": neighbours,
    "16 nearest in 3D": partial(neighbours, dims=3),
    "16 at random": random_graph,
    "4 at random": partial(random_graph, degree=4),
}


def by_pot(cost: Any, room: Any) -> Callable[[], float]:
    """One more row takes up the spare capacity."""
    cells = np.vstack([cost.astype(float) - cost.min(), np.zeros(len(room))])
    supply = np.append(np.ones(len(cost)), room.sum() - len(cost))
    return lambda: np.vdot(ot.emd(supply, room.astype(float), cells, 10**12)[:-1], cost)


def by_flow(tails: Any, heads: Any, costs: Any, supplies: Any) -> Callable[[], float]:
    """OR-Tools takes whole numbers, so it gets the costs in millionths of their typical size."""
    unit = np.median(np.abs(costs)) / 1e6
    whole, ones = (costs / unit).round().astype(np.int64), np.ones(len(costs), np.int64)

    def solve() -> float:
        flow = SimpleMinCostFlow()
        flow.add_arcs_with_capacity_and_unit_cost(tails, heads, ones, whole)
        flow.set_nodes_supplies(np.arange(len(supplies)), supplies)
        assert flow.solve_max_flow_with_min_cost() == flow.OPTIMAL
        return flow.optimal_cost() * unit

    return solve


def by_assignment(cost: Any) -> Callable[[], float]:
    """Its unit is as fine as OR-Tools' check for overflow allows."""
    cells = cost.tocoo()
    unit = max(np.median(cells.data) / 1e6, cells.data.max() * cost.shape[0] ** 2 / 1e17)
    whole = (cells.data / unit).round().astype(np.int64)

    def solve() -> float:
        assignment = SimpleLinearSumAssignment()
        assignment.add_arcs_with_cost(cells.row, cells.col, whole)
        assert assignment.solve() == assignment.OPTIMAL
        return assignment.optimal_cost() * unit

    return solve


def compare_dtypes(
    compare: Compare,
    solve: Callable[[Any], object],
    cost: Any,
    peers: dict[str, Any],
    **labels: Any,
) -> dict[str, Any]:
    """The peers compute in 64 bits, so they are timed once for both dtypes. Gives their results."""
    results: dict[str, Any] = {}
    calls = {name: (lambda name=name: results.update({name: peers[name]()}), 1) for name in peers}
    ours = {dtype: (partial(solve, cost.astype(dtype)), 1) for dtype in ("float32", "float64")}
    first = compare(ours=ours["float32"], peers=calls, dtype="float32", rounds=2, **labels)
    compare(ours=ours["float64"], peers={}, timed=first.peers, dtype="float64", rounds=2, **labels)
    return results


@pytest.mark.parametrize("cols", [4, 16, 64, 256])
@pytest.mark.parametrize(
    ("rows", "family", "equal"),
    [*product([1000, 10_000], TRANSPORT, [True, False]), (100_000, "clusters", False)],
)
def test_capacities(compare: Compare, rows: int, family: str, equal: bool, cols: int) -> None:
    rng = np.random.default_rng(0)
    cost = TRANSPORT[family](rng, rows, cols).astype(np.float32).astype(np.float64)
    room = capacities(rng, rows, cols, equal)
    tails, heads = np.indices(cost.shape, np.int32).reshape(2, -1)
    supplies = np.append(np.ones(rows, int), -room)
    totals = compare_dtypes(
        compare,
        partial(hungarian, capacity=room),
        cost,
        {
            "POT": by_pot(cost, room),
            "OR-Tools": by_flow(tails, rows + heads, cost.ravel(), supplies),
        },
        table="With capacities",
        case=f"{rows:,} rows, {family}, {'equal' if equal else 'unequal'}",
        column=f"{cols} columns",
    )
    total = cost[np.arange(rows), hungarian(cost, capacity=room)].sum()
    assert total == pytest.approx(totals["POT"], rel=1e-9)
    assert total == pytest.approx(totals["OR-Tools"], rel=1e-4)


@pytest.mark.parametrize("times", [0.3, 1, 4, 100, None])
@pytest.mark.parametrize(
    ("family", "count"),
    [*product(GRAPHS, [5000, 20_000]), ("16 nearest in 3D", 100_000), ("16 at random", 100_000)],
)
def test_graphs(compare: Compare, family: str, count: int, times: float | None) -> None:
    """The limit is so many `times` the median cost. The slowest peers get only small graphs."""
    cost = GRAPHS[family](np.random.default_rng(0), count)
    cost.data = cost.data.astype(np.float32).astype(np.float64)
    limit = times and times * np.median(cost.data)
    square, wide = cost, cost
    if limit:
        cost.data[cost.data > limit] = 0
        cost.eliminate_zeros()
        square = square_form(cost, limit)
        wide = scipy.sparse.hstack([cost, scipy.sparse.eye_array(count) * limit], format="csr")
    cells, columns = cost.tocoo(), np.full(count, -1)
    tails, heads, costs = cells.row, count + cells.col, cells.data
    if limit:
        tails, heads = (
            np.append(tails, np.arange(count)),
            np.append(heads, np.full(count, 2 * count)),
        )
        costs, columns = np.append(costs, np.full(count, limit)), np.append(columns, -count)
    peers = {
        "OR-Tools, flow": by_flow(tails, heads, costs, np.append(np.ones(count, int), columns))
    }
    if not limit or count == 5000:
        peers["OR-Tools, assignment"] = by_assignment(square)
    if count == 5000 or (count == 20_000 and "random" in family):
        peers["lapmod"] = partial(
            lap.lapmod, square.shape[0], square.data, square.indptr, square.indices
        )
    if count == 5000:
        peers["scipy"] = partial(min_weight_full_bipartite_matching, wide)
    solve = partial(hungarian, cost_limit=limit, threads=1)
    labels = {"case": f"{family}, {count:,} rows", "column": f"{times}" if times else "no limit"}
    totals = compare_dtypes(compare, solve, cost, peers, table="Sparse graphs", **labels)
    rows, cols = matched_pairs(solve(cost))
    total = cost[rows, cols].sum() + (count - len(rows)) * (limit or 0)
    assert total == pytest.approx(totals["OR-Tools, flow"], rel=1e-4)
