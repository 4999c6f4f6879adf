"""Pictures of what an object-centric model has learned, as PNG."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from occrl.io import Picture, Resizer, open_picture
from occrl.metrics import pair_columns
from occrl.objects._encoding import ObjectEncoding
from occrl.objects._evaluation import align_slots
from occrl.objects._model import ObjectModel
from occrl.report import BLUE, GREY, image_rows, panels, plain, to_png

MAX_PANELS = 6
_MAX_POINTS = 3000
_DARK = np.array([40, 46, 56])


def slots_figure(model: ObjectModel, images: np.ndarray, true_masks: np.ndarray | None) -> bytes:
    """Show scenes, their reconstructions, and each scene through each slot's mask.

    With `true_masks`, the slots are in the order of the objects.
    """
    masks = model.encode(images).masks
    assert masks is not None
    slots = np.arange(masks.shape[1])
    labels = [f"slot {slot}" for slot in slots]
    if true_masks is not None and true_masks.shape[1] <= len(slots):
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
    figure, axes = panels(1, min(len(names), MAX_PANELS), 3.4)
    for panel, name, given, found in zip(axes.flat, names, offsets.T, changes.T, strict=False):
        panel.scatter(given[:_MAX_POINTS], found[:_MAX_POINTS], 4, BLUE, alpha=0.4, lw=0)
        ends = [np.min(given), np.max(given)]
        panel.plot(ends, ends, color="black", lw=0.6)
        panel.set(xlabel=f"offset of {plain(name)}", ylabel="change of the latent")
    return to_png(figure)


def latents_figure(predicted: np.ndarray, true: np.ndarray, names: Sequence[str]) -> bytes:
    """Plot each predicted column against each true one, both `[N, d]`."""
    figure, axes = panels(len(names), len(names), min(3.0 * len(names), 9.0))
    for (row, column), panel in np.ndenumerate(axes):
        learned, actual = predicted[:, row], true[:, column]
        colour = BLUE if row == column else GREY
        panel.scatter(actual[:_MAX_POINTS], learned[:_MAX_POINTS], 4, colour, alpha=0.4, lw=0)
        _, (correlation,) = pair_columns(learned[:, None], actual[:, None])
        panel.set_title(f"|r| = {correlation:.4f}", fontsize=10, color=colour, loc="left")
        panel.set(xlabel=f"true {plain(names[column])}", ylabel=f"latent {plain(names[row])}")
        panel.label_outer()
    return to_png(figure)


def tracks_figure(
    frames: Iterable[Picture], resizer: Resizer, found: ObjectEncoding, ids: np.ndarray
) -> bytes:
    """Draw each track's box and recent path on a few of the frames that were encoded."""
    shown = np.unique(np.linspace(0, len(ids) - 1, MAX_PANELS).astype(int)).tolist()
    figure, axes = panels(2, MAX_PANELS // 2, 7)
    for panel in axes.flat:
        panel.set_axis_off()
    chosen = (each for number, each in enumerate(islice(frames, len(ids))) if number in shown)
    for panel, start, number, frame in zip(axes.flat, [0, *shown], shown, chosen, strict=False):
        image = resizer.opaque(open_picture(frame, f"frame {number}"), f"frame {number}")
        extent = 0, image.width, image.height, 0
        image.thumbnail((512, 512))
        panel.imshow(image, extent=extent)
        panel.set_title(f"frame {number}", fontsize=10)
        recent = slice(start, number + 1)
        for track, (x1, y1, x2, y2) in zip(ids[number], found.boxes[number], strict=True):
            if track >= 0:
                style = {"color": f"C{track % 10}", "scalex": False, "scaley": False}
                panel.plot(*found.centres[recent][ids[recent] == track].T, lw=0.7, **style)
                panel.plot([x1, x2, x2, x1, x1], [y1, y1, y2, y2, y1], lw=1.2, **style)
                panel.text(x1, y1, str(track), color=style["color"], va="bottom", clip_on=True)
    return to_png(figure)
