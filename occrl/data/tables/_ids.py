"""Which rows of a table belong to one track."""

import re
import unicodedata

import numpy as np

from occrl.data.tables._layouts import Long
from occrl.data.tables._reading import is_missing, number, plain

_TOTALS = {"total", "totals", "grand_total", "sum", "mean", "average"}


def identify(long: Long) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Return each row's track, or -1 if it has none; the tracks' ids, in order; and notes."""
    spellings: dict[str, int] = {}
    codes = np.array([spellings.setdefault(text, len(spellings)) for text in long.ids], np.int64)
    codes, names = _renamed(codes, [_name(text) for text in spellings])
    # With the id in the first column, a spreadsheet's totals look like one more object.
    if (last := plain(long.ids[-1])) in _TOTALS and (codes == codes[-1]).sum() == 1:
        raise ValueError(f"{long.place(len(codes) - 1)} holds the {last}, not an object; delete it")
    notes = []
    if (is_shared := _is_shared(long.frames, codes)).any():
        if not long.may_split:
            rows = np.flatnonzero(is_shared)
            row = rows[
                (codes[rows] == codes[rows[0]]) & (long.frames[rows] == long.frames[rows[0]])
            ][1]
            raise ValueError(
                f"{long.place(row)}: id {long.ids[row].strip()} has another row in frame "
                f"{long.frames[row]}"
            )
        notes.append(
            f"{len(np.unique(codes[is_shared])):,} tracks split or merge, and the table does not "
            "say which branch is which, so their spots have no id while there are several"
        )
        codes, names = _cut_at_branches(long.frames, codes, names, is_shared)
    merged = _merged_spellings(long.frames, codes, names)
    if changed := [(old, new) for old, new in zip(names, merged, strict=True) if old != new]:
        notes.append("ids that differ only in spelling, as {} and {}, are one".format(*changed[0]))
    codes, names = _renamed(codes, merged)
    return codes, np.array(names, object), notes


def _name(text: str) -> str:
    """Return "" for no id. A column with gaps is often saved as floats, with 3.0 for 3."""
    if is_missing(text) or number(text) == -1:
        return ""
    # Three zeros may be a thousand's.
    whole = re.fullmatch(r"(\d+)[.,](?!000$)0*", text := text.strip())
    return whole[1] if whole else text


def _renamed(codes: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Give the tracks these names, and number them again in order, with -1 for the name ""."""
    ordered = sorted({*names} - {""}, key=lambda x: (0, len(x), x) if x.isdigit() else (1, 0, x))
    ranks = {name: rank for rank, name in enumerate(ordered)}
    return np.array([*(ranks.get(name, -1) for name in names), -1])[codes], ordered


def _is_shared(frames: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Whether each row has an id that another row of its frame has too."""
    order = np.lexsort((frames, codes))
    is_repeat = (np.diff(codes[order]) == 0) & (np.diff(frames[order]) == 0)
    found = np.zeros(len(codes), bool)
    found[order[1:][is_repeat]] = found[order[:-1][is_repeat]] = True
    return found & (codes >= 0)


def _merged_spellings(frames: np.ndarray, codes: np.ndarray, names: list[str]) -> list[str]:
    """Give `male` and `Male`, or `1` and `01`, one name, unless some frame has both."""
    folded = [_folded(name) for name in names]
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    commonest = {folded[code]: code for code in np.argsort(counts, kind="stable").tolist()}
    if len(commonest) == len(names):
        return names
    groups = [commonest[each] for each in folded]
    rows = np.array([*groups, -1])[codes]
    apart = set(rows[_is_shared(frames, rows)].tolist())
    return [names[code if group in apart else group] for code, group in enumerate(groups)]


def _folded(name: str) -> str:
    text = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    if re.fullmatch(r"\+?\d+(\.\d+)?e\+\d+|\+\d+", text) and number(text) < 2**53:
        return repr(number(text)).removesuffix(".0")
    return re.sub(r"(?<![\d.,])0+(?=\d)", "", text)


def _cut_at_branches(
    frames: np.ndarray, codes: np.ndarray, names: list[str], is_shared: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Keep each stretch in which a track is one spot, as a track of its own: 3, then 3/2."""
    order = np.lexsort((frames, codes))
    ordered, is_single = codes[order], ~is_shared[order] & (codes[order] >= 0)
    is_start = is_single & np.r_[True, (np.diff(ordered) != 0) | ~is_single[:-1]]
    stretches = np.empty_like(codes)
    stretches[order] = np.where(is_single, is_start.cumsum() - 1, -1)
    owners = ordered[is_start]
    turns = np.arange(len(owners)) - np.searchsorted(owners, owners)
    return stretches, [
        f"{names[owner]}/{turn + 1}" if turn else names[owner]
        for owner, turn in zip(owners, turns, strict=True)
    ]
