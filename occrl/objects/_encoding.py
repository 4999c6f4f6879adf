"""What a model found in some images."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from occrl.report import panels, preview, shapes, to_png
from occrl.training import Columns

# An empty slot has none of these. In all else it is as the background.
_OF_PIXELS = ("masks", "centres", "boxes", "appearance")
# In grey levels. It keeps the ratios of nearly black colours steady.
_BLACK = 2.0
_SHOWN = 6


@dataclass(frozen=True, eq=False)
class ObjectEncoding:
    """The objects found in N images, one to each of S slots, in no particular order.

    With learned objectness the last slot is the background, and an image that needs fewer slots
    than another is padded before it with empty ones.

    Attributes:
        latents: float32 `[N, S, d]`: each slot's properties, in the offsets' units, up to a
            constant.
        masks: float32 `[N, S, H, W]`: each slot's share of each pixel; sums to 1 over slots. It is
            None if it was not asked for.
        is_object: bool `[N, S]`: whether the slot holds an object.
        presence: float32 `[N, S]`, from 0 to 1. It is `is_object` unless the run learned it.
        centres: float32 `[N, S, 2]`: x and y of each slot's centroid, in the input's pixels.
        boxes: float32 `[N, S, 4]`: x1, y1, x2, y2 around the pixels that each slot wins.
        spread: float32 `[N, S, d]`: the latents' standard deviations; NaN if the run learned none.
        properties: the names of the d latents.
        track: int64 `[N, S]`: the objects' ids, if they have been tracked.
        appearance: float32 `[N, S, k]`: statistics of each slot's pixels, by which tracking tells
            objects apart. These are the shares of red and of blue, the variation of the brightness,
            and the logarithms of the area and of the brightness over the background's.
        image_sizes: int64 `[N, 2]`: each input's width and height, by which tracking knows that
            an object has left.
    """

    latents: np.ndarray
    masks: np.ndarray | None
    is_object: np.ndarray
    presence: np.ndarray
    centres: np.ndarray
    boxes: np.ndarray
    spread: np.ndarray
    properties: Sequence[str] = ()
    track: np.ndarray | None = None
    appearance: np.ndarray | None = None
    image_sizes: np.ndarray | None = None

    @staticmethod
    def pad(name: str, values: np.ndarray, slots: int) -> np.ndarray:
        """Bring the field of this name, `[N, S, ...]`, to so many slots if it has fewer."""
        if name == "image_sizes" or values.shape[1] >= slots:
            return values
        last = values.shape[1] - 1
        padded = values.take(np.arange(slots).clip(max=last), axis=1)
        if name in _OF_PIXELS:
            padded[:, last:-1] = 0
        return padded

    def padded(self, slots: int) -> Self:
        """Return it with at least so many slots."""
        arrays: dict[str, Any] = {
            name: self.pad(name, each, slots) for name, each in self.arrays().items()
        }
        return dataclasses.replace(self, **arrays)

    def arrays(self) -> Columns:
        """Return the arrays that it has, by name."""
        values = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return {name: each for name, each in values.items() if isinstance(each, np.ndarray)}

    def table(self, frames: np.ndarray | None = None) -> Columns:
        """Return the columns of `occrl encode`'s CSV but `image`, each `[N, S]`.

        Index each with `is_object` for a table with a row for each object.

        Args:
            frames: `[N]`: each image's number in the column `frame`. They count from 0 by default.
        """

        def named(names: Sequence[str], values: np.ndarray, prefix: str = "") -> Columns:
            return {prefix + name: values[..., i] for i, name in enumerate(names)}

        images, slots = map(np.asarray, np.indices(self.is_object.shape))
        return {
            "slot": slots,
            "is_object": self.is_object.astype(int),
            **named(self.properties, self.latents, "latent_"),
            "frame": images if frames is None else np.asarray(frames)[images],
            **({} if self.track is None else {"track": self.track}),
            "presence": self.presence,
            **named("xy", self.centres, "centre_"),
            **named(("x1", "y1", "x2", "y2"), self.boxes),
            **named(self.properties, self.spread, "spread_"),
        }

    def _repr_html_(self) -> str:
        counts, shown = self.is_object.sum(axis=1), self.is_object.copy()
        title = f"{counts.sum():,} objects in {len(counts):,} images"
        if not len(counts):
            return preview(title, shapes(self.arrays()))
        shown[_SHOWN:] = False
        table = self.table()
        names = ["frame", "slot", *(name for name in table if name.startswith(("lat", "centre")))]
        columns = {name: table[name][shown] for name in names}
        return preview(title, shapes(self.arrays()), self._picture(), columns)

    def _picture(self) -> bytes:
        """Draw the first images' objects: a box with the slot's number, on any masks."""
        figure, axes = panels(1, _SHOWN, 1.9)
        for image, panel in enumerate(axes.flat):
            panel.set_visible(image < len(self.is_object))
            if not panel.get_visible():
                continue
            width, height = (
                self.boxes[image, :, 2:].max(axis=0).clip(min=1)
                if self.image_sizes is None
                else self.image_sizes[image]
            )
            slots = np.flatnonzero(self.is_object[image])
            if self.masks is not None:
                won = self.masks[image].argmax(axis=0)
                colours = np.ma.masked_where(~np.isin(won, slots), won % 10)
                panel.imshow(colours, "tab10", vmin=-0.5, vmax=9.5, extent=(0, width, height, 0))
            for slot, (x1, y1, x2, y2) in zip(slots, self.boxes[image, slots], strict=True):
                panel.plot([x1, x2, x2, x1, x1], [y1, y1, y2, y2, y1], f"C{slot % 10}", lw=1)
                panel.text(x2, y1, str(slot), fontsize=8, va="top", clip_on=True)
            panel.set(xlim=(0, width), ylim=(height, 0), aspect="equal")
            panel.set_title(f"frame {image}", fontsize=9)
        return to_png(figure)

    def mot_rows(self, frames: np.ndarray) -> Iterator[list[object]]:
        """MOTChallenge counts frames and ids from 1, and ends each row with a place in 3D."""
        assert self.track is not None
        for frame, ids, boxes, presence in zip(
            frames, self.track, self.boxes, self.presence, strict=True
        ):
            for slot in sorted(np.flatnonzero(ids >= 0), key=ids.__getitem__):
                left, top, right, bottom = boxes[slot]
                box = (f"{each:.2f}" for each in (left, top, right - left, bottom - top))
                yield [frame + 1, ids[slot] + 1, *box, f"{presence[slot]:.4f}", -1, -1, -1]


class Segments(NamedTuple):
    """An entry for each pixel of an image, in the slot that wins it. A tie gives one for each."""

    slots: np.ndarray
    pixels: np.ndarray
    """Counted row by row."""
    weights: np.ndarray
    """The slot's mask there."""


def segment(masks: np.ndarray) -> Segments:
    """Take one image's masks `[S, H, W]`. What reads the result costs H × W, whatever S is."""
    won = np.flatnonzero(masks == masks.max(axis=0))
    slots, pixels = np.divmod(won, masks[0].size)
    return Segments(slots, pixels, masks.ravel()[won].astype(np.float64))


def locate(masks: np.ndarray, won: Segments) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres and boxes of masks `[S, H, W]`. The first pixel spans 0 to 1.

    A slot that wins no pixel has the centroid of its soft mask, and a box of no size there.
    """
    count, height, width = masks.shape
    rows, columns = np.divmod(won.pixels, width)
    centres, lows, highs = [], [], []
    for places, side, across in ((columns, width, 1), (rows, height, 2)):
        profile = np.bincount(won.slots * side + places, won.weights, count * side)
        profile = profile.reshape(count, side).astype(np.float64)
        inside = profile > 0
        wins = inside.any(axis=1)
        profile[~wins] = masks[~wins].sum(axis=across, dtype=np.float64) + 1e-30
        centres.append((profile * (np.arange(side) + 0.5)).sum(axis=1) / profile.sum(axis=1))
        lows.append(np.where(wins, inside.argmax(axis=1), centres[-1]))
        highs.append(np.where(wins, side - inside[:, ::-1].argmax(axis=1), centres[-1]))
    return np.stack(centres, -1, dtype=np.float32), np.stack(lows + highs, -1, dtype=np.float32)


def describe(image: np.ndarray, won: Segments, is_object: np.ndarray) -> np.ndarray:
    """Return the appearance `[S, 5]` of the slots of an image, uint8 `[H, W, 3]`.

    That is each slot's shares of red and of blue, the variation of its brightness, and the
    logarithms of its area and of its brightness over the background's. Exposure changes none.
    """
    colours = image.reshape(-1, 3)[won.pixels].T + _BLACK
    grey = colours.sum(axis=0)
    area, *sums = (
        np.bincount(won.slots, won.weights * each, len(is_object)) + 1e-9
        for each in (1, colours[0], colours[2], grey, grey**2)
    )
    red, blue, brightness, square = np.divide(sums, area)
    behind = ~is_object if (area[~is_object] > 1).any() else np.ones_like(is_object)
    background = np.average(brightness[behind], weights=area[behind])
    variation = np.sqrt((square / brightness**2 - 1).clip(min=0))
    ratios = red / brightness, blue / brightness, variation
    return np.stack(
        [*ratios, np.log1p(area), np.log(brightness / background)], -1, dtype=np.float32
    )
