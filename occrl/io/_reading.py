"""What reading pairs and groups have in common: one pass that checks, resizes and stores."""

import hashlib
import operator
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress
from torch.utils.data import Dataset, IterableDataset

from occrl.io._images import Resizer, open_picture
from occrl.io._levels import DeepImage, measured_levels, parse_levels, scaled
from occrl.io._store import Store

InMemory: TypeAlias = Dataset | Sequence[Any] | Mapping[str, Any]
"""Data that is not a path: a torch `Dataset`, a list of its items, or the arrays of an npz."""

Item = TypeVar("Item")

MAX_ITEMS = 10_000_000


class ImageReader:
    """Stores images at one size. Call `finish` after the last.

    Args:
        size: their side. 0 takes the first image's longer side, from `smallest` to `largest` and
            rounded up to a multiple of `step`.
        background: fills transparency.
        levels: as in `data.levels`.
        training: whether these are training images, from which empty levels are measured.

    Attributes:
        shapes: how many images had each height and width.
        grey: whether all were.
    """

    def __init__(
        self,
        size: int,
        *,
        smallest: int = 1,
        largest: int = 64,
        step: int = 1,
        background: str = "white",
        levels: str = "",
        training: bool = False,
    ) -> None:
        self._resizer = Resizer(size, background, levels)
        self._smallest, self._largest, self._step = smallest, largest, step
        self._training, self._measure, self._has_deep = training, training and not levels, False
        # Deep images wait here for their levels, in a store for each number of channels.
        self._deep: dict[int, tuple[Store, list[int]]] = {}
        self._ranges: list[tuple[float, float]] = []
        self.shapes: Counter[tuple[int, int]] = Counter()
        self.grey = True
        self.store: Store

    @property
    def size(self) -> int:
        return self._resizer.size

    @property
    def levels(self) -> str:
        return self._resizer.levels

    def add(self, item: Any, name: str) -> tuple[int, int]:
        """Store an image, and return its own height and width."""
        picture = open_picture(item, name)
        if not self.shapes:
            fitted = min(max(*picture.size, self._smallest), self._largest)
            self._resizer.size = self.size or -(-fitted // self._step) * self._step
            self.store = Store((self.size, self.size, 3))
        self._has_deep |= isinstance(picture, DeepImage)
        if self._measure and isinstance(picture, DeepImage):
            self._hold(picture)
        else:
            self._put(len(self.store), self._resizer.resize(picture, name))
        width, height = picture.size
        self.shapes[height, width] += 1
        return height, width

    def finish(self) -> None:
        """Scale the deep images, now that their range is known."""
        self._resizer.require_visible()
        if self._training and parse_levels(self.levels) and not self._has_deep:
            raise ValueError("data.levels has no effect on images of 8 bits; leave it empty")
        if self._ranges:
            self._resizer.levels = measured_levels(self._ranges)
        if levels := parse_levels(self.levels):
            for store, rows in self._deep.values():
                for index, row in enumerate(rows):
                    self._put(row, scaled(store[index], *levels))
        self._deep.clear()

    def _hold(self, picture: DeepImage) -> None:
        values, own_range = picture.resized(self.size)
        if (channels := values.shape[2]) not in self._deep:
            self._deep[channels] = Store(values.shape, np.float32), []
        store, rows = self._deep[channels]
        store.append(values)
        rows.append(len(self.store))
        self._ranges.append(own_range)
        self.store.append(np.zeros(self.store.row_shape, np.uint8))

    def _put(self, row: int, pixels: np.ndarray) -> None:
        self.grey = self.grey and bool((pixels == pixels[..., :1]).all())
        self.store[row] = np.broadcast_to(pixels, self.store.row_shape)

    @property
    def common_shape(self) -> tuple[int, int]:
        """The images' own height and width if all agree, and otherwise the stored one."""
        return next(iter(self.shapes)) if len(self.shapes) == 1 else (self.size, self.size)


def existing(path: str, expected: str) -> Path:
    """Return the configuration's `data.path`."""
    if not path:
        raise ValueError(f"this preset needs --data, or data= in Python: {expected}")
    found = Path(path).expanduser()
    if not found.exists():
        raise FileNotFoundError(f"{found} does not exist; say where the data is with --data")
    return found


def items_of(dataset: Any) -> Iterator[Any]:
    """Yield a dataset's items once each."""
    if isinstance(dataset, IterableDataset):
        return iter(dataset)
    if not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise TypeError(
            "data must be a path, a dictionary of arrays, or a torch Dataset with a length; got "
            f"{type(dataset).__name__}"
        )
    _require_few_enough(len(dataset))
    return map(dataset.__getitem__, range(len(dataset)))


def equally_long(arrays: Mapping[str, Any], source: object) -> int:
    """Return the length that the arrays share."""
    lengths = {name: operator.length_hint(each) for name, each in arrays.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise ValueError(f"{source}: the lengths differ: {listed}")
    return _require_few_enough(max(lengths.values()))


def counted(items: Iterable[Item], action: str = "Reading") -> Iterator[Item]:
    """Pass items on, with a count on a terminal."""
    console = Console(stderr=True)
    columns = action, BarColumn(), MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=operator.length_hint(items) or None)
        for count, item in enumerate(items, 1):
            _require_few_enough(count)
            yield item
            bar.advance(task)


def _require_few_enough(count: int) -> int:
    if count > MAX_ITEMS:
        raise ValueError(f"the data has over {MAX_ITEMS:,} items, which is the limit")
    return count


class Signature:
    """A hash that tells one data set from another.

    Decoded pixels have no part in it: decoders round differently, and transforms may be random.
    """

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, *parts: Any) -> None:
        """Take text, arrays, and files, which count by their name and length."""
        for part in parts:
            if isinstance(part, Path):
                part = f"{unicodedata.normalize('NFC', part.name)} {part.stat().st_size}"
            if isinstance(part, str):
                self._hash.update(part.encode(errors="backslashreplace") + b"\0")
            elif isinstance(part, np.ndarray):
                self._hash.update(part.astype(part.dtype.newbyteorder("<")).tobytes())

    def __str__(self) -> str:
        return self._hash.hexdigest()[:16]
