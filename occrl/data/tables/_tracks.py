"""A table of tracks, in any layout, as arrays."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from occrl.data.tables._columns import find, point_of
from occrl.data.tables._ids import identify
from occrl.data.tables._layouts import LAYOUTS, Layout, Long, Request
from occrl.data.tables._reading import Sheet, open_sheet, plain

MAX_PROPERTIES = 64
LARGEST_OFFSET = 1e30
# The difference of two values must be a valid offset.
MAX_VALUE = LARGEST_OFFSET / 2
# In a table of over ten times as many rows, the body part is chosen on this many.
_SAMPLE = 20_000


@dataclass(frozen=True, eq=False)
class Tracks:
    """A row for each object in each frame where its id and all its properties are known.

    The rows are in order of frame, and then of id.

    Attributes:
        frames: int64 `[R]`, the table's frame numbers less `first_frame`.
        ids: `[R]` strings.
        values: float64 `[R, d]`.
        properties: the `d` names. They select the same columns when passed to `read_tracks`.
        first_frame: what was subtracted, or None for a plain table, which does not say.
        spans: int64 `[T, 2]`, each track's first and last frame, with known values or not.
        unidentified: int64 `[U]`, the frame of each row that has an object but no id.
        notes: sentences that say what was chosen.
    """

    frames: np.ndarray
    ids: np.ndarray
    values: np.ndarray
    properties: tuple[str, ...]
    first_frame: int | None
    spans: np.ndarray
    unidentified: np.ndarray
    notes: tuple[str, ...]


def read_tracks(
    path: str | os.PathLike[str],
    properties: Sequence[str] | None = None,
    *,
    frame_column: str = "",
    id_column: str = "",
    first_frame: int | None = None,
) -> Tracks:
    """Read a table with the columns `frame` and `id`, or another tool's export.

    The layouts of MOTChallenge, SLEAP, DeepLabCut, TrackMate, trackpy and idtracker.ai are
    recognised by their headers.

    Args:
        properties: the columns to read. The default is a tool's position, or a plain table's
            columns of numbers that are not a time, a score or a file's name.
        frame_column: the column of frame numbers, in another layout.
        id_column: the column of ids. A table that lacks either is refused.
        first_frame: the table's number for the first frame, in place of its tool's.

    Raises:
        ValueError: if the table is malformed, ambiguous or too large.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"the table of tracks {path} is no file")
    names = properties.split(",") if isinstance(properties, str) and properties else properties
    long = _read(path, Request(tuple(names or ()), plain(frame_column), plain(id_column)))
    base = long.first_frame if first_frame is None else first_frame
    frames = long.frames - (base or 0)
    if frames.min() < 0:
        raise ValueError(
            f"{long.place(int(frames.argmin()))}: the frame is {long.frames.min()}, but the first "
            f"is {base or 0}; if the table counts from another number, set data.first_frame"
        )
    chosen = _named(long, names) if names else _default(long)
    values = _values(long, list(chosen.values()))
    codes, ids, id_notes = identify(long)
    if not len(ids):
        raise ValueError(f"{path}: no row has an id of its own, so it holds detections, not tracks")
    is_known = ~np.isnan(values)
    rows = np.flatnonzero((codes >= 0) & is_known.all(axis=1))
    if not len(rows):
        raise ValueError(
            f"{path} has no row with an id in which all of {', '.join(chosen)} are known"
        )
    rows = rows[np.lexsort((codes[rows], frames[rows]))]
    unidentified = np.flatnonzero(codes < 0)
    is_seen = [_is_present(long, point, unidentified) for point in long.points]
    unidentified = unidentified[np.any([is_known[unidentified].any(axis=1), *is_seen], axis=0)]
    notes = [*long.notes, *id_notes]
    if (count := (is_known.any(axis=1) & ~is_known.all(axis=1)).sum()) > len(codes) / 10:
        sparsest = list(chosen)[is_known.sum(axis=0).argmin()]
        notes.append(
            f"{count:,} of {len(codes):,} rows are gaps for lack of a property, most often "
            f"{sparsest}"
        )
    if count := len(unidentified):
        notes.append(f"{count:,} of {len(codes):,} rows have no id, and so give no offset")
    return Tracks(
        frames[rows],
        ids[codes[rows]],
        values[rows],
        tuple(chosen),
        base,
        _spans(frames[codes >= 0], codes[codes >= 0], len(ids)),
        np.sort(frames[unidentified]),
        tuple(notes),
    )


def _read(path: Path, request: Request) -> Long:
    def recognise(sheet: Sheet) -> Layout | None:
        layouts = LAYOUTS if request.fits(sheet) else ()
        return next((each for each in layouts if each.recognises(sheet, request)), None)

    tools = ", ".join(each.tool for each in LAYOUTS if each.tool)
    sheet = open_sheet(
        path,
        recognise,
        f"{request.frame_column or 'frame'} and {request.id_column or 'id'}, and is in none of "
        f"the layouts of {tools}; set data.frame_column and data.id_column to its own names",
    )
    layout = recognise(sheet)
    assert layout
    long = layout.read(sheet, request)
    if not len(long.frames):
        raise ValueError(f"{path} has no rows to read")
    if layout.tool:
        long.notes.insert(0, f"{path.name} is read in the layout of {layout.tool}")
    return long


def _named(long: Long, names: Sequence[str]) -> dict[str, str]:
    """Return the table's name for each of the user's."""
    offered = dict.fromkeys([*long.derived, *long.columns])
    chosen: dict[str, str] = {}
    # A run that learned x and y can be scored on a table of body parts.
    needs_part = long.points and "x" not in offered and {"x", "y"} & {*map(plain, names)}
    position = _position(long) if needs_part else None
    for name in names:
        found = find(name, offered)
        if not found and position and plain(name) in ("x", "y"):
            found = position["xy".index(plain(name))]
            long.notes.append(f"{name} is read from {found}")
        if not found:
            others = ", ".join(offered)
            raise ValueError(f"{long.sheet.where}: the property {name} is not among {others}")
        if found in chosen.values():
            raise ValueError(f"data.properties names the column {found} twice")
        chosen[name.replace(",", " ").strip()] = found
    return chosen


def _default(long: Long) -> dict[str, str]:
    names, reason = long.default, ""
    if not names:
        names = list(_position(long))
        reason = ", of the body part that is most often present" * (len(long.points) > 1)
        if (z := f"{names[0][:-1]}z") in long.columns:
            depths = long.numbers(z)[_is_present(long, names, np.arange(len(long.frames)))]
            names += [z] * (len(np.unique(depths[np.isfinite(depths)])) > 1)
    if len(names) > 2 or len(names) < len(long.columns):
        long.notes.append(
            f"the properties are {', '.join(names)}{reason}; to choose others, set data.properties"
        )
    return {name: name for name in names}


def _position(long: Long) -> tuple[str, str]:
    """Choose the point that is most often present, and of equals the one with the best scores."""
    rows = np.arange(len(long.frames))
    if len(rows) > 10 * _SAMPLE:
        # Unlike Generator, RandomState promises the same numbers in every version of numpy.
        rows = np.sort(np.random.RandomState(0).randint(len(rows), size=_SAMPLE))
    counts = [_is_present(long, point, rows).sum() for point in long.points]
    best = [point for point, n in zip(long.points, counts, strict=True) if n == max(counts)]

    def score(point: tuple[str, str]) -> float:
        names = {point[0][:-1] + end for end in ("score", "likelihood")} & long.columns.keys()
        scores = long.numbers_at(min(names), rows) if names else np.zeros(0)
        scores = scores[np.isfinite(scores)]
        return float(np.median(scores)) if len(scores) else 0

    return max(best, key=score) if len(best) > 1 else best[0]


def _is_present(long: Long, point: Sequence[str], rows: np.ndarray) -> np.ndarray:
    x, y = (long.numbers_at(name, rows) for name in point)
    return np.isfinite(x) & np.isfinite(y) & ((x != -1) | (y != -1))


def _values(long: Long, names: list[str]) -> np.ndarray:
    """Return `[rows, properties]`, with NaN for all that is unknown."""
    if len(names) > MAX_PROPERTIES:
        raise ValueError(
            f"{long.sheet.path} has over {MAX_PROPERTIES} properties; set data.properties"
        )
    points = {name: point_of(name, long.columns) for name in names}
    units: dict[tuple[str, ...], list[int]] = {}
    for name, point in points.items():
        units.setdefault(point or (name,), []).extend(long.sources(name))
    long.sheet.check_unique(column for group in units.values() for column in group)
    long.sheet.check_numbers(list(units.values()))
    values = np.stack([long.numbers(name) for name in names], axis=1)
    values[np.isinf(values)] = np.nan
    if len(huge := np.argwhere(abs(values) > MAX_VALUE)):
        row, column = huge[0]
        raise ValueError(f"{long.place(row)}: {names[column]} is beyond the limit of {MAX_VALUE}")
    positions = {point for name, point in points.items() if point and name not in long.derived}
    if not positions and long.first_frame is None and len(names) > 1:
        positions = {tuple(names)}
    for point in sorted(positions):
        values[_is_lost(long, point)] = np.nan
    return values


def _is_lost(long: Long, point: Sequence[str]) -> np.ndarray:
    """Trackers write -1, -1 for a lost object, but a plain table may have its origin anywhere."""
    values = np.stack([long.numbers(name) for name in point])
    is_lost = (values == -1).all(axis=0)
    if is_lost.any():
        found = f"{' and '.join(point)} are -1 in {is_lost.sum():,} of {len(is_lost):,} rows"
        if long.first_frame is None and (is_lost.all() or (values[:, ~is_lost] < 0).all(0).any()):
            long.notes.append(f"{found}, taken for a position because others are negative too")
            return np.zeros_like(is_lost)
        long.notes.append(f"{found}, taken to mean that the object is lost")
    return is_lost


def _spans(frames: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    first, last = np.full(count, frames.max()), np.zeros(count, np.int64)
    np.minimum.at(first, codes, frames)
    np.maximum.at(last, codes, frames)
    return np.stack([first, last], axis=1)
