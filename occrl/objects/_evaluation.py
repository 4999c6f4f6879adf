"""Scores on held-out scenes."""

from typing import NamedTuple

import numpy as np

from occrl.data import SceneGenerator
from occrl.matching import hungarian
from occrl.metrics import linear_disentanglement, mcc
from occrl.objects._model import ObjectModel

_SCENES_AT_ONCE = 50


class Aligned(NamedTuple):
    """Every object of N scenes, beside the slot that it was given."""

    predicted: np.ndarray
    """`[N, k, d]`."""
    true: np.ndarray
    """`[N, k, d]`."""
    iou: np.ndarray
    """`[N, k]`: intersection over union of the object's pixels and those that its slot wins."""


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
    won = np.take_along_axis(soft == soft.max(axis=1, keepdims=True), slots[..., None], axis=1)
    return slots, (won & true).sum(axis=2) / np.maximum((won | true).sum(axis=2), 1)


def encode_held_out(
    model: ObjectModel, scenes: SceneGenerator, count: int, rng: np.random.Generator
) -> Aligned:
    """Encode `count` fresh scenes and align the slots with their objects."""
    parts = []
    for start in range(0, count, _SCENES_AT_ONCE):
        truth = scenes.labelled(min(_SCENES_AT_ONCE, count - start), rng)
        found = model.encode(truth.images)
        slots, iou = align_slots(found.masks, truth.masks)
        predicted = np.take_along_axis(found.latents, slots[..., None], axis=1)
        parts.append((predicted, truth.latents, iou))
    return Aligned(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def pooled(latents: np.ndarray) -> np.ndarray:
    """One row for each object, `[N·k, d]`, so that all objects must share one code."""
    return latents.reshape(-1, latents.shape[-1])


def score(aligned: Aligned) -> dict[str, float]:
    """Return MCC and LD, pooled and flattened, the latents' error and the masks' mean IoU.

    The error is a root mean square in the offsets' units, with nothing fitted but a constant. It
    is stricter than MCC, which forgives a latent that is mirrored or has the wrong scale.
    """
    by_object = pooled(aligned.predicted), pooled(aligned.true)
    scenes = len(aligned.true)
    by_scene = aligned.predicted.reshape(scenes, -1), aligned.true.reshape(scenes, -1)
    return {
        "mcc": mcc(*by_object),
        "ld": linear_disentanglement(*by_object),
        "mcc_flattened": mcc(*by_scene),
        "ld_flattened": linear_disentanglement(*by_scene),
        "latent_error": float(np.sqrt(np.subtract(*by_object).var(axis=0).mean())),
        "mask_iou": float(aligned.iou.mean()),
    }
