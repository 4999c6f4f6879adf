"""Equations 2 and 3 of Mansouri et al.: objects' properties, and the offsets that change them."""

import math
from typing import NamedTuple

import numpy as np

from occrl.data.scenes._config import SceneConfig
from occrl.data.scenes._drawing import PROPERTIES, SHAPES

_MIN_HUES = 6
_IDENTICAL_HUE = 0.6
_CANDIDATES = 32
_TRIAL_SCENES = 256
_LEAST_SUCCESS = 0.02


class Span(NamedTuple):
    """The values that a property takes, and the lengths of its offsets."""

    low: float
    high: float
    shortest: float
    longest: float
    discrete: bool = False

    def start(self, offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw values uniformly from those that their offsets leave within the span."""
        low = self.low - np.minimum(offsets, 0)
        room = self.high - self.low - abs(offsets)
        share = rng.random(offsets.shape)
        if self.discrete:
            return low + np.floor(share * (np.rint(room / self.shortest) + 1)) * self.shortest
        return low + share * room


class Transitions(NamedTuple):
    """Every property of every object, `[B, k, P]`, and their changes."""

    before: np.ndarray
    offsets: np.ndarray
    moved: np.ndarray
    """`[B, m]`: the objects that changed, in random order."""


class Mechanisms:
    """Draws transitions in which objects stay whole and apart. Refuses scenes that cannot."""

    def __init__(self, config: SceneConfig) -> None:
        self.config = config
        radius, step = config.radius, 1 / (len(SHAPES) - 1)
        reach = radius * 4 / 3 if "size" in config.varying else radius
        self._apart = reach if config.occlusion else 2 * reach + config.gap
        position = Span(reach, 1 - reach, config.min_offset, config.max_offset)
        self._spans = {
            "x": position,
            "y": position,
            "colour": Span(0, 2 / 3, 1 / 3, 1 / 3, discrete=True),
            "shape": Span(0, 1, step, step, discrete=True),
            "size": Span(radius * 2 / 3, radius * 4 / 3, radius / 8, radius / 3),
            # Less than a quarter turn, after which a square would look the same again.
            "angle": Span(0, math.pi / 3, math.pi / 15, math.pi / 6),
        }
        # The pool and the trial belong to the scene's definition, so no run's seed affects them.
        rng = np.random.default_rng(0)
        self._pool = self._fresh(np.arange(config.offset_pool) % len(config.target_names), rng)
        if self._attempt(_TRIAL_SCENES, rng)[1].mean() < _LEAST_SUCCESS:
            kind = "objects" if {"shape", "angle"} & config.varying else "discs"
            raise ValueError(
                f"cannot place {config.objects} {kind} of radius {radius} with a gap of "
                f"{config.gap} and moves of {config.min_offset} to {config.max_offset}; "
                "lower one of these"
            )

    def sample(self, count: int, rng: np.random.Generator) -> Transitions:
        """Return `count` transitions."""
        transitions, placed = self._attempt(count, rng)
        pending = np.flatnonzero(~placed)
        while len(pending):
            again, placed = self._attempt(len(pending), rng)
            for whole, part in zip(transitions, again, strict=True):
                whole[pending] = part
            pending = pending[~placed]
        return transitions

    def _attempt(self, count: int, rng: np.random.Generator) -> tuple[Transitions, np.ndarray]:
        """Return transitions, and which of them found room for every object."""
        config = self.config
        moved = rng.random((count, config.movable)).argsort(axis=1)[:, : config.offsets_per_pair]
        offsets = np.zeros((count, config.objects, len(PROPERTIES)))
        offsets[np.arange(count)[:, None], moved] = self._offsets(moved, rng)
        before = np.zeros_like(offsets)
        before[..., :2], placed = self._place(offsets[..., :2], rng)
        before[..., PROPERTIES.index("colour")] = self._hues(count, rng)
        before[..., PROPERTIES.index("size")] = config.radius
        for column, name in enumerate(PROPERTIES[2:], 2):
            if name in config.varying:
                before[..., column] = self._spans[name].start(offsets[..., column], rng)
        return Transitions(before, offsets, moved), placed

    def _offsets(self, moved: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return an offset `[B, m, P]` for each of the objects `[B, m]`."""
        config = self.config
        targets = len(config.target_names)
        if not config.offset_pool:
            return self._fresh(rng.integers(targets, size=moved.shape), rng)
        if not config.injective:
            return self._pool[rng.integers(config.offset_pool, size=moved.shape)]
        owners = np.arange(config.offset_pool) // targets % config.objects
        owned = np.bincount(owners)
        first = owned.cumsum() - owned
        return self._pool[owners.argsort(kind="stable")[first[moved] + rng.integers(owned[moved])]]

    def _fresh(self, targets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return an offset `[..., P]` along each of the given targets, in either direction."""
        names = self.config.target_names
        spans = [self._spans[name] for name in names]
        lengths = np.array([(span.shortest, span.longest) for span in spans])[targets]
        amounts = rng.uniform(lengths[..., 0], lengths[..., 1])
        amounts *= 2 * rng.integers(2, size=targets.shape) - 1
        axes = np.eye(len(PROPERTIES))[[PROPERTIES.index(name) for name in names]]
        return axes[targets] * amounts[..., None]

    def _hues(self, count: int, rng: np.random.Generator) -> np.ndarray | float:
        objects = self.config.objects
        if self.config.identical:
            return _IDENTICAL_HUE
        if self.config.injective:
            return np.arange(objects) / objects
        palette = max(objects, _MIN_HUES)
        return rng.random((count, palette)).argsort(axis=1)[:, :objects] / palette

    def _place(self, moves: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Give each object in turn its first candidate centre that fits in both frames."""
        count, objects, _ = moves.shape
        span = self._spans["x"]
        # Later objects have less room. A random order keeps that from telling which is which.
        scenes, order = np.arange(count), rng.random((count, objects)).argsort(axis=1)
        steps = moves[scenes[:, None], order, None].repeat(_CANDIDATES, axis=2)
        start = span.start(steps, rng)
        # Complex numbers make each distance one subtraction, with no short axis to reduce over.
        candidates = np.stack([start, start + steps]).view(complex)[..., 0]
        fits: np.ndarray = abs(steps).max(axis=-1) <= span.high - span.low
        centres = np.empty_like(moves)
        for index in range(objects):
            chosen = fits[:, index].argmax(axis=1)
            centres[scenes, order[:, index]] = start[scenes, index, chosen]
            taken = candidates[:, scenes, index, chosen, None, None]
            nearest = abs(candidates[:, :, index + 1 :] - taken).min(axis=0)
            fits[:, index + 1 :] &= nearest >= self._apart
        return centres, fits.max(axis=2).min(axis=1)
