"""Pairs as training takes them, whatever they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from occrl.data.pairs._config import PairDataConfig
from occrl.io import ImageReader, Store

MAX_TEST_PAIRS = 1000


class TrackedFrame(NamedTuple):
    """A frame in which some object's properties are known."""

    position: int
    """In the recording."""
    ids: np.ndarray
    """The names of its k tracks."""
    values: np.ndarray
    """`[k, d]`."""
    objects: int
    """How many it has, with those in a gap of their track and those with no id."""


@dataclass(frozen=True, eq=False)
class PairData:
    """Pairs, resized and divided.

    Attributes:
        config: with the size, the properties and the signature filled in.
        images: the resized ones.
        pairs: the rows of `images` that are each pair's first and second, `[N, 2]`.
        offsets: `[N, m, d]`. A row of zeros is an object that did not change, or none.
        unknown: how many more objects of each pair may have changed, by unknown offsets.
        masks: of the first images' objects, bool `[N, k, size, size]`. Only scoring may read them.
        latents: of the same, `[N, k, d]`. Likewise.
        train, validation, test: the numbers of their pairs.
        notes: what the user should know of how the data was read.
        tracked: the frames of a table of tracks, one for each image. Only scoring may read them.
        test_frames: the numbers of those that are held out for the test.
    """

    config: PairDataConfig
    images: Store
    pairs: np.ndarray
    offsets: np.ndarray
    unknown: np.ndarray
    masks: Store | None
    latents: Store | None
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    notes: Sequence[str]
    tracked: Sequence[TrackedFrame] = ()
    test_frames: Sequence[int] = ()

    def frames(self, rows: np.ndarray) -> np.ndarray:
        """Return the first images and the second ones, uint8 `[2, len(rows), size, size, 3]`."""
        return self.images[self.pairs[rows].T]

    def pack(self, rows: np.ndarray) -> dict[str, Tensor]:
        """Return all that training may see of these pairs, with the images in uint8."""
        arrays = self.frames(rows), self.offsets[rows], self.unknown[rows]
        return dict(
            zip(("frames", "offsets", "unknown"), map(torch.from_numpy, arrays), strict=True)
        )


def checked_notes(reader: ImageReader, offsets: np.ndarray, names: Sequence[str]) -> list[str]:
    """Refuse data that teaches nothing, and return what a user should hear of any other."""
    if not offsets.any():
        raise ValueError("every offset is 0, so there is nothing to learn from")
    if all(np.ptp(reader.store[row]) == 0 for row in range(len(reader.store))):
        raise ValueError("every image is blank, so there is nothing to learn from")
    notes = [
        f"property {name} never changes, so its latent will mean nothing"
        for name, column in zip(names, offsets.T, strict=True)
        if not column.any()
    ]
    if len(reader.shapes) > 1:
        notes.append(
            f"the images have {len(reader.shapes)} sizes and are stretched to one; offsets in "
            "pixels must all be in one scale, such as fractions of the image's side"
        )
    return notes
