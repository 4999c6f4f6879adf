"""Pairs of a recording's frames, with offsets from a table of tracks."""

import contextlib
import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from occrl.data._splitting import divide
from occrl.data.pairs._alignment import number_frames
from occrl.data.pairs._config import FIND_FIRST_FRAME, MAX_OBJECTS, PairDataConfig, property_names
from occrl.data.pairs._data import MAX_TEST_PAIRS, PairData, TrackedFrame, checked_notes
from occrl.data.tables import Tracks, read_tracks
from occrl.io import ImageReader, Recording, Signature, counted, existing

_LARGEST_DEFAULT = 128
_TRAINING_PAIRS = 50_000
_PAIRS_A_FRAME = 20
# Neighbouring frames are nearly the same, so whole stretches of time are held out.
_STRETCHES, _FEWEST_FRAMES = 40, 12
# A track is still if it varies by less than this share of what the table's rows do.
_STILL, _NAMED = 0.05, 5


class _Sampled(NamedTuple):
    pairs: np.ndarray
    offsets: np.ndarray
    unknown: np.ndarray


def tracked_pairs(
    config: PairDataConfig, patch: int, scoring: bool, max_validation: int
) -> PairData:
    """Do the work of `load_pairs` for a configuration with `tracks`."""
    recording = Recording(existing(config.path, "a video, a stack, or a folder of frames"))
    table = Path(config.tracks).expanduser().resolve()
    tracks = _read_table(config, table)
    names = property_names(tracks.properties, len(tracks.properties), config, scoring)
    stated = config.first_frame != FIND_FIRST_FRAME
    frames, notes = _known_frames(tracks, recording, table, stated, scoring)
    reader = ImageReader(
        config.image_size,
        smallest=16,
        largest=_LARGEST_DEFAULT,
        step=patch,
        levels=config.levels,
        training=not scoring,
    )
    signature = _read_frames(recording, frames, reader)
    found = dataclasses.replace(
        config,
        image_size=reader.size,
        levels=reader.levels,
        properties=",".join(names),
        signature=signature,
        tracks=str(table),
    )
    everything = tested = np.arange(len(frames))
    if scoring and found.signature != config.signature:
        sampled = [_sample(frames, everything, MAX_TEST_PAIRS, config.split_seed, table)]
        parts = [np.arange(len(sampled[0].pairs))] * 3
    else:
        stretches = np.array_split(everything, min(_STRETCHES, len(everything) // 2))
        splits = divide(len(stretches), config, "stretches of the video")
        chosen = [np.concatenate([stretches[i] for i in split]) for split in splits]
        tested = np.sort(chosen[-1])
        limits = _TRAINING_PAIRS, max_validation, MAX_TEST_PAIRS
        sampled = [
            _sample(frames, rows, most, config.split_seed, table)
            for rows, most in zip(chosen, limits, strict=True)
        ]
        ends = np.cumsum([len(each.pairs) for each in sampled])
        parts = np.split(np.arange(ends[-1]), ends[:-1])
    pairs, offsets, unknown = map(np.concatenate, zip(*sampled, strict=True))
    notes = [*tracks.notes, *recording.notes, *notes, *checked_notes(reader, offsets, names)]
    notes += [] if scoring else _still_notes(tracks)
    train, validation, test = parts
    data = PairData(
        found, reader.store, pairs, offsets, unknown, None, None, train, validation, test, notes
    )
    return dataclasses.replace(data, tracked=frames, test_frames=tested.tolist())


def with_table(config: PairDataConfig, table: Path) -> PairDataConfig:
    """Return a run's settings for scoring with a table that may not be its own."""
    table = table.expanduser().resolve()
    if table == Path(config.tracks):
        return config
    other = dataclasses.replace(config, tracks=str(table), first_frame=FIND_FIRST_FRAME)
    if config.frame_column or config.id_column:
        try:
            _read_table(other, table)
        except ValueError:
            other = dataclasses.replace(other, frame_column="", id_column="")
    # Someone whose plain tables count from 1 has had to say so, but no other number is a habit.
    if config.first_frame == 1:
        with contextlib.suppress(ValueError):
            tracks = _read_table(other, table)
            if tracks.first_frame is None and tracks.spans.min() > 0:
                return dataclasses.replace(other, first_frame=1)
    return other


def _read_table(config: PairDataConfig, table: Path) -> Tracks:
    return read_tracks(
        table,
        config.property_names if config.properties else None,
        frame_column=config.frame_column,
        id_column=config.id_column,
        first_frame=None if config.first_frame == FIND_FIRST_FRAME else config.first_frame,
    )


def _known_frames(
    tracks: Tracks, recording: Recording, table: Path, stated: bool, scoring: bool
) -> tuple[list[TrackedFrame], list[str]]:
    """Return those of the table's frames that the recording has, and notes on them."""
    frames, starts, known = np.unique(tracks.frames, return_index=True, return_counts=True)
    if len(frames) < _FEWEST_FRAMES:
        raise ValueError(f"{table} covers {len(frames)} frames; {_FEWEST_FRAMES} are needed")
    first, last = np.sort(tracks.spans, axis=0).T
    alive = np.searchsorted(first, frames, "right") - np.searchsorted(last, frames)
    unnamed = np.diff(np.searchsorted(tracks.unidentified, [frames, frames + 1]), axis=0)[0]
    objects = np.maximum(alive, known + unnamed)
    own_numbers = frames + (tracks.first_frame or 0)
    if objects.max() > MAX_OBJECTS and not scoring:
        raise ValueError(
            f"{table} has {objects.max()} tracks at frame {own_numbers[objects.argmax()]}; the "
            f"limit for training is {MAX_OBJECTS}"
        )
    numbers, notes = number_frames(tracks, recording, table, stated)
    present = np.flatnonzero(np.isin(own_numbers, numbers))
    if len(present) < len(frames):
        notes.append(f"{len(frames) - len(present):,} of the table's frames have no file")
    if len(present) < _FEWEST_FRAMES:
        raise ValueError(
            f"only {len(present)} of the frames in {table} have a file of their number in "
            f"{recording.path}; {_FEWEST_FRAMES} are needed"
        )
    positions = np.searchsorted(numbers, own_numbers).tolist()
    ids = np.split(tracks.ids, starts[1:])
    values = np.split(tracks.values, starts[1:])
    return [TrackedFrame(positions[i], ids[i], values[i], objects[i]) for i in present], notes


def _still_notes(tracks: Tracks) -> list[str]:
    """Name the tracks that stay where they are, apart from jitter."""
    order = np.argsort(tracks.ids, kind="stable")
    names, starts = np.unique(tracks.ids[order], return_index=True)
    limit = _STILL * tracks.values.std(axis=0)
    still = [
        name
        for name, values in zip(names, np.split(tracks.values[order], starts[1:]), strict=True)
        if len(values) >= _FEWEST_FRAMES and _is_still(values, limit)
    ]
    if len(still) == 1:
        return [f"track {still[0]} never moves, so it is found only if it looks like those that do"]
    more = f" and {len(still) - _NAMED:,} more" if len(still) > _NAMED else ""
    text = "never move, so they are found only if they look like those that do"
    return [f"tracks {', '.join(still[:_NAMED])}{more} {text}"] if still else []


def _is_still(values: np.ndarray, limit: np.ndarray) -> bool:
    """Jitter is small, and goes nowhere: its spread is much the same as that of its steps."""
    spread, steps = values.std(axis=0), np.diff(values, axis=0).std(axis=0)
    is_slight = (spread <= limit / 10) | (np.ptp(values, axis=0) == 0)
    return bool((is_slight | ((spread <= limit) & (spread <= 3 * steps))).all())


def _read_frames(recording: Recording, frames: list[TrackedFrame], reader: ImageReader) -> str:
    """Store these frames, and return the data's signature."""
    signature = Signature()
    for position, picture in counted(recording.chosen({each.position for each in frames})):
        reader.add(picture, f"frame {position} of {recording.path}")
        signature.add(picture if recording.files else None)
    reader.finish()
    signature.add(None if recording.files else recording.path)
    for each in frames:
        signature.add(str(each.position), each.values[np.lexsort(each.values.T[::-1])])
    return str(signature)


def _sample(
    frames: list[TrackedFrame], rows: np.ndarray, most: int, seed: int, table: Path
) -> _Sampled:
    """Pair up these rows of `frames`, and leave out pairs that share no track."""
    # Unlike Generator, RandomState promises the same numbers in every version of numpy.
    rng, count = np.random.RandomState(seed), min(most, _PAIRS_A_FRAME * len(rows))
    # Near pairs serve tracks that are short. Far ones show each object apart from its other place.
    near = len(rows) ** rng.uniform(size=count)
    gaps = np.where(np.arange(count) % 2, near, rng.uniform(1, len(rows), count)).astype(int)
    firsts = rng.randint(len(rows) - gaps)
    pairs = rows[np.stack([firsts, firsts + gaps], axis=1)]
    pairs[::3] = pairs[::3, ::-1]
    objects = np.array([each.objects for each in frames])
    width = min(objects.max(), MAX_OBJECTS)
    offsets = np.zeros((count, width, frames[0].values.shape[1]), np.float32)
    shared = np.zeros(count, int)
    for row, (first, second) in enumerate(pairs.tolist()):
        before, after = frames[first], frames[second]
        earlier, later = np.nonzero(before.ids[:, None] == after.ids)
        moves = after.values[later] - before.values[earlier]
        if len(moves) > width:
            # Only scoring takes such a crowd. Its other offsets count as unknown.
            moves = moves[rng.permutation(len(moves))[:width]]
        # In the order of their values, offsets keep no trace of their ids.
        shared[row], offsets[row, : len(moves)] = len(moves), moves[np.lexsort(moves.T[::-1])]
    if not shared.any():
        raise ValueError(
            f"{table}: no id is in two of the frames {frames[rows[0]].position} to "
            f"{frames[rows[-1]].position} that are drawn together; an object must keep its id "
            "from frame to frame"
        )
    unknown = objects[pairs].max(axis=1) - shared
    return _Sampled(*(each[shared > 0] for each in (pairs, offsets, unknown)))
