"""The scores and pictures of a trained object-centric model."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from occrl.data import LabelledScenes
from occrl.metrics import pair_columns
from occrl.objects._config import ObjectsConfig
from occrl.objects._evaluation import Aligned, align_slots, pooled, score
from occrl.objects._method import ObjectsMethod
from occrl.objects._model import ObjectModel
from occrl.objects._projections import score_projections
from occrl.objects._published import published
from occrl.report import BLUE, GREY, Headline, Report, Section, image_rows, panels, plain, to_png
from occrl.training import Stream, stream

_SHOWN = 10
_MOST_POINTS = 3000
SCORES = {
    "mcc": "MCC",
    "ld": "LD",
    "mcc_flattened": "MCC, flattened",
    "ld_flattened": "LD, flattened",
    "latent_error": "Latent error",
    "mask_iou": "Mask IoU",
    "foreground_ari": "Foreground ARI",
    "offset_r2": "Offset R²",
}


def evaluate(method: ObjectsMethod) -> dict[str, Any]:
    """Score the model on the test scenes, and beside it the same network before training."""
    return _metrics(method, method.test())


def _metrics(method: ObjectsMethod, aligned: Aligned) -> dict[str, Any]:
    names = method.scenes.targets
    return {
        **score(aligned, names),
        "projections": score_projections(aligned, stream(Stream.ENCODING, method.config.seed, 1)),
        "untrained": score(ObjectsMethod(method.config).test(), names),
        "scenes": len(aligned.true),
    }


def review(method: ObjectsMethod) -> tuple[dict[str, Any], Report]:
    """Return what `evaluate` does, and the report that goes with it."""
    aligned = method.test()
    metrics = _metrics(method, aligned)
    scene = method.config.scene
    paper = published("ours", scene.objects, scene.identical) if scene.varying == {"x", "y"} else {}
    summary = (
        f"Properties ({', '.join(scene.target_names)}) learned from pairs of images and unordered "
        f"offsets: {scene.objects} {'identical ' * scene.identical}objects, "
        f"{method.module.num_slots} slots, {method.config.loss.matcher} "
        f"matching, seed {method.config.seed}. Scores cover every object of {metrics['scenes']:,} "
        "scenes that training never saw."
    )
    headlines = [score_headline(name, metrics, paper) for name in ("mcc", "ld", "mask_iou")]
    sections = [
        _slots_section(method),
        latents_section(aligned.predicted, aligned.true, method.scenes.targets),
        _scores_section(metrics, paper),
        properties_section(metrics),
        _pairs_section(method),
    ]
    return metrics, Report(summary, headlines, _warnings(metrics, method.config), sections)


def score_headline(name: str, metrics: Mapping[str, Any], paper: Mapping[str, float]) -> Headline:
    """Return a score, beside that of the untrained network and any published one."""
    note = f"untrained {metrics['untrained'][name]:.2f}"
    if name in paper:
        note += f" · paper {paper[name]:.2f}"
    return Headline(SCORES[name], f"{metrics[name]:.4f}", note)


def _warnings(metrics: Mapping[str, Any], config: ObjectsConfig) -> list[str]:
    model, loss = config.model, config.loss
    # One object is one segment however it is drawn, so its ARI says nothing.
    apart = config.scene.objects == 1 or metrics["foreground_ari"] >= 0.8
    if metrics["ld"] < 0.9 and not apart:
        advice = {
            "turn on model.seeding": not model.seeding,
            "turn on model.locality": not model.locality,
            "lower loss.latent_weight": loss.latent_weight > 0,
            "raise train.steps": True,
        }
        problem = (
            f"The slots have not bound to objects (foreground ARI {metrics['foreground_ari']:.2f})"
        )
    elif metrics["mcc"] < 0.9:
        advice = {
            "set loss.latent_weight above 0": loss.latent_weight == 0,
            "set loss.slot_cue above 0": loss.slot_cue == 0,
            "set loss.total_offset above 0": loss.total_offset == 0,
            "raise train.steps": True,
        }
        problem = f"The latents are not disentangled (MCC {metrics['mcc']:.2f})"
    else:
        return []
    return [f"{problem}. Try this: {', or '.join(filter(advice.get, advice))}."]


def slots_figure(model: ObjectModel, truth: LabelledScenes) -> bytes:
    """Show scenes, their reconstructions, and each scene through each slot's mask."""
    masks = model.encode(truth.images).masks
    matched, _ = align_slots(masks, truth.masks)
    spare = [np.setdiff1d(np.arange(masks.shape[1]), each) for each in matched]
    order = np.concatenate([matched, spare], axis=1)
    masks = np.take_along_axis(masks, order[..., None, None], axis=1)
    rows = {"scene": truth.images, "reconstruction": model.reconstruct(truth.images)}
    objects = matched.shape[1]
    for slot, seen in enumerate(through_masks(truth.images, masks)):
        label = f"object {slot + 1}" if slot < objects else f"spare slot {slot - objects + 1}"
        rows[label] = seen
    return image_rows(rows)


def through_masks(images: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Return uint8 `[S, N, H, W, 3]`: the images, dark where each of masks `[N, S, H, W]` is 0."""
    shares = masks.swapaxes(0, 1)[..., None]
    return (shares * images + (1 - shares) * np.array([40, 46, 56])).round().astype(np.uint8)


def _slots_section(method: ObjectsMethod) -> Section:
    truth = method.scenes.labelled(_SHOWN, stream(Stream.FIGURES))
    return Section(
        "slots",
        "What each slot sees",
        "Held-out scenes, what the decoder draws from their slots, and each scene seen through "
        "each slot's mask. A slot that has bound shows one object; a spare one, the background.",
        png=slots_figure(method.model, truth),
    )


def latents_figure(predicted: np.ndarray, true: np.ndarray, names: Sequence[str]) -> bytes:
    """Plot each predicted column against each true one, both `[N, d]`."""
    columns, _ = pair_columns(predicted, true)
    figure, axes = panels(len(names), len(names), min(3.0 * len(names), 9.0))
    for (row, column), panel in np.ndenumerate(axes):
        learned, actual = predicted[:, columns[row]], true[:, column]
        colour = BLUE if row == column else GREY
        panel.scatter(actual[:_MOST_POINTS], learned[:_MOST_POINTS], 4, colour, alpha=0.4, lw=0)
        _, (correlation,) = pair_columns(learned[:, None], actual[:, None])
        panel.set_title(f"|r| = {correlation:.4f}", fontsize=10, color=colour, loc="left")
        panel.set(xlabel=f"true {plain(names[column])}", ylabel=f"latent {columns[row]}")
        panel.label_outer()
    return to_png(figure)


def latents_section(predicted: np.ndarray, true: np.ndarray, names: Sequence[str]) -> Section:
    return Section(
        "latents",
        "Learned against true latents",
        "A point for each object. A disentangled latent is a straight line against one property "
        "(blue) and a shapeless cloud against the others (grey). Offsets fix a latent's scale but "
        "not its zero.",
        png=latents_figure(pooled(predicted), pooled(true), names),
    )


def _scores_section(metrics: Mapping[str, Any], paper: Mapping[str, float]) -> Section:
    rows = [
        [
            label,
            f"{metrics[name]:.4f}",
            f"{metrics['untrained'][name]:.4f}",
            f"{paper[name]:.2f}" if name in paper else "",
        ]
        for name, label in SCORES.items()
        if name in metrics
    ]
    for name in ("mcc", "ld"):
        values = (each["double_matching"][name] for each in (metrics, metrics["untrained"]))
        rows.append([f"{SCORES[name]}, by double matching", *(f"{v:.4f}" for v in values), ""])
    return Section(
        "scores",
        "Scores",
        "MCC is the mean correlation of each property with its own latent; LD is the held-out R² "
        "of a linear map from latents to properties. Both pool all objects, or else flatten each "
        "scene to one row. The latent error is a root mean square in the offsets' units, with only "
        "a constant fitted; lower is better. Slots are paired with objects by mask overlap, "
        "or in the last rows by their offsets, which can confuse objects that changed alike. "
        "The paper's figures come from its own scenes and network.",
        table=[["", "This run", "Untrained", "Paper"], *rows],
    )


def properties_section(metrics: Mapping[str, Any]) -> Section:
    rows = [
        [name, f"{scores['mcc']:.4f}", f"{scores['ld']:.4f}"]
        for name, scores in metrics["properties"].items()
    ]
    text = "Each property's part in the pooled scores."
    return Section("properties", "Scores by property", text, table=[["", "MCC", "LD"], *rows])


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
        "Pairs like these, with the list of offsets but not which object each belongs to. Training "
        "sees no positions and no masks.",
        png=image_rows(
            {
                name: (255 * row).round().byte().permute(0, 2, 3, 1).numpy()
                for name, row in rows.items()
            }
        ),
    )
