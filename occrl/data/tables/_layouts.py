"""Each tool's layout of tracks, as a function onto one long table."""

import dataclasses
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from occrl.data.tables._columns import find, is_coordinate, is_property, point_of, words
from occrl.data.tables._reading import MAX_ROWS, Sheet, is_missing, number, plain

_MAX_FRAME = 2**53
_BOX = ("left", "top", "width", "height")


class Request(NamedTuple):
    """The properties that the user named, and the `plain` names of the two keys, or ""."""

    properties: Sequence[str]
    frame_column: str
    id_column: str

    def fits(self, sheet: Sheet) -> bool:
        return all(name in sheet.header for name in (self.frame_column, self.id_column) if name)


@dataclass
class Long:
    """A row for each object in each frame. A wide table's individuals follow one another.

    Attributes:
        frames: as the table numbers them.
        ids: as the table spells them.
        columns: for each name, its column of the sheet for each individual that has it.
        points: the names of each position's x and y: one pair, or one for each body part.
        default: the default properties, where they are not a position.
        derived: properties that are computed from others, with the names of those.
        first_frame: the number that the tool gives the first frame.
        may_split: whether several objects in one frame may have the same id.
    """

    sheet: Sheet
    frames: np.ndarray
    ids: np.ndarray
    columns: dict[str, list[int | None]]
    points: list[tuple[str, str]] = field(default_factory=list)
    default: list[str] = field(default_factory=list)
    derived: dict[str, tuple[np.ndarray, Sequence[str]]] = field(default_factory=dict)
    first_frame: int | None = 0
    may_split: bool = False
    notes: list[str] = field(default_factory=list)

    def numbers(self, name: str) -> np.ndarray:
        if name in self.derived:
            return self.derived[name][0]
        absent = np.full(len(self.sheet.lines), math.nan)
        return np.concatenate(
            [absent if each is None else self.sheet.numbers(each) for each in self.columns[name]]
        )

    def numbers_at(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Do as `numbers(name)[rows]`, without reading the whole column for a few rows."""
        if name in self.derived or 10 * len(rows) > len(self.frames):
            return self.numbers(name)[rows]
        values = np.full(len(rows), math.nan)
        individuals, rows = np.divmod(rows, len(self.sheet.lines))
        for individual, column in enumerate(self.columns[name]):
            if column is not None:
                is_own = individuals == individual
                values[is_own] = [*map(number, self.sheet.text(column, rows[is_own]))]
        return values

    def sources(self, name: str) -> list[int]:
        """Return the columns of the sheet that a property comes from."""
        names = self.derived[name][1] if name in self.derived else [name]
        return [column for each in names for column in self.columns[each] if column is not None]

    def place(self, row: int) -> str:
        return self.sheet.place(row % len(self.sheet.lines))


def _frames(sheet: Sheet, column: int) -> np.ndarray:
    frames = sheet.numbers(column)
    if len(wrong := np.flatnonzero(~(abs(frames) < _MAX_FRAME) | (frames != np.floor(frames)))):
        raise ValueError(f"{sheet.quote(wrong[0], column)}; expected a whole number")
    sheet.check_numbers([[column]])
    return frames.astype(np.int64)


def _load(sheet: Sheet, request: Request, keys: Sequence[str], used: Sequence[str]) -> list[int]:
    """Load a table that is long already, and return the columns of its frame and its id."""
    keys = [request.frame_column or keys[0], request.id_column or keys[1]]
    if keys[0] == keys[1]:
        raise ValueError(f"{sheet.where}: {keys[0]} cannot be both the frame and the id")
    named = [find(name, set(sheet.header)) or "" for name in request.properties]
    names = {*keys, *used, *named, *(x for name in named for x in point_of(name, sheet.header))}
    sheet.load(
        (index for index, name in enumerate(sheet.header) if name and name in names),
        ends_in_number=is_coordinate(sheet.header[-1], sheet.header),
    )
    sheet.skip_units()
    columns = [sheet.header.index(key) for key in keys]
    sheet.check_unique(columns)
    return columns


def _long(sheet: Sheet, keys: Sequence[int]) -> Long:
    taken = {"", *(sheet.header[key] for key in keys)}
    columns: dict[str, list[int | None]] = {
        name: [sheet.header.index(name)] for name in sheet.header if name not in taken
    }
    return Long(sheet, _frames(sheet, keys[0]), np.array(sheet.text(keys[1]), object), columns)


def _wide(sheet: Sheet, frames: np.ndarray, individuals: dict[str, dict[str, int]]) -> Long:
    """Stack the individuals, given the column of each one's properties."""
    if (count := len(frames) * len(individuals)) > MAX_ROWS:
        raise ValueError(
            f"{sheet.path} has {count:,} rows, with one for each object in each frame; the limit "
            f"is {MAX_ROWS:,}"
        )
    # These tools keep columns for animals that they never saw.
    seen = {name: each for name, each in individuals.items() if _is_seen(sheet, each)}
    seen = seen or individuals
    names = dict.fromkeys(name for columns in seen.values() for name in columns)
    return Long(
        sheet,
        np.tile(frames, len(seen)),
        np.repeat(np.array(list(seen), object), len(frames)),
        {name: [columns.get(name) for columns in seen.values()] for name in names},
    )


def _is_seen(sheet: Sheet, columns: dict[str, int]) -> bool:
    coordinates = [column for name, column in columns.items() if is_coordinate(name, columns)]
    if any((np.isfinite(each) & (each != -1)).any() for each in map(sheet.numbers, coordinates)):
        return True
    sheet.check_numbers([coordinates])
    return False


def _body_parts(names: Sequence[str]) -> list[tuple[str, str]]:
    return [(x, y) for x in names if x.endswith("_x") and (y := f"{x[:-1]}y") in names]


def _is_plain(sheet: Sheet, request: Request) -> bool:
    return {request.frame_column or "frame", request.id_column or "id"} <= {*sheet.header}


def _plain(sheet: Sheet, request: Request) -> Long:
    keys = _load(sheet, request, ("frame", "id"), () if request.properties else sheet.header)
    long = dataclasses.replace(_long(sheet, keys), first_frame=None)
    if not request.properties and len(long.frames):
        long.default = [
            x for x in long.columns if is_property(sheet, sheet.header.index(x), long.frames)
        ]
        if not long.default:
            frame, identity = (sheet.header[key] for key in keys)
            raise ValueError(
                f"{sheet.where}: no column beside {frame} and {identity} holds numbers, other "
                "than times and scores; to use one of those, set data.properties"
            )
        if others := [name for name in long.columns if name not in long.default]:
            long.notes.append(f"these columns are not taken for properties: {', '.join(others)}")
    return long


def _is_trackpy(sheet: Sheet, request: Request) -> bool:
    return {"frame", "particle", "x", "y"} <= {*sheet.header} and (
        "id" not in sheet.header or request.id_column == "particle"
    )


def _trackpy(sheet: Sheet, request: Request) -> Long:
    keys = _load(sheet, request, ("frame", "particle"), ("x", "y", "z"))
    return dataclasses.replace(_long(sheet, keys), points=[("x", "y")])


def _is_trackmate(sheet: Sheet, request: Request) -> bool:
    return {"frame", "track_id", "position_x", "position_y"} <= {*sheet.header}


def _trackmate(sheet: Sheet, request: Request) -> Long:
    """Read the table of spots, whose `ID` is the spot's and not the track's."""
    axes = {axis: f"position_{axis}" for axis in "xyz" if f"position_{axis}" in sheet.header}
    keys = _load(sheet, request, ("frame", "track_id"), list(axes.values()))
    long = _long(sheet, keys)
    long.columns |= {axis: long.columns[name] for axis, name in axes.items()}
    return dataclasses.replace(long, points=[("x", "y")], may_split=True)


def _is_sleap(sheet: Sheet, request: Request) -> bool:
    return {"frame_idx", "track"} <= {*sheet.header} and bool(_body_parts(_undotted(sheet)))


def _undotted(sheet: Sheet) -> list[str]:
    return [re.sub(r"\.(x|y|z|score)$", r"_\1", name) for name in sheet.header]


def _sleap(sheet: Sheet, request: Request) -> Long:
    sheet.header = _undotted(sheet)
    parts = _body_parts(sheet.header)
    used = [x[:-1] + end for x, _ in parts for end in ("x", "y", "z", "score")]
    keys = _load(sheet, request, ("frame_idx", "track"), used)
    long = dataclasses.replace(_long(sheet, keys), points=parts)
    # A model of a single animal names no track.
    if all(map(is_missing, long.ids)) and len(np.unique(long.frames)) == len(long.frames):
        long.ids = np.full(len(long.ids), "0", object)
        long.notes.append("no row names a track and no frame has two rows, so all are one track")
    return long


def _is_deeplabcut(sheet: Sheet, request: Request) -> bool:
    return sheet.header[:1] == ["coords"] and "bodyparts" in _titled_rows(sheet)


def _titled_rows(sheet: Sheet) -> dict[str, list[str]]:
    return {plain(row[0]): [*row, *[""] * len(sheet.header)] for row in sheet.head if row}


def _deeplabcut(sheet: Sheet, request: Request) -> Long:
    width = len(sheet.header)
    above = _titled_rows(sheet)
    owners = above.get("individuals", ["0"] * width)
    individuals: dict[str, dict[str, int]] = {}
    for column in range(1, width):
        owner, part, coordinate = (
            owners[column].strip(),
            above["bodyparts"][column],
            sheet.header[column],
        )
        if not coordinate:
            continue
        name = plain(f"{part} {coordinate}")
        if coordinate in ("x", "y") and not (owner and part.strip()):
            raise ValueError(f"{sheet.where}: column {column + 1} has no individual or body part")
        if individuals.setdefault(owner, {}).setdefault(name, column) != column:
            raise ValueError(f"{sheet.where}: there are two columns named {name}")
        sheet.header[column] = f"{name} of {owner}" if "individuals" in above else name
    # The individual named "single" holds the landmarks that belong to no animal.
    animals = {name: each for name, each in individuals.items() if name not in ("single", "")}
    animals = animals or individuals
    if not any(_body_parts(list(each)) for each in animals.values()):
        raise ValueError(f"{sheet.where}: no body part has both x and y")
    index = range(min(min(each.values()) for each in individuals.values()))
    sheet.header[index[-1]] = "frame"
    sheet.load([*index, *(column for each in animals.values() for column in each.values())])
    long = _wide(sheet, _deeplabcut_frames(sheet, index), animals)
    if "single" in individuals.keys() - animals.keys():
        long.notes.append("the body parts under 'single' belong to no individual, and are left out")
    return dataclasses.replace(long, points=_body_parts(list(long.columns)))


def _deeplabcut_frames(sheet: Sheet, index: range) -> np.ndarray:
    """Predictions are numbered. Labels have a path in one cell or three, as `clip/img012.png`."""
    image = re.compile(r"(.*)\bimg(\d{1,15})\.\w+\s*")
    if not len(sheet.lines) or not image.fullmatch(sheet.cell(0, index[-1])):
        return _frames(sheet, index[-1])
    paths = map("/".join, zip(*map(sheet.text, index), strict=True))
    frames, folders = [], set()
    for row, found in enumerate(map(image.fullmatch, paths)):
        folders.add(found and found[1].replace("\\", "/"))
        if not found or len(folders) > 1:
            raise ValueError(
                f"{sheet.quote(row, index[-1])}; expected a frame of the first row's video"
            )
        frames.append(int(found[2]))
    return np.array(frames, np.int64)


def _is_idtracker(sheet: Sheet, request: Request) -> bool:
    others = {name for name in sheet.header if name and not re.fullmatch(r"[xy]\d+", name)}
    # With a frame or an id beside them, x1, y1, x2 and y2 are the corners of a box.
    has_key = any({"frame", "id", "track"} & {*words(name)} for name in others)
    has_clock = bool(others & {"seconds", "time"})
    is_named = bool(request.id_column)
    return (
        {"x1", "y1"} <= {*sheet.header} and (has_clock or not others) and not (has_key or is_named)
    )


def _idtracker(sheet: Sheet, request: Request) -> Long:
    """Each row is a frame, and nothing but its time shows which."""
    animals: dict[str, dict[str, int]] = {}
    for column, name in enumerate(sheet.header):
        if re.fullmatch(r"[xy]\d+", name):
            if not point_of(name, sheet.header):
                raise ValueError(f"{sheet.where}: {name} lacks its other coordinate")
            animals.setdefault(name[1:], {})[name[0]] = column
    clock = [i for i, name in enumerate(sheet.header) if name in ("seconds", "time")][:1]
    points = [i for i, name in enumerate(sheet.header) if re.fullmatch(r"[xy]\d+", name)]
    sheet.load([*clock, *points], ends_in_number=points[-1] == len(sheet.header) - 1)
    if clock and len(sheet.lines):
        sheet.skip_units()
        _check_steady(sheet, clock[0])
    elif len(skips := np.flatnonzero(np.diff(sheet.lines, prepend=len(sheet.head)) > 1)):
        raise ValueError(
            f"{sheet.place(skips[0])} follows a blank row, which may or may not be a frame; "
            "delete it, or fill it with nan"
        )
    long = _wide(sheet, np.arange(len(sheet.lines)), animals)
    return dataclasses.replace(long, points=[("x", "y")])


def _check_steady(sheet: Sheet, column: int) -> None:
    rows = np.flatnonzero(abs(sheet.numbers(column)) < _MAX_FRAME)
    times = sheet.numbers(column)[rows]
    step = np.median(np.diff(times) / np.diff(rows)) if len(rows) > 1 else 0
    errors = abs(np.diff(times, prepend=0) - step * np.diff(rows, prepend=0))
    # The times are rounded to milliseconds.
    wrong = rows[(errors > max(step / 2, 0.0011)) | (len(rows) > 1 and times[-1] <= times[0])]
    if len(rows) < len(sheet.lines):
        sheet.check_numbers([[column]])
    if len(wrong):
        raise ValueError(
            f"{sheet.quote(wrong[0], column)}; expected even steps from 0, since each row is a "
            "frame. If the rows are the recording's frames all the same, delete this column"
        )


def _is_mot(sheet: Sheet, request: Request) -> bool:
    cells = _filled(sheet.head[-1])
    return (
        len(cells) in (9, 10)
        and not math.isnan(number(cells[0]))
        and all(is_missing(text) or not math.isnan(number(text)) for text in cells)
        # A title may come first, but under any header these are another layout's numbers.
        and all(sum(bool(text.strip()) for text in row) < 3 for row in sheet.head[:-1])
    )


def _filled(cells: list[str]) -> list[str]:
    """Drop the empty cells that end a row, down to the nine that MOTChallenge has at least."""
    return cells[: max([9, *(count for count, text in enumerate(cells, 1) if text.strip())])]


def _mot(sheet: Sheet, request: Request) -> Long:
    is_truth = len(_filled(sheet.head[-1])) == 9
    names = ["frame", "id", *_BOX, "confidence", *("class", "visibility") * is_truth]
    sheet.header = names + [""] * (len(sheet.header) - len(names))
    named = [i for i, name in enumerate(names) if name in map(plain, request.properties)]
    sheet.load([*range(6 + is_truth), *named], ends_in_number=True, has_header=False)
    notes = []
    if is_truth:
        sheet.check_numbers([[6]])
        if (is_ignored := sheet.numbers(6) == 0).any():
            notes.append(f"{is_ignored.sum():,} rows are marked to be ignored, and are left out")
            sheet.keep(~is_ignored)
    long = dataclasses.replace(_long(sheet, (0, 1)), first_frame=1, notes=notes)
    sheet.check_numbers([range(2, 6)])
    left, top, width, height = box = np.stack([long.numbers(name) for name in _BOX])
    # A real box may start at -1, -1, but then it has a size.
    is_lost = ((left == -1) & (top == -1) & ((width <= 0) | (height <= 0))) | np.isinf(box).any(0)
    if len(wrong := np.argwhere((box[2:] < 0) & ~is_lost)):
        raise ValueError(
            f"{sheet.quote(wrong[0, 1], 4 + wrong[0, 0])}; a table with no header is read as "
            "MOTChallenge's frame, id, left, top, width and height"
        )
    box[:, is_lost] = math.nan
    long.derived = {name: (each, [name]) for name, each in zip(_BOX, box, strict=True)}
    with np.errstate(over="ignore"):
        long.derived |= {"x": (left + width / 2, _BOX[::2]), "y": (top + height / 2, _BOX[1::2])}
    long.notes.append("x and y are the centre of each box")
    return dataclasses.replace(long, points=[("x", "y")])


class Layout(NamedTuple):
    tool: str
    recognises: Callable[[Sheet, Request], bool]
    read: Callable[[Sheet, Request], Long]


# In order of precedence: TrackMate's spots also have the columns of a plain table.
LAYOUTS = (
    Layout("TrackMate", _is_trackmate, _trackmate),
    Layout("trackpy", _is_trackpy, _trackpy),
    Layout("SLEAP", _is_sleap, _sleap),
    Layout("", _is_plain, _plain),
    Layout("DeepLabCut", _is_deeplabcut, _deeplabcut),
    Layout("idtracker.ai", _is_idtracker, _idtracker),
    Layout("MOTChallenge", _is_mot, _mot),
)
