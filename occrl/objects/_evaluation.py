"""Scores on held-out scenes."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from occrl.data import LabelledScenes, SceneConfig, SceneGenerator
from occrl.matching import hungarian, match_offsets
from occrl.metrics import (
    explained_variance,
    foreground_ari,
    linear_disentanglement,
    mcc,
    pair_columns,
)
from occrl.objects._model import ObjectModel

_SCENES_AT_ONCE = 48


class Aligned(NamedTuple):
    """Every object of N scenes, beside the slot that its mask was given."""

    predicted: np.ndarray
    """`[N, k, d]`."""
    true: np.ndarray
    """`[N, k, d]`."""
    iou: np.ndarray
    """`[N, k]`: intersection over union of the object's pixels and those that its slot wins."""
    ari: np.ndarray
    """`[N]`: the foreground ARI of the scene's batch, so that the mean is that of all scenes."""
    slots: np.ndarray
    """`[N, k]`: the slot's index."""
    vectors: np.ndarray
    """`[N, k, width]`: the slot itself."""
    by_offsets: np.ndarray
    """`[N, k, d]`: the latents of the slot that double matching gives the object instead."""


def held_out_scenes(config: SceneConfig) -> SceneGenerator:
    """Return the scenes for scoring. Every object has a fresh offset, by which it can be told."""
    return SceneGenerator(dataclasses.replace(config, moved=0, offset_pool=0))


def held_out_pairs(
    scenes: SceneGenerator, count: int, rng: np.random.Generator
) -> Iterator[tuple[LabelledScenes, LabelledScenes]]:
    """Yield `count` pairs, a few at a time."""
    for start in range(0, count, _SCENES_AT_ONCE):
        yield scenes.labelled_pairs(min(_SCENES_AT_ONCE, count - start), rng)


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
    won = select(soft == soft.max(axis=1, keepdims=True), slots)
    return slots, (won & true).sum(axis=2) / np.maximum((won | true).sum(axis=2), 1)


def align_by_offsets(
    before: np.ndarray, after: np.ndarray, offsets: np.ndarray, unit: np.ndarray
) -> np.ndarray:
    """The paper's alignment: the latents `[N, k, d]` of the slot that each object's offset moved.

    It needs no masks, but can confuse two objects whose offsets are nearly the same.
    """
    # Untrained latents are the hardest case for an exact search, and the LP is the paper's.
    match = match_offsets(before / unit, after / unit, offsets / unit, method="lp")
    return select(before, match.source)


def encode_held_out(
    model: ObjectModel, scenes: SceneGenerator, count: int, rng: np.random.Generator
) -> Aligned:
    """Encode `count` fresh pairs, and align the first frames' slots with their objects."""
    unit, parts = model.module.offset_unit.cpu().numpy(), []
    for truth, later in held_out_pairs(scenes, count, rng):
        found, vectors = model._encode(truth.images, truth.images.shape[1:3], seed=0)
        slots, iou = align_slots(found.masks, truth.masks)
        after = model._latents(later.images, seed=0)
        parts.append(
            (
                select(found.latents, slots),
                truth.latents,
                iou,
                np.full(len(iou), segmentation_ari(found.masks, truth.masks)),
                slots,
                select(vectors, slots),
                align_by_offsets(found.latents, after, later.latents - truth.latents, unit),
            )
        )
    return Aligned(*(np.concatenate(column) for column in zip(*parts, strict=True)))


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


def score(aligned: Aligned, names: Sequence[str]) -> dict[str, Any]:
    """Return every score of a slot model, whose properties have the given names."""
    return {
        **disentanglement(aligned.predicted, aligned.true),
        "latent_error": latent_error(aligned.predicted, aligned.true),
        "mask_iou": float(aligned.iou.mean()),
        "foreground_ari": float(aligned.ari.mean()),
        "properties": property_scores(aligned.predicted, aligned.true, names),
        "double_matching": disentanglement(aligned.by_offsets, aligned.true),
    }
