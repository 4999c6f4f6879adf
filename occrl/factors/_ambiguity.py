"""A number for the reference ambiguity of section 3.3."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from occrl.matching import hungarian

_TOLERANCE = 15.0
"""Degrees by which two azimuths may differ and still agree."""
_MARGIN = 0.25
"""The share of views by which an identity's own frame must beat the common one."""
_CANDIDATES = 16
_ROUNDS = 3


class Frame(NamedTuple):
    """How one identity's azimuths relate to those of the others.

    Its azimuth `a` has the feature that the others have at `rotation + a`, or if it is
    `mirrored`, at `rotation - a`.
    """

    name: str
    rotation: float
    """In degrees, from 0 to 360."""
    mirrored: bool
    fit: float
    """The share of its views whose match this frame explains."""
    agreement: float
    """The share that the common frame explains."""


class Ambiguity(NamedTuple):
    """What `reference_ambiguity` found."""

    score: float
    """The share of identities that have a frame of their own; 0 is ideal."""
    agreement: float
    """The share of all views that are matched to the same azimuth; 1 is ideal."""
    offenders: list[Frame]
    matches: np.ndarray
    """int64 `[identities, views]`: the others' view that each view is matched to."""


def reference_ambiguity(varying: ArrayLike, names: Sequence[str] | None = None) -> Ambiguity:
    """Find the identities whose viewpoint is rotated or mirrored relative to the others'.

    Each identity's views are matched one to one, by `hungarian`, with the mean features of the
    other identities. It is an offender if a rotation or a mirroring explains at least half of
    its matches, and a quarter of them more than the common frame does. Features that ignore the
    viewpoint have no offenders, but a low `agreement`: read both.

    Args:
        varying: `[identities, views, d]`, the varying features at evenly spaced azimuths.
        names: of the identities; by default their numbers.
    """
    features = np.asarray(varying, np.float64)
    if features.ndim != 3 or min(features.shape[:2]) < 2 or not np.isfinite(features).all():
        raise ValueError(
            "varying must be finite and [identities, views, d], with at least two identities "
            f"and two views, got {list(features.shape)}"
        )
    count, views, _ = features.shape
    names = [str(index) for index in range(count)] if names is None else names
    if len(names) != count:
        raise ValueError(f"there are {count} identities but {len(names)} names")
    # An offset that is the same for all of an identity's views says nothing about its frame.
    features = features - features.mean(axis=1, keepdims=True)
    frames = _frames(views)
    matches = _consensus(features, frames)
    # The others' mean may be in any frame, so take the one that explains the most matches.
    common = frames[_misfits(matches, frames).sum(axis=0).argmin()]
    matches = np.argsort(common)[matches]
    fits, own = _fits(matches, frames), _misfits(matches, frames).argmin(axis=1).tolist()
    offenders = [
        Frame(name, 360 * (best % views) / views, best >= views, float(fit[best]), float(fit[0]))
        for name, fit, best in zip(names, fits, own, strict=True)
        if fit[best] >= 0.5 and fit[best] - fit[0] >= _MARGIN
    ]
    return Ambiguity(len(offenders) / count, float(fits[:, 0].mean()), offenders, matches)


def _frames(views: int) -> np.ndarray:
    """Every rotation, then every mirroring, as permutations `[2 * views, views]`."""
    steps = np.arange(views)
    return np.concatenate([steps[:, None] + steps, steps[:, None] - steps]) % views


def _errors(matches: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """In degrees, `[identities, frames, views]`."""
    views = frames.shape[1]
    apart = (matches[:, None] - frames) % views
    return np.minimum(apart, views - apart) * 360 / views


def _fits(matches: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return (_errors(matches, frames) <= _TOLERANCE).mean(axis=2)


def _misfits(matches: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Neighbouring frames explain the same matches, so choosing one takes the errors' size."""
    return _errors(matches, frames).clip(max=2 * _TOLERANCE).sum(axis=2)


def _match(features: np.ndarray, references: np.ndarray) -> np.ndarray:
    # Between permutations, the greatest inner product is the least squared distance.
    similarity = features @ references.swapaxes(-1, -2)
    # Ties break towards the identity, which would credit features that never change. A fixed
    # shuffle of the references leaves them at chance.
    order = np.random.default_rng(0).permutation(similarity.shape[-1])
    return order[hungarian(similarity[..., order], maximize=True)]


def _consensus(features: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Match each identity with the mean of the others, once all are turned to one frame."""
    # A plain mean would blur mirrored identities together, so start from the most typical one.
    candidates = features[:: -(-len(features) // _CANDIDATES)]
    trials = [_match(features, candidate) for candidate in candidates]
    matches = max(trials, key=lambda each: _fits(each, frames).max(axis=1).sum())
    for _ in range(_ROUNDS):
        inverse = np.argsort(frames[_misfits(matches, frames).argmin(axis=1)], axis=1)
        turned = np.take_along_axis(features, inverse[..., None], axis=1)
        matches = _match(features, turned.sum(axis=0) - turned)
    return matches
