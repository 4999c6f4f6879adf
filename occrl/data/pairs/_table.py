"""A CSV with a row for each pair."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from occrl.data.pairs._sheet import Sheet, is_missing, number

_READ = ("before", "after", "offset_", "latent_")


class Row(NamedTuple):
    """A pair. Both arrays are `[objects, properties]`."""

    where: str
    before: Path
    after: Path
    offsets: np.ndarray
    latents: np.ndarray | None


class PairTable:
    """Reads the file anew on each pass, and keeps none of its rows.

    Building it checks every number, so those mistakes are found before any image is opened.

    Attributes:
        properties: their names, in the order of the columns, or in `order` if that has the same.
    """

    def __init__(self, path: Path, order: Sequence[str] = ()) -> None:
        self.path = path
        described = "before, after and offset_<object>_<property>"
        self._sheet = Sheet(path, _READ[:2], described, lambda name: name.startswith(_READ))
        self._header, self._where = self._sheet.header, self._sheet.where
        names, self.properties = _grid(self._named("offset"), self._where)
        if sorted(order) == sorted(self.properties):
            self.properties = list(order)
        self._offsets = self._columns("offset", names)
        self._latents = self._columns("latent", names) if self._named("latent") else None
        objects = [*self._offsets, *(() if self._latents is None else self._latents)]
        beside = {column: each for each in objects for column in each}
        self._sheet.check_numbers(
            list(beside),
            # An object that a pair lacks has all its cells blank.
            lambda column, cells: all(is_missing(cells[each]) for each in beside[column]),
            "0 for no change",
        )

    def __iter__(self) -> Iterator[Row]:
        paths = self._header.index("before"), self._header.index("after")
        for where, cells in self._sheet.rows():
            before, after = (self._image(cells, column, where) for column in paths)
            latents = None if self._latents is None else _values(cells, self._latents)
            yield Row(where, before, after, _values(cells, self._offsets), latents)

    def _named(self, prefix: str) -> list[str]:
        start = f"{prefix}_"
        return [name.removeprefix(start) for name in self._header if name.startswith(start)]

    def _columns(self, prefix: str, objects: Sequence[str]) -> np.ndarray:
        wanted = [f"{prefix}_{each}_{name}" for each in objects for name in self.properties]
        if missing := [name for name in wanted if name not in self._header]:
            raise ValueError(f"{self._where}: the column {missing[0]} is missing")
        return np.reshape([self._header.index(name) for name in wanted], (len(objects), -1))

    def _image(self, cells: Sequence[str], column: int, where: str) -> Path:
        """Paths start from the table's folder. Windows and macOS each spell them their own way."""
        text = cells[column]
        if not text:
            raise ValueError(f"{where}: {self._header[column]} is empty; expected an image's path")
        slashed = text.replace("\\", "/")
        for each in (text, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))):
            if (path := self.path.parent / each).is_file():
                return path
        raise FileNotFoundError(f"{where}: the image {self.path.parent / text} does not exist")


def _values(cells: Sequence[str], columns: np.ndarray) -> np.ndarray:
    return np.reshape([number(cells[column]) for column in columns.flat], columns.shape)


def _grid(names: Sequence[str], where: str) -> tuple[list[str], list[str]]:
    """Split each `<object>_<property>`, where either name may have underscores of its own."""
    if odd := [name for name in names if "_" not in name.strip("_")]:
        raise ValueError(f"{where}: offset_{odd[0]} is not of the form offset_<object>_<property>")
    if not names:
        raise ValueError(f"{where}: no column is named offset_<object>_<property>, as offset_0_x")
    readings = [
        (list(dict.fromkeys(objects)), list(dict.fromkeys(properties)))
        for split in (str.partition, str.rpartition)
        for objects, _, properties in [zip(*(split(name, "_") for name in names), strict=True)]
    ]
    full = [each for each in readings if len(each[0]) * len(each[1]) == len(names)]
    # One object whose properties have underscores may be several, with a column misspelt.
    if full and len(full[0][0]) == 1 and len(readings[1][0]) > 1:
        full = readings
    if len({len(objects) for objects, _ in full}) > 1:
        # A number is an object's: it comes first in 0_pos_x, and last but one in ball_0_x.
        full = [each for each in full if all(name[-1].isdigit() for name in each[0])]
        if len(full) != 1:
            first, second = (", ".join(objects) for objects, _ in readings)
            raise ValueError(
                f"{where}: the objects could be {first} or else {second}; use names without "
                "underscores"
            )
    return (full or readings)[0]
