"""What a column holds, judged by its name and its cells."""

import re
import unicodedata
from collections.abc import Collection

import numpy as np

from occrl.data.tables._reading import Sheet, number, plain

_SAMPLE = 1000
_AXES = (("x", "y"), ("left", "top"), ("col", "row"), ("column", "row"), ("u", "v"))
_SCORE = re.compile(
    r"scores?|conf|confidences?|likelihood|prob|probability|certainty|quality|visibility|visible"
)
_TIME = re.compile(r"time(s|stamps?|code|point|step|sec|ms)?|(date|frame)time|date|elapsed|pts")
# These say what a column is only in a name that has no other words, unlike `speed_px_per_frame`.
_BOOKKEEPING = re.compile(
    r"t|ts|s|ms|us|ns|(milli|micro|nano)?sec(ond)?s?|msec|millis|minutes?|min|h|hours?|frames?"
    r"|file(name)?|name|image|img|path|video|index|idx|number|num|no|unnamed|level|in"
)
_NOT_ALONE = {"s", "h", "min", "level", "number", "num", "in"}
# A number with a unit or with thousands separators is reported, and not passed over as text.
_DRESSED_NUMBER = re.compile(
    r"[(+−-]?(\d+|\d{1,3}([\s.,']\d{3})+)([.,]\d+)?\s*(px|pix(els?)?|[nuµμcm]?m|°|deg|rad|%|\)|-)?"
)


def words(name: str) -> list[str]:
    """Names are in lower case by now, so the usual endings of camelCase are split off here."""
    ending = r"(score|confidence|likelihood|timestamp|index|idx|(?<=track)id|(?<=object)id)\b"
    return re.findall(r"[^\W\d_]+", re.sub(ending, r"_\1", name))


def find(name: str, names: Collection[str]) -> str | None:
    """Return the one of these `plain` names that is meant. `thorax.x` may stand for `thorax_x`."""
    if plain(name) in names:
        return plain(name)
    found = [each for each in names if _loose(each) == _loose(name)]
    return found[0] if len(found) == 1 else None


def _loose(name: str) -> str:
    return plain(unicodedata.normalize("NFKC", name).replace(".", " "))


def point_of(name: str, names: Collection[str]) -> tuple[str, ...]:
    """Return the x and the y of which this name is one, or else nothing."""
    for axes in _AXES:
        for match in re.finditer("|".join(axes), name):
            point = tuple(f"{name[: match.start()]}{axis}{name[match.end() :]}" for axis in axes)
            if all(each in names for each in point):
                return point
    return ()


def is_score(name: str) -> bool:
    return any(map(_SCORE.fullmatch, words(name)))


def is_coordinate(name: str, names: Collection[str]) -> bool:
    return not is_score(name) and bool({"x", "y", "z"} & {*words(name)} or point_of(name, names))


def is_property(sheet: Sheet, column: int, frames: np.ndarray) -> bool:
    """Whether a plain table's column holds numbers, and is no time, score, id or file's name."""
    name = sheet.header[column]
    if is_coordinate(name, sheet.header):
        # A stray word in it is then reported, however many there are.
        known = sheet.numbers(column)[np.isfinite(sheet.numbers(column))]
        # MOTChallenge fills x, y and z with -1.
        return bool((known != -1).any()) if len(known) else _is_numeric(sheet, column)
    if _is_bookkeeping(name) or not _is_numeric(sheet, column):
        return False
    return not _is_clock(sheet.numbers(column), frames)


def _is_bookkeeping(name: str) -> bool:
    parts = words(name)
    if is_score(name) or "id" in parts or any(map(_TIME.fullmatch, parts)):
        return True
    is_too_short = len(parts) == 1 and parts[0] in _NOT_ALONE
    return bool(parts) and all(map(_BOOKKEEPING.fullmatch, parts)) and not is_too_short


def _is_numeric(sheet: Sheet, column: int) -> bool:
    sample = sheet.sample(column, _SAMPLE)
    count = sum(
        not np.isnan(number(text)) or bool(_DRESSED_NUMBER.fullmatch(text)) for text in sample
    )
    return 2 * count > len(sample)


def _is_clock(values: np.ndarray, frames: np.ndarray) -> bool:
    """Whatever its name, a time is the same for all of a frame's objects, and rises steadily."""
    rows = np.argsort(frames)
    rows = rows[abs(values[rows]) < 1e30]
    values, frames = values[rows], frames[rows]
    is_same_frame, steps = np.diff(frames) == 0, np.diff(values)
    if not is_same_frame.any() or steps[is_same_frame].any() or (steps < 0).any():
        return False
    return bool(np.count_nonzero(steps > 1e-30) > 1 and np.corrcoef(frames, values)[0, 1] > 0.99)
