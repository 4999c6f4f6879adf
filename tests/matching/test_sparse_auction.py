"""Sparse problems whose searches grow long, so that an auction takes over."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse
from families import neighbours, random_graph

from occrl import hungarian

pytestmark = pytest.mark.kernels
GRAPHS = {"near": partial(neighbours, degree=8), "random": partial(random_graph, degree=5)}


def whole(rng, family, median, count=700):
    graph = GRAPHS[family](rng, count)
    graph.data = np.ceil(graph.data * median / np.median(graph.data))
    return graph


def dense(graph):
    cells = graph.tocoo()
    cost = np.full(graph.shape, np.inf)
    cost[cells.row, cells.col] = cells.data
    return cost


@pytest.mark.parametrize("median", [3, 100, 2**24])
@pytest.mark.parametrize("family", GRAPHS)
def test_every_limit_and_shape(family, median, assert_optimal):
    rng = np.random.default_rng(median)
    graph = whole(rng, family, median)
    for part in (graph, graph[:695], graph[:, :695]):
        assert_optimal(dense(part), hungarian(part))
        for limit in (3 * median, 1000 * median + 0.5):
            assert_optimal(dense(part), hungarian(part, cost_limit=limit), limit)


@pytest.mark.parametrize("family", GRAPHS)
def test_biases_and_tenths(family, assert_optimal):
    rng = np.random.default_rng(0)
    graph = whole(rng, family, 20)
    assert_optimal(dense(graph), hungarian(-0.1 * graph, maximize=True))
    graph.data += rng.integers(-(10**6), 10**6, 700)[graph.indices]
    assert_optimal(dense(graph), hungarian(graph))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", GRAPHS)
def test_too_few_cells_for_a_full_matching(family, seed, assert_optimal):
    graph = whole(np.random.default_rng(seed), family, 1000, 1200)
    lost = graph.data > (4000 if family == "near" else 1700)
    graph.data[lost] = np.inf
    cost = dense(graph)
    with pytest.raises(ValueError, match="infeasible"):
        hungarian(graph)
    assert_optimal(cost, hungarian(graph, on_invalid="avoid"))
    assert_optimal(cost, hungarian(graph, cost_limit=1e200))
    graph.data[lost] = 2**28
    gated = dense(graph)
    graph.data[lost] = 1e30
    assert_optimal(gated, hungarian(graph))


def test_parts_of_very_different_scales_each_keep_their_precision(assert_optimal):
    rng = np.random.default_rng(0)
    large, small = (whole(rng, "random", 2**20) for _ in range(2))
    cols = hungarian(scipy.sparse.block_diag([large * 2.0**70, small]))
    assert_optimal(dense(large), cols[:700])
    assert_optimal(dense(small), cols[700:] - 700)
