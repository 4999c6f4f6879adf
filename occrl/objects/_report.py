"""The scores and the report of a trained object-centric model, whatever its data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from occrl.objects._evaluation import HeldOut, Observed, observe, pooled, score
from occrl.objects._figures import (
    MOST_PANELS,
    latents_figure,
    offsets_figure,
    pairs_figure,
    slots_figure,
)
from occrl.objects._model import ObjectModel
from occrl.report import Headline, Report, Section

_SHOWN = 10
_GOOD, _ENOUGH = 0.9, 0.8
# The matte's loss is at most about 0.6 before a still background, and 2 before a shaken one.
_UNEXPLAINED = 1.2
SCORES = {
    "mcc": "MCC",
    "ld": "LD",
    "mcc_flattened": "MCC, flattened",
    "ld_flattened": "LD, flattened",
    "latent_error": "Latent error",
    "mask_iou": "Mask IoU",
    "foreground_ari": "Foreground ARI",
    "offset_r2": "Offset R²",
    "objects_found": "Objects found",
    "steady_count": "Steady count",
    "count_accuracy": "Right count",
    "offset_coverage": "Offsets covered",
    "latent_coverage": "Latents covered",
}


@dataclass(frozen=True)
class Subject:
    """A trained model, and what a report needs to know of its data.

    Attributes:
        untrained: the same network before its first step.
        test: yields the test pairs, the same on each call.
        more_scores: those that only this kind of data has.
        learned_from: the data, in a few words.
        published: the paper's scores on such data.
        offset_advice: what to try if the latents do not follow the offsets.
        latent_advice: what to try if they follow the offsets, but not the true latents.
        more_sections: those that only this kind of data has. They come first.
    """

    model: ObjectModel
    untrained: ObjectModel
    test: Callable[[], Iterator[HeldOut]]
    more_scores: Callable[[Observed], dict[str, Any]]
    learned_from: str
    published: Mapping[str, float] = field(default_factory=dict)
    offset_advice: Sequence[str] = ()
    latent_advice: Sequence[str] = ()
    more_sections: Callable[[], list[Section]] = list


def evaluate(subject: Subject) -> dict[str, Any]:
    """Score the model on the test pairs, and beside it the same network before training."""
    return _metrics(subject, observe(subject.model, subject.test()))


def _metrics(subject: Subject, observed: Observed) -> dict[str, Any]:
    names = subject.model.config.property_names
    untrained = score(observe(subject.untrained, subject.test()), names)
    return {**score(observed, names), "untrained": untrained, **subject.more_scores(observed)}


def review(subject: Subject) -> tuple[dict[str, Any], Report]:
    """Return what `evaluate` does, and the report that goes with it."""
    model, config = subject.model, subject.model.config
    observed = observe(model, subject.test())
    metrics = _metrics(subject, observed)
    summary = (
        f"Properties ({', '.join(config.property_names)}) learned from {subject.learned_from}, "
        f"with {model.module.num_slots} slots, {config.loss.matcher} matching and seed "
        f"{config.seed}. Scores cover {len(observed.offsets):,} pairs that training never saw."
    )
    shown = [name for name in ("mcc", "ld", "mask_iou", "offset_r2") if name in metrics]
    headlines = [score_headline(name, metrics, subject.published) for name in shown]
    sections = [*subject.more_sections(), *_sections(subject, observed, metrics)]
    return metrics, Report(summary, headlines, _warnings(subject, observed, metrics), sections)


def score_headline(name: str, metrics: Mapping[str, Any], paper: Mapping[str, float]) -> Headline:
    """Return a score, beside that of the untrained network and any published one."""
    note = f"untrained {metrics['untrained'][name]:.2f}"
    if name in paper:
        note += f" · paper {paper[name]:.2f}"
    return Headline(SCORES[name], f"{metrics[name]:.4f}", note)


def _warnings(subject: Subject, observed: Observed, metrics: Mapping[str, Any]) -> list[str]:
    model, loss = subject.model.config.model, subject.model.config.loss
    r2, ari = metrics["offset_r2"], metrics.get("foreground_ari", 1)
    found, steady = metrics.get("objects_found", 1), metrics.get("steady_count", 1)
    # Where only slots with an object may be matched, R² flatters less.
    least_r2 = _ENOUGH if "objects_found" in metrics else _GOOD
    # One object is one segment however it is drawn, so its ARI says nothing.
    several = observed.iou is not None and observed.iou.size > len(observed.offsets)
    unexplained = metrics["losses"]["foreground"] if "objects_found" in metrics else 0
    if r2 >= least_r2 and unexplained > _UNEXPLAINED:
        return [
            "The slots have not found the objects' outlines: much that changes within a pair is no "
            f"object (foreground loss {unexplained:.1f}). Try this: keep the camera and the "
            "background still within a pair, or align the frames first."
        ]
    if several and ari < 0.8 and metrics.get("ld", r2) < _GOOD:
        problem = f"The slots have not bound to objects (foreground ARI {ari:.2f})"
        advice = {
            "turn on model.seeding": not model.seeding,
            "turn on model.locality": not model.locality,
            "lower loss.latent_weight": loss.latent_weight > 0,
        }
    elif r2 >= least_r2 and (found < _ENOUGH or steady < 0.5):
        problem = (
            f"The slots have not found the objects: {1 - found:.0%} of those that changed are "
            f"missed, and the count differs within {1 - steady:.0%} of the pairs"
        )
        advice = dict.fromkeys(subject.offset_advice, True)
    # From signs alone, latents learn no lengths, so there true latents are the only judge.
    elif r2 < least_r2 and not (loss.sign_only and metrics.get("mcc", 0) >= _GOOD):
        problem = (
            "The slots have not found the objects or their properties: the latents do not follow "
            f"the offsets (R² {r2:.2f})"
        )
        advice = {
            "check that each slot sees one object": True,
            **dict.fromkeys(subject.offset_advice, True),
            "set loss.latent_weight above 0": loss.latent_weight == 0,
        }
    elif metrics.get("mcc", 1) < _GOOD:
        problem = (
            f"The latents follow the offsets, but not the true latents (MCC {metrics['mcc']:.2f})"
        )
        advice = dict.fromkeys(subject.latent_advice, True)
    else:
        return []
    advice |= {
        "set loss.slot_cue above 0": loss.slot_cue == 0,
        "set loss.total_offset above 0": loss.total_offset == 0,
        "raise train.steps": True,
    }
    return [f"{problem}. Try this: {', or '.join(filter(advice.get, advice))}."]


def _sections(
    subject: Subject, observed: Observed, metrics: Mapping[str, Any]
) -> Iterator[Section]:
    names, pairs = subject.model.config.property_names, next(subject.test())
    true_masks = None if pairs.masks is None else pairs.masks[:_SHOWN]
    yield Section(
        "slots",
        "What each slot sees",
        "Held-out scenes, what the decoder draws from their slots, and each scene seen through "
        "each slot's mask. A slot that has bound shows one object; a spare one, the background. "
        "A small decoder draws objects as blobs, which is enough to place them.",
        png=slots_figure(subject.model, pairs.before[:_SHOWN], true_masks),
    )
    yield Section(
        "offsets",
        "Learned against given offsets",
        "A point for each held-out offset, against the change in the slot that it is matched to. "
        "It needs no labels: a model that has learned puts every point on the line.",
        png=offsets_figure(pooled(observed.offsets), pooled(observed.changes), names),
    )
    if observed.predicted is not None and observed.true is not None and len(names) <= MOST_PANELS:
        yield Section(
            "latents",
            "Learned against true latents",
            "A point for each object. A disentangled latent is a straight line against one "
            "property (blue) and a shapeless cloud against the others (grey). Offsets fix a "
            "latent's scale but not its zero.",
            png=latents_figure(pooled(observed.predicted), pooled(observed.true), names),
        )
    yield _scores_section(metrics, subject.published)
    if "properties" in metrics:
        rows = [
            [name, f"{each['mcc']:.4f}", f"{each['ld']:.4f}"]
            for name, each in metrics["properties"].items()
        ]
        text = "Each property's part in the pooled scores."
        yield Section("properties", "Scores by property", text, table=[["", "MCC", "LD"], *rows])
    yield Section(
        "pairs",
        "What it learned from",
        "Pairs such as these held-out ones, with the list of offsets but not which object each "
        "belongs to. Training sees no positions and no masks.",
        png=pairs_figure(pairs.before[:_SHOWN], pairs.after[:_SHOWN]),
    )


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
