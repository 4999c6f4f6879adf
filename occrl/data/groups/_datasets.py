"""The data sets of grouped images, each divided for training, validation and test."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from occrl.data._splitting import divide
from occrl.data.groups._config import DataConfig
from occrl.data.groups._groups import GroupedImages, Splits
from occrl.data.groups._mnist import download_mnist, read_mnist
from occrl.data.groups._own import load_groups
from occrl.data.groups._sprites import open_sprites
from occrl.data.meshes._generated import generated_views
from occrl.data.meshes._meshes import find_views, read_views
from occrl.io import InMemory, Resizer


def load_splits(
    config: DataConfig, given: InMemory | None = None, *, scoring: bool = False
) -> tuple[DataConfig, Splits]:
    """Read a data set, and return it after the configuration with its blanks filled in.

    Without a path, MNIST is downloaded and views are generated. `given` and `scoring` are as for
    `load_groups`.
    """
    if config.kind == "groups":
        return load_groups(config, given, scoring=scoring)
    if given is not None:
        raise ValueError(f"{config.kind} is read from a path; for a dataset, use the preset groups")
    config = dataclasses.replace(config, channels=1 if config.handwritten else 3)
    return config, _built_in(config)


def _built_in(config: DataConfig) -> Splits:
    if config.kind == "digits":
        if config.path:
            raise ValueError("the digits come with scikit-learn, so this preset takes no data")
        return _digits(config)
    if not config.path and config.kind == "views" and config.generated:
        folders = generated_views(config.category, config.generated, config.image_size)
        return _turntable(folders, config)
    if not config.path and config.kind != "mnist":
        raise ValueError(f"this preset reads {config.kind}; say where they are with --data")
    path = Path(config.path).expanduser() if config.path else download_mnist()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; say where the data is with --data")
    return {"mnist": _mnist, "sprites": _sprites, "views": _views}[config.kind](path, config)


def _resized(images: np.ndarray, config: DataConfig) -> np.ndarray:
    if images.shape[1:3] == (config.image_size, config.image_size):
        return images
    return Resizer(config.image_size).read(images)[0][..., : config.channels]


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
    parts = divide(len(images), config, "images")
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
        chosen = divide(len(bodies), config, "bodies")
        parts = [characters[np.isin(characters // 2, bodies[each])] for each in chosen]
    shape = _resized(sprites.poses(characters[0]), config).shape

    def gather(part: np.ndarray) -> GroupedImages:
        images = np.empty((len(part), *shape), np.uint8)
        for row, character in zip(images, part, strict=True):
            poses = _resized(sprites.poses(character), config)
            if len(poses) != len(row):
                raise ValueError(f"character {character} has {len(poses)} poses, not {len(row)}")
            row[:] = poses
        grouped = GroupedImages.from_grid(images, [str(character) for character in part])
        return dataclasses.replace(grouped, twins=part // 2)

    train, validation, test = map(gather, parts)
    return Splits(train, validation, test)


def _views(path: Path, config: DataConfig) -> Splits:
    return _turntable(find_views(path, config.category), config)


def _turntable(folders: Mapping[str, Path], config: DataConfig) -> Splits:
    listed = list(folders)
    parts = [[listed[row] for row in part] for part in divide(len(listed), config, "meshes")]
    # Read in this order, each part is a slice, and the images are held only once.
    images = read_views([folders[name] for names in parts for name in names], config.image_size)
    slices = np.split(images, np.cumsum([len(names) for names in parts[:-1]]))
    train, validation, test = map(GroupedImages.from_grid, slices, parts)
    return Splits(train, validation, test, turntable=True)
