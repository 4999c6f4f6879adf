"""Scores on the user's held-out pairs: those that the labels at hand allow."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from occrl.data import PairData
from occrl.matching import match_offsets
from occrl.objects._evaluation import (
    align_by_offsets,
    align_slots,
    disentanglement,
    latent_error,
    pooled,
    property_scores,
    segmentation_ari,
    select,
)
from occrl.objects._model import ObjectModel

_AT_ONCE = 48


class Observed(NamedTuple):
    """What a model made of N pairs. The last four are None where their labels are missing.

    If pairs differ in their number of objects, `predicted`, `true` and `iou` have a row for each
    object instead, `[objects, 1, ...]`.
    """

    offsets: np.ndarray
    """`[N, m, d]`."""
    changes: np.ndarray
    """`[N, m, d]`: how the latents of the slot that each offset was given changed."""
    predicted: np.ndarray | None = None
    """`[N, k, d]`: the latents of each object's slot."""
    true: np.ndarray | None = None
    """`[N, k, d]`."""
    iou: np.ndarray | None = None
    """`[N, k]`."""
    ari: np.ndarray | None = None
    """`[N]`: as in `Aligned`."""


def observe(model: ObjectModel, data: PairData, rows: np.ndarray) -> Observed:
    """Encode pairs. Objects get their slots by mask overlap, or without masks by their offsets."""
    unit, columns = model.module.offset_unit.cpu().numpy(), defaultdict(list)
    for part in np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE)):
        offsets, frames = data.offsets[part], data.frames(part)
        before, after = (model._latents(each, seed=0) for each in frames)
        found = {"offsets": offsets, "changes": _changes(before, after, offsets, unit)}
        if data.masks:
            true, masks = data.masks[part], model.encode(frames[0]).masks
            slots, found["iou"] = align_slots(masks, true)
            found["ari"] = np.full(len(part), segmentation_ari(masks, true))
        if data.latents:
            found["true"] = data.latents[part]
            found["predicted"] = (
                select(before, slots)
                if data.masks
                else align_by_offsets(before, after, offsets, unit)
            )
        if data.masks:
            # Padding has no pixels and no latents. An object that is only hidden still counts.
            latents = found["true"].any(axis=2) if data.latents else False
            found["present"] = true.any(axis=(2, 3)) | latents
        for name, values in found.items():
            columns[name].append(values)
    whole = {name: np.concatenate(parts) for name, parts in columns.items()}
    present = whole.pop("present", np.True_)
    if not present.any():
        raise ValueError("every mask of the held-out pairs is empty")
    if not present.all():
        for name in whole.keys() & {"predicted", "true", "iou"}:
            whole[name] = whole[name][present][:, None]
    return Observed(**whole)


def _changes(
    before: np.ndarray, after: np.ndarray, offsets: np.ndarray, unit: np.ndarray
) -> np.ndarray:
    match = match_offsets(before / unit, after / unit, offsets / unit, method="lp")
    return select(after, match.target) - select(before, match.source)


def score(observed: Observed, names: Sequence[str]) -> dict[str, Any]:
    """Return the scores, with those of each property if `names` has theirs."""
    offsets, changes = (pooled(each).astype(np.float64) for each in observed[:2])
    total = np.square(offsets).sum(axis=0)
    unexplained = np.square(changes - offsets).sum(axis=0)[total > 0] / total[total > 0]
    scores: dict[str, Any] = {"offset_r2": float(1 - unexplained.mean()) if total.any() else 0.0}
    if observed.predicted is not None and observed.true is not None:
        predicted, true = (each.astype(np.float64) for each in (observed.predicted, observed.true))
        scores |= disentanglement(predicted, true)
        if len(true) != len(observed.offsets):
            del scores["mcc_flattened"], scores["ld_flattened"]
        scores["latent_error"] = latent_error(predicted, true)
        if names:
            scores["properties"] = property_scores(predicted, true, names)
    if observed.iou is not None and observed.ari is not None:
        scores |= {
            "mask_iou": float(observed.iou.mean()),
            "foreground_ari": float(observed.ari.mean()),
        }
    return scores
