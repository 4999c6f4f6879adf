"""Every family of costs, square and rectangular, one call at a time on one thread."""

from collections.abc import Callable
from functools import partial

import lapcpp
import numpy as np
import pytest
import scipy.optimize
from families import FAMILIES

from occrl.matching import hungarian, matched_pairs

SHAPES = [(30, 30), (200, 200), (1000, 1000), (400, 500), (50, 2000), (1000, 200)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("family", FAMILIES)
def test_family(
    compare: Callable[..., object], family: str, shape: tuple[int, int], dtype: str
) -> None:
    """Small shapes have many matrices, so that the processor cannot learn one's branches."""
    rng = np.random.default_rng(0)
    count = np.clip(200_000 // (shape[0] * shape[1]), 1, 64)
    costs = [FAMILIES[family](rng, *shape).astype(dtype) for _ in range(count)]
    best = costs[0][scipy.optimize.linear_sum_assignment(costs[0])].sum(dtype=float)
    assert costs[0][matched_pairs(hungarian(costs[0]))].sum(dtype=float) == pytest.approx(
        best, 2e-6
    )

    def each(solve: Callable[..., object]) -> tuple[Callable[[], object], int]:
        return lambda: [solve(cost) for cost in costs], len(costs)

    compare(
        "Families of costs",
        family,
        each(hungarian),
        {
            "lapcpp": each(partial(lapcpp.lapjv, extend_cost=True, return_cost=False)),
            "scipy": each(scipy.optimize.linear_sum_assignment),
        },
        column=f"{shape[0]} × {shape[1]}",
        dtype=dtype,
        target=0.8,
        rounds=4,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("share", [0.03, 0.1, 0.3])
@pytest.mark.parametrize("side", [40, 300])
@pytest.mark.parametrize("family", FAMILIES)
def test_limit(
    compare: Callable[..., object], family: str, side: int, share: float, dtype: str
) -> None:
    """The limit is that quantile of the finite costs."""
    rng = np.random.default_rng(0)
    costs = [FAMILIES[family](rng, side, side).astype(dtype) for _ in range(100_000 // side**2)]
    limit = float(np.quantile(costs[0][np.isfinite(costs[0])], share))
    theirs = partial(lapcpp.lapjv, extend_cost=True, cost_limit=limit, return_cost=False)
    savings = [
        (limit - costs[0][rows, cols].astype(float)).sum()
        for rows, cols in (matched_pairs(hungarian(costs[0], cost_limit=limit)), theirs(costs[0]))
    ]
    assert savings[0] >= savings[1] - 1e-5 * (abs(savings[1]) + abs(limit))
    compare(
        "Families under a limit",
        family,
        (lambda: [hungarian(cost, cost_limit=limit) for cost in costs], len(costs)),
        {"lapcpp": (lambda: [theirs(cost) for cost in costs], len(costs))},
        column=f"{side} × {side}, {share:.0%}",
        dtype=dtype,
        rounds=3,
    )
