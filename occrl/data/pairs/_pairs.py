"""The user's own pairs of images, with their offsets."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from occrl.data._splitting import divide
from occrl.data.pairs._config import (
    MAX_OBJECTS,
    PairDataConfig,
    property_names,
)
from occrl.data.pairs._data import MAX_TEST_PAIRS, PairData, checked_notes
from occrl.data.pairs._table import PairTable
from occrl.data.pairs._tracked import tracked_pairs
from occrl.data.tables import LARGEST_OFFSET, MAX_PROPERTIES
from occrl.io import (
    ImageReader,
    InMemory,
    Signature,
    Store,
    as_array,
    check_batch,
    counted,
    equally_long,
    existing,
    items_of,
    read_npz,
    resized,
)

# The fewest rows that a score can be computed from.
_LEAST_HELD_OUT = 4
_NEEDED, _LABELS = ("before", "after", "offsets"), ("masks", "latents")


class _Pair(NamedTuple):
    where: str
    before: Any
    after: Any
    offsets: Any
    masks: Any = None
    latents: Any = None
    steady: bool = True
    """Whether the images are the same on every reading, as a dataset's need not be."""


def load_pairs(
    config: PairDataConfig,
    given: InMemory | None,
    *,
    patch: int,
    objects: int = 0,
    scoring: bool = False,
    max_validation: int = 100,
) -> PairData:
    """Read and check every pair, of `given` or else at `config.path`.

    Args:
        patch: the default size is a multiple of this.
        objects: how many a map of their numbers may have, if more than there are offsets.
        scoring: if the data is not the run's own, make all of it the test set.
        max_validation: the limit on validation pairs.
    """
    if config.tracks:
        if given is not None:
            raise ValueError("data.tracks needs data that is the path of a recording")
        return tracked_pairs(config, patch, scoring, max_validation)
    pairs, names = _open(config, given)
    reader = ImageReader(
        config.image_size, smallest=16, step=patch, levels=config.levels, training=not scoring
    )
    stores: dict[str, Store] = {}
    signature = Signature()
    for pair in counted(pairs):
        values_of = _read(pair, reader, objects)
        signature.add(values_of["offsets"], *((pair.before, pair.after) if pair.steady else ()))
        for name, values in values_of.items():
            if len(reader.store) == 2:
                stores[name] = Store(values.shape, values.dtype)
            if name not in stores or values.shape != stores[name].row_shape:
                first = list(stores[name].row_shape) if name in stores else "none"
                raise ValueError(
                    f"{pair.where}: {name} is {list(values.shape)}, but the first pair has {first}"
                )
            stores[name].append(values)
        if short := [name for name, each in stores.items() if 2 * len(each) < len(reader.store)]:
            raise ValueError(f"{pair.where} has no {short[0]}, but the first pair has")
    if not stores:
        raise ValueError(f"{config.path or 'the data'} holds no pairs")
    reader.finish()
    everything = np.arange(len(stores["offsets"]))
    offsets = stores["offsets"][everything]
    names = property_names(names, offsets.shape[2], config, scoring)
    found = dataclasses.replace(
        config,
        image_size=reader.size,
        levels=reader.levels,
        properties=",".join(names),
        signature=str(signature),
    )
    if not scoring or found.signature == config.signature:
        most = MAX_TEST_PAIRS, max_validation
        parts = divide(len(offsets), config, "pairs", least=_LEAST_HELD_OUT, most=most)
    elif len(offsets) < _LEAST_HELD_OUT:
        raise ValueError(f"{len(offsets)} pairs are too few; scoring needs {_LEAST_HELD_OUT}")
    else:
        parts = [everything] * 3
    labels = stores.get("masks"), stores.get("latents")
    train, validation, test = parts
    return PairData(
        found,
        reader.store,
        np.arange(2 * len(offsets)).reshape(-1, 2),
        offsets,
        np.zeros(len(offsets), int),
        *labels,
        train,
        validation,
        test,
        checked_notes(reader, offsets, names),
    )


def _open(config: PairDataConfig, given: InMemory | None) -> tuple[Iterator[_Pair], list[str]]:
    """Return the pairs, and the properties' names if the data has any."""
    if isinstance(given, Mapping):
        return _from_arrays(given, "the data"), []
    if given is not None:
        return (_from_item(item, index) for index, item in enumerate(items_of(given))), []
    expected = "an .npz with before, after and offsets, or a CSV that lists images and offsets"
    path = existing(config.path, expected)
    if path.suffix.lower() == ".npz":
        return _from_arrays(read_npz(path, _NEEDED, _LABELS), path), []
    if path.suffix.lower() not in (".csv", ".tsv", ".txt") or path.is_dir():
        raise ValueError(
            f"{path} is not {expected}; a recording needs a table: --set data.tracks=TABLE.csv, "
            "or --tracks to score"
        )
    # A run keeps its latents' order, whatever that of a later table's columns.
    table = PairTable(path, config.property_names)
    return (_Pair(*row[:4], latents=row.latents) for row in table), table.properties


def _from_arrays(arrays: Mapping[str, Any], source: object) -> Iterator[_Pair]:
    if missing := [key for key in _NEEDED if key not in arrays]:
        raise ValueError(f"{source} lacks {', '.join(missing)}; it has {', '.join(arrays)}")
    arrays = {key: arrays[key] for key in (*_NEEDED, *_LABELS) if key in arrays}
    for key in ("before", "after"):
        check_batch(arrays[key], f"{key} in {source}")
    for row in range(equally_long(arrays, source)):
        yield _Pair(f"{source}, row {row}", **{key: each[row] for key, each in arrays.items()})


def _from_item(item: Any, index: int) -> _Pair:
    where = f"item {index} of the dataset"
    item = item._asdict() if hasattr(item, "_asdict") and "before" in item._fields else item
    if isinstance(item, Mapping) and all(key in item for key in _NEEDED):
        values = {key: item[key] for key in (*_NEEDED, *_LABELS) if key in item}
        return _Pair(where, **values, steady=False)
    if isinstance(item, tuple | list) and len(item) == len(_NEEDED):
        return _Pair(where, *item)._replace(steady=False)
    raise ValueError(
        f"{where} must be (before, after, offsets), or a dictionary with those keys and "
        "optionally masks and latents"
    )


def _read(pair: _Pair, reader: ImageReader, most: int) -> dict[str, np.ndarray]:
    """Store a pair's images, and return its offsets and the labels that it has."""
    found = {"offsets": _table(pair.offsets, f"{pair.where}: offsets")}
    shape = reader.add(pair.before, f"{pair.where}: before")
    reader.add(pair.after, f"{pair.where}: after")
    objects, properties = found["offsets"].shape
    if pair.latents is not None:
        found["latents"] = _table(pair.latents, f"{pair.where}: latents")
        rows, columns = found["latents"].shape
        if columns != properties or (rows != objects and pair.masks is None):
            raise ValueError(
                f"{pair.where}: latents is {[rows, columns]}, but offsets is "
                f"{[objects, properties]}; with masks, they may differ in the number of objects"
            )
        objects = rows
    else:
        objects = max(objects, most)
    if pair.masks is not None:
        found["masks"] = _masks(as_array(pair.masks), objects, shape, reader.size, pair.where)
        if pair.latents is not None and len(found["masks"]) != objects:
            raise ValueError(
                f"{pair.where}: there are {len(found['masks'])} masks, but {objects} latents"
            )
    return found


def _table(values: Any, name: str) -> np.ndarray:
    try:
        table = as_array(values).astype(np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a table of numbers") from None
    if table.ndim != 2 or not table.size:
        raise ValueError(
            f"{name} must be [objects, properties] for each pair, got {list(table.shape)}"
        )
    if table.shape[0] > MAX_OBJECTS or table.shape[1] > MAX_PROPERTIES:
        raise ValueError(
            f"{name} is {list(table.shape)}; the limits are {MAX_OBJECTS} objects and "
            f"{MAX_PROPERTIES} properties"
        )
    table[np.isnan(table).all(axis=1)] = 0
    if len(bad := table[~(abs(table) <= LARGEST_OFFSET)]):
        value = "NaN" if np.isnan(bad[0]) else bad[0]
        raise ValueError(
            f"{name} holds {value}; expected finite numbers, up to {LARGEST_OFFSET}, or a whole "
            "row of NaN for no object"
        )
    return table.astype(np.float32)


def _masks(
    masks: np.ndarray, objects: int, shape: tuple[int, int], size: int, where: str
) -> np.ndarray:
    """Return bool `[k, size, size]`, from a mask for each object or one map of their numbers."""
    if masks.shape == shape and masks.dtype.kind in "biu":
        if not 0 <= masks.min() <= masks.max() <= objects:
            raise ValueError(
                f"{where}: masks runs from {masks.min()} to {masks.max()}; expected 0 for the "
                f"background and 1 to {objects} for the objects, or a higher model.slots"
            )
        masks = masks == np.arange(1, objects + 1)[:, None, None]
    if masks.shape[1:] != shape or not 0 < len(masks) <= MAX_OBJECTS:
        raise ValueError(
            f"{where}: masks is {list(masks.shape)}; expected [objects, {shape[0]}, {shape[1]}], "
            "or whole numbers in the image's shape"
        )
    inside = masks > masks.max(axis=(1, 2), keepdims=True) / 2
    return np.stack([resized(Image.fromarray(each * np.uint8(255)), size) > 127 for each in inside])
