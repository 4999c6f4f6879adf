"""The data process of Mansouri et al., appendix B: pairs of scenes that differ by known offsets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from occrl.data._drawing import PROPERTIES, draw, visible_masks

_MIN_HUES = 6
_CANDIDATES = 32
_ROUNDS = 200


@dataclass(frozen=True)
class SceneConfig:
    """What generated scenes look like. Lengths are fractions of the image's side.

    Attributes:
        objects: discs in each scene.
        identical: give all discs one colour; otherwise no two in a scene share one.
        radius: of a disc.
        gap: least distance between the edges of two discs.
        min_offset: shortest move. Each disc moves along one axis between the two frames.
        max_offset: longest move.
        image_size: side of the image, in pixels.
    """

    objects: int = 3
    identical: bool = False
    radius: float = 0.08
    gap: float = 0.04
    min_offset: float = 0.05
    max_offset: float = 0.2
    image_size: int = 64

    def __post_init__(self) -> None:
        if not 1 <= self.objects <= 31:
            raise ValueError(f"objects must be from 1 to 31, got {self.objects}")
        if not 16 <= self.image_size <= 512:
            raise ValueError(f"image_size must be from 16 to 512, got {self.image_size}")
        if not 0.5 / self.image_size <= self.radius < 0.5:
            raise ValueError(f"radius must be from half a pixel to under 0.5, got {self.radius}")
        if self.gap < 0:
            raise ValueError(f"gap must be at least 0, got {self.gap}")
        if not (0 <= self.min_offset <= self.max_offset and 0 < self.max_offset < 1):
            raise ValueError(
                "max_offset must be above 0 and below 1, and min_offset from 0 to max_offset, "
                f"got {self.max_offset} and {self.min_offset}"
            )


class ScenePairs(NamedTuple):
    """All that training may see of a batch of pairs."""

    before: Tensor
    """`[B, 3, H, W]`, in [0, 1]."""
    after: Tensor
    """`[B, 3, H, W]`, in [0, 1]."""
    offsets: Tensor
    """`[B, m, d]`: each object's change of properties, in no particular order."""


class LabelledScenes(NamedTuple):
    """Scenes with their ground truth, for scoring."""

    images: np.ndarray
    """uint8 `[N, H, W, 3]`."""
    latents: np.ndarray
    """`[N, k, d]`."""
    masks: np.ndarray
    """bool `[N, k, H, W]`."""


class SceneGenerator:
    """Draws scenes of discs on white. The output depends on the given `rng` alone."""

    targets = ("x", "y")
    """The properties that offsets change, and that a model should recover."""

    def __init__(self, config: SceneConfig) -> None:
        self.config = config
        self._columns = [PROPERTIES.index(name) for name in self.targets]

    def pairs(
        self, count: int, rng: np.random.Generator, device: torch.device | str = "cpu"
    ) -> ScenePairs:
        """Return `count` pairs, rendered on `device`."""
        frames = torch.from_numpy(self._properties(count, rng)).to(device)
        before, after = draw(frames.flatten(0, 1), self.config.image_size).chunk(2)
        return ScenePairs(before, after, (frames[1] - frames[0])[..., self._columns])

    def labelled(self, count: int, rng: np.random.Generator) -> LabelledScenes:
        """Return the first frames of `count` pairs, with their true latents and masks."""
        objects = torch.from_numpy(self._properties(count, rng)[0])
        size = self.config.image_size
        # In parts, since float images take four times the memory of the result.
        images = [draw(part, size).mul_(255).round_().byte() for part in objects.split(256)]
        masks = [visible_masks(part, size) for part in objects.split(256)]
        return LabelledScenes(
            torch.cat(images).permute(0, 2, 3, 1).contiguous().numpy(),
            objects[..., self._columns].numpy(),
            torch.cat(masks).numpy(),
        )

    def _properties(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Equations 2 and 3: every property of every object in both frames, `[2, count, k, P]`."""
        x, y = np.moveaxis(self._positions(count, rng), -1, 0)
        values = {"x": x, "y": y, "hue": self._hues(count, rng), "size": self.config.radius}
        columns = [np.broadcast_to(values[name], x.shape) for name in PROPERTIES]
        return np.stack(columns, axis=-1).astype(np.float32)

    def _hues(self, count: int, rng: np.random.Generator) -> np.ndarray:
        objects = self.config.objects
        if self.config.identical:
            return np.full((count, objects), 0.6)
        palette = max(objects, _MIN_HUES)
        return rng.random((count, palette)).argsort(axis=1)[:, :objects] / palette

    def _positions(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Centres `[2, count, k, 2]` that keep the discs whole and apart in both frames."""
        config = self.config
        positions = np.empty((2, count, config.objects, 2))
        pending = np.arange(count)
        for _ in range(_ROUNDS):
            positions[:, pending], placed = self._place(len(pending), rng)
            pending = pending[~placed]
            if not len(pending):
                return positions
        raise ValueError(
            f"cannot place {config.objects} discs of radius {config.radius} with a gap of "
            f"{config.gap} and moves of at least {config.min_offset}; lower one of these"
        )

    def _place(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Give each disc in turn its first candidate that fits; say which scenes are complete."""
        config = self.config
        shape = (count, config.objects, _CANDIDATES)
        # Complex numbers make each distance one subtraction, with no short axis to reduce over.
        start = rng.uniform(config.radius, 1 - config.radius, (*shape, 2)).view(complex)[..., 0]
        direction = np.array([1, -1, 1j, -1j])[rng.integers(4, size=shape)]
        move = direction * rng.uniform(config.min_offset, config.max_offset, shape)
        candidates = np.stack([start, start + move])
        from_middle = candidates[1] - (0.5 + 0.5j)
        fits = np.maximum(abs(from_middle.real), abs(from_middle.imag)) <= 0.5 - config.radius
        chosen = np.empty((2, count, config.objects), complex)
        for index in range(config.objects):
            chosen[:, :, index] = candidates[:, np.arange(count), index, fits[:, index].argmax(1)]
            distance = abs(candidates[:, :, index + 1 :] - chosen[:, :, index, None, None])
            fits[:, index + 1 :] &= (distance >= 2 * config.radius + config.gap).all(axis=0)
        return np.stack([chosen.real, chosen.imag], axis=-1), fits.any(axis=2).all(axis=1)
