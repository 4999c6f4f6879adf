"""The data sets of grouped images, each divided for training, validation and test."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from occrl.data._groups import GroupedImages, Splits
from occrl.data._images import read_images
from occrl.data._meshes import read_views
from occrl.data._mnist import download_mnist, read_mnist
from occrl.data._sprites import open_sprites
from occrl.training._config import require_between


@dataclass(frozen=True)
class DataConfig:
    """Which images a run sees. No split depends on the run's seed.

    Attributes:
        kind: the reader. "views" is for what `occrl render` writes.
        path: what `--data` gave.
        image_size: images are resized to this.
        category: of views, the folder to read, if there are several.
        test_fraction: of the identities, or of the images of digits. MNIST has its own test set.
        validation_fraction: likewise.
        split_seed: chooses what is held out.
        published_split: of Sprites, use that of Reed et al. It parts characters that differ only
            in their weapon, so many of its test images are also training images.
        recolour: addition. Shuffle the colour channels of each training pair, which makes six
            identities of one.
    """

    kind: Literal["digits", "mnist", "sprites", "views"] = "digits"
    path: str = ""
    image_size: int = 8
    category: str = ""
    test_fraction: float = 0.2
    validation_fraction: float = 0.1
    split_seed: int = 0
    published_split: bool = False
    recolour: bool = False

    def __post_init__(self) -> None:
        require_between(self, 4, 1024, "image_size")
        require_between(self, 0, 0.9, "test_fraction", "validation_fraction")
        require_between(self, 0, 2**32 - 1, "split_seed")

    @property
    def channels(self) -> int:
        return 1 if self.kind in ("digits", "mnist") else 3

    @property
    def background(self) -> str:
        return "white" if self.kind == "views" else "black"


def load_splits(config: DataConfig) -> Splits:
    """Read a data set. Without a path, MNIST is downloaded."""
    if config.kind == "digits":
        if config.path:
            raise ValueError("the digits come with scikit-learn, so this preset takes no data")
        return _digits(config)
    if not config.path and config.kind != "mnist":
        raise ValueError(f"this preset reads {config.kind}; say where they are with --data")
    path = Path(config.path).expanduser() if config.path else download_mnist()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; say where the data is with --data")
    return {"mnist": _mnist, "sprites": _sprites, "views": _views}[config.kind](path, config)


def _divide(count: int, config: DataConfig, what: str) -> list[np.ndarray]:
    """Return the training, validation and test members of `range(count)`; two at least of each."""
    shares = config.test_fraction, config.validation_fraction
    sizes = [max(round(share * count), 2) for share in shares]
    if count - sum(sizes) < 2:
        raise ValueError(
            f"{count} {what} are too few: test takes {sizes[0]}, validation {sizes[1]}, and "
            "training needs 2"
        )
    # Unlike Generator, RandomState promises the same numbers in every version of numpy.
    order = np.random.RandomState(config.split_seed).permutation(count)
    return [np.sort(part) for part in np.split(order, np.cumsum(sizes))][::-1]


def _resized(images: np.ndarray, config: DataConfig) -> np.ndarray:
    if images.shape[1:3] == (config.image_size, config.image_size):
        return images
    return read_images(images, config.image_size)[0][..., : config.channels]


def _classes(parts: Sequence[tuple[np.ndarray, np.ndarray]], config: DataConfig) -> Splits:
    train, validation, test = (
        GroupedImages.from_labels(_resized(images[..., None], config), labels)
        for images, labels in parts
    )
    if not train.names == validation.names == test.names or len(train.names) < 2:
        raise ValueError(
            f"each split needs the same two or more classes; training has {train.names}, "
            f"validation {validation.names} and test {test.names}"
        )
    return Splits(train, validation, test, classes=True)


def _digits(config: DataConfig) -> Splits:
    # It takes a second to import, which other data need not wait for.
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = np.rint(digits.images * 255 / 16).astype(np.uint8)
    parts = _divide(len(images), config, "images")
    return _classes([(images[rows], digits.target[rows]) for rows in parts], config)


def _mnist(path: Path, config: DataConfig) -> Splits:
    images, labels, test_images, test_labels = read_mnist(path)
    end = len(images) - round(config.validation_fraction * len(images))
    parts = [(images[:end], labels[:end]), (images[end:], labels[end:]), (test_images, test_labels)]
    return _classes(parts, config)


def _sprites(path: Path, config: DataConfig) -> Splits:
    sprites = open_sprites(path)
    characters = np.array(sprites.characters)
    if config.published_split:
        parts = [np.intersect1d(part, characters) for part in sprites.published()]
        if min(map(len, parts)) < 2:
            raise ValueError(f"{path} has under two characters of a part of the published split")
    else:
        # Characters 2k and 2k + 1 differ only in their weapon, which most poses hide.
        bodies = np.unique(characters // 2)
        chosen = _divide(len(bodies), config, "bodies")
        parts = [characters[np.isin(characters // 2, bodies[each])] for each in chosen]
    shape = _resized(sprites.poses(characters[0]), config).shape

    def gather(part: np.ndarray) -> GroupedImages:
        images = np.empty((len(part), *shape), np.uint8)
        for row, character in zip(images, part, strict=True):
            poses = _resized(sprites.poses(character), config)
            if len(poses) != len(row):
                raise ValueError(f"character {character} has {len(poses)} poses, not {len(row)}")
            row[:] = poses
        return GroupedImages.from_grid(images, [str(character) for character in part])

    train, validation, test = map(gather, parts)
    return Splits(train, validation, test)


def _views(path: Path, config: DataConfig) -> Splits:
    images, names = read_views(path, config.category, config.image_size)
    train, validation, test = (
        GroupedImages.from_grid(images[part], [names[row] for row in part])
        for part in _divide(len(names), config, "meshes")
    )
    return Splits(train, validation, test, turntable=True)
