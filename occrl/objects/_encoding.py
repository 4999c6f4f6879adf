"""What a model found in some images."""

from functools import cached_property
from typing import NamedTuple

import numpy as np


class _Fields(NamedTuple):
    latents: np.ndarray
    masks: np.ndarray
    is_object: np.ndarray


class ObjectEncoding(_Fields):
    """The objects found in N images, one to a slot, in no particular order.

    It unpacks as `latents, masks, is_object`. Built from those alone, it derives the rest.

    Attributes:
        latents: float32 `[N, S, d]`: each slot's properties, in the offsets' units, up to a
            constant.
        masks: float32 `[N, S, H, W]`: each slot's share of each pixel; sums to 1 over slots.
        is_object: bool `[N, S]`: whether the slot holds an object.
    """

    @cached_property
    def presence(self) -> np.ndarray:
        """float32 `[N, S]`, from 0 to 1. It is `is_object` unless the run learned objectness."""
        return np.asarray(self.is_object, np.float32)

    @cached_property
    def spread(self) -> np.ndarray:
        """float32 `[N, S, d]`: the latents' standard deviations; NaN if the run learned none."""
        return np.full(np.shape(self.latents), np.nan, np.float32)

    @cached_property
    def centres(self) -> np.ndarray:
        """float32 `[N, S, 2]`: x and y of each slot's centroid, in the input's pixels."""
        return locate(np.asarray(self.masks))[0]

    @cached_property
    def boxes(self) -> np.ndarray:
        """float32 `[N, S, 4]`: x1, y1, x2, y2 around the pixels that each slot wins."""
        return locate(np.asarray(self.masks))[1]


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
