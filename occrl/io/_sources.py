"""The images that a path stands for."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from occrl.io._arrays import read_npy, read_npz
from occrl.io._decoding import FORMATS
from occrl.io._images import check_batch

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


def images_at(path: Path) -> np.ndarray | list[Path]:
    """Take an image, a folder's images at any depth, an npy file, or an npz with `images`."""
    if path.is_dir():
        folders = Folders()
        if files := list(folders.images(path)):
            for note in folders.notes:
                print(f"Note: {note}", file=sys.stderr)
            return files
        raise ValueError("; ".join([f"{path} holds no images", *folders.notes]))
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.suffix.lower() in (".csv", ".tsv"):
        raise ValueError(f"{path} is a table; give an image, a folder, an .npy or an .npz")
    if path.suffix.lower() not in (".npz", ".npy"):
        return [path]
    images = _from_npz(path) if path.suffix.lower() == ".npz" else read_npy(path)
    check_batch(images, str(path))
    if not len(images):
        raise ValueError(f"{path} holds no images")
    return images


def _from_npz(path: Path) -> np.ndarray:
    """A file of pairs stands for their first images."""
    arrays = read_npz(path, (), ("images",)) or read_npz(path, (), ("before",))
    return next(iter((arrays or read_npz(path, ("images",))).values()))
