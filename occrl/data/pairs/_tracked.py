"""Pairs of a video's frames, with offsets from a table of tracks."""

import dataclasses
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from occrl.data._splitting import divide
from occrl.data.pairs._config import PairDataConfig, property_names
from occrl.data.pairs._data import MOST_TEST_PAIRS, PairData, checked_notes
from occrl.data.pairs._tracks import Tracks, read_tracks
from occrl.io import ImageReader, Signature, counted, existing, frames_at

_LARGEST_DEFAULT = 128
_TRAINING_PAIRS = 50_000
_PAIRS_A_FRAME = 20
# Neighbouring frames are nearly the same, so whole stretches of time are held out.
_STRETCHES, _FEWEST_FRAMES = 40, 12


class _Drawn(NamedTuple):
    pairs: np.ndarray
    offsets: np.ndarray
    unknown: np.ndarray


def tracked_pairs(
    config: PairDataConfig, patch: int, scoring: bool, most_validation: int
) -> PairData:
    """Do the work of `load_pairs` for a configuration with `tracks`."""
    path = existing(config.path, "a video, or a folder of frames")
    if path.suffix.lower() in (".npz", ".csv", ".tsv") and path.is_file():
        raise ValueError(f"data.tracks needs a video or a folder of frames, not {path}")
    table = Path(config.tracks).expanduser().resolve()
    tracks = read_tracks(table, config.property_names if config.properties else ())
    names = property_names(tracks.properties, len(tracks.properties), config, scoring)
    if len(tracks.frames) < _FEWEST_FRAMES:
        raise ValueError(f"{table} covers {len(tracks.frames)} frames; {_FEWEST_FRAMES} are needed")
    reader = ImageReader(config.image_size, smallest=16, largest=_LARGEST_DEFAULT, step=patch)
    signature = Signature()
    notes = _read_frames(path, tracks.frames, reader, signature, table)
    for frame, objects in zip(tracks.frames, tracks.objects, strict=True):
        signature.add(str(frame), np.array(sorted(map(tuple, objects.values()))))
    found = dataclasses.replace(
        config,
        image_size=reader.size,
        properties=",".join(names),
        signature=str(signature),
        tracks=str(table),
    )
    everything = np.arange(len(tracks.frames))
    if scoring and found.signature != config.signature:
        drawn = [_draw(tracks, everything, MOST_TEST_PAIRS, config.split_seed, table)]
        parts = [np.arange(len(drawn[0].pairs))] * 3
    else:
        stretches = np.array_split(everything, min(_STRETCHES, len(everything) // 2))
        splits = divide(len(stretches), config, "stretches of the video")
        limits = _TRAINING_PAIRS, most_validation, MOST_TEST_PAIRS
        drawn = [
            _draw(
                tracks,
                np.concatenate([stretches[i] for i in split]),
                most,
                config.split_seed,
                table,
            )
            for split, most in zip(splits, limits, strict=True)
        ]
        ends = np.cumsum([len(each.pairs) for each in drawn])
        parts = np.split(np.arange(ends[-1]), ends[:-1])
    pairs, offsets, unknown = map(np.concatenate, zip(*drawn, strict=True))
    notes = [*tracks.notes, *notes, *checked_notes(reader, offsets, names)]
    train, validation, test = parts
    return PairData(
        found, reader.store, pairs, offsets, unknown, None, None, train, validation, test, notes
    )


def _read_frames(
    path: Path, wanted: list[int], reader: ImageReader, signature: Signature, table: Path
) -> list[str]:
    """Store the wanted frames, and return notes on them."""
    frames, missing, count = frames_at(path), set(wanted), 0
    for count, frame in enumerate(counted(frames), 1):
        if count - 1 in missing:
            missing.remove(count - 1)
            reader.add(frame, f"frame {count - 1} of {path}")
            signature.add(frame)
        if not missing:
            break
    if missing:
        cause = "the video is cut off, or the table is another video's"
        if wanted[-1] == count and wanted[0] > 0:
            cause = "frames are counted from 0, so subtract 1"
        raise ValueError(
            f"{table} has rows up to frame {wanted[-1]}, but the last frame of {path} is "
            f"{count - 1}; perhaps {cause}"
        )
    notes = [f"{table} starts at frame 1, but frames are counted from 0"] * (wanted[0] == 1)
    if isinstance(frames, list):
        return notes + _numbering_notes(frames)
    signature.add(path)
    return notes


def _numbering_notes(files: list[Path]) -> list[str]:
    """A missing file would put every later frame beside the wrong rows."""
    numbers = [float(re.findall("[0-9]+", f"0 {each.stem}")[-1]) for each in files]
    jumps = np.flatnonzero(np.diff(numbers) != 1)
    if not 0 < len(jumps) < len(files) / 2:
        return []
    return [
        f"{files[jumps[0] + 1].name} follows {files[jumps[0]].name}, and is taken for frame "
        f"{jumps[0] + 1}: frames are counted in order, whatever their names"
    ]


def _draw(tracks: Tracks, frames: np.ndarray, most: int, seed: int, table: Path) -> _Drawn:
    """Pair up these of the tracks' frames, and leave out pairs that share no track."""
    # Unlike Generator, RandomState promises the same numbers in every version of numpy.
    rng, count = np.random.RandomState(seed), min(most, _PAIRS_A_FRAME * len(frames))
    # Near pairs serve tracks that are short. Far ones show each object apart from its other place.
    near = len(frames) ** rng.uniform(size=count)
    gaps = np.where(np.arange(count) % 2, near, rng.uniform(1, len(frames), count)).astype(int)
    firsts = rng.randint(len(frames) - gaps)
    pairs = frames[np.stack([firsts, firsts + gaps], axis=1)]
    pairs[::3] = pairs[::3, ::-1]
    offsets = np.zeros((count, tracks.alive.max(), len(tracks.properties)), np.float32)
    shared = np.zeros(count, int)
    for row, (first, second) in enumerate(pairs.tolist()):
        before, after = tracks.objects[first], tracks.objects[second]
        # In the order of their values, offsets keep no trace of their ids.
        moves = sorted(tuple(after[name] - before[name]) for name in before.keys() & after.keys())
        if moves:
            shared[row], offsets[row, : len(moves)] = len(moves), moves
    if not shared.any():
        raise ValueError(
            f"{table}: no id is in two of the frames {tracks.frames[frames[0]]} to "
            f"{tracks.frames[frames[-1]]} that are drawn together; an object must keep its id "
            "from frame to frame"
        )
    unknown = tracks.alive[pairs].max(axis=1) - shared
    return _Drawn(*(each[shared > 0] for each in (pairs, offsets, unknown)))
