"""The scores and pictures of a trained object-centric model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from occrl.metrics._disentanglement import pair_columns
from occrl.objects._evaluation import Aligned, align_slots, pooled, score
from occrl.objects._method import ObjectsMethod
from occrl.report._figures import BLUE, GREY, image_rows, panels, to_png
from occrl.report._page import Headline, Report, Section
from occrl.training._random import Stream, stream

_SHOWN = 10
_MOST_POINTS = 3000
_SCORES = {
    "mcc": "MCC",
    "ld": "LD",
    "mcc_flattened": "MCC, flattened",
    "ld_flattened": "LD, flattened",
    "latent_error": "Latent error",
    "mask_iou": "Mask IoU",
}
# Tables 1 and 2 of the paper, by (objects, identical).
_PUBLISHED = {
    (2, False): {"mcc": 0.98, "ld": 0.96},
    (3, False): {"mcc": 0.94, "ld": 0.90},
    (4, False): {"mcc": 0.93, "ld": 0.87},
    (2, True): {"mcc": 0.99, "ld": 0.99},
    (3, True): {"mcc": 0.97, "ld": 0.94},
    (4, True): {"mcc": 0.96, "ld": 0.92},
}


def evaluate(method: ObjectsMethod) -> dict[str, Any]:
    """Score the model on the test scenes, and beside it the same network before training."""
    return _metrics(method, method.test())


def _metrics(method: ObjectsMethod, aligned: Aligned) -> dict[str, Any]:
    untrained = score(ObjectsMethod(method.config).test())
    return {**score(aligned), "untrained": untrained, "scenes": len(aligned.true)}


def review(method: ObjectsMethod) -> tuple[dict[str, Any], Report]:
    """Return what `evaluate` does, and the report that goes with it."""
    aligned = method.test()
    metrics = _metrics(method, aligned)
    scene = method.config.scene
    published = _PUBLISHED.get((scene.objects, scene.identical), {})
    colours = "one colour" if scene.identical else "different colours"
    summary = (
        f"Object positions learned from pairs of images and unordered offsets: {scene.objects} "
        f"discs of {colours}, {method.module.num_slots} slots, {method.config.loss.matcher} "
        f"matching, seed {method.config.seed}. Scores cover every object of {metrics['scenes']:,} "
        "scenes that training never saw."
    )
    headlines = [
        Headline(
            _SCORES[name],
            f"{metrics[name]:.4f}",
            f"untrained {metrics['untrained'][name]:.2f}"
            + (f" · paper {published[name]:.2f}" if name in published else ""),
        )
        for name in ("mcc", "ld", "mask_iou")
    ]
    sections = [
        _slots_section(method),
        _latents_section(aligned, method.scenes.targets),
        _scores_section(metrics, published),
        _pairs_section(method),
    ]
    return metrics, Report(summary, headlines, _warnings(metrics), sections)


def _warnings(metrics: Mapping[str, Any]) -> list[str]:
    if metrics["mask_iou"] < 0.3 and metrics["ld"] < 0.9:
        return [
            f"The slots have not bound to objects (mask IoU {metrics['mask_iou']:.2f}). Raise "
            "train.steps, lower loss.latent_weight, or turn on model.seeding and model.locality."
        ]
    if metrics["mcc"] < 0.9:
        return [
            f"The latents are not disentangled (MCC {metrics['mcc']:.2f}). Raise train.steps, and "
            "check that loss.latent_weight and loss.slot_cue are above 0."
        ]
    return []


def _slots_section(method: ObjectsMethod) -> Section:
    truth = method.scenes.labelled(_SHOWN, stream(Stream.FIGURES))
    masks = method.model.encode(truth.images).masks
    matched, _ = align_slots(masks, truth.masks)
    spare = [np.setdiff1d(np.arange(masks.shape[1]), each) for each in matched]
    order = np.concatenate([matched, spare], axis=1)
    masks = np.take_along_axis(masks, order[..., None, None], axis=1)[..., None]
    rows = {"scene": truth.images, "reconstruction": method.model.reconstruct(truth.images)}
    objects = matched.shape[1]
    for slot in range(masks.shape[1]):
        label = f"object {slot + 1}" if slot < objects else f"spare slot {slot - objects + 1}"
        shown = masks[:, slot] * truth.images + (1 - masks[:, slot]) * np.array([40, 46, 56])
        rows[label] = shown.round().astype(np.uint8)
    return Section(
        "slots",
        "What each slot sees",
        "Held-out scenes, what the decoder draws from their slots, and each scene seen through "
        "each slot's mask. A slot that has bound shows one disc; a spare one takes the background.",
        png=image_rows(rows),
    )


def _latents_section(aligned: Aligned, names: Sequence[str]) -> Section:
    predicted, true = pooled(aligned.predicted), pooled(aligned.true)
    columns, _ = pair_columns(predicted, true)
    figure, axes = panels(len(names), len(names), 3.0 * len(names))
    for (row, column), panel in np.ndenumerate(axes):
        learned, actual = predicted[:, columns[row]], true[:, column]
        colour = BLUE if row == column else GREY
        panel.scatter(actual[:_MOST_POINTS], learned[:_MOST_POINTS], 4, colour, alpha=0.4, lw=0)
        _, (correlation,) = pair_columns(learned[:, None], actual[:, None])
        panel.set_title(f"|r| = {correlation:.4f}", fontsize=10, color=colour, loc="left")
        panel.set(xlabel=f"true {names[column]}", ylabel=f"latent {columns[row]}")
        panel.label_outer()
    return Section(
        "latents",
        "Learned against true latents",
        "A point for each object. A disentangled latent is a straight line against one property "
        "(blue) and a shapeless cloud against the others (grey). Offsets fix a latent's scale but "
        "not its zero.",
        png=to_png(figure),
    )


def _scores_section(metrics: Mapping[str, Any], published: Mapping[str, float]) -> Section:
    rows = [
        [
            label,
            f"{metrics[name]:.4f}",
            f"{metrics['untrained'][name]:.4f}",
            f"{published[name]:.2f}" if name in published else "",
        ]
        for name, label in _SCORES.items()
    ]
    return Section(
        "scores",
        "Scores",
        "MCC is the mean correlation of each property with its own latent; LD is the held-out R² "
        "of a linear map from latents to properties. Both pool all objects, or else flatten each "
        "scene to one row. The latent error is a root mean square in image widths, with only a "
        "constant fitted; lower is better. Slots are paired with objects by mask overlap alone. "
        "The paper's figures come from its own scenes and network.",
        table=[["", "This run", "Untrained", "Paper"], *rows],
    )


def _pairs_section(method: ObjectsMethod) -> Section:
    pairs = method.scenes.pairs(_SHOWN, stream(Stream.FIGURES))
    rows = {
        "before": pairs.before,
        "after": pairs.after,
        "overlaid": pairs.after.minimum(0.7 + 0.3 * pairs.before),
    }
    return Section(
        "pairs",
        "What it learned from",
        "Pairs like these, with the list of offsets but not which disc each belongs to. Training "
        "sees no positions and no masks.",
        png=image_rows(
            {
                name: (255 * row).round().byte().permute(0, 2, 3, 1).numpy()
                for name, row in rows.items()
            }
        ),
    )
