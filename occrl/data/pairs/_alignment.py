"""Which frame of a recording each row of a table describes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from occrl.data.tables import Tracks
from occrl.io import Recording


class Numbering(NamedTuple):
    """The table's own number for each of a recording's frames, and what to tell the user."""

    numbers: np.ndarray
    notes: list[str]


def number_frames(tracks: Tracks, recording: Recording, table: Path, stated: bool) -> Numbering:
    """Work out how a table counts frames, or refuse one that could be meant in two ways.

    Args:
        stated: whether the user gave the first frame's number. Files are then counted in order.
    """
    base, count, names = tracks.first_frame, recording.length, recording.file_numbers
    listed = np.union1d(tracks.frames, tracks.spans) + (base or 0)
    low, high = int(listed[0]), int(listed[-1])
    # A tracker that was given these very frames has a number for each.
    is_whole = high - low + 1 == count and low in ((0, 1) if base is None else (base,))
    if names is not None and not (stated or is_whole) and _uses_names(listed, base, recording):
        note = f"each row of {table.name} meets the file of its number"
        return Numbering(names, [note] * (not np.array_equal(names, np.arange(count))))
    if base is None:
        base = int(low > 0 and high == count)
        if low == 1 and not base and high < count:
            raise ValueError(
                f"{table} covers the frames 1 to {high:,} of the {count:,} in {recording.path}, "
                "so it could count from 0 or from 1; set data.first_frame to 0 or to 1"
            )
    notes = [f"{table.name} counts frames from {base}"] * (base != (tracks.first_frame or 0))
    numbers = base + np.arange(count)
    gap = _first_gap(recording)
    if names is not None and gap and high >= numbers[gap] and not is_whole:
        missing = f"{recording.files[gap].name} follows {recording.files[gap - 1].name}"
        if stated:
            notes.append(f"{missing}, and is taken for frame {numbers[gap]}")
        elif high - base == names[-1] - names[0]:
            numbers = base + names - names[0]
        else:
            raise ValueError(
                f"in {recording.path}, {missing}, and {table.name} does not use the files' "
                "numbers; restore the missing files, or set data.first_frame to count the files "
                "as they are"
            )
    if high > numbers[-1]:
        hint = "the recording is cut off, or the table is another's"
        if high - low < count:
            hint = f"the table counts from {low}; if so, set data.first_frame={low}"
        raise ValueError(
            f"{table} has rows up to frame {high}, but the last frame of {recording.path} is "
            f"{numbers[-1]}; perhaps {hint}"
        )
    return Numbering(numbers, notes)


def _uses_names(listed: np.ndarray, base: int | None, recording: Recording) -> bool:
    """Whether a table's frames are the numbers in the files' names."""
    names = recording.file_numbers
    assert names is not None
    found = np.isin(listed, names)
    within = recording.counts_frames and names[0] <= listed[0] and listed[-1] <= names[-1]
    if base is None and (found.all() or within):
        return True
    # Other tools count the frames that they are given, so names need more evidence.
    if base is not None and (
        (within and names[0] == base) or (found.all() and listed[0] == names[0] > 1)
    ):
        return True
    # The folder may hold only a stretch of the tracked film, or every tenth frame of it.
    is_excerpt = names[0] > 1 or not recording.counts_frames
    return bool(is_excerpt and found.any() and listed[-1] > recording.length)


def _first_gap(recording: Recording) -> int:
    """The position of the first file that follows a missing one, or 0."""
    if recording.file_numbers is None or not recording.counts_frames:
        return 0
    return int((np.diff(recording.file_numbers, prepend=recording.file_numbers[0]) > 1).argmax())
