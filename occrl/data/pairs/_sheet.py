"""A CSV with a header, as programs and spreadsheets write it."""

import csv
import itertools
import math
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

_DELIMITERS = ",;\t|"
_TITLE_LINES = 100
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_PERHAPS_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-")


class Sheet:
    """Reads the file anew on each pass, and keeps none of its rows.

    Args:
        needed: the columns by which the header is known.
        described: all that it should have, for a message.
        is_read: whether a column of this name will be read.

    Attributes:
        header: the columns' `plain` names.
        where: the header's place, for messages.
    """

    def __init__(
        self, path: Path, needed: Sequence[str], described: str, is_read: Callable[[str], bool]
    ) -> None:
        self.path, self._is_read = path, is_read
        self._header_line, self._delimiter, self.header = self._find_header(needed, described)
        self.where = f"{path}, line {self._header_line}"
        for index, name in enumerate(self.header):
            if name in self.header[:index] and is_read(name):
                raise ValueError(f"{self.where}: there are two columns named {name}")

    def _lines(self) -> Iterator[str]:
        try:
            with self.path.open(encoding="utf-8-sig", newline="") as file:
                yield from file
        except UnicodeDecodeError:
            raise ValueError(f'{self.path} is not UTF-8 text; save it as "CSV UTF-8"') from None

    def _find_header(self, needed: Sequence[str], described: str) -> tuple[int, str, list[str]]:
        for count, line in enumerate(itertools.islice(self._lines(), _TITLE_LINES), 1):
            for delimiter in _DELIMITERS:
                reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter)
                names = [plain(cell) for cell in next(reader)]
                if set(needed) <= set(names):
                    return count, delimiter, names
        raise ValueError(f"{self.path} has no header with the columns {described}")

    def rows(self) -> Iterator[tuple[str, list[str]]]:
        """Yield where each row is, and its cells."""
        lines = itertools.islice(self._lines(), self._header_line, None)
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        width = max(index for index, name in enumerate(self.header, 1) if name)
        count = 0
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if not any(cells) or list(map(plain, cells[:width])) == self.header[:width]:
                    continue
                count += 1
                line = self._header_line + reader.line_num
                where = f"{self.path}, line {line} (row {count} of the data)"
                # An unquoted decimal comma can push an empty note over the edge.
                surplus = cells[len(self.header) :]
                if any(surplus) or (surplus and not self._is_read(self.header[-1])):
                    raise ValueError(
                        f"{where}: {len(cells)} cells under {len(self.header)} columns; put "
                        f"quotes around any that holds a '{self._delimiter}'"
                    )
                yield where, cells + [""] * (width - len(cells))
        except csv.Error as error:
            line = self._header_line + reader.line_num
            raise ValueError(f"{self.path}, line {line}: {error}") from None

    def check_numbers(
        self, columns: Sequence[int], is_gap: Callable[[int, list[str]], bool], if_empty: str
    ) -> None:
        """Refuse a cell that is no number, and a mark that might be a thousands separator.

        Args:
            is_gap: whether this column of a row holds a missing value that is allowed.
            if_empty: advice for an empty cell that may not.
        """
        first: dict[str, str] = {}
        decimal = {"."} if self._delimiter == "," else {","} if self._delimiter == ";" else set()
        whole_numbers = False
        for where, cells in self.rows():
            for column in columns:
                text = _ascii(cells[column])
                if is_gap(column, cells):
                    continue
                found = f"{where}: {self.header[column]} is '{cells[column]}'"
                if not _NUMBER.fullmatch(text) or not math.isfinite(number(text)):
                    hint = "with no unit or thousands separator" if text else if_empty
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


def plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().strip('"').strip()).lower()


def _ascii(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")


def is_missing(text: str) -> bool:
    return _ascii(text).lower() in _MISSING


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(_ascii(text)))


def number(text: str) -> float:
    """Read a cell that `Sheet.check_numbers` has passed."""
    return math.nan if is_missing(text) else float(_ascii(text).replace(",", "."))
