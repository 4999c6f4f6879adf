"""Images in groups that share a common factor, and the sampling of pairs from them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from occrl.io import Pixels


@dataclass(frozen=True, eq=False)
class GroupedImages:
    """Images with the weak labels that training may use, and those that only scoring may.

    Attributes:
        images: uint8 `[N, H, W, C]`.
        groups: int64 `[N]`, each image's place in `names`. Every group has an image.
        names: of the groups.
        views: int64 `[N]`, each image's viewpoint or pose, if every group has each one once.
        twins: `[groups]`, equal for groups that look the same in most views, if there are such.
    """

    images: Pixels
    groups: np.ndarray
    names: Sequence[str]
    views: np.ndarray | None = None
    twins: np.ndarray | None = None

    @classmethod
    def from_labels(cls, images: np.ndarray, labels: np.ndarray) -> Self:
        """Make a group of each distinct label."""
        names, groups = np.unique(labels, return_inverse=True)
        return cls(images, groups.astype(np.int64), [str(name) for name in names])

    @classmethod
    def from_grid(cls, images: np.ndarray, names: Sequence[str]) -> Self:
        """Take images `[groups, views, H, W, C]`."""
        groups, views = np.indices(images.shape[:2], np.int64).reshape(2, -1)
        return cls(images.reshape(-1, *images.shape[2:]), groups, names, views)

    @cached_property
    def members(self) -> list[np.ndarray]:
        """The rows of each group, in the order of their views."""
        keys = [self.groups] if self.views is None else [self.views, self.groups]
        return np.split(np.lexsort(keys), np.cumsum(np.bincount(self.groups))[:-1])

    def sample(self, groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the row of a random image from each of `groups`."""
        choices = [self.members[group] for group in groups]
        picks = rng.integers([len(rows) for rows in choices])
        return np.array([rows[pick] for rows, pick in zip(choices, picks, strict=True)])

    def pairs(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Equation 5: the rows of two independent images from each of `count` random groups."""
        groups = rng.integers(len(self.names), size=count)
        return self.sample(groups, rng), self.sample(groups, rng)

    def strangers(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows of `count` pairs whose images are from different groups."""
        total = len(self.names)
        groups = rng.integers(total, size=count)
        others = (groups + rng.integers(1, total, size=count)) % total
        return self.sample(groups, rng), self.sample(others, rng)


@dataclass(frozen=True, eq=False)
class Splits:
    """A data set, divided.

    Attributes:
        train, validation, test: no image is in two of these.
        classes: whether the groups are classes of handwriting or the like, which all three share.
            Otherwise each group is an identity, and is in one split only.
        turntable: whether the views are evenly spaced azimuths, in order.
        notes: what the user should know of how the data was read.
    """

    train: GroupedImages
    validation: GroupedImages
    test: GroupedImages
    classes: bool = False
    turntable: bool = False
    notes: Sequence[str] = ()
