"""How well predicted segments agree with the true ones."""

import numpy as np
from numpy.typing import ArrayLike


def foreground_ari(predicted: ArrayLike, true: ArrayLike, *, background: int | None = 0) -> float:
    """Return the adjusted Rand index of N segmentations, averaged over the images.

    The score is 1 when the segments agree up to renaming, and about 0 for random ones. As in
    scikit-learn, an image with fewer than two pixels to score counts as 1.

    Args:
        predicted: each pixel's segment as an integer, `[N, ...]`, such as `masks.argmax(axis=1)`.
        true: the same for the true segments.
        background: pixels with this true label are left out. None keeps every pixel.
    """
    predicted, true = np.asarray(predicted), np.asarray(true)
    if predicted.shape != true.shape or true.ndim < 2 or not len(true):
        raise ValueError(
            "predicted and true must have one shape, [N, ...] with N at least 1, "
            f"got {list(predicted.shape)} and {list(true.shape)}"
        )
    for name, labels in (("predicted", predicted), ("true", true)):
        if labels.dtype.kind not in "biu":
            raise ValueError(
                f"{name} must hold integer labels, got {labels.dtype}; take the argmax of masks"
            )
    scored = np.ones(true.shape, bool) if background is None else true != background
    image = np.nonzero(scored)[0]
    _, ours = np.unique(predicted[scored], return_inverse=True)
    _, theirs = np.unique(true[scored], return_inverse=True)
    joint = ours * (theirs.max(initial=0) + 1) + theirs
    in_ours, in_theirs, in_both, total = (
        _pairs_together(image, labels, len(true)) for labels in (ours, theirs, joint, 0 * ours)
    )
    chance = in_ours * in_theirs / np.maximum(total, 1)
    best = (in_ours + in_theirs) / 2
    differ = in_both < best
    return float(
        ((in_both - chance)[differ] / (best - chance)[differ]).sum() + (~differ).sum()
    ) / len(true)


def _pairs_together(image: np.ndarray, labels: np.ndarray, images: int) -> np.ndarray:
    """Count, for each image, the pairs of its pixels that share a label."""
    segments, sizes = np.unique(labels * images + image, return_counts=True)
    return np.bincount(segments % images, sizes * (sizes - 1) / 2, minlength=images)
