"""The scores and pictures of a model trained on the user's own pairs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from occrl.objects._evaluation import pooled
from occrl.objects._pairs_evaluation import Observed, observe, score
from occrl.objects._pairs_method import PairsMethod
from occrl.objects._report import (
    SCORES,
    latents_section,
    properties_section,
    score_headline,
    through_masks,
)
from occrl.report import BLUE, Report, Section, image_rows, panels, plain, to_png

_SHOWN = 10
_MOST_PANELS = 6
_GOOD = 0.9


def evaluate(method: PairsMethod) -> dict[str, Any]:
    """Score the model on the test pairs, and beside it the same network before training."""
    return _metrics(method, observe(method.model, method.data, method.data.test))


def _metrics(method: PairsMethod, observed: Observed) -> dict[str, Any]:
    data, names = method.data, method.config.data.property_names
    return {
        **score(observed, names),
        "losses": method.held_out_losses(data.test),
        "untrained": score(observe(method.untrained(), data, data.test), names),
        "pairs": len(data.test),
        "held_out": data.test is not data.train,
    }


def review(method: PairsMethod) -> tuple[dict[str, Any], Report]:
    """Return what `evaluate` does, and the report that goes with it."""
    data, config, names = method.data, method.config, method.config.data.property_names
    observed = observe(method.model, data, data.test)
    metrics = _metrics(method, observed)
    summary = (
        f"Properties ({', '.join(names)}) learned from {len(data.train):,} pairs of images at "
        f"{config.data.image_size} pixels, each with {data.offsets.shape[1]} unordered offsets: "
        f"{config.model.slots} slots, {config.loss.matcher} matching, seed {config.seed}. Scores "
        f"cover {len(data.test):,} pairs that training never saw."
    )
    shown = [name for name in ("mcc", "ld", "mask_iou", "offset_r2") if name in metrics]
    sections = [_slots_section(method), _offsets_section(observed, names)]
    if observed.predicted is not None and observed.true is not None:
        if len(names) <= _MOST_PANELS:
            sections.append(latents_section(observed.predicted, observed.true, names))
        sections.append(properties_section(metrics))
    sections.append(_scores_section(metrics))
    headlines = [score_headline(name, metrics, {}) for name in shown]
    return metrics, Report(summary, headlines, _warnings(metrics), sections)


def _warnings(metrics: Mapping[str, Any]) -> list[str]:
    if metrics["offset_r2"] < _GOOD:
        return [
            f"The latents do not follow the offsets (R² {metrics['offset_r2']:.2f}). Check that "
            "each slot sees one object and that offsets are after minus before. Then raise "
            "train.steps, or data.image_size if the objects are small, or model.slots if some "
            "objects have no offset."
        ]
    if metrics.get("mcc", 1) < _GOOD:
        return [
            f"The latents follow the offsets, but not the true latents (MCC {metrics['mcc']:.2f}). "
            "Check that those are the first image's, with the objects in the order of the "
            f"{'masks' if 'mask_iou' in metrics else 'offsets'}."
        ]
    return []


def _slots_section(method: PairsMethod) -> Section:
    before, after = method.data.frames(method.data.test[:_SHOWN])
    rows = {"after": after, "before": before, "reconstruction": method.model.reconstruct(before)}
    seen = through_masks(before, method.model.encode(before).masks)
    rows |= {f"slot {slot + 1}": images for slot, images in enumerate(seen)}
    text = (
        "Held-out pairs, what the decoder draws from the first image's slots, and that image seen "
        "through each slot's mask. A slot that has bound shows one object; a spare one, the "
        "background. The small decoder draws objects as blobs, which is enough to place them."
    )
    return Section("slots", "What each slot sees", text, png=image_rows(rows))


def _offsets_section(observed: Observed, names: Sequence[str]) -> Section:
    figure, axes = panels(1, min(len(names), _MOST_PANELS), 3.4)
    columns = names, pooled(observed.offsets).T, pooled(observed.changes).T
    for panel, name, offsets, changes in zip(axes.flat, *columns, strict=False):
        panel.scatter(offsets, changes, 4, BLUE, alpha=0.4, lw=0)
        ends = [np.min(offsets), np.max(offsets)]
        panel.plot(ends, ends, color="black", lw=0.6)
        panel.set(xlabel=f"offset of {plain(name)}", ylabel="change of the latent")
    text = (
        "A point for each held-out offset, against the change in the slot that it is matched to. "
        "It needs no labels: a model that has learned puts every point on the line."
    )
    return Section("offsets", "Learned against given offsets", text, png=to_png(figure))


def _scores_section(metrics: Mapping[str, Any]) -> Section:
    rows = [
        [label, f"{metrics[name]:.4g}", f"{metrics['untrained'][name]:.4g}"]
        for name, label in SCORES.items()
        if name in metrics
    ]
    rows += [[f"Held-out {name} loss", f"{x:.4g}", ""] for name, x in metrics["losses"].items()]
    text = (
        "Offset R² is the share of the offsets that the latents' changes explain. The matcher "
        "picks the slots that fit best, so it is optimistic, and only values near 1 are good. "
    )
    if "mcc" not in metrics:
        text += "MCC and LD need true latents, which the data does not have."
    else:
        by = "mask overlap" if "mask_iou" in metrics else "their offsets, for want of masks"
        text += f"For MCC and LD, slots are paired with objects by {by}."
    return Section("scores", "Scores", text, table=[["", "This run", "Untrained"], *rows])
