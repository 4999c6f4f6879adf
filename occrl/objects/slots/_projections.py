"""The paper's slot-attention baselines: three linear maps from raw slots to d latents."""

import numpy as np

from occrl.objects._evaluation import Observed, disentanglement, pooled


def score_projections(
    aligned: Observed, rng: np.random.Generator
) -> dict[str, dict[str, dict[str, float]]]:
    """Score random projection (RP), principal components (PC) and linear regression (LR).

    Each map is fitted on the first half of the scenes and scored on the second. "aligned" gives
    each object the slot that its mask chose. "unaligned" takes the same slots in the order that
    the network gave them, which has nothing to do with the objects' order.
    """
    assert aligned.slots is not None
    assert aligned.vectors is not None
    assert aligned.true is not None
    in_slot_order = aligned.slots.argsort(axis=1)[..., None]
    unaligned = np.take_along_axis(aligned.vectors, in_slot_order, axis=1)
    random = rng.standard_normal((aligned.vectors.shape[-1], aligned.true.shape[-1]))
    return {
        "aligned": _score(aligned.vectors, aligned.true, random),
        "unaligned": _score(unaligned, aligned.true, random),
    }


def _score(
    vectors: np.ndarray, true: np.ndarray, random: np.ndarray
) -> dict[str, dict[str, float]]:
    half = len(true) // 2
    slots, latents = (pooled(each[:half]).astype(np.float64) for each in (vectors, true))
    slots -= slots.mean(axis=0)
    maps = {
        "rp": random,
        "pc": np.linalg.svd(slots, full_matrices=False)[2][: true.shape[-1]].T,
        "lr": np.linalg.lstsq(slots, latents, rcond=None)[0],
    }
    return {
        name: disentanglement(vectors[half:] @ each, true[half:]) for name, each in maps.items()
    }
