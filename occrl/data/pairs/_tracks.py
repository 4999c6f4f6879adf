"""A CSV of tracks, with a row for each object in each frame."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from occrl.data.pairs._config import LARGEST_VALUE, MOST_OBJECTS, MOST_PROPERTIES
from occrl.data.pairs._sheet import Sheet, is_missing, is_number, number, plain

_KEYS = ("frame", "id")


class Tracks(NamedTuple):
    """What the table says of the frames in which some object's properties are known."""

    properties: list[str]
    frames: list[int]
    """Their numbers, in order."""
    objects: list[dict[str, np.ndarray]]
    """For each, the known properties by id."""
    alive: np.ndarray
    """For each, how many tracks have begun and not ended, those in a gap included."""
    notes: list[str]


def read_tracks(path: Path, wanted: Sequence[str]) -> Tracks:
    """Read the `wanted` columns as properties, or else every column of numbers."""
    if not path.is_file():
        raise FileNotFoundError(f"data.tracks is {path}, which is no file")
    names = [plain(each) for each in wanted]
    sheet = Sheet(
        path,
        _KEYS,
        "frame and id, and one for each property",
        lambda name: name in (*_KEYS, *names) if names else bool(name),
    )
    columns, notes = _named_columns(sheet, names) if names else _numeric_columns(sheet)
    if len(columns) > MOST_PROPERTIES:
        raise ValueError(f"{path} has over {MOST_PROPERTIES} properties; set data.properties")
    frame_column, id_column = map(sheet.header.index, _KEYS)
    sheet.check_numbers(
        [frame_column, *columns],
        lambda column, cells: column != frame_column and is_missing(cells[column]),
        "counted from 0",
    )
    known: dict[int, dict[str, np.ndarray]] = {}
    listed: dict[str, set[int]] = {}
    for where, cells in sheet.rows():
        frame, name = _frame(cells[frame_column], where), _id(cells[id_column], where)
        if frame in listed.setdefault(name, set()):
            raise ValueError(f"{where}: id {cells[id_column]} has another row in frame {frame}")
        listed[name].add(frame)
        values = [number(cells[column]) for column in columns]
        if any(abs(each) > LARGEST_VALUE / 2 for each in values):
            raise ValueError(f"{where}: a value is beyond the limit of {LARGEST_VALUE / 2}")
        if not any(map(math.isnan, values)):
            known.setdefault(frame, {})[name] = np.array(values)
    if not known:
        raise ValueError(f"{path} has no row in which every property is known")
    frames = sorted(known)
    starts, ends = (np.sort(list(map(end, listed.values()))) for end in (min, max))
    alive = np.searchsorted(starts, frames, "right") - np.searchsorted(ends, frames)
    if alive.max() > MOST_OBJECTS:
        raise ValueError(
            f"{path} has {alive.max()} tracks at frame {frames[alive.argmax()]}; the limit is "
            f"{MOST_OBJECTS}"
        )
    properties = list(wanted) or [sheet.header[column] for column in columns]
    return Tracks(properties, frames, [known[frame] for frame in frames], alive, notes)


def _named_columns(sheet: Sheet, names: Sequence[str]) -> tuple[list[int], list[str]]:
    if missing := [name for name in names if name not in sheet.header or name in _KEYS]:
        others = ", ".join(name for name in sheet.header if name and name not in _KEYS)
        raise ValueError(f"{sheet.where}: the property {missing[0]} is not among {others}")
    return [sheet.header.index(name) for name in names], []


def _numeric_columns(sheet: Sheet) -> tuple[list[int], list[str]]:
    """Choose the columns that are mostly numbers. A stray word in one is then reported."""
    named = [index for index, name in enumerate(sheet.header) if name and name not in _KEYS]
    lead = np.zeros(len(named), int)
    for _, cells in sheet.rows():
        lead += [0 if is_missing(cells[i]) else 1 if _has_value(cells[i]) else -1 for i in named]
    columns = [column for column, each in zip(named, lead, strict=True) if each > 0]
    if not columns:
        raise ValueError(f"{sheet.where}: no column beside frame and id holds numbers")
    notes = [f"the properties are {', '.join(sheet.header[column] for column in columns)}"]
    if len(columns) > 2 or len(columns) < len(named):
        return columns, [f"{notes[0]}; to choose others, set data.properties"]
    return columns, []


def _has_value(text: str) -> bool:
    """Whether it starts as a number, so that one with a unit is reported and not passed over."""
    return is_number(text[:1]) or is_number(text[:2]) or is_number(text)


def _frame(text: str, where: str) -> int:
    frame = number(text)
    if frame < 0 or not frame.is_integer():
        raise ValueError(f"{where}: frame is '{text}'; expected a whole number, counted from 0")
    return int(frame)


def _id(text: str, where: str) -> str:
    if is_missing(text):
        raise ValueError(f"{where}: id is '{text}'; expected the name or number of a track")
    # A spreadsheet may write 1 as 1.0.
    whole, mark, decimals = text.replace(",", ".").partition(".")
    return whole if mark and whole.isdigit() and not decimals.strip("0") else text
