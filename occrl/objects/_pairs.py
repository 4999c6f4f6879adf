"""The pairs that a method learns from and is scored on: generated ones, or the user's own."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from occrl.data import PairData, SceneGenerator, ScenePairs
from occrl.objects._config import ScenesRunConfig
from occrl.objects._published import published_for
from occrl.training import Stream, stream

Sampled: TypeAlias = dict[str, Tensor]
"""A step's random choices, on the host."""

_AT_ONCE = 48
_GENERATED_FOR_CALIBRATION, _OWN_FOR_CALIBRATION = 64, 200
_VALIDATED = 100


class HeldOut(NamedTuple):
    """A few pairs, with whatever is known of the objects in their first images."""

    before: np.ndarray
    """uint8 `[N, H, W, 3]`."""
    after: np.ndarray
    offsets: np.ndarray
    """`[N, m, d]`."""
    masks: np.ndarray | None
    """bool `[N, k, H, W]`."""
    latents: np.ndarray | None
    """`[N, k, d]`."""
    ordered: bool
    """Whether the offsets are the objects', in the objects' order."""


class GeneratedPairs:
    """Fresh scenes for every step. The held-out ones are the same for every seed.

    Args:
        ordered: give training each object's offset in the objects' order, as equation 1 needs.
    """

    notes = offset_advice = latent_advice = ()

    def __init__(self, config: ScenesRunConfig, *, ordered: bool = False) -> None:
        self._config, self._ordered, scene = config, ordered, config.scene
        self._scenes = SceneGenerator(scene)
        # In scoring every object has a fresh offset, by which it can be told.
        self._held_out = SceneGenerator(dataclasses.replace(scene, moved=0, offset_pool=0))
        self.published = published_for("ours", scene)
        self.description = (
            "generated pairs of images and unordered offsets: "
            f"{scene.objects} {'identical ' * scene.identical}objects"
        )

    def calibration(self) -> tuple[Tensor, Tensor]:
        """Return some training images, and some offsets."""
        rng = stream(Stream.CALIBRATION, self._config.seed)
        pairs = self._scenes.pairs(_GENERATED_FOR_CALIBRATION, rng, ordered=self._ordered)
        return pairs.before, pairs.offsets

    def sample(self, count: int, rng: np.random.Generator) -> Sampled:
        """Choose a step's pairs. They include their `offsets`."""
        return self._scenes.sample_pairs(count, rng, ordered=self._ordered)

    def show(self, sampled: Mapping[str, Tensor]) -> ScenePairs:
        """Return the images and offsets of those pairs, on their device."""
        return self._scenes.render_pairs(sampled)

    def validation(self) -> Iterator[HeldOut]:
        return self._labelled(self._config.eval.validation_scenes, stream(Stream.VALIDATION))

    def test(self) -> Iterator[HeldOut]:
        return self._labelled(self._config.eval.scenes, stream(Stream.TEST))

    def _labelled(self, count: int, rng: np.random.Generator) -> Iterator[HeldOut]:
        for start in range(0, count, _AT_ONCE):
            first, second = self._held_out.labelled_pairs(min(_AT_ONCE, count - start), rng)
            offsets = second.latents - first.latents
            yield HeldOut(first.images, second.images, offsets, first.masks, first.latents, True)


class OwnPairs:
    """The user's pairs, with the methods of `GeneratedPairs`.

    Attributes:
        offset_advice: what to try if the latents do not follow the offsets.
        latent_advice: what to try if they follow the offsets, but not the true latents.
    """

    def __init__(self, data: PairData, *advice: str) -> None:
        self.data, self.notes, self.published = data, data.notes, dict[str, float]()
        self.description = (
            f"{len(data.train):,} pairs of images at {data.config.image_size} pixels, each with "
            f"{data.offsets.shape[1]} unordered offsets"
        )
        self.offset_advice = (
            "check that the table is this recording's, and data.first_frame"
            if data.config.tracks
            else "check that offsets are after minus before",
            "raise data.image_size if the objects are small",
            *advice,
        )
        self.latent_advice = (
            "check that the true latents are the first image's, with the objects in the order of "
            + ("the masks" if data.masks else "the offsets"),
        )

    def filled(self, config: Any, objects: int) -> Any:
        """Return a configuration with what it left to the data, if it has slots for `objects`."""
        slots = config.model.slots or self.data.offsets.shape[1] + 1
        flat = getattr(config.model, "decoder", "") == "broadcast"
        if slots < objects + (flat or config.loss.foreground_weight > 0):
            raise ValueError(
                f"{slots} slots are too few for {objects} objects and the background; set "
                f"model.slots={objects + 1}"
            )
        model = dataclasses.replace(config.model, slots=slots)
        return dataclasses.replace(config, data=self.data.config, model=model)

    def training_rows(self, count: int = _OWN_FOR_CALIBRATION) -> np.ndarray:
        """Return some of the training pairs, the same for every seed."""
        return stream(Stream.CALIBRATION).permutation(self.data.train)[:count]

    def calibration(self) -> tuple[Tensor, Tensor]:
        images = self.show(self.data.pack(self.training_rows())).before
        return images, torch.from_numpy(self.data.offsets[self.data.train])

    def sample(self, count: int, rng: np.random.Generator) -> Sampled:
        return self.data.pack(rng.choice(self.data.train, count))

    def show(self, sampled: Mapping[str, Tensor]) -> ScenePairs:
        before, after = sampled["frames"].movedim(-1, 2) / 255
        return ScenePairs(before, after, sampled["offsets"])

    def validation(self) -> Iterator[HeldOut]:
        return self.labelled(self.data.validation[:_VALIDATED])

    def test(self) -> Iterator[HeldOut]:
        return self.labelled(self.data.test)

    def labelled(self, rows: np.ndarray) -> Iterator[HeldOut]:
        """Yield these pairs. Without masks, their offsets must be in order."""
        data = self.data
        for part in np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE)):
            before, after = data.frames(part)
            masks, latents = (each[part] if each else None for each in (data.masks, data.latents))
            yield HeldOut(before, after, data.offsets[part], masks, latents, masks is None)


Pairs: TypeAlias = GeneratedPairs | OwnPairs
