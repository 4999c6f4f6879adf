"""Scores on held-out pairs, generated or the user's: those that the labels at hand allow."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from occrl.matching import hungarian
from occrl.metrics import (
    explained_variance,
    foreground_ari,
    linear_disentanglement,
    mcc,
    pair_columns,
)
from occrl.objects._encoding import ObjectEncoding
from occrl.objects._model import ObjectModel
from occrl.objects._pairs import HeldOut
from occrl.objects._uncertainty import coverage

_OF_OBJECTS = {"predicted", "true", "by_offsets", "slots", "vectors", "own_spreads"}
_OF_OBJECTS |= {"iou", "box_iou", "centre_errors"}


class Followed(NamedTuple):
    """How a method has matched the m offsets of N pairs to its slots."""

    source: np.ndarray
    """`[N, m]`: the slot that each offset starts from."""
    changes: np.ndarray
    """`[N, m, d]`: how the latents changed from that slot to the one that it reaches."""
    telling: np.ndarray
    """bool `[N, m]`: whether the offset can tell which slot is its object's."""
    more: Mapping[str, np.ndarray] = {}
    """Further fields of `Observed`."""


Follow: TypeAlias = Callable[[ObjectModel, HeldOut, ObjectEncoding], Followed]
"""It is also given the encoding of the first images."""


class Observed(NamedTuple):
    """What a model made of N pairs. A field is None if the labels that it needs are missing.

    If pairs differ in their number of objects, the fields `[N, k, ...]` have a row for each object
    instead, `[objects, 1, ...]`.
    """

    offsets: np.ndarray
    """`[N, m, d]`."""
    changes: np.ndarray
    """`[N, m, d]`: how the latents of the slot that each offset was given changed."""
    predicted: np.ndarray | None = None
    """`[N, k, d]`: the latents of each object's slot, which its mask chose, or else its offset."""
    true: np.ndarray | None = None
    """`[N, k, d]`."""
    by_offsets: np.ndarray | None = None
    """`[N, k, d]`: the latents of the slot that the offset chose, where the mask chose too."""
    iou: np.ndarray | None = None
    """`[N, k]`: intersection over union of the object's pixels and those that its slot wins."""
    box_iou: np.ndarray | None = None
    """`[N, k]`: that of their boxes."""
    centre_errors: np.ndarray | None = None
    """`[N, k]`: the distance between their centroids, in pixels of the training size."""
    ari: np.ndarray | None = None
    """`[N]`: the foreground ARI of the pair's batch, so that the mean is that of all pairs."""
    slots: np.ndarray | None = None
    """`[N, k]`: the index of the slot that the mask chose."""
    vectors: np.ndarray | None = None
    """`[N, k, width]`: that slot itself."""
    spreads: np.ndarray | None = None
    """`[N, m, d]`: the standard deviations of `changes`, if the model learned any."""
    own_spreads: np.ndarray | None = None
    """`[N, k, d]`: those of `predicted`."""
    found: np.ndarray | None = None
    """bool `[N, m]`: whether the offset's slots are marked as objects in both frames."""
    counts: np.ndarray | None = None
    """`[N, 2]`: how many objects the model finds in each frame."""
    true_counts: np.ndarray | None = None
    """`[N]`."""


def align_slots(masks: np.ndarray, true_masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give each object a slot of its own so that the masks overlap most.

    The latents have no say: choosing the slot nearest to the truth would make noise score well.

    Args:
        masks: the slots' soft masks, `[N, S, H, W]`.
        true_masks: bool `[N, k, H, W]`.

    Returns:
        Each object's slot and its intersection over union with it, both `[N, k]`.
    """
    soft = masks.reshape(*masks.shape[:2], -1)
    true = true_masks.reshape(*true_masks.shape[:2], -1)
    slots = hungarian(true.astype(np.float32) @ soft.swapaxes(1, 2), maximize=True)
    # With too few slots, an object that is left over has the last one's latents, and no pixels.
    won = select(soft == soft.max(axis=1, keepdims=True), slots) & (slots >= 0)[..., None]
    return slots, (won & true).sum(axis=2) / np.maximum((won | true).sum(axis=2), 1)


def observe(model: ObjectModel, batches: Iterable[HeldOut], follow: Follow) -> Observed:
    """Encode pairs, and give each object and each offset a slot."""
    columns = defaultdict(list)
    for pairs in batches:
        for name, values in _observe_batch(model, pairs, follow).items():
            columns[name].append(values)
    whole = {name: np.concatenate(parts) for name, parts in columns.items()}
    present = whole.pop("present", np.True_)
    if not present.any():
        raise ValueError("every mask of the held-out pairs is empty")
    if not present.all():
        for name in whole.keys() & _OF_OBJECTS:
            whole[name] = whole[name][present][:, None]
    return Observed(**whole)


def _observe_batch(model: ObjectModel, pairs: HeldOut, follow: Follow) -> dict[str, np.ndarray]:
    first, vectors = model.find(
        pairs.before, None if pairs.masks is None else pairs.masks.shape[2:]
    )
    source, changes, telling, more = follow(model, pairs, first)
    seen, slots = {"offsets": pairs.offsets, "changes": changes, **more}, source
    has_latents = False if pairs.latents is None else pairs.latents.any(axis=2)
    if pairs.masks is not None and first.masks is not None:
        slots, seen["iou"] = align_slots(first.masks, pairs.masks)
        seen["slots"], seen["vectors"] = slots, select(vectors, slots)
        centres, boxes = true_places(pairs.masks)
        seen["box_iou"] = box_iou(select(first.boxes, slots), boxes)
        seen["centre_errors"] = np.linalg.norm(select(first.centres, slots) - centres, axis=2)
        seen["ari"] = np.full(len(slots), segmentation_ari(first.masks, pairs.masks))
        # Padding has no pixels and no latents. An object that is only hidden still counts.
        seen["present"] = np.asarray(pairs.masks.any(axis=(2, 3)) | has_latents)
        seen["true_counts"] = seen["present"].sum(axis=1)
    elif pairs.latents is not None:
        seen["present"] = telling & (pairs.offsets.any(axis=2) | has_latents)
    if pairs.latents is not None:
        seen["true"], seen["predicted"] = pairs.latents, select(first.latents, slots)
        seen["own_spreads"] = select(first.spread, slots)
        if "slots" in seen and pairs.ordered:
            seen["by_offsets"] = select(first.latents, source)
    return seen


def true_places(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres and boxes of bool masks `[N, k, H, W]`, which may overlap or be empty."""
    centres, lows, highs = [], [], []
    for profile in (masks.sum(axis=2), masks.sum(axis=3)):
        side, inside = profile.shape[2], profile > 0
        centres.append(profile @ (np.arange(side) + 0.5) / profile.sum(axis=2).clip(min=1))
        lows.append(inside.argmax(axis=2))
        highs.append((side - inside[..., ::-1].argmax(axis=2)) * inside.any(axis=2))
    return np.stack(centres, axis=2), np.stack(lows + highs, axis=2)


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union of corresponding boxes `[..., 4]`."""
    shared = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(
        first[..., :2], second[..., :2]
    )
    areas = sum((each[..., 2:] - each[..., :2]).prod(axis=-1) for each in (first, second))
    overlap = shared.clip(min=0).prod(axis=-1)
    return overlap / np.maximum(areas - overlap, 1e-9)


def segmentation_ari(masks: np.ndarray, true_masks: np.ndarray) -> float:
    numbers = np.arange(1, true_masks.shape[1] + 1, dtype=np.uint8)[:, None, None]
    return foreground_ari(masks.argmax(axis=1), (true_masks * numbers).max(axis=1))


def select(values: np.ndarray, slots: np.ndarray) -> np.ndarray:
    return values[np.arange(len(slots))[:, None], slots]


def pooled(latents: np.ndarray) -> np.ndarray:
    """One row for each object, `[N·k, d]`, so that all objects must share one code."""
    return latents.reshape(-1, latents.shape[-1])


def flattened(latents: np.ndarray) -> np.ndarray:
    """One row for each scene, `[N, k·d]`, as the authors score."""
    return latents.reshape(len(latents), -1)


def disentanglement(predicted: np.ndarray, true: np.ndarray) -> dict[str, float]:
    """Return MCC and LD of latents `[N, k, d]`, pooled and flattened."""
    by_object, by_scene = (pooled(predicted), pooled(true)), (flattened(predicted), flattened(true))
    return {
        "mcc": mcc(*by_object),
        "ld": linear_disentanglement(*by_object),
        "mcc_flattened": mcc(*by_scene),
        "ld_flattened": linear_disentanglement(*by_scene),
    }


def latent_error(predicted: np.ndarray, true: np.ndarray) -> float:
    """Return the root mean square error in the offsets' units, with nothing fitted but a constant.

    It is stricter than MCC, which forgives a latent that is mirrored or has the wrong scale.
    """
    return float(np.sqrt(pooled(predicted - true).var(axis=0).mean()))


def property_scores(observed: Observed, names: Sequence[str]) -> dict[str, dict[str, float]]:
    """Score each named latent against its own property, and give its part in MCC and LD.

    A property that never changes has no offset R², and one that is constant no correlation.
    """
    scores: dict[str, dict[str, float]] = {name: {} for name in names}
    columns = {"offset_r2": _explained_offsets(observed.offsets, observed.changes)}
    if observed.predicted is not None and observed.true is not None:
        by_object = [pooled(x).astype(np.float64) for x in (observed.predicted, observed.true)]
        columns["correlation"], columns["slope"] = _regression(*by_object)
        columns["mcc"], columns["ld"] = pair_columns(*by_object)[1], explained_variance(*by_object)
    for key, values in columns.items():
        for name, value in zip(names, values.tolist(), strict=True):
            if not math.isnan(value):
                scores[name][key] = value
    return scores


def _regression(predicted: np.ndarray, true: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the signed correlation and the slope of each column against the same true one."""
    products = ((predicted - predicted.mean(axis=0)) * (true - true.mean(axis=0))).mean(axis=0)
    own = np.where(np.ptp(predicted, axis=0) > 0, predicted.std(axis=0), np.inf)
    theirs = np.where(np.ptp(true, axis=0) > 0, true.std(axis=0), np.nan)
    return (products / own / theirs).clip(-1, 1), products / theirs**2


def _explained_offsets(offsets: np.ndarray, changes: np.ndarray) -> np.ndarray:
    offsets, changes = (pooled(each).astype(np.float64) for each in (offsets, changes))
    total = np.square(offsets).sum(axis=0)
    return 1 - np.square(changes - offsets).sum(axis=0) / np.where(total > 0, total, np.nan)


def offset_r2(offsets: np.ndarray, changes: np.ndarray) -> float:
    """Return the share of the offsets that the latents' changes explain."""
    return float(np.nanmean(_explained_offsets(offsets, changes))) if offsets.any() else 0.0


def score(observed: Observed, names: Sequence[str] = ()) -> dict[str, Any]:
    """Return the scores, with those of each property if `names` has theirs."""
    scores: dict[str, Any] = {"offset_r2": offset_r2(observed.offsets, observed.changes)}
    if observed.predicted is not None and observed.true is not None:
        predicted, true = (each.astype(np.float64) for each in (observed.predicted, observed.true))
        scores |= disentanglement(predicted, true)
        if len(true) != len(observed.offsets):
            del scores["mcc_flattened"], scores["ld_flattened"]
        scores["latent_error"] = latent_error(predicted, true)
        if observed.by_offsets is not None:
            scores["double_matching"] = disentanglement(observed.by_offsets, true)
    if names:
        scores["properties"] = property_scores(observed, names)
    if observed.box_iou is not None and observed.centre_errors is not None:
        scores["box_iou"] = float(observed.box_iou.mean())
        scores["centre_error"] = float(np.median(observed.centre_errors))
    if observed.iou is not None and observed.ari is not None:
        scores["mask_iou"] = float(observed.iou.mean())
        scores["foreground_ari"] = float(observed.ari.mean())
    return scores | objectness_scores(observed)


def objectness_scores(observed: Observed) -> dict[str, float]:
    """Return the scores of counts and spreads, for a model that learned them."""
    moved = observed.offsets.any(axis=2)
    if observed.counts is None or observed.found is None or observed.spreads is None:
        return {}
    if not moved.any():
        return {}
    errors = observed.changes - observed.offsets
    scores = {
        "objects_found": float(observed.found[moved].mean()),
        "steady_count": float((observed.counts[:, 0] == observed.counts[:, 1]).mean()),
        "offset_coverage": coverage(errors[moved], observed.spreads[moved]),
    }
    if observed.true_counts is not None:
        scores["count_accuracy"] = float((observed.counts[:, 0] == observed.true_counts).mean())
    if not (observed.predicted is None or observed.true is None or observed.own_spreads is None):
        errors = pooled(observed.predicted - observed.true)
        errors = errors - np.median(errors, axis=0)
        scores["latent_coverage"] = coverage(errors, pooled(observed.own_spreads))
    return scores
