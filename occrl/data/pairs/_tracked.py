"""Pairs of a recording's frames, with offsets from a table of tracks."""

import contextlib
import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np

from occrl.data._splitting import divide
from occrl.data.pairs._alignment import number_frames
from occrl.data.pairs._config import FIND_FIRST_FRAME, MAX_OBJECTS, PairDataConfig, property_names
from occrl.data.pairs._data import MAX_TEST_PAIRS, PairData, checked_notes
from occrl.data.tables import Tracks, read_tracks
from occrl.io import ImageReader, Recording, Signature, counted, existing

_LARGEST_DEFAULT = 128
_TRAINING_PAIRS = 50_000
_PAIRS_A_FRAME = 20
# Neighbouring frames are nearly the same, so whole stretches of time are held out.
_STRETCHES, _FEWEST_FRAMES = 40, 12


class _Frame(NamedTuple):
    """A frame in which some object's properties are known."""

    position: int
    ids: np.ndarray
    values: np.ndarray
    objects: int
    """How many it has, with those in a gap of their track and those with no id."""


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
    frames, notes = _known_frames(tracks, recording, table, config.first_frame != FIND_FIRST_FRAME)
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
    everything = np.arange(len(frames))
    if scoring and found.signature != config.signature:
        sampled = [_sample(frames, everything, MAX_TEST_PAIRS, config.split_seed, table)]
        parts = [np.arange(len(sampled[0].pairs))] * 3
    else:
        stretches = np.array_split(everything, min(_STRETCHES, len(everything) // 2))
        splits = divide(len(stretches), config, "stretches of the video")
        chosen = (np.concatenate([stretches[i] for i in split]) for split in splits)
        limits = _TRAINING_PAIRS, max_validation, MAX_TEST_PAIRS
        sampled = [
            _sample(frames, rows, most, config.split_seed, table)
            for rows, most in zip(chosen, limits, strict=True)
        ]
        ends = np.cumsum([len(each.pairs) for each in sampled])
        parts = np.split(np.arange(ends[-1]), ends[:-1])
    pairs, offsets, unknown = map(np.concatenate, zip(*sampled, strict=True))
    notes = [*tracks.notes, *recording.notes, *notes, *checked_notes(reader, offsets, names)]
    train, validation, test = parts
    return PairData(
        found, reader.store, pairs, offsets, unknown, None, None, train, validation, test, notes
    )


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
    tracks: Tracks, recording: Recording, table: Path, stated: bool
) -> tuple[list[_Frame], list[str]]:
    """Return those of the table's frames that the recording has, and notes on them."""
    frames, starts, known = np.unique(tracks.frames, return_index=True, return_counts=True)
    if len(frames) < _FEWEST_FRAMES:
        raise ValueError(f"{table} covers {len(frames)} frames; {_FEWEST_FRAMES} are needed")
    first, last = np.sort(tracks.spans, axis=0).T
    alive = np.searchsorted(first, frames, "right") - np.searchsorted(last, frames)
    unnamed = np.diff(np.searchsorted(tracks.unidentified, [frames, frames + 1]), axis=0)[0]
    objects = np.maximum(alive, known + unnamed)
    own_numbers = frames + (tracks.first_frame or 0)
    if objects.max() > MAX_OBJECTS:
        raise ValueError(
            f"{table} has {objects.max()} tracks at frame {own_numbers[objects.argmax()]}; the "
            f"limit is {MAX_OBJECTS}"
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
    ids = np.split(np.unique(tracks.ids, return_inverse=True)[1], starts[1:])
    values = np.split(tracks.values, starts[1:])
    return [_Frame(positions[i], ids[i], values[i], objects[i]) for i in present], notes


def _read_frames(recording: Recording, frames: list[_Frame], reader: ImageReader) -> str:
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


def _sample(frames: list[_Frame], rows: np.ndarray, most: int, seed: int, table: Path) -> _Sampled:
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
    offsets = np.zeros((count, objects.max(), frames[0].values.shape[1]), np.float32)
    shared = np.zeros(count, int)
    for row, (first, second) in enumerate(pairs.tolist()):
        before, after = frames[first], frames[second]
        earlier, later = np.nonzero(before.ids[:, None] == after.ids)
        moves = after.values[later] - before.values[earlier]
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
