"""The report of a trained object-centric model, whatever its method and its data."""

import itertools
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from occrl.io import Recording
from occrl.objects._evaluation import Follow, Observed, observe, pooled
from occrl.objects._figures import (
    MAX_PANELS,
    latents_figure,
    offsets_figure,
    pairs_figure,
    slots_figure,
    tracks_figure,
)
from occrl.objects._model import ObjectModel
from occrl.objects._pairs import OwnPairs, Pairs
from occrl.report import Headline, Report, Section

_SHOWN = 10
_PLOTTED_BATCHES = 8
_TRACKED_FRAMES = 600
SCORES = {
    "mcc": "MCC",
    "ld": "LD",
    "mcc_flattened": "MCC, flattened",
    "ld_flattened": "LD, flattened",
    "latent_error": "Latent error",
    "mask_iou": "Mask IoU",
    "box_iou": "Box IoU",
    "centre_error": "Median centre error, in pixels",
    "foreground_ari": "Foreground ARI",
    "offset_r2": "Offset R²",
    "objects_found": "Objects found",
    "steady_count": "Steady count",
    "count_accuracy": "Right count",
    "offset_coverage": "Offsets covered",
    "latent_coverage": "Latents covered",
}
_OF_PROPERTIES = {
    "offset_r2": "Offset R²",
    "correlation": "Correlation",
    "slope": "Slope",
    "mcc": "Part in MCC",
    "ld": "Part in LD",
}


def report(model: ObjectModel, pairs: Pairs, follow: Follow, metrics: Mapping[str, Any]) -> Report:
    """Show the scores beside the paper's, if it has any, and some of the test pairs."""
    config, count = model.config, metrics.get("pairs") or metrics["scenes"]
    summary = (
        f"Properties ({', '.join(model.property_names)}) learned from {pairs.description}, "
        f"with {model.module.num_slots} slots, {config.loss.matcher} matching and seed "
        f"{config.seed}. Scores cover {count:,} pairs that training never saw."
    )
    if metrics.get("camera_moved"):
        summary += (
            f" The camera moves in {metrics['camera_moved']:.0%} of the pairs, and the offsets "
            f"{'leave that out' if metrics['camera_left_out'] else 'include that'}. The latents "
            "are in the camera's frame of reference."
        )
    shown = [name for name in ("mcc", "ld", "mask_iou", "offset_r2") if name in metrics]
    headlines = [score_headline(name, metrics, pairs.published) for name in shown]
    if "idf1" in metrics:
        switches = f"{metrics['switches']:,} switches"
        headlines.append(Headline("IDF1", f"{metrics['idf1']:.4f}", switches))
    observed = observe(model, itertools.islice(pairs.test(), _PLOTTED_BATCHES), follow)
    sections = list(_sections(model, pairs, observed, metrics))
    if isinstance(pairs, OwnPairs) and config.data.tracks:
        sections.insert(0, _tracks_section(model, Recording(Path(config.data.path).expanduser())))
    return Report(summary, headlines, sections)


def score_headline(name: str, metrics: Mapping[str, Any], paper: Mapping[str, float]) -> Headline:
    """Return a score, beside that of the untrained network and any published one."""
    note = f"untrained {metrics['untrained'][name]:.2f}"
    if name in paper:
        note += f" · paper {paper[name]:.2f}"
    return Headline(SCORES[name], f"{metrics[name]:.4f}", note)


def _tracks_section(model: ObjectModel, recording: Recording) -> Section:
    # A cut-off end has been reported already.
    with warnings.catch_warnings(action="ignore"):
        found = model.encode_frames(itertools.islice(recording, _TRACKED_FRAMES))
    ids = model.track(found)
    text = (
        f"The {ids.max() + 1} tracks that the model finds in the first {len(ids):,} frames. Each "
        "has a colour, a box, and its path since the picture before. Training saw most of these "
        "frames, but no position."
    )
    return Section("tracks", "Tracks", text, tracks_figure(recording, model.resizer(), found, ids))


def _sections(
    model: ObjectModel, source: Pairs, observed: Observed, metrics: Mapping[str, Any]
) -> Iterator[Section]:
    names, pairs = model.property_names, next(source.test())
    true_masks = None if pairs.masks is None else pairs.masks[:_SHOWN]
    yield Section(
        "slots",
        "What each slot sees",
        "Held-out scenes, what the decoder draws from their slots, and each scene seen through "
        "each slot's mask. A slot that has bound shows one object; a spare one, the background. "
        "A small decoder draws objects as blobs, which is enough to place them.",
        png=slots_figure(model, pairs.before[:_SHOWN], true_masks),
    )
    yield Section(
        "offsets",
        "Learned against given offsets",
        "A point for each held-out offset, against the change in the slot that it is matched to. "
        "It needs no labels: a model that has learned puts every point on the line.",
        png=offsets_figure(pooled(observed.offsets), pooled(observed.changes), names),
    )
    if observed.predicted is not None and observed.true is not None and len(names) <= MAX_PANELS:
        yield Section(
            "latents",
            "Learned against true latents",
            "A point for each object. A disentangled latent is a straight line against its own "
            "property (blue) and a shapeless cloud against the others (grey). Offsets fix a "
            "latent's scale but not its zero.",
            png=latents_figure(pooled(observed.predicted), pooled(observed.true), names),
        )
    yield _scores_section(metrics, source.published)
    yield _properties_section(metrics["properties"])
    yield Section(
        "pairs",
        "What it learned from",
        "Pairs such as these held-out ones, with the list of offsets but not which object each "
        "belongs to. Training sees no positions and no masks.",
        png=pairs_figure(pairs.before[:_SHOWN], pairs.after[:_SHOWN]),
    )


def _properties_section(properties: Mapping[str, Mapping[str, float]]) -> Section:
    keys = [key for key in _OF_PROPERTIES if any(key in each for each in properties.values())]
    rows = [
        [name, *(f"{each[key]:.4f}" if key in each else "" for key in keys)]
        for name, each in properties.items()
    ]
    text = "Each latent against its own property. Every score should be near 1."
    if "mcc" in keys:
        text += " MCC and LD also credit a property that another latent has, or at another scale."
    header = ["", *(_OF_PROPERTIES[key] for key in keys)]
    return Section("properties", "Scores by property", text, table=[header, *rows])


def _scores_section(metrics: Mapping[str, Any], paper: Mapping[str, float]) -> Section:
    both = metrics, metrics["untrained"]
    rows = [
        [
            label,
            *(f"{each[name]:.4f}" for each in both),
            f"{paper[name]:.2f}" if name in paper else "",
        ]
        for name, label in SCORES.items()
        if name in metrics
    ]
    text = (
        "Offset R² is the share of the offsets that the latents' changes explain. The matcher "
        "picks the slots that fit best, so it is optimistic, and only values near 1 are good. "
    )
    if "mcc" not in metrics:
        text += "MCC and LD need true latents, which the data does not have."
    else:
        by = "mask overlap" if "mask_iou" in metrics else "their offsets, for want of masks"
        text += (
            "MCC is the mean correlation of each property with its own latent; LD is the held-out "
            "R² of a linear map from latents to properties. Both pool all objects, or else flatten "
            "each scene to one row. The latent error is a root mean square in the offsets' units, "
            f"with only a constant fitted; lower is better. Slots are paired with objects by {by}."
        )
    if "objects_found" in metrics:
        text += (
            " Objects found is the share of non-zero offsets that have an object in both frames, "
            "and the count is steady if both frames have as many. Covered values are within the "
            "90% interval that the spreads give; for latents, one constant is fitted."
        )
    if "double_matching" in metrics:
        text += " Double matching goes by offsets, and can confuse objects that changed alike."
        for name in ("mcc", "ld"):
            values = (f"{each['double_matching'][name]:.4f}" for each in both)
            rows.append([f"{SCORES[name]}, by double matching", *values, ""])
    rows += [
        [f"Held-out {name} loss", f"{x:.4g}", "", ""]
        for name, x in metrics.get("losses", {}).items()
    ]
    if paper:
        text += " The paper's figures come from its own scenes and network."
    table = [row[: 4 if paper else 3] for row in [["", "This run", "Untrained", "Paper"], *rows]]
    return Section("scores", "Scores", text, table=table)
