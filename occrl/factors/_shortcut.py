"""A number for the shortcut problem of section 3.2."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from occrl.data import GroupedImages
from occrl.training import Stream, stream

_VALUES_AT_ONCE = 2**20


def shortcut_score(
    transfer: Callable[[np.ndarray, np.ndarray], np.ndarray],
    images: np.ndarray,
    groups: ArrayLike,
    *,
    pairs: int = 2000,
    seed: int = 0,
) -> float:
    """Return the share of transfers that keep the common factor of the wrong image.

    Each transfer is between two groups, and is given to the one that holds its nearest image, by
    squared error. The score is 0 for an ideal model, about 0.5 for one that draws neither group,
    and 1 for a decoder that ignores the common feature, as in equation 9.

    Args:
        transfer: as `FactorModel.transfer`.
        images: held-out uint8 images.
        groups: `[N]`, equal where images share their common factor. No other label is needed.
        pairs: how many transfers to judge.
        seed: chooses them.
    """
    groups = np.asarray(groups)
    if groups.shape != (len(images),) or len(np.unique(groups)) < 2:
        raise ValueError(f"groups must be [{len(images)}], with at least two different values")
    if pairs < 1:
        raise ValueError(f"pairs must be at least 1, got {pairs}")
    data = GroupedImages.from_labels(np.asarray(images), groups)
    varying_from, common_from = data.strangers(pairs, stream(Stream.TEST, seed))
    decoded = transfer(data.images[varying_from], data.images[common_from])
    return wrong_group_share(data, decoded, varying_from, common_from)


def wrong_group_share(
    data: GroupedImages, decoded: np.ndarray, varying_from: np.ndarray, common_from: np.ndarray
) -> float:
    """Return `shortcut_score` for transfers that are already decoded, from these rows of `data`."""
    wrong, right = (
        _distance_to_group(decoded, data, data.groups[rows]) for rows in (varying_from, common_from)
    )
    return float(np.mean(np.sign(right - wrong) + 1) / 2)


def _distance_to_group(decoded: np.ndarray, data: GroupedImages, groups: np.ndarray) -> np.ndarray:
    """The squared distance of each image to the nearest one of its entry in `groups`."""
    nearest = np.full(len(decoded), np.inf)
    for group in np.unique(groups):
        rows = np.flatnonzero(groups == group)
        # Whole numbers this small are exact in float64, so equal distances tie.
        ours = decoded[rows].reshape(len(rows), -1).astype(np.float64)
        members, count = data.members[group], max(_VALUES_AT_ONCE // ours.shape[1], 1)
        for part in np.split(members, range(count, len(members), count)):
            real = data.images[part].reshape(len(part), -1).astype(np.float64)
            cross = np.einsum("nd,nd->n", real, real) - 2 * ours @ real.T
            nearest[rows] = np.minimum(nearest[rows], cross.min(axis=1))
        nearest[rows] += np.einsum("nd,nd->n", ours, ours)
    return nearest
