"""A CSV with a row for each pair."""

import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from occrl.data.tables import open_sheet, plain

_READ = ("before", "after", "offset_", "latent_")


class Row(NamedTuple):
    """A pair. Both arrays are `[objects, properties]`."""

    where: str
    before: Path
    after: Path
    offsets: np.ndarray
    latents: np.ndarray | None


class PairTable:
    """Building it checks every number, so those mistakes are found before any image is opened.

    Attributes:
        properties: their names, in the order of the columns, or in `order` if that has the same.
    """

    def __init__(self, path: Path, order: Sequence[str] = ()) -> None:
        self.path = path
        self._sheet = sheet = open_sheet(
            path,
            lambda each: {*_READ[:2]} <= {*each.header},
            "before, after and offset_<object>_<property>",
        )
        self._header, self._where = sheet.header, sheet.where
        read = [index for index, name in enumerate(sheet.header) if _is_read(name)]
        sheet.load(read, ends_in_number=_is_read(sheet.header[-1]))
        sheet.skip_units([sheet.header.index(name) for name in _READ[:2]])
        sheet.check_unique(read)
        names, self.properties = _grid(self._named("offset"), self._where)
        if sorted(map(plain, order)) == sorted(self.properties):
            self.properties = list(order)
        offsets = self._columns("offset", names)
        latents = self._columns("latent", names) if self._named("latent") else None
        sheet.check_numbers(
            [each.ravel().tolist() for each in (offsets, latents) if each is not None]
        )
        self._offsets = self._values(offsets)
        self._latents = None if latents is None else self._values(latents)

    def __iter__(self) -> Iterator[Row]:
        paths = self._header.index("before"), self._header.index("after")
        for row, offsets in enumerate(self._offsets):
            where = self._sheet.place(row)
            before, after = (self._image(row, column, where) for column in paths)
            latents = None if self._latents is None else self._latents[row]
            yield Row(where, before, after, offsets, latents)

    def _values(self, columns: np.ndarray) -> np.ndarray:
        """Return `[pairs, objects, properties]`."""
        numbers = np.stack([self._sheet.numbers(column) for column in columns.flat], axis=1)
        values = numbers.reshape(-1, *columns.shape)
        # An object that a pair lacks has all its cells blank.
        is_wrong = ~np.isfinite(values) & ~np.isnan(values).all(axis=2, keepdims=True)
        if is_wrong.any():
            row, *cell = np.argwhere(is_wrong)[0]
            found = self._sheet.quote(row, columns[tuple(cell)])
            raise ValueError(f"{found}; expected a finite number, 0 for no change")
        return values

    def _named(self, prefix: str) -> list[str]:
        start = f"{prefix}_"
        return [name.removeprefix(start) for name in self._header if name.startswith(start)]

    def _columns(self, prefix: str, objects: Sequence[str]) -> np.ndarray:
        wanted = [f"{prefix}_{each}_{plain(name)}" for each in objects for name in self.properties]
        if missing := [name for name in wanted if name not in self._header]:
            raise ValueError(f"{self._where}: the column {missing[0]} is missing")
        return np.reshape([self._header.index(name) for name in wanted], (len(objects), -1))

    def _image(self, row: int, column: int, where: str) -> Path:
        """Paths start from the table's folder. Windows and macOS each spell them their own way."""
        text = self._sheet.cell(row, column)
        if not text:
            raise ValueError(f"{where}: {self._header[column]} is empty; expected an image's path")
        slashed = text.replace("\\", "/")
        for each in (text, *(unicodedata.normalize(form, slashed) for form in ("NFC", "NFD"))):
            if (path := self.path.parent / each).is_file():
                return path
        raise FileNotFoundError(f"{where}: the image {self.path.parent / text} does not exist")


def _is_read(name: str) -> bool:
    return name in _READ[:2] or name.startswith(_READ[2:])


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
