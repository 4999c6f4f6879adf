"""A CSV as programs and spreadsheets write it. pandas splits it, and `float` reads its numbers."""

import contextlib
import csv
import io
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

MAX_BYTES = 2**30
MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000

_DELIMITERS = ",;\t|"
_TITLE_LINES = 100
# Cells are held as bytes of this width, which is four times as fast as making a string of each.
_CELL_BYTES = 32
_MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-"}
_MISSING |= {"#div/0!", "#value!", "#num!"}
_GROUPED = re.compile(r"\s*[+-]?[1-9]\d{0,2}([\s.,'’])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?\s*")
_PERHAPS_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}[.,]\d{3}\s*")
# The minus sign, and the full-width forms of East Asian keyboards.
_TO_ASCII = {0x2212: "-"} | {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}


def plain(name: str) -> str:
    """Spell a column's name in lower case, with `_` for spaces, commas and hyphens."""
    return re.sub(r"[\s_-]+", "_", name.replace(",", " ").strip().strip('"').strip()).lower()


def is_missing(text: str) -> bool:
    return text.translate(_TO_ASCII).strip().lower() in _MISSING


def number(text: str) -> float:
    """Read a cell with either decimal mark. It is NaN if it holds no number."""
    if not text.isascii():
        text = text.translate(_TO_ASCII)
    try:
        return float(text.replace(",", ".")) if text and "_" not in text else math.nan
    except ValueError:
        return math.nan


class Sheet:
    """A table from its header down. `open_sheet` finds one, and `load` reads its rows.

    Attributes:
        header: the columns' `plain` names.
        head: the cells of each line down to the header, as they are written.
        where: the header's place, for messages.
        lines: the line of the file on which each row starts. Blank rows are left out.
    """

    def __init__(self, path: Path, content: bytes, delimiter: str, head: list[list[str]]) -> None:
        self.path, self.head, self._content, self._delimiter = path, head, content, delimiter
        self.header = [plain(cell) for cell in head[-1]]
        self.where = f"{path}, line {len(head)}"
        self.lines = np.zeros(0, int)
        self._cells: dict[int, np.ndarray] = {}
        self._long_cells: dict[int, np.ndarray] = {}
        self._numbers: dict[int, np.ndarray] = {}
        self._thousands: dict[int, str] = {}

    def load(
        self, columns: Iterable[int], *, ends_in_number: bool = False, has_header: bool = True
    ) -> None:
        """Read these columns.

        Args:
            ends_in_number: whether the last column is known to hold numbers, and not notes.
            has_header: false if the line by which the table was known is its first row.
        """
        columns, width = sorted(set(columns)), len(self.header)
        count = self._content.count(b"\n") + 2 - len(self.head)
        if count - has_header > MAX_ROWS or count * width > MAX_CELLS:
            raise ValueError(
                f"{self.path} has {count - has_header:,} rows of {width:,} cells; the limits are "
                f"{MAX_ROWS:,} rows and {MAX_CELLS:,} cells"
            )
        # Of a column that is not read, one byte shows whether a cell is blank.
        types = dict.fromkeys(range(width), "S1") | dict.fromkeys(columns, f"S{_CELL_BYTES}")
        self._cells = self._split_all(types, ends_in_number)
        is_full = {
            i: self._cells[i].view(np.uint8)[_CELL_BYTES - 1 :: _CELL_BYTES] for i in columns
        }
        if long := {column: "O" for column in columns if is_full[column].any()}:
            self._long_cells = self._split(long, usecols=list(long))
        self.lines = len(self.head) + np.arange(count)
        if len(self._cells[0]) != count:
            self.lines = np.array([line for line, _ in self._records()])
        kept = np.ones(len(self.lines), bool)
        kept[self._rows_of(dict.fromkeys(range(width), ""))] = False
        if has_header:
            # Files that were joined repeat their header.
            kept[[0, *self._rows_of({i: self.head[-1][i] for i in columns})]] = False
        self._cells, self._content = {column: self._cells[column] for column in columns}, b""
        self.keep(kept)

    def _rows_of(self, texts: dict[int, str]) -> np.ndarray:
        """Find the rows that hold these texts, but for spaces and letter case."""
        rows = np.arange(len(self.lines))
        for column, text in texts.items():
            starts = [each.encode()[:1] for each in (text.lower(), text.upper(), " ", "\t")]
            rows = rows[np.isin(self._cells[column].astype("S1")[rows], starts)]
        for column, text in texts.items():
            wanted = text.strip().lower()
            rows = rows[[each.strip().lower() == wanted for each in self.text(column, rows)]]
        return rows

    def _body(self) -> io.BytesIO:
        file = io.BytesIO(self._content)
        for _ in self.head[1:]:
            file.readline()
        return file

    def _split(self, types: dict[int, str], **options: Any) -> dict[int, np.ndarray]:
        import pandas as pd  # It is slow to import, and most commands read no table.

        table = pd.read_csv(
            self._body(),
            sep=self._delimiter,
            header=None,
            dtype=types,
            na_filter=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            # In chunks, pandas would let the first row of each be too long.
            low_memory=False,
            **options,
        )
        return {column: np.ascontiguousarray(table[column], each) for column, each in types.items()}

    def _split_all(self, types: dict[int, str], ends_in_number: bool) -> dict[int, np.ndarray]:
        # pandas' ParserError is a ValueError. It is raised for a row that is too long.
        with contextlib.suppress(ValueError):
            return self._split(types)
        last = self._check_long_rows(ends_in_number)
        try:
            return self._split(types, usecols=list(types))
        except ValueError as error:
            cause = "a quote is never closed" if "EOF inside" in str(error) else error
            raise ValueError(f"{self.path}, line {last}: {cause}") from None

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row's line and cells. pandas reports neither its lines nor its lengths."""
        text = io.TextIOWrapper(self._body(), "utf-8")
        reader = csv.reader(text, delimiter=self._delimiter, skipinitialspace=True)
        line = len(self.head)
        try:
            for row in reader:
                yield line, row
                line = len(self.head) + reader.line_num
        except csv.Error:
            raise ValueError(
                f"{self.path}, line {line}: a cell is too long, or a quote is never closed"
            ) from None

    def _check_long_rows(self, ends_in_number: bool) -> int:
        """Allow separators at the end of a row, and nothing more. Return the last row's line."""
        width, line, rows, long = len(self.header), len(self.head), 0, []
        for line, row in itertools.islice(self._records(), 1, None):
            if not "".join(row).strip():
                continue
            rows += 1
            if "".join(row[width:]).strip():
                raise self._too_long(line, len(row))
            if len(row) > width:
                long.append((line, len(row)))
        # An unquoted decimal comma can push an empty note over the edge.
        is_regular = len(long) == rows > 1 and len({length for _, length in long}) == 1
        if long and not ends_in_number and not is_regular:
            raise self._too_long(*max(long, key=lambda each: each[1]))
        return line

    def _too_long(self, line: int, length: int) -> ValueError:
        return ValueError(
            f"{self.path}, line {line} has {length} cells under {len(self.header)} columns; put "
            f"quotes around any that holds a {self._delimiter!r}"
        )

    def keep(self, rows: np.ndarray | slice) -> None:
        """Leave out all other rows."""
        self.lines = self.lines[rows]
        for columns in (self._cells, self._long_cells, self._numbers):
            for column, each in columns.items():
                columns[column] = each[rows]

    def skip_units(self, keys: Sequence[int] = ()) -> None:
        """Leave out up to three first rows, of units or other names, that hold no number.

        Args:
            keys: columns of text that such a row leaves empty.
        """
        for _ in range(min(3, len(self.lines))):
            has_number = any(not math.isnan(number(self.cell(0, each))) for each in self._cells)
            if has_number or not all(is_missing(self.cell(0, key)) for key in keys):
                return
            self.keep(slice(1, None))

    def text(self, column: int, rows: np.ndarray | slice = slice(None)) -> list[str]:
        if column in self._long_cells:
            return list(self._long_cells[column][rows])
        return [each.decode(errors="replace") for each in self._cells[column][rows].tolist()]

    def cell(self, row: int, column: int) -> str:
        return self.text(column, slice(row, row + 1))[0].strip()

    def sample(self, column: int, count: int) -> list[str]:
        """Return up to `count` cells that are not missing, from all over a column."""
        rows = np.flatnonzero(~np.isin(self._cells[column], [b"", b"nan", b"NaN", b"NA"]))
        texts = self.text(column, rows[:: len(rows) // count + 1])
        return [text.strip() for text in texts if not is_missing(text)]

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]} (row {row + 1} of the data)"

    def quote(self, row: int, column: int) -> str:
        """Say where a cell is and what it holds, for a message."""
        return f"{self.place(row)}: {self.header[column]} is '{self.cell(row, column)[:80]}'"

    def check_unique(self, columns: Iterable[int]) -> None:
        """Refuse a name that two of the loaded columns have, unless they are copies."""
        for column in columns:
            for other in self._cells:
                is_twin = other != column and self.header[other] == self.header[column]
                if is_twin and self.text(other) != self.text(column):
                    name = self.header[column]
                    raise ValueError(f"{self.where}: there are two columns named {name}")

    def numbers(self, column: int) -> np.ndarray:
        """Return a column as floats, with NaN for whatever is no number. See `check_numbers`."""
        if column not in self._numbers:
            self._numbers[column] = self._parse(column)
        return self._numbers[column]

    def _parse(self, column: int) -> np.ndarray:
        """Do what `number` does, in one call of numpy's if all cells are ordinary."""
        if column not in self._long_cells and not self._holds(column, "_"):
            cells = np.where(self._cells[column] == b"", b"nan", self._cells[column])
            cells = np.frombuffer(cells.tobytes().replace(b",", b"."), cells.dtype)
            with contextlib.suppress(ValueError), np.errstate(all="ignore"):
                return cells.astype(float)
        texts = self.text(column)
        values = np.array([number(text) for text in texts], float)
        # 1,234.5 and 1 234 can be read in one way only, and settle what 1,234 is.
        grouped = (_GROUPED.fullmatch(texts[row]) for row in np.flatnonzero(np.isnan(values)))
        if found := next(filter(None, grouped), None):
            self._ungroup(column, found[1], values)
        return values

    def _ungroup(self, column: int, separator: str, values: np.ndarray) -> None:
        """Read again, into `values`, the cells that hold this thousands separator."""
        self._thousands[column] = separator
        for row, text in enumerate(self.text(column)):
            if separator in text.strip():
                is_sound = (match := _GROUPED.fullmatch(text)) and match[1] == separator
                values[row] = number(text.replace(separator, "")) if is_sound else math.nan

    def _holds(self, column: int, character: str) -> bool:
        return character.encode() in self._cells[column].tobytes()

    def check_numbers(self, groups: Sequence[Sequence[int]]) -> None:
        """Refuse a cell that is neither a number nor missing, and a mark whose meaning is unclear.

        Args:
            groups: the columns, with those of one unit together.
        """
        marked: dict[str, list[int]] = {".": [], ",": []}
        numbers = {column: self.numbers(column) for column in itertools.chain(*groups)}
        separators = [self._thousands[column] for column in numbers if column in self._thousands]
        for column, values in numbers.items():
            if separators and column not in self._thousands:
                self._ungroup(column, separators[0], values)
            rows = np.flatnonzero(np.isnan(values))
            cells = self.text(column, rows)
            if wrong := {text for text in set(cells) if not is_missing(text)}:
                row = next(row for row, text in zip(rows, cells, strict=True) if text in wrong)
                raise ValueError(
                    f"{self.quote(int(row), column)}; expected a finite number, with no unit"
                )
            for mark in marked:
                if self._holds(column, mark) and self._thousands.get(column) != mark:
                    marked[mark].append(column)
        if all(marked.values()):
            point, comma = (self._first_with(mark, each[0]) for mark, each in marked.items())
            raise ValueError(f"{point}, but {comma}; use one decimal mark throughout")
        for mark, columns in marked.items():
            is_usual = (self._delimiter, mark) in ((",", "."), (";", ","))
            every = (text for column in columns for text in self.text(column) if mark in text)
            if columns and not is_usual and all(map(_PERHAPS_THOUSANDS.fullmatch, every)):
                for group in groups:
                    self._check_thousands(mark, group)

    def _first_with(self, mark: str, column: int) -> str:
        row = next(row for row, text in enumerate(self.text(column)) if mark in text)
        return self.quote(row, column)

    def _check_thousands(self, mark: str, group: Sequence[int]) -> None:
        """Beside 980, 1.020 may be a thousand and twenty. Beside 261, 260.512 is what it seems."""
        values = np.stack([self.numbers(column) for column in group])
        has_mark = np.array([[mark in text for text in self.text(column)] for column in group])
        whole = abs(values[~has_mark & np.isfinite(values) & (values != 0) & (values != -1)])
        small = np.argwhere(has_mark & (abs(values) < 10))
        if len(small) and len(whole) and whole.max() < 1000:
            raise ValueError(
                f"{self.quote(small[0, 1], group[small[0, 0]])}, where '{mark}' could mark "
                "decimals or thousands; save the file without thousands separators, or with "
                "another number of decimals"
            )


def open_sheet(path: Path, is_header: Callable[[Sheet], object], described: str) -> Sheet:
    """Find the first line that is a header with one of the usual separators.

    Args:
        described: the columns that a header should have, for a message.
    """
    if (size := path.stat().st_size) > MAX_BYTES:
        raise ValueError(f"{path} has {size:,} bytes; the limit for a table is 1 GiB")
    try:
        content = path.read_text("utf-8-sig").rstrip("\n").encode()
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text; save it as "CSV UTF-8"') from None
    # pandas would end the cell there, and say nothing.
    if (nul := content.find(b"\0")) >= 0:
        at = content.count(b"\n", 0, nul) + 1
        raise ValueError(f'{path}, line {at} has a NUL byte; it is damaged, or not "CSV UTF-8"')
    if not content:
        raise ValueError(f"{path} is empty")
    heads: dict[str, list[list[str]]] = {delimiter: [] for delimiter in _DELIMITERS}
    for line in itertools.islice(io.BytesIO(content), _TITLE_LINES):
        for delimiter, head in heads.items():
            try:
                reader = csv.reader([line.decode()], delimiter=delimiter, skipinitialspace=True)
                head.append(next(reader))
            except csv.Error:
                head.append([])
            if is_header(sheet := Sheet(path, content, delimiter, head)):
                return sheet
    raise ValueError(f"{path} has no header with the columns {described}")
