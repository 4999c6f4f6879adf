"""Scores on held-out pairs, generated or the user's: those that the labels at hand allow."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from occrl.data import PairData, SceneConfig, SceneGenerator
from occrl.matching import double_matching, hungarian, match_offsets, slot_pair_cost
from occrl.metrics import (
    explained_variance,
    foreground_ari,
    linear_disentanglement,
    mcc,
    pair_columns,
)
from occrl.objects._encoding import ObjectEncoding
from occrl.objects._model import ObjectModel
from occrl.objects._uncertainty import coverage

_AT_ONCE = 48
_OF_OBJECTS = {"predicted", "true", "by_offsets", "iou", "slots", "vectors", "own_spreads"}


class HeldOut(NamedTuple):
    """A few pairs, with whatever is known of the objects in their first images."""

    before: np.ndarray
    """uint8 `[N, H, W, 3]`."""
    after: np.ndarray
    offsets: np.ndarray
    """`[N, m, d]`."""
    masks: np.ndarray | None
    """bool `[N, k, H, W]`."""
    latents: np.ndarray | None
    """`[N, k, d]`."""
    ordered: bool
    """Whether the offsets are the objects', in the objects' order."""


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


def held_out_scenes(config: SceneConfig) -> SceneGenerator:
    """Return the scenes for scoring. Every object has a fresh offset, by which it can be told."""
    return SceneGenerator(dataclasses.replace(config, moved=0, offset_pool=0))


def generated_pairs(
    scenes: SceneGenerator, count: int, rng: np.random.Generator
) -> Iterator[HeldOut]:
    """Yield `count` fresh pairs, a few at a time."""
    for start in range(0, count, _AT_ONCE):
        first, second = scenes.labelled_pairs(min(_AT_ONCE, count - start), rng)
        offsets = second.latents - first.latents
        yield HeldOut(first.images, second.images, offsets, first.masks, first.latents, True)


def stored_pairs(data: PairData, rows: np.ndarray) -> Iterator[HeldOut]:
    """Yield these of the user's pairs. Without masks, their offsets must be in order."""
    for part in np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE)):
        before, after = data.frames(part)
        masks, latents = (each[part] if each else None for each in (data.masks, data.latents))
        yield HeldOut(before, after, data.offsets[part], masks, latents, masks is None)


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


def align_by_offsets(
    before: np.ndarray, after: np.ndarray, offsets: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The paper's alignment: the latents `[N, m, d]` that each offset moves, before and after.

    It needs no masks, but can confuse two objects whose offsets are nearly the same.
    """
    # Untrained latents are the hardest case for an exact search, and the LP is the paper's.
    match = match_offsets(before / unit, after / unit, offsets / unit, method="lp")
    return select(before, match.source), select(after, match.target)


def match_found(
    before: ObjectEncoding, after: ObjectEncoding, offsets: np.ndarray, unit: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slots `[N, m]` that each non-zero offset leaves and reaches, objects if it can."""
    slots = before.latents.shape[1]
    if offsets.shape[1] > slots:
        raise ValueError(f"{offsets.shape[1]} offsets a pair are too many for {slots} slots")
    cost = slot_pair_cost(before.latents / unit, after.latents / unit, offsets / unit)
    # Errors are bounded, so that a slot with no object never wins by fitting better.
    cost = cost / (1 + cost) + 2.0 * ~before.is_object[:, None, :, None]
    cost += 2.0 * ~after.is_object[:, None, None]
    cost[~offsets.any(axis=2)] = 0
    match = double_matching(cost, method="lp")
    return match.source, match.target


def observe(model: ObjectModel, batches: Iterable[HeldOut]) -> Observed:
    """Encode pairs, and give each object and each offset a slot."""
    columns = defaultdict(list)
    for pairs in batches:
        for name, values in _observe_batch(model, pairs).items():
            columns[name].append(values)
    whole = {name: np.concatenate(parts) for name, parts in columns.items()}
    present = whole.pop("present", np.True_)
    if not present.any():
        raise ValueError("every mask of the held-out pairs is empty")
    if not present.all():
        for name in whole.keys() & _OF_OBJECTS:
            whole[name] = whole[name][present][:, None]
    return Observed(**whole)


def _observe_batch(model: ObjectModel, pairs: HeldOut) -> dict[str, np.ndarray]:
    seen, size = {"offsets": pairs.offsets}, pairs.before.shape[1:3]
    learned, moved = model.module.learns_objectness, np.asarray(pairs.offsets.any(axis=2))
    if pairs.masks is None and not learned:
        before = model._latents(pairs.before, seed=0)
    else:
        first, vectors = model._encode(pairs.before, size, seed=0)
        before = first.latents
    has_latents = False if pairs.latents is None else pairs.latents.any(axis=2)
    if pairs.masks is not None:
        seen["slots"], seen["iou"] = align_slots(first.masks, pairs.masks)
        seen["vectors"] = select(vectors, seen["slots"])
        seen["ari"] = np.full(len(before), segmentation_ari(first.masks, pairs.masks))
        # Padding has no pixels and no latents. An object that is only hidden still counts.
        seen["present"] = np.asarray(pairs.masks.any(axis=(2, 3)) | has_latents)
        seen["true_counts"] = seen["present"].sum(axis=1)
    elif pairs.latents is not None:
        # Where there may be spare slots, an offset of zero does not tell an object's.
        seen["present"] = moved if learned else moved | has_latents

    unit = model.module.offset_unit.cpu().numpy()
    if learned:
        second, _ = model._encode(pairs.after, size, seed=0)
        source, target = match_found(first, second, pairs.offsets, unit)
        by_offsets = select(before, source)
        seen["changes"] = (select(second.latents, target) - by_offsets) * moved[..., None]
        seen["spreads"] = np.hypot(select(first.spread, source), select(second.spread, target))
        seen["found"] = select(first.is_object, source) & select(second.is_object, target)
        seen["counts"] = np.stack([first.is_object.sum(axis=1), second.is_object.sum(axis=1)], 1)
        if pairs.latents is not None:
            seen["own_spreads"] = select(first.spread, seen.get("slots", source))
    else:
        after = model._latents(pairs.after, seed=0)
        by_offsets, reached = align_by_offsets(before, after, pairs.offsets, unit)
        seen["changes"] = reached - by_offsets

    if pairs.latents is not None:
        seen["true"] = pairs.latents
        seen["predicted"] = select(before, seen["slots"]) if "slots" in seen else by_offsets
        if "slots" in seen and pairs.ordered:
            seen["by_offsets"] = by_offsets
    return seen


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


def property_scores(
    predicted: np.ndarray, true: np.ndarray, names: Sequence[str]
) -> dict[str, dict[str, float]]:
    """Return each property's part in the pooled MCC and LD."""
    by_object = pooled(predicted), pooled(true)
    columns = zip(names, pair_columns(*by_object)[1], explained_variance(*by_object), strict=True)
    return {name: {"mcc": float(r), "ld": float(r2)} for name, r, r2 in columns}


def offset_r2(offsets: np.ndarray, changes: np.ndarray) -> float:
    """Return the share of the offsets that the latents' changes explain."""
    offsets, changes = (pooled(each).astype(np.float64) for each in (offsets, changes))
    total = np.square(offsets).sum(axis=0)
    unexplained = np.square(changes - offsets).sum(axis=0)[total > 0] / total[total > 0]
    return float(1 - unexplained.mean()) if total.any() else 0.0


def score(observed: Observed, names: Sequence[str] = ()) -> dict[str, Any]:
    """Return the scores, with those of each property if `names` has theirs."""
    scores: dict[str, Any] = {"offset_r2": offset_r2(observed.offsets, observed.changes)}
    if observed.predicted is not None and observed.true is not None:
        predicted, true = (each.astype(np.float64) for each in (observed.predicted, observed.true))
        scores |= disentanglement(predicted, true)
        if len(true) != len(observed.offsets):
            del scores["mcc_flattened"], scores["ld_flattened"]
        scores["latent_error"] = latent_error(predicted, true)
        if names:
            scores["properties"] = property_scores(predicted, true, names)
        if observed.by_offsets is not None:
            scores["double_matching"] = disentanglement(observed.by_offsets, true)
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


def validation_scores(model: ObjectModel, batches: Iterable[HeldOut]) -> dict[str, float]:
    scores = score(observe(model, batches))
    return {name: scores[name] for name in ("offset_r2", "mcc", "ld") if name in scores}
