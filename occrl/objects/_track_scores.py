"""Scores a model's tracks against a table's, whose properties may be in any unit."""

import itertools
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from occrl.data import PairData
from occrl.io import Recording, counted
from occrl.matching import hungarian
from occrl.metrics import identity_scores
from occrl.objects._model import ObjectModel

# A shorter track may be no more than an object at the frame's edge.
_FEWEST_ROWS = 5
# The pairs of a row and an object that vote on the latents' constant.
_VOTES = 20_000
_ROWS_FOR_A_TERM = 20


class _Seen(NamedTuple):
    """The m objects that the model finds in a frame."""

    ids: np.ndarray
    latents: np.ndarray
    centres: np.ndarray
    diagonals: np.ndarray


def track_scores(model: ObjectModel, data: PairData) -> dict[str, Any]:
    """Track through the recording from the table's first frame to its last, and score the tracks.

    Returns:
        `idf1` and `switches` on the test frames, and as `missed_tracks` the names of the tracks
        that have no object in most of their frames, held out or not. There are no scores if the
        properties do not say where an object is.
    """
    frames, seen = data.tracked, list(_track(model, data))
    reach = _reach(seen)
    places = _place_rows([each.values for each in frames], seen, reach)
    if places is None:
        return {}

    def compared(rows: Sequence[int]) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for row in rows:
            frame, similarity = frames[row], _similarity(places[row], seen[row], reach)
            kept = _without_gaps(similarity, frame.objects - len(frame.ids))
            yield frame.ids, seen[row].ids[kept], similarity[:, kept]

    scores = identity_scores(compared(data.test_frames))
    matched = identity_scores(compared(range(len(frames)))).matched
    lengths = Counter(name for each in frames for name in each.ids.tolist())
    missed = [name for name, n in lengths.items() if n >= _FEWEST_ROWS and matched[name] < n / 2]
    return {"idf1": scores.idf1, "switches": scores.switches, "missed_tracks": missed}


def _track(model: ObjectModel, data: PairData) -> Iterator[_Seen]:
    """Yield what is found in each of the table's frames. Those between them are tracked too."""
    wanted = {each.position for each in data.tracked}
    recording, position = Recording(Path(data.config.path).expanduser()), min(wanted)
    # A cut-off end has been reported already.
    with warnings.catch_warnings(action="ignore"):
        pictures = itertools.islice(counted(recording, "Tracking"), position, max(wanted) + 1)
        for found in model.tracked(model.resizer().batches(pictures)):
            assert found.track is not None
            diagonals = np.linalg.norm(found.boxes[..., 2:] - found.boxes[..., :2], axis=2)
            for arrays in zip(found.track, found.latents, found.centres, diagonals, strict=True):
                if position in wanted:
                    yield _Seen(*(each[arrays[0] >= 0] for each in arrays))
                position += 1


def _reach(seen: Sequence[_Seen]) -> float:
    """How far a row may be from a typical object's centre: half the diagonal of its box."""
    diagonals = np.concatenate([each.diagonals for each in seen])
    return max(float(np.median(diagonals)) / 2, 1.0) if len(diagonals) else 1.0


def _similarity(places: np.ndarray, seen: _Seen, reach: float) -> np.ndarray:
    """1 at an object's centre, and 0.5 at its reach, which is up to doubled for a large one."""
    return 1 - cdist(places, seen.centres) / seen.diagonals.clip(2 * reach, 4 * reach)


def _without_gaps(similarity: np.ndarray, unknown: int) -> np.ndarray:
    """Mark the objects to score. For each that the table has lost, one with no row is left out."""
    kept = np.ones(similarity.shape[1], bool)
    if unknown:
        paired = hungarian(similarity.T, maximize=True, cost_limit=0.5) >= 0
        kept[np.flatnonzero(~paired)[:unknown]] = False
    return kept


def _place_rows(
    values: Sequence[np.ndarray], seen: Sequence[_Seen], reach: float
) -> list[np.ndarray] | None:
    """Return the rows' places in pixels, frame by frame, or None if they do not have any.

    The model's own objects show how latents map to centres, and so how the properties do, up to a
    shift. That pairs rows with objects, on which the map is fitted again, free of the latents'
    errors. It has a few terms for the whole table, so it cannot bend to a track that is wrong.
    """
    rows, ends = np.concatenate(values), np.cumsum([len(each) for each in values])[:-1]
    latents, centres = (np.concatenate(each) for each in list(zip(*seen, strict=True))[1:3])
    if not len(centres):
        return np.split(np.zeros((len(rows), 2)), ends)
    # The latent of a property that never changes means nothing.
    varies = np.ptp(rows, axis=0) > 0
    rows, latents = (
        (each[:, varies] - each[:, varies].mean(axis=0)) / rows[:, varies].std(axis=0)
        for each in (rows, latents)
    )
    curved = _terms(latents, len(latents))
    if np.median(np.linalg.norm(curved @ _fit(curved, centres, reach) - centres, axis=1)) > reach:
        return None
    slopes = _fit(_terms(latents, 0), centres, reach)[1:]
    places, guessed = rows @ slopes, _by_frame(latents @ slopes, seen)
    places += _common_shift(np.split(places, ends), guessed, reach)
    for targets in (guessed, [each.centres for each in seen]):
        row, found = _pair(np.split(places, ends), targets, reach)
        terms = _terms(rows, len(row))
        places = terms @ _fit(terms[row], centres[found], reach)
    return np.split(places, ends)


def _by_frame(values: np.ndarray, seen: Sequence[_Seen]) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(each.ids) for each in seen])[:-1])


def _terms(values: np.ndarray, examples: int) -> np.ndarray:
    """1 and the values, and with enough examples their products, which allow for perspective."""
    first, second = np.triu_indices(values.shape[1])
    linear = np.c_[np.ones(len(values)), values]
    if examples < _ROWS_FOR_A_TERM * (linear.shape[1] + len(first)):
        return linear
    return np.c_[linear, values[:, first] * values[:, second]]


def _fit(terms: np.ndarray, centres: np.ndarray, reach: float) -> np.ndarray:
    """Least squares, reweighted so that a few wrong objects have no say."""
    weights = np.ones((len(terms), 1))
    for _ in range(5):
        factors = np.linalg.lstsq(terms * weights, centres * weights, rcond=1e-6)[0]
        errors = np.linalg.norm(terms @ factors - centres, axis=1, keepdims=True)
        weights = 1 / np.hypot(1, 2 * errors / reach)
    return factors


def _common_shift(
    places: Sequence[np.ndarray], targets: Sequence[np.ndarray], reach: float
) -> np.ndarray:
    """Return the commonest difference between a target and a place in the same frame."""
    frames = [each for each in zip(places, targets, strict=True) if len(each[1])]
    step = sum(len(own) * len(other) for own, other in frames) // _VOTES + 1
    votes = np.concatenate([(other - own[:, None]).reshape(-1, 2) for own, other in frames[::step]])
    candidates = votes[:: len(votes) // 1000 + 1]
    support = KDTree(votes).query_ball_point(candidates, reach / 2, return_length=True)
    return candidates[support.argmax()]


def _pair(
    places: Sequence[np.ndarray], targets: Sequence[np.ndarray], reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers, over all frames, of the places and the targets that meet."""
    columns, start = [], 0
    for own, other in zip(places, targets, strict=True):
        chosen = hungarian(cdist(own, other), cost_limit=reach)
        columns.append(np.where(chosen >= 0, chosen + start, -1))
        start += len(other)
    found = np.concatenate(columns)
    return np.flatnonzero(found >= 0), found[found >= 0]
