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

from occrl.io._images import open_image, resized
from occrl.io._store import Store

InMemory: TypeAlias = Dataset | Sequence[Any] | Mapping[str, Any]
"""Data that is not a path: a torch `Dataset`, a list of its items, or the arrays of an npz."""

Item = TypeVar("Item")

MOST_ITEMS = 10_000_000
_DARK = 32


class ImageReader:
    """Stores images at one size.

    Args:
        size: their side. 0 takes the first image's longer side, from `smallest` to `largest` and
            rounded up to a multiple of `step`.
        background: fills transparency.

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
    ) -> None:
        self._background, self._largest = background, largest
        self.size, self._smallest, self._step = size, smallest, step
        self.shapes: Counter[tuple[int, int]] = Counter()
        self.grey, self._brightest = True, 0
        self.store: Store

    def add(self, item: Any, name: str) -> tuple[int, int]:
        """Store an image, and return its own height and width."""
        image = open_image(item, name, self._background)
        if not self.shapes:
            fitted = min(max(*image.size, self._smallest), self._largest)
            self.size = self.size or -(-fitted // self._step) * self._step
            self.store = Store((self.size, self.size, 3))
        pixels = resized(image, self.size)
        self.grey = self.grey and bool((pixels == pixels[..., :1]).all())
        self._brightest = max(self._brightest, int(pixels.max()))
        self.store.append(pixels)
        self.shapes[image.height, image.width] += 1
        return image.height, image.width

    @property
    def notes(self) -> list[str]:
        """What a user should hear of the images."""
        if self._brightest >= _DARK:
            return []
        return [
            f"the brightest pixel is {self._brightest} of 255; in 16-bit files white is 65,535, so "
            "scale up those that use fewer bits"
        ]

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
    if count > MOST_ITEMS:
        raise ValueError(f"the data has over {MOST_ITEMS:,} items, which is the limit")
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
