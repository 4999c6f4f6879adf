"""How well a feature's nearest neighbours share a label (Szabó et al., section 4.1)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

_QUERIES = 256


def mean_average_precision(features: ArrayLike, labels: ArrayLike) -> float:
    """Return the mAP of `features` `[N, d]` for `labels` `[N]`.

    Each row in turn ranks all the others by Euclidean distance, and those with its label are the
    relevant ones. Its average precision is the mean, over these, of the share of relevant rows
    among those that are no farther away. A row whose label is unique is never the query.
    """
    features, (codes, relevant) = np.asarray(features, np.float64), _relevant(labels)
    if features.ndim != 2 or len(features) != len(codes):
        raise ValueError(f"features must be [{len(codes)}, d], got {list(features.shape)}")
    if not np.isfinite(features).all():
        raise ValueError("features has a NaN or an infinity")
    queries = np.flatnonzero(relevant)
    total = 0.0
    for rows in np.split(queries, range(_QUERIES, len(queries), _QUERIES)):
        distances = cdist(features[rows], features)
        distances[np.arange(len(rows)), rows] = np.inf
        hits = (codes[rows, None] == codes) & np.isfinite(distances)
        ranks = rankdata(distances, "max", axis=1)
        found = rankdata(np.where(hits, distances, np.inf), "max", axis=1)
        total += ((hits * found / ranks).sum(axis=1) / relevant[rows]).sum()
    return float(total / len(queries))


def chance_average_precision(labels: ArrayLike) -> float:
    """Return the expected `mean_average_precision` of features that rank at random."""
    _, relevant = _relevant(labels)
    others = len(relevant) - 1
    # A relevant row is equally likely at each rank, and so is each other relevant row above it.
    share = (relevant[relevant > 0] - 1) / max(others - 1, 1)
    return float(np.mean(share + (1 - share) * np.mean(1 / np.arange(1, others + 1))))


def _relevant(labels: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's label as a number, and how many other rows have it."""
    labels = np.asarray(labels)
    if labels.ndim != 1:
        raise ValueError(f"labels must be [N], got {list(labels.shape)}")
    _, codes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if not (counts > 1).any():
        raise ValueError("no two rows share a label, so there is nothing to retrieve")
    return codes, counts[codes] - 1
