"""The images in a folder, and the order and numbers that their names give them."""

import os
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from occrl.io._pictures import FORMATS

# What file managers, archivers and network drives leave, beside names that start with a dot.
_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "lost+found")


class Folders:
    """Lists folders in order of name, and keeps count of the files that are not images."""

    def __init__(self) -> None:
        known = Image.registered_extensions()
        self._suffixes = {suffix for suffix, name in known.items() if name in FORMATS}
        self._skipped, self._first_skipped = 0, Path()

    def inside(self, folder: Path) -> list[Path]:
        """Return the folders in `folder`, and skip its files."""
        found = []
        for path in _entries(folder):
            if path.is_dir():
                found.append(path)
            else:
                self._skip(path)
        return found

    def images(self, folder: Path) -> Iterator[Path]:
        """Yield the images in `folder`, at any depth."""
        for path in _entries(folder):
            if path.is_dir():
                if path.is_symlink() and folder.resolve().is_relative_to(path.resolve()):
                    raise ValueError(f"{path} is a link to a folder that holds it")
                yield from self.images(path)
            elif path.suffix.lower() in self._suffixes:
                yield path
            else:
                self._skip(path)

    def _skip(self, path: Path) -> None:
        self._first_skipped = self._first_skipped if self._skipped else path
        self._skipped += 1

    @property
    def notes(self) -> list[str]:
        """What a user should hear of the files that were passed over."""
        if not self._skipped:
            return []
        others = f" and {self._skipped - 1:,} more files" if self._skipped > 1 else ""
        return [f"skipped {self._first_skipped}{others}"]


def _entries(folder: Path) -> Iterator[Path]:
    # Names alone take a fraction of the memory of as many paths.
    names = sorted(os.listdir(folder))  # noqa: PTH208
    # A run's figures are not data, even if it was started in the data's folder.
    if "config.toml" in names and ("checkpoint.pt" in names or ".lock" in names):
        return
    for name in names:
        if not name.startswith(".") and name.lower() not in _CLUTTER:
            yield folder / name


def in_frame_order(files: Sequence[Path]) -> list[Path]:
    """Sort numbers by their value: 2.png comes before 10.png, and t0.25.png before t0.5.png."""
    names = [str(each.with_suffix("")).casefold() for each in files]
    # Decimals have one width, or else no last 0. So beside take1.9, take1.10 is a count.
    fractions = {
        each for name in names for each in re.findall(r"(?<=[0-9]\.)[0-9]+", Path(name).name)
    }
    widths = set(map(len, fractions))
    counts = len(widths) > 1 and any(each.endswith("0") and int(each) for each in fractions)
    number = re.compile("([0-9]+)" if counts else r"([0-9]+(?:\.[0-9]+)?)")

    def key(index: int) -> list[Any]:
        return [Decimal(x) if i % 2 else x for i, x in enumerate(number.split(names[index]))]

    return [files[index] for index in sorted(range(len(files)), key=key)]


def numbers_in_names(files: Sequence[Path]) -> np.ndarray | None:
    """Return the number that rises from each name to the next, as 7 does in `cam2_t07_ch1.tif`."""
    rows = [[int(each) for each in re.findall("[0-9]{1,18}", file.stem)] for file in files]
    shortest = min(map(len, rows))
    # Counted from either end, in case some names have more numbers than others.
    places = [*range(-1, -shortest - 1, -1), *range(shortest)]
    columns = (np.array([row[place] for row in rows]) for place in places)
    rising = [each for each in columns if (np.diff(each) > 0).all() and not _is_clock(each)]
    return min(rising, key=np.ptp, default=None)


def _is_clock(numbers: np.ndarray) -> bool:
    """No file is missing between 120059 and 120100."""
    seconds = numbers % 100
    return bool((seconds < 60).all() and (np.diff(seconds) == -59).any())
