"""What a model found in some images."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from occrl.training import Columns


@dataclass(frozen=True, eq=False)
class ObjectEncoding:
    """The objects found in N images, one to each of S slots, in no particular order.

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

    def arrays(self) -> Columns:
        """Return the arrays that it has, by name."""
        values = {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}
        return {name: each for name, each in values.items() if isinstance(each, np.ndarray)}

    def table(self, frames: np.ndarray) -> Columns:
        """Return the columns of a table with a row for each slot, each `[N, S]`."""

        def named(names: Sequence[str], values: np.ndarray, prefix: str = "") -> Columns:
            return {prefix + name: values[..., i] for i, name in enumerate(names)}

        images, slots = np.indices(self.is_object.shape)
        return {
            "slot": slots,
            "is_object": self.is_object.astype(int),
            **named(self.properties, self.latents, "latent_"),
            "frame": frames[images],
            **({} if self.track is None else {"track": self.track}),
            "presence": self.presence,
            **named("xy", self.centres, "centre_"),
            **named(("x1", "y1", "x2", "y2"), self.boxes),
            **named(self.properties, self.spread, "spread_"),
        }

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


def locate(masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres and boxes of masks `[N, S, H, W]`. The first pixel spans 0 to 1.

    A slot that wins no pixel has the centroid of its soft mask, and a box of no size there.
    """
    won = masks == masks.max(axis=1, keepdims=True)
    wins = won.any(axis=(2, 3))
    weights = masks * (won | ~wins[..., None, None])
    centres, lows, highs = [], [], []
    for across in (2, 3):
        profile, inside = weights.sum(axis=across, dtype=np.float64) + 1e-30, won.any(axis=across)
        side = profile.shape[2]
        centres.append(profile @ (np.arange(side) + 0.5) / profile.sum(axis=2))
        lows.append(np.where(wins, inside.argmax(axis=2), centres[-1]))
        highs.append(np.where(wins, side - inside[..., ::-1].argmax(axis=2), centres[-1]))
    return np.stack(centres, -1, dtype=np.float32), np.stack(lows + highs, -1, dtype=np.float32)
