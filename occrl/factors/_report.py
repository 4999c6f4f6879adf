"""The scores and pictures of a trained model with split features."""

from collections.abc import Mapping
from typing import Any

from occrl.data import Splits
from occrl.factors._evaluation import ambiguity
from occrl.factors._figures import (
    draw_embedding,
    draw_matches,
    picture_png,
    sample_grid,
    shown_groups,
)
from occrl.factors._model import FactorModel
from occrl.report import Headline, Report, Section, panels, to_png
from occrl.training import Stream, stream

_BAD_SHORTCUT = 0.25
_BAD_AMBIGUITY = 0.1
_BAD_AGREEMENT = 0.5
_BAD_STYLE = 0.3
# Runs whose transfers beat the group's mean image had correlations from 0.36 and ratios up to 0.6.
# The others had ratios from 0.82.
_BAD_VARYING = 0.2
_BAD_SWAP = 0.7
_MAX_OFFENDERS = 50
_AMBIGUITIES = {"ambiguity": "test", "training_ambiguity": "training"}
BASELINES = {
    "copy_varying": "Copy the varying image",
    "copy_common": "Copy the common image",
    "view_mean": "The view's mean image",
    "group_mean": "The identity's mean image",
}


def report(model: FactorModel, data: Splits, metrics: Mapping[str, Any], critic: str) -> Report:
    """Show the scores, and pictures of the test images. `critic` is the kind of discriminator."""
    config, adversary = model.config, f"the {critic} discriminator"
    new_groups = set(data.test.names).isdisjoint(data.train.names)
    summary = (
        f"Features of {config.model.varying} varying and {config.model.common} common dimensions, "
        f"learned from {len(data.train.images):,} images in {len(data.train.names):,} groups with "
        f"{adversary if config.loss.adversarial_weight else 'no discriminator'}, seed "
        f"{config.seed}. Scores cover {metrics['pairs']:,} transfers between "
        f"{'identities' if new_groups else 'images'} that training never saw."
    )
    sections = [
        Section(
            "transfer",
            "Attribute transfer",
            "Each image takes its varying factor from the left column and its common factor from "
            "the top row. Under the shortcut, each row repeats its first image.",
            png=picture_png(sample_grid(model, data.test)),
        ),
        _features_section(model, data, metrics),
        _held_out_section(data, metrics),
    ]
    if "target_error" in metrics:
        sections.append(_errors_section(metrics))
    if data.turntable:
        sections.append(_ambiguity_section(model, data, metrics))
    return Report(summary, _headlines(metrics), sections)


def _headlines(metrics: Mapping[str, Any]) -> list[Headline]:
    real, chance = metrics["real_accuracy"], 1 / metrics["test_groups"]
    headlines = [
        Headline(
            "Transfer",
            f"{metrics['transfer_accuracy']:.3f}",
            f"accuracy; real images {real:.2f} · chance {chance:.2f}",
        ),
        Headline("Shortcut", f"{metrics['shortcut']:.3f}", "ideal 0 · full shortcut 1"),
    ]
    for name in ("slant", "thickness", "varying"):
        if (value := metrics.get(f"{name}_correlation")) is not None:
            headlines.append(Headline(name.title(), f"{value:.3f}", "correlation with the source"))
    if "target_error" in metrics:
        best = min(metrics["baseline_errors"].values())
        note = f"against the true target; best baseline {best:.4f}"
        headlines.append(Headline("Error", f"{metrics['target_error']:.4f}", note))
        note = "of transfers are nearest to their true target"
        headlines.append(Headline("Retrieval", f"{metrics['target_retrieval']:.3f}", note))
    if found := metrics.get("ambiguity"):
        note = f"ideal 0 · views that agree {found['agreement']:.2f}"
        headlines.append(Headline("Ambiguity", f"{found['score']:.3f}", note))
    return headlines


def diagnose(metrics: Mapping[str, Any]) -> list[str]:
    """Say what the model has failed to learn, and what to try."""
    found = []
    if metrics["shortcut"] > _BAD_SHORTCUT:
        found.append(
            f"Shortcut: {metrics['shortcut']:.0%} of transfers keep the common factor of the wrong "
            "image. Raise loss.adversarial_weight or train.steps, or lower model.varying."
        )
    if metrics.get("slant_correlation", 1) < _BAD_STYLE:
        found.append(
            "The transfers hardly follow the varying image (slant correlation "
            f"{metrics['slant_correlation']:.2f}). Lower loss.adversarial_weight, or train longer."
        )
    if metrics.get("swap_ratio", 0) > _BAD_SWAP:
        found.append(
            "The pose does not transfer well: even within its own group, a held-out image is "
            f"redrawn with {metrics['swap_ratio']:.2f} times the error of the group's mean image. "
            "Train on more groups or for more steps, and align and crop the images alike."
        )
    elif metrics.get("varying_correlation", 1) < _BAD_VARYING:
        found.append(
            "The transfers hardly follow the varying image's pixels (correlation "
            f"{metrics['varying_correlation']:.2f}). If the grid agrees, lower loss.scale."
        )
    if "target_error" in metrics:
        ratio = metrics["target_error"] / min(metrics["baseline_errors"].values())
        if ratio >= 1:
            found.append(
                f"The transfers have {ratio:.2f} times the error of a trivial guess. Train longer, "
                "or if the grid's rows are all alike, lower loss.adversarial_weight."
            )
    for key, split in _AMBIGUITIES.items():
        frames = metrics.get(key)
        if frames and frames["score"] > _BAD_AMBIGUITY:
            found.append(
                f"Reference ambiguity: {len(frames['offenders'])} of {frames['identities']} "
                f"{split} identities are rotated or mirrored relative to the others. Pairs alone "
                "cannot rule this out; try another seed, or more identities."
            )
        elif frames and frames["agreement"] < _BAD_AGREEMENT:
            found.append(
                f"The {split} identities share no frame: only {frames['agreement']:.0%} of their "
                "views match the same azimuth of the others."
            )
    return found


def _features_section(model: FactorModel, data: Splits, metrics: Mapping[str, Any]) -> Section:
    figure, axes = panels(1, 2, 4.2)
    for panel, part in zip(axes.flat, ("varying", "common"), strict=True):
        draw_embedding(panel, model, data.test, part)
        panel.set_title(f"{part} feature", fontsize=11)
    columns = ("varying", "common", "chance")
    rows = [
        [f"Same {label}", *(f"{values[column]:.3f}" for column in columns)]
        for label, values in metrics["map"].items()
    ]
    text = (
        "t-SNE of the test images, and the mean average precision of each feature's nearest "
        "neighbours. The common feature should find the group, and the varying one should not."
    )
    table = [["mAP", *map(str.title, columns)], *rows]
    return Section("features", "Features", text, png=to_png(figure), table=table)


def _held_out_section(data: Splits, metrics: Mapping[str, Any]) -> Section:
    text = (
        f"A test image redrawn with the common feature of another of its group has a mean squared "
        f"error of {metrics['swap_error']:.4f}, with pixels from 0 to 1. These are the groups in "
        "the grid's top row, from left to right."
    )
    rows = [
        [data.test.names[group], f"{len(data.test.members[group]):,}"]
        for group in shown_groups(data.test, stream(Stream.FIGURES))
    ]
    return Section("held-out", "Held-out data", text, table=[["Group", "Test images"], *rows])


def _errors_section(metrics: Mapping[str, Any]) -> Section:
    rows = [[BASELINES[name], f"{each:.5f}"] for name, each in metrics["baseline_errors"].items()]
    text = (
        "The data holds the image that each transfer should be. Pixels run from 0 to 1, and the "
        "means are those of the test images themselves."
    )
    table = [["", "Mean squared error"], ["The model", f"{metrics['target_error']:.5f}"], *rows]
    return Section("errors", "Error against the true target", text, table=table)


def _ambiguity_section(model: FactorModel, data: Splits, metrics: Mapping[str, Any]) -> Section:
    figure, axes = panels(1, 2, 3.6)
    table = [
        ["Offender", "Split", "Mirrored", "Rotation", "Views explained", "By the common frame"]
    ]
    for panel, part, (key, split) in zip(
        axes.flat, (data.test, data.train), _AMBIGUITIES.items(), strict=True
    ):
        found = ambiguity(model, part)
        offenders = [part.names.index(frame.name) for frame in found.offenders]
        draw_matches(panel, found.matches, offenders)
        panel.set_title(f"{split} identities: score {metrics[key]['score']:.2f}", fontsize=11)
        table += [
            [
                frame.name,
                split,
                "yes" if frame.mirrored else "no",
                f"{frame.rotation:.0f}°",
                f"{frame.fit:.0%}",
                f"{frame.agreement:.0%}",
            ]
            for frame in found.offenders[:_MAX_OFFENDERS]
        ]
    text = (
        "Each row is an identity, and a view's colour is the azimuth of the other identities that "
        "its varying feature matches. Rows that share a frame look alike. Offenders are above the "
        "line; metrics.json lists them all."
    )
    png = to_png(figure)
    return Section("ambiguity", "Reference frames", text, png, table if len(table) > 1 else ())
