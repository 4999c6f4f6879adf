"""Whole steps with the recipes of docs/transport.md, and JAX, on one thread.

torchcfm and k-means-constrained are not among the benchmarks' packages, since they pin others.
Install them with `pip install --no-deps`; their rows are skipped otherwise.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
import ot
import pytest
import torch
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from occrl.matching import jax as for_jax

Compare = Callable[..., object]
TABLE = "A whole step with a recipe"
RECIPES: dict[str, Any] = {}
PAGE = (Path(__file__).parents[1] / "docs/transport.md").read_text("utf-8")
exec("".join(re.findall(r"(?ms)^```python\n(.*?)^```", PAGE)), RECIPES)


@pytest.fixture(autouse=True)
def one_thread() -> Iterator[None]:
    torch.manual_seed(0)
    with threadpool_limits(1):
        yield


def trainer(model: nn.Module, loss: Callable[[], Tensor]) -> tuple[Callable[[], object], int]:
    """A rate of zero keeps the problems alike for both contenders."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step, 1


def mlp(*widths: int) -> nn.Module:
    layers = [x for pair in pairwise(widths) for x in (nn.Linear(*pair), nn.SELU())]
    return nn.Sequential(*layers[:-1])


@pytest.mark.filterwarnings("ignore:numItermax reached")
@pytest.mark.parametrize(("batch", "dims"), [(256, 2), (1024, 2), (4096, 2), (256, 784)])
def test_flow_matching(compare: Compare, batch: int, dims: int) -> None:
    """From noise to eight Gaussians, with the network of torchcfm's tutorial."""
    torchcfm = pytest.importorskip("torchcfm")
    model, angles = mlp(dims + 1, 64, 64, 64, dims), torch.randint(8, (batch, 1)) * torch.pi / 4
    noise = torch.randn(batch, dims)
    data = 5 * torch.cos(angles + torch.arange(dims) * torch.pi / 2) + 0.3 * torch.randn(
        batch, dims
    )
    theirs, ours = (torchcfm.ExactOptimalTransportConditionalFlowMatcher() for _ in range(2))
    ours.ot_sampler = RECIPES["MatchedSampler"]()

    def loss(matcher: Any) -> Tensor:
        time, place, velocity = matcher.sample_location_and_conditional_flow(noise, data)
        return (model(torch.cat([place, time[:, None]], 1)) - velocity).square().mean()

    x0, x1 = ours.ot_sampler.sample_plan(noise.double(), data.double())
    plan = theirs.ot_sampler.get_map(noise, data)
    their_cost = np.vdot(plan, cdist(noise, data, "sqeuclidean")) / plan.sum()
    assert (x0 - x1).square().sum(1).mean() <= their_cost * (1 + 1e-12)
    compare(
        TABLE,
        f"torchcfm, a batch of {batch:,} in {dims} dimensions",
        trainer(model, partial(loss, ours)),
        {"before": trainer(model, partial(loss, theirs))},
        rounds=4,
    )


@pytest.mark.parametrize(("batch", "points"), [(32, 256), (8, 1024)])
def test_emd_loss(compare: Compare, batch: int, points: int) -> None:
    model, wanted = mlp(3, 128, 128, 3), torch.randn(batch, points, 3)
    inputs, weights = 4 * torch.randn_like(wanted), torch.full((points,), 1 / points)

    def by_pot() -> Tensor:
        costs = torch.cdist(model(inputs), wanted).square()
        return torch.stack(
            [ot.emd2(weights, weights, each, numItermax=10**9) for each in costs]
        ).mean()

    def ours() -> Tensor:
        return RECIPES["emd_loss"](model(inputs), wanted)

    torch.testing.assert_close(ours(), by_pot(), rtol=1e-4, atol=0)
    case = f"POT's EMD loss, {batch} clouds of {points:,}"
    compare(TABLE, case, trainer(model, ours), {"before": trainer(model, by_pot)}, rounds=4)


@pytest.mark.parametrize("experts", [8, 64])
def test_routing(compare: Compare, experts: int) -> None:
    """One layer of experts, of width 128, on 4,096 tokens."""
    tokens, router = torch.randn(4096, 128), nn.Linear(128, experts)
    networks = nn.ModuleList(mlp(128, 256, 128) for _ in range(experts))

    def by_pot(scores: Tensor) -> Tensor:
        cost = (scores.max() - scores).detach().double().numpy()
        plan = ot.emd(np.ones(4096), np.full(experts, 4096 / experts), cost, 10**9)
        return torch.from_numpy(plan.argmax(1)).argsort().view(experts, -1)

    def loss(route: Callable[[Tensor], Tensor]) -> Tensor:
        scores = router(tokens)
        chosen = route(scores)
        outputs = torch.stack(
            [each(tokens[own]) for each, own in zip(networks, chosen, strict=True)]
        )
        return (scores.T.gather(1, chosen).sigmoid()[..., None] * outputs).square().mean()

    torch.testing.assert_close(loss(RECIPES["route"]), loss(by_pot))
    model = nn.ModuleList([router, networks])
    ours, theirs = (trainer(model, partial(loss, each)) for each in (RECIPES["route"], by_pot))
    compare(TABLE, f"Routing by POT, {experts} experts", ours, {"before": theirs}, rounds=4)


@pytest.mark.parametrize(("points", "clusters"), [(5000, 8), (5000, 50)])
def test_k_means(
    compare: Compare, points: int, clusters: int, monkeypatch: pytest.MonkeyPatch
) -> None:
    """A fit of 20 rounds, with sizes within a tenth of the mean."""
    package = pytest.importorskip("k_means_constrained.k_means_constrained_")
    data, size = np.random.default_rng(0).exponential(size=(points, 8)), points / clusters
    bounds = {"size_min": int(0.9 * size), "size_max": int(1.1 * size)}

    def labels(x: Any, centres: Any, size_min: int, size_max: int, distances: Any) -> Any:
        lengths = package.euclidean_distances(x, centres)
        chosen = RECIPES["assign"](lengths, size_min, size_max)
        distances[:] = lengths[np.arange(len(x)), chosen] ** 2
        return chosen.astype(np.int32), distances.sum()

    def fit(assign: Callable[..., Any]) -> float:
        monkeypatch.setattr(package, "_labels_constrained", assign)
        options = {"n_init": 1, "max_iter": 20, "tol": 0, "random_state": 0}
        return package.KMeansConstrained(clusters, **bounds, **options).fit(data).inertia_

    ours, theirs = (partial(fit, each) for each in (labels, package._labels_constrained))
    assert ours() == pytest.approx(theirs(), rel=0.01)
    case = f"k-means-constrained, {points:,} points in {clusters} clusters"
    compare(TABLE, case, (ours, 1), {"before": (theirs, 1)}, rounds=2)


@pytest.mark.parametrize(
    "shape",
    [
        (1, 8, 8),
        (16, 8, 8),
        (16, 20, 100),
        (1024, 8, 8),
        (16, 64, 64),
        (1, 256, 256),
        (1, 1024, 1024),
    ],
    ids=str,
)
def test_jax(compare: Compare, shape: tuple[int, int, int]) -> None:
    costs = jax.random.uniform(jax.random.key(0), shape)
    ours = jax.jit(jax.vmap(partial(for_jax.hungarian, threads=1)))
    theirs = jax.jit(jax.vmap(optax.assignment.hungarian_algorithm))
    rows, cols = map(np.asarray, theirs(costs))
    np.testing.assert_array_equal(np.take_along_axis(np.asarray(ours(costs)), rows, 1), cols)
    compare(
        "Under jit and vmap",
        " × ".join(map(str, shape)),
        (lambda: jax.block_until_ready(ours(costs)), shape[0]),
        {"optax": (lambda: jax.block_until_ready(theirs(costs)), shape[0])},
    )
