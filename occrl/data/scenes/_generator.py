"""The data process of Mansouri et al., appendix B: pairs of scenes that differ by known offsets."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from occrl.data.scenes import _drawing
from occrl.data.scenes._config import SceneConfig
from occrl.data.scenes._mechanisms import Mechanisms

# A background is a square grid of random colours, interpolated: its side, darkest and lightest.
_BACKGROUNDS = {
    "white": (1, 1.0, 1.0),
    "black": (1, 0.0, 0.0),
    "gradient": (2, 0.6, 1.0),
    "texture": (12, 0.6, 1.0),
}


class ScenePairs(NamedTuple):
    """All that training may see of a batch of pairs."""

    before: Tensor
    """`[B, 3, H, W]`, in [0, 1]."""
    after: Tensor
    """`[B, 3, H, W]`, in [0, 1]."""
    offsets: Tensor
    """`[B, m, d]`: each changed object's change of properties, in no particular order."""


class LabelledScenes(NamedTuple):
    """Scenes with their ground truth, for scoring."""

    images: np.ndarray
    """uint8 `[N, H, W, 3]`."""
    latents: np.ndarray
    """`[N, k, d]`."""
    masks: np.ndarray
    """bool `[N, k, H, W]`."""


class SceneGenerator:
    """Draws scenes of flat objects. The output depends on the given `rng` alone.

    Attributes:
        targets: the properties that offsets change, and that a model should recover.

    Raises:
        ValueError: if the objects do not fit in the image.
    """

    def __init__(self, config: SceneConfig) -> None:
        self.config, self.targets = config, config.target_names
        self._columns = [_drawing.PROPERTIES.index(name) for name in self.targets]
        self._mechanisms = Mechanisms(config)

    def pairs(
        self,
        count: int,
        rng: np.random.Generator,
        device: torch.device | str = "cpu",
        *,
        ordered: bool = False,
    ) -> ScenePairs:
        """Return `count` pairs, rendered on `device`.

        With `ordered`, the offsets are `[B, k, d]` instead: a row for every object, in the order
        of the true latents. That is the vector δ of equation 1.
        """
        sampled = self.sample_pairs(count, rng, ordered=ordered)
        return self.render_pairs({name: each.to(device) for name, each in sampled.items()})

    def sample_pairs(
        self, count: int, rng: np.random.Generator, *, ordered: bool = False
    ) -> dict[str, Tensor]:
        """Make the random choices of `pairs`, on the host."""
        before, offsets, moved = self._mechanisms.sample(count, rng)
        shown = offsets if ordered else np.take_along_axis(offsets, moved[..., None], axis=1)
        return {
            "objects": _tensor(np.concatenate([before, before + offsets])),
            "backgrounds": _tensor(self._backgrounds(count, rng)),
            "offsets": _tensor(shown[..., self._columns]),
        }

    def render_pairs(self, sampled: Mapping[str, Tensor]) -> ScenePairs:
        """Render what `sample_pairs` returned, on its device. A CUDA graph can capture this."""
        images, _ = self._render(sampled["objects"], sampled["backgrounds"].repeat(2, 1, 1, 1))
        first, second = images.chunk(2)
        return ScenePairs(first, second, sampled["offsets"])

    def labelled(self, count: int, rng: np.random.Generator) -> LabelledScenes:
        """Return the first frames of `count` pairs, with their true latents and masks."""
        return self._label(
            self._mechanisms.sample(count, rng).before, self._backgrounds(count, rng)
        )

    def labelled_pairs(
        self, count: int, rng: np.random.Generator
    ) -> tuple[LabelledScenes, LabelledScenes]:
        """Return both frames of `count` pairs. Objects have the same order in both."""
        before, offsets, _ = self._mechanisms.sample(count, rng)
        backgrounds = self._backgrounds(count, rng)
        return self._label(before, backgrounds), self._label(before + offsets, backgrounds)

    def _label(self, properties: np.ndarray, backgrounds: np.ndarray) -> LabelledScenes:
        objects, images, masks = _tensor(properties), [], []
        # In parts, since float images take four times the memory of the result.
        for part in zip(objects.split(256), _tensor(backgrounds).split(256), strict=True):
            drawn, coverage = self._render(*part)
            images.append(drawn.mul_(255).round_().byte())
            masks.append(_drawing.visible_masks(coverage))
        return LabelledScenes(
            torch.cat(images).permute(0, 2, 3, 1).contiguous().numpy(),
            objects[..., self._columns].numpy(),
            torch.cat(masks).numpy(),
        )

    def _backgrounds(self, count: int, rng: np.random.Generator) -> np.ndarray:
        side, darkest, lightest = _BACKGROUNDS[self.config.background]
        return rng.uniform(darkest, lightest, (count, 3, side, side))

    def _render(self, objects: Tensor, backgrounds: Tensor) -> tuple[Tensor, Tensor]:
        """Return the images, and the share of each pixel that each object covers."""
        size, varying = self.config.image_size, self.config.varying
        if "angle" in varying:
            coverage = _drawing.shape_coverage(objects, size, _drawing.ORIENTED_SHAPES)
        elif "shape" in varying:
            coverage = _drawing.shape_coverage(objects, size, _drawing.SHAPES)
        else:
            coverage = _drawing.disc_coverage(objects, size)
        if backgrounds.shape[-1] > 1:
            backgrounds = nn.functional.interpolate(
                backgrounds, size, mode="bilinear", align_corners=True
            )
        return _drawing.paint(objects, coverage, backgrounds), coverage


def _tensor(values: np.ndarray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))
