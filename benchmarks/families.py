"""Families of cost matrices: those that users bring, and attempts to make the solver lose."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

Array = NDArray[Any]
Family = Callable[[Generator, int, int], Array]


def crowd(rng: Generator, rows: int, cols: int, new: float) -> tuple[Array, Array]:
    """Two frames of boxes. The second jitters the first, replaces a share, and is shuffled."""
    count = max(rows, cols)

    def draw(boxes: int) -> Array:
        corners = rng.uniform(0, 100 * count**0.5, (boxes, 2))
        return np.hstack([corners, corners + rng.uniform(20, 60, (boxes, 2))])

    before = draw(count)
    after = before + np.tile(rng.normal(0, 3, (count, 2)), 2)
    after[: int(new * count)] = draw(int(new * count))
    return rng.permutation(before)[:rows], rng.permutation(after)[:cols]


def iou_cost(a: Array, b: Array) -> Array:
    """1 - IoU of boxes x1, y1, x2, y2."""
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = sides.clip(0).prod(-1)
    areas = [(boxes[:, 2:] - boxes[:, :2]).prod(-1) for boxes in (a, b)]
    return 1 - shared / np.maximum(areas[0][:, None] + areas[1] - shared, 1e-300)


def scattered(rng: Generator, count: int, dims: int) -> tuple[Array, Array, float]:
    """Two frames of points of unit density, a tenth new, and a radius that holds about four."""
    radius = (3.1 * math.gamma(dims / 2 + 1)) ** (1 / dims) / math.pi**0.5
    before = rng.uniform(0, count ** (1 / dims), (count, dims))
    after = before + rng.normal(0, radius / 4, before.shape)
    after[: count // 10] = rng.uniform(0, count ** (1 / dims), (count // 10, dims))
    return before, rng.permutation(after), radius


def near_pairs(a: Array, b: Array, radius: float) -> Any:
    """The squared distances within a radius, as a CSR array."""
    pairs = KDTree(a).sparse_distance_matrix(KDTree(b), radius, output_type="ndarray")
    return csr_array((pairs["v"] ** 2, (pairs["i"], pairs["j"])), (len(a), len(b)))


def uniform(rng: Generator, rows: int, cols: int) -> Array:
    return rng.random((rows, cols))


def euclidean(rng: Generator, rows: int, cols: int, apart: float = 0) -> Array:
    return ((rng.random((rows, 1, 2)) - rng.random((cols, 2)) + apart) ** 2).sum(-1)


def iou(rng: Generator, rows: int, cols: int, new: float) -> Array:
    return iou_cost(*crowd(rng, rows, cols, new))


def integers(rng: Generator, rows: int, cols: int, below: int) -> Array:
    return rng.integers(0, below, (rows, cols))


def biased(rng: Generator, rows: int, cols: int, by_row: float = 0, by_col: float = 0) -> Array:
    biases = by_row * rng.random((rows, 1)) + by_col * rng.random(cols)
    return rng.random((rows, cols)) + biases


def offset_integers(rng: Generator, rows: int, cols: int) -> Array:
    offsets = rng.integers(0, 100, (rows, 1)) + rng.integers(0, 100, cols)
    return rng.integers(1, 100, (rows, cols)) + offsets


def index_sum(rng: Generator, rows: int, cols: int) -> Array:
    return np.add.outer(np.arange(rows), np.arange(cols))


def machol_wien(rng: Generator, rows: int, cols: int) -> Array:
    return np.outer(np.arange(rows), np.arange(cols))


def low_rank(rng: Generator, rows: int, cols: int, rank: int) -> Array:
    return rng.random((rows, rank)) @ rng.random((rank, cols))


def cosine(rng: Generator, rows: int, cols: int, width: int, clip: float = 2) -> Array:
    """Distances between embeddings and noisy copies of them, of which a fifth are new."""
    count = max(rows, cols)
    before = rng.normal(size=(count, width))
    after = before + 0.5 * rng.normal(size=before.shape)
    after[: count // 5] = rng.normal(size=(count // 5, width))
    a, b = (rng.permutation(x / np.linalg.norm(x, axis=1, keepdims=True)) for x in (before, after))
    return np.minimum(1 - a[:rows] @ b[:cols].T, clip)


def negated_counts(rng: Generator, rows: int, cols: int, mean: float) -> Array:
    return -rng.poisson(mean, (rows, cols))


def constant(rng: Generator, rows: int, cols: int) -> Array:
    return np.ones((rows, cols))


def planted(rng: Generator, rows: int, cols: int) -> Array:
    return 1 + rng.random((rows, cols)) - np.eye(rows, cols)


def grid(rng: Generator, rows: int, cols: int) -> Array:
    side = int(max(rows, cols) ** 0.5)
    return np.abs(rng.integers(0, side, (rows, 1, 2)) - rng.integers(0, side, (cols, 2))).sum(-1)


def line(rng: Generator, rows: int, cols: int) -> Array:
    return np.abs(rng.random((rows, 1)) - rng.random(cols))


def heavy_tails(rng: Generator, rows: int, cols: int) -> Array:
    return np.exp(4 * rng.normal(size=(rows, cols)))


def gated(rng: Generator, rows: int, cols: int, gate: float, kept: float) -> Array:
    """Distances, of which the nearest are kept. A twentieth of the rows lose all of theirs."""
    cost = euclidean(rng, rows, cols) ** 0.5
    cost[cost > np.quantile(cost, kept)] = gate
    cost[rng.random(rows) < 0.05] = gate
    return cost


def forbidden(rng: Generator, rows: int, cols: int, share: float) -> Array:
    """A hidden matching stays allowed, so that the problem is feasible."""
    allowed = (rng.random((rows, cols)) > share) | rng.permutation(np.eye(rows, cols, dtype=bool))
    return np.where(allowed, rng.random((rows, cols)), np.inf)


def dummy_columns(rng: Generator, rows: int, cols: int) -> Array:
    """A tracker's costs, padded by hand so that a row may stay unmatched."""
    cost = np.full((rows, cols), 0.8)
    cost[:, : cols // 2] = iou(rng, rows, cols // 2, 0.2)
    return cost


def padded(rng: Generator, rows: int, cols: int, pad: float) -> Array:
    """Distances, with a fifth of the rows and three tenths of the columns as padding."""
    cost = euclidean(rng, rows, cols) ** 0.5
    cost[int(0.8 * rows) :] = cost[:, int(0.7 * cols) :] = pad
    return cost


def similarity(rng: Generator, rows: int, cols: int, decay: float) -> Array:
    return -np.exp(-decay * euclidean(rng, rows, cols) ** 0.5)


def with_one_inf(family: Family) -> Family:
    def make(rng: Generator, rows: int, cols: int) -> Array:
        cost = family(rng, rows, cols).astype(float)
        cost[rng.integers(rows), rng.integers(cols)] = np.inf
        return cost

    return make


FAMILIES: dict[str, Family] = {
    "Uniform": uniform,
    "Squared distances": euclidean,
    "Clouds apart": partial(euclidean, apart=0.5),
    "Distances on a line": line,
    "L1 distances on a grid": grid,
    "1 − IoU, none new": partial(iou, new=0),
    "1 − IoU, 20% new": partial(iou, new=0.2),
    "1 − IoU, 50% new": partial(iou, new=0.5),
    "1 − IoU, one inf": with_one_inf(partial(iou, new=0.2)),
    "1 − IoU with dummy columns": dummy_columns,
    "Cosine distances": partial(cosine, width=32),
    "Cosine distances, clipped": partial(cosine, width=32, clip=0.4),
    "Cosine distances, a third unclipped": partial(cosine, width=8, clip=0.8),
    "Gated at 1e5, 2% kept": partial(gated, gate=1e5, kept=0.02),
    "Gated at 1e9, 40% kept": partial(gated, gate=1e9, kept=0.4),
    "Padded with 1e9": partial(padded, pad=1e9),
    "Negated similarities": partial(similarity, decay=30),
    "Half inf": partial(forbidden, share=0.5),
    "98% inf": partial(forbidden, share=0.98),
    "Biased columns": partial(biased, by_col=10),
    "Biased columns, one inf": with_one_inf(partial(biased, by_col=10)),
    "Biased rows": partial(biased, by_row=10),
    "Biased rows and columns": partial(biased, by_row=10, by_col=10),
    "i + j": index_sum,
    "i + j, one inf": with_one_inf(index_sum),
    "Integers with offsets": offset_integers,
    "Integers, 0 to 1": partial(integers, below=2),
    "Integers, 0 to 99": partial(integers, below=100),
    "Integers, 0 to 999": partial(integers, below=1000),
    "Negated counts, 99% zero": partial(negated_counts, mean=0.01),
    "Negated counts, 74% zero": partial(negated_counts, mean=0.3),
    "Constant": constant,
    "Planted diagonal": planted,
    "Heavy tails": heavy_tails,
    "Machol-Wien": machol_wien,
    "Rank one": partial(low_rank, rank=1),
    "Rank four": partial(low_rank, rank=4),
}


def logits(rng: Generator, rows: int, cols: int, bias: float = 0) -> Array:
    """A router's scores, negated. With a `bias`, some experts are everyone's favourites."""
    return rng.normal(size=(rows, cols)) + bias * rng.normal(size=cols)


def clustered(rng: Generator, rows: int, cols: int, dims: int = 8) -> Array:
    """Squared distances from blobs of unequal sizes to centres that are some of their points."""
    blobs = 3 * rng.normal(size=(cols, dims))
    points = rng.choice(blobs, rows, p=rng.dirichlet(np.full(cols, 2.0)))
    points += rng.normal(size=points.shape)
    return cdist(points, rng.choice(points, cols, replace=False), "sqeuclidean")


TRANSPORT: dict[str, Family] = {
    "logits": logits,
    "biased logits": partial(logits, bias=2),
    "clusters": clustered,
}


def capacities(rng: Generator, rows: int, cols: int, equal: bool) -> Array:
    """Equal ones are rounded up. Unequal ones add up to the rows."""
    if equal:
        return np.full(cols, -(-rows // cols))
    return rng.multinomial(rows, rng.dirichlet(np.full(cols, 2.0)))


def neighbours(rng: Generator, count: int, degree: int = 16, dims: int = 2) -> Any:
    """Squared distances from uniform points to their nearest among as many others, as CSR.

    That alone seldom has a full matching, so each point also gets its partner in a k-d ordering.
    """
    a, b = rng.uniform(0, count ** (1 / dims), (2, count, dims))
    partner = np.empty(count, int)
    partner[KDTree(a, 1).indices] = KDTree(b, 1).indices
    graph = _allowing(np.column_stack([KDTree(b).query(a, degree)[1], partner]))
    graph.data = ((a.repeat(np.diff(graph.indptr), 0) - b[graph.indices]) ** 2).sum(1)
    return graph


def random_graph(rng: Generator, count: int, degree: int = 16) -> Any:
    """Uniform costs on random cells, which include a full matching, as CSR."""
    cols = rng.integers(0, count, (count, degree))
    graph = _allowing(np.column_stack([cols, rng.permutation(count)]))
    graph.data = rng.random(graph.nnz)
    return graph


def _allowing(cols: Array) -> Any:
    rows = np.arange(len(cols)).repeat(cols.shape[1])
    return csr_array((np.ones(cols.size), (rows, cols.ravel())), (len(cols), len(cols)))
