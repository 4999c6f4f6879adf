"""Pictures of what an object-centric model has learned, as PNG."""

from collections.abc import Sequence

import numpy as np

from occrl.metrics import pair_columns
from occrl.objects._evaluation import align_slots
from occrl.objects._model import ObjectModel
from occrl.report import BLUE, GREY, image_rows, panels, plain, to_png

MOST_PANELS = 6
_MOST_POINTS = 3000
_DARK = np.array([40, 46, 56])


def slots_figure(model: ObjectModel, images: np.ndarray, true_masks: np.ndarray | None) -> bytes:
    """Show scenes, their reconstructions, and each scene through each slot's mask.

    With `true_masks`, the slots are in the order of the objects.
    """
    masks = model.encode(images).masks
    slots = np.arange(masks.shape[1])
    labels = [f"slot {slot + 1}" for slot in slots]
    if true_masks is not None:
        matched, _ = align_slots(masks, true_masks)
        order = np.concatenate([matched, [np.setdiff1d(slots, each) for each in matched]], axis=1)
        masks = np.take_along_axis(masks, order[..., None, None].astype(int), axis=1)
        objects = matched.shape[1]
        labels = [
            f"object {s + 1}" if s < objects else f"spare slot {s - objects + 1}" for s in slots
        ]
    shares = masks.swapaxes(0, 1)[..., None]
    seen = (shares * images + (1 - shares) * _DARK).round().astype(np.uint8)
    rows = {"scene": images, "reconstruction": model.reconstruct(images)}
    return image_rows(rows | dict(zip(labels, seen, strict=True)))


def pairs_figure(before: np.ndarray, after: np.ndarray) -> bytes:
    overlaid = (0.3 * before + 0.7 * after).round().astype(np.uint8)
    return image_rows({"before": before, "after": after, "overlaid": overlaid})


def offsets_figure(offsets: np.ndarray, changes: np.ndarray, names: Sequence[str]) -> bytes:
    """Plot each column of the latents' changes against that of the offsets, both `[N, d]`."""
    figure, axes = panels(1, min(len(names), MOST_PANELS), 3.4)
    for panel, name, given, found in zip(axes.flat, names, offsets.T, changes.T, strict=False):
        panel.scatter(given[:_MOST_POINTS], found[:_MOST_POINTS], 4, BLUE, alpha=0.4, lw=0)
        ends = [np.min(given), np.max(given)]
        panel.plot(ends, ends, color="black", lw=0.6)
        panel.set(xlabel=f"offset of {plain(name)}", ylabel="change of the latent")
    return to_png(figure)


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
