"""A CSV of pairs, as programs and spreadsheets write it."""

import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

_DELIMITERS = ",;\t|"
_TITLE_LINES = 100
_READ = ("before", "after", "offset_", "latent_")
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_PERHAPS_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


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
        self._header_line, self._delimiter, self._header = self._find_header()
        self._where = f"{path}, line {self._header_line}"
        for index, name in enumerate(self._header):
            if name in self._header[:index] and name.startswith(_READ):
                raise ValueError(f"{self._where}: there are two columns named {name}")
        names, self.properties = _grid(self._named("offset"), self._where)
        if sorted(order) == sorted(self.properties):
            self.properties = list(order)
        self._offsets = self._columns("offset", names)
        self._latents = self._columns("latent", names) if self._named("latent") else None
        self._check_numbers()

    def __iter__(self) -> Iterator[Row]:
        paths = self._header.index("before"), self._header.index("after")
        for where, cells in self._rows():
            before, after = (self._image(cells, column, where) for column in paths)
            latents = None if self._latents is None else _values(cells, self._latents)
            yield Row(where, before, after, _values(cells, self._offsets), latents)

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield from file
        except UnicodeDecodeError:
            raise ValueError(f'{self.path} is not UTF-8 text; save it as "CSV UTF-8"') from None

    def _find_header(self) -> tuple[int, str, list[str]]:
        for number, line in enumerate(itertools.islice(self._lines(), _TITLE_LINES), 1):
            for delimiter in _DELIMITERS:
                reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter)
                names = [_plain(cell) for cell in next(reader)]
                if "before" in names and "after" in names:
                    return number, delimiter, names
        raise ValueError(
            f"{self.path} has no header with the columns before, after and "
            "offset_<object>_<property>"
        )

    def _named(self, prefix: str) -> list[str]:
        start = f"{prefix}_"
        return [name.removeprefix(start) for name in self._header if name.startswith(start)]

    def _columns(self, prefix: str, objects: Sequence[str]) -> np.ndarray:
        wanted = [f"{prefix}_{each}_{name}" for each in objects for name in self.properties]
        if missing := [name for name in wanted if name not in self._header]:
            raise ValueError(f"{self._where}: the column {missing[0]} is missing")
        return np.reshape([self._header.index(name) for name in wanted], (len(objects), -1))

    def _rows(self) -> Iterator[tuple[str, list[str]]]:
        lines = itertools.islice(self._lines(), self._header_line, None)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        width = max(index for index, name in enumerate(self._header, 1) if name)
        count = 0
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if not any(cells) or list(map(_plain, cells[:width])) == self._header[:width]:
                    continue
                count += 1
                line = self._header_line + reader.line_num
                where = f"{self.path}, line {line} (row {count} of the data)"
                # An unquoted decimal comma can push an empty note over the edge.
                surplus = cells[len(self._header) :]
                if any(surplus) or (surplus and not self._header[-1].startswith(_READ)):
                    raise ValueError(
                        f"{where}: {len(cells)} cells under {len(self._header)} columns; put "
                        f"quotes around any that holds a '{self._delimiter}'"
                    )
                yield where, cells + [""] * (width - len(cells))
        except csv.Error as error:
            line = self._header_line + reader.line_num
            raise ValueError(f"{self.path}, line {line}: {error}") from None

    def _check_numbers(self) -> None:
        """Refuse a cell that is no number, and a mark that might be a thousands separator."""
        columns = [*self._offsets.flat, *(() if self._latents is None else self._latents.flat)]
        first: dict[str, str] = {}
        decimal = {"."} if self._delimiter == "," else {","} if self._delimiter == ";" else set()
        whole_numbers = False
        for where, cells in self._rows():
            for column in columns:
                text = _ascii(cells[column])
                found = f"{where}: {self._header[column]} is '{cells[column]}'"
                if not _NUMBER.fullmatch(text) or not math.isfinite(_number(text)):
                    hint = "with no unit or thousands separator" if text else "0 for no change"
                    raise ValueError(f"{found}; expected a finite number, {hint}")
                for mark in {".", ","}.intersection(text):
                    first.setdefault(mark, found)
                    if not _PERHAPS_THOUSANDS.fullmatch(text):
                        decimal.add(mark)
                whole_numbers |= text.lstrip("+-0").isdigit()
        if len(first) > 1:
            raise ValueError(f"{first['.']}, but {first[',']}; use one decimal mark throughout")
        for mark, found in first.items():
            if whole_numbers and mark not in decimal:
                raise ValueError(
                    f"{found}, where '{mark}' could mark decimals or thousands; save the file "
                    "without thousands separators, or with another number of decimals"
                )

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


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().strip('"').strip()).lower()


def _ascii(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def _number(text: str) -> float:
    return float(_ascii(text).replace(",", "."))


def _values(cells: Sequence[str], columns: np.ndarray) -> np.ndarray:
    return np.reshape([_number(cells[column]) for column in columns.flat], columns.shape)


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
