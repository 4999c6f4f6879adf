"""The user's own images, in groups that share a common factor."""

import dataclasses
import itertools
import unicodedata
from array import array
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from occrl.data._splitting import divide
from occrl.data.groups._config import DataConfig
from occrl.data.groups._groups import GroupedImages, Splits
from occrl.io import (
    Folders,
    ImageReader,
    InMemory,
    Signature,
    StoredImages,
    as_array,
    check_batch,
    counted,
    equally_long,
    existing,
    items_of,
    read_npz,
)

_TRAIN, _VALIDATION, _TEST = range(3)
_PARTS = {
    **dict.fromkeys(("train", "training"), _TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), _VALIDATION),
    **dict.fromkeys(("test", "testing"), _TEST),
}
_MAX_HELD_OUT = (5000, 1000)
_MANY_GROUPS = 30
# A group needs these to give an image to test, one to validation and a pair to training.
_ENOUGH_IMAGES = 4
_KEYS = ("images", "groups")


class _Image(NamedTuple):
    where: str
    image: Any
    group: str
    part: int = _TRAIN
    steady: bool = True
    """Whether the image is the same on every reading, as a dataset's need not be."""


def load_groups(
    config: DataConfig, given: InMemory | None, *, scoring: bool = False
) -> tuple[DataConfig, Splits]:
    """Read and check every image, of `given` or else at `config.path`.

    With `scoring`, data that is not the run's own is all for test.

    Returns:
        The configuration with what was left to the data filled in, and the data.
    """
    folders = Folders()
    reader = ImageReader(config.image_size, smallest=8, levels=config.levels, training=not scoring)
    numbers: dict[str, int] = {}
    labels, stated, signature = array("q"), array("b"), Signature()
    for each in counted(_open(config, given, folders)):
        reader.add(each.image, each.where)
        labels.append(numbers.setdefault(each.group, len(numbers)))
        stated.append(each.part)
        signature.add(f"{each.part} {each.group}", each.image if each.steady else None)
    reader.finish()
    # In order of name, so that the split does not depend on how the source interleaves groups.
    names = sorted(numbers)
    groups = np.argsort([numbers[name] for name in names])[np.asarray(labels)]
    _check_sizes(names, np.bincount(groups), config.path or "the data")
    found = dataclasses.replace(
        config,
        image_size=reader.size,
        levels=reader.levels,
        channels=config.channels or (1 if reader.grey else 3),
        signature=str(signature),
    )
    if found.channels == 1 and not reader.grey:
        raise ValueError("the images are in colour, but data.channels is 1")

    def subset(rows: np.ndarray) -> GroupedImages:
        present, inverse = np.unique(groups[rows], return_inverse=True)
        images = StoredImages(reader.store, rows, found.channels)
        return GroupedImages(images, inverse, [names[group] for group in present])

    order, notes = np.argsort(groups, kind="stable"), folders.notes
    if scoring and found.signature != config.signature:
        whole = subset(order)
        return found, Splits(whole, whole, whole, notes=notes)
    parts, hold_out = _divide(groups, np.array(stated), names, config)
    train, validation, test = (subset(order[parts[order] == part]) for part in range(3))
    for name, part in (("training", train), ("validation", validation), ("test", test)):
        if len(part.names) < 2:
            raise ValueError(f"the {name} images are all of one group; each split needs two")
    # A classifier can then learn the test groups from the training images.
    classes = train.names == test.names
    if hold_out == "groups" and config.hold_out == "auto":
        notes.append(
            f"training on {len(train.names):,} of the {len(names):,} groups, which are taken for "
            "identities; if they are classes, set data.hold_out=images"
        )
    splits = Splits(train, validation, test, classes=classes, notes=notes)
    return dataclasses.replace(found, hold_out=hold_out), splits


def _check_sizes(names: list[str], sizes: np.ndarray, source: str) -> None:
    if len(names) < 2:
        found = f"one group, '{names[0]}'" if names else "no images"
        raise ValueError(f"{source} has {found}; training needs two groups or more")
    if len(lone := np.flatnonzero(sizes == 1)):
        others = f" (so have {len(lone) - 1:,} more)" if len(lone) > 1 else ""
        raise ValueError(
            f"{source}: the group '{names[lone[0]]}' has only one image{others}, and a pair "
            "takes two; add to it or remove it"
        )


def _divide(
    groups: np.ndarray, stated: np.ndarray, names: list[str], config: DataConfig
) -> tuple[np.ndarray, Any]:
    """Return each image's part, and what was held out. Parts that the data states are kept."""
    rows = np.flatnonzero(stated == _TRAIN)
    present, inverse, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    hold_out = config.hold_out
    if hold_out == "auto":
        shared = np.isin(groups[stated != _TRAIN], present).any()
        identities = len(sizes) >= _MANY_GROUPS or np.median(sizes) < _ENOUGH_IMAGES
        hold_out = "groups" if identities and not shared else "images"
    missing = [part for part in (_VALIDATION, _TEST) if part not in stated]
    parts = stated.copy()
    if not missing:
        return parts, hold_out
    if hold_out == "groups":
        test, validation = (round(most / sizes.mean()) for most in _MAX_HELD_OUT)
        chosen = divide(len(sizes), config, "groups", most=(test, validation))
        for part in missing:
            parts[rows[np.isin(inverse, chosen[part])]] = part
        return parts, hold_out
    test, validation = (most // len(sizes) for most in _MAX_HELD_OUT)
    members = np.split(rows[np.argsort(inverse, kind="stable")], np.cumsum(sizes)[:-1])
    for group, own in zip(present, members, strict=True):
        what = f"images in the group '{names[group]}'"
        chosen = divide(len(own), config, what, least=1, most=(test, validation))
        for part in missing:
            parts[own[chosen[part]]] = part
    return parts, hold_out


def _open(config: DataConfig, given: InMemory | None, folders: Folders) -> Iterator[_Image]:
    if isinstance(given, Mapping):
        return _from_arrays(given, "the data")
    if given is not None:
        return itertools.starmap(_from_item, enumerate(items_of(given)))
    expected = "a folder with a folder for each group, or an .npz with images and groups"
    path = existing(config.path, expected)
    if path.is_dir():
        return _from_folder(path, folders)
    if path.suffix.lower() != ".npz":
        raise ValueError(f"{path} is not {expected}")
    return _from_arrays(read_npz(path, _KEYS), path)


def _from_folder(root: Path, folders: Folders) -> Iterator[_Image]:
    inner = _with_images(folders, root)
    if not inner:
        raise ValueError(
            f"{root} has no folders with images; put each group's images in a folder of its own"
        )
    parts = [_PARTS.get(each.name.lower()) for each in inner]
    places = [(each, _TRAIN) for each in inner]
    train = inner[parts.index(_TRAIN)] if _TRAIN in parts else None
    # A class may be called "train" too, so the name alone does not tell.
    if train and _is_a_split(train, inner):
        places = []
        for each, part in zip(inner, parts, strict=True):
            groups = _with_images(folders, each)
            if part is None or not groups:
                raise ValueError(
                    f"{root} holds a split, but {each.name} is not train, val or test with a "
                    f"folder for each group; rename or move it, or pass {train}"
                )
            places += [(group, part) for group in groups]
    for folder, part in places:
        for path in folders.images(folder):
            yield _Image(str(path), path, _name(folder.name, str(folder)), part)


def _with_images(folders: Folders, root: Path) -> list[Path]:
    """Return the folders in `root` that hold an image. The others' files count as skipped."""
    return [
        each
        for each in folders.inside(root)
        if any(Folders().images(each)) or any(folders.images(each))
    ]


def _is_a_split(train: Path, beside: list[Path]) -> bool:
    groups = {each.name for each in Folders().inside(train)}
    others = [each for each in beside if each != train]
    named = not others or any(each.name.lower() in _PARTS for each in others)
    alike = any(inner.name in groups for each in others for inner in Folders().inside(each))
    return bool(groups) and (named or alike)


def _from_arrays(arrays: Mapping[str, Any], source: object) -> Iterator[_Image]:
    if missing := [key for key in _KEYS if key not in arrays]:
        raise ValueError(f"{source} lacks {', '.join(missing)}; it has {', '.join(arrays)}")
    images, groups = (arrays[key] for key in _KEYS)
    check_batch(images, f"images in {source}")
    for row in range(equally_long({"images": images, "groups": groups}, source)):
        where = f"{source}, row {row}"
        yield _Image(where, images[row], _name(groups[row], where))


def _from_item(index: int, item: Any) -> _Image:
    where = f"item {index} of the dataset"
    if isinstance(item, Mapping) and "image" in item and ("group" in item or "label" in item):
        item = item["image"], item.get("group", item.get("label"))
    if not (isinstance(item, tuple | list) and len(item) == 2):
        raise ValueError(f"{where} must be (image, group), or a dictionary with those keys")
    return _Image(f"{where}: the image", item[0], _name(item[1], where), steady=False)


def _name(label: Any, where: str) -> str:
    values = as_array(label)
    if values.size != 1:
        raise ValueError(f"{where}: a group is one name or number, got {values.size} values")
    value = values.item()
    if value is None or value != value:
        raise ValueError(f"{where}: the group is {value}; expected a name or a number")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return unicodedata.normalize("NFC", text)
