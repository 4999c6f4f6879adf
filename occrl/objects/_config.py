"""The settings that the object-centric methods share."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Self, TypeAlias

from pydantic import NonNegativeFloat, NonNegativeInt

from occrl.config import Role, between, override, require_few_pixels, settings
from occrl.data import PairDataConfig, SceneConfig, with_table
from occrl.training import RunConfig

MAX_SLOTS = 32
_TABLE_SETTINGS = ("data.frame_column", "data.id_column", "data.first_frame")

SlotCount: TypeAlias = Annotated[int, between(0, MAX_SLOTS)]
Width: TypeAlias = Annotated[int, between(1, 1024)]
Few: TypeAlias = Annotated[int, between(1, 16)]


@settings
class OffsetLossConfig:
    """What every objective of slots has. Latent errors are in each property's typical offsets.

    Attributes:
        sign_only: Uses only which coordinate each offset changes and in which direction, and not
            how far.
        latent_weight: The weight of the latent loss. A much larger one can keep slots from binding
            to objects.
        latent_start: Steps of reconstruction alone before the latent loss applies.
        pixel_stride: An addition. Each step reconstructs every n-th row and column, on a randomly
            shifted grid.
        slot_cue: An addition. How much a change in the place and spread of a slot's attention costs
            when offsets are matched. It steers the matching, and is not in the loss. Without it,
            wrong latents can explain the offsets.
        total_offset: An addition. The weight, within the latent loss, of the error in the offsets'
            sum. That needs no matching, so it pulls a mirrored latent out of its local minimum.
        robust_scale: An addition. Latent errors larger than this fraction of a typical offset count
            linearly. 0 squares them all. In `pairs`, it applies only to the offsets' sum.
    """

    sign_only: bool = False
    latent_weight: NonNegativeFloat = 0.15
    latent_start: NonNegativeInt = 0
    pixel_stride: Few = 4
    slot_cue: NonNegativeFloat = 5.0
    total_offset: NonNegativeFloat = 1.0
    robust_scale: NonNegativeFloat = 0.15


@settings
class EvalConfig:
    """How many held-out scenes are scored.

    Attributes:
        scenes: Test scenes, for the final scores.
        validation_scenes: Validation scenes, for the training curves. They are separate from the
            test scenes.
    """

    scenes: Annotated[int, between(8, 1_000_000), Role.ADJUSTABLE] = 1000
    validation_scenes: Annotated[int, between(8, 1_000_000), Role.ADJUSTABLE] = 100


@settings
class ScenesRunConfig(RunConfig):
    """A run on generated scenes."""

    scene: SceneConfig = SceneConfig()
    eval: EvalConfig = EvalConfig()

    def __post_init__(self) -> None:
        require_few_pixels("train.batch_size", self.train.batch_size, self.image_size)

    @property
    def image_size(self) -> int:
        return self.scene.image_size

    @property
    def objects(self) -> int:
        return self.scene.objects

    @property
    def property_names(self) -> Sequence[str]:
        """What each latent of a slot stands for."""
        return self.scene.target_names

    @property
    def levels(self) -> str:
        """How images of more than 8 bits are scaled."""
        return ""


@settings
class PairsRunConfig(RunConfig):
    """A run on the user's pairs. It has the properties of a run on scenes."""

    data: PairDataConfig = PairDataConfig()
    model: Any = None

    def __post_init__(self) -> None:
        require_few_pixels("train.batch_size", self.train.batch_size, self.image_size)

    @property
    def image_size(self) -> int:
        return self.data.image_size

    @property
    def objects(self) -> int:
        return max(self.model.slots - 1, 1)

    @property
    def property_names(self) -> Sequence[str]:
        return self.data.property_names

    @property
    def levels(self) -> str:
        return self.data.levels

    def for_scoring(self, moved: bool, tracks: str | None, overrides: Mapping[str, Any]) -> Self:
        if others := overrides.keys() - _TABLE_SETTINGS:
            raise ValueError(
                f"scoring can set only {', '.join(_TABLE_SETTINGS)}, not {min(others)}"
            )
        if tracks is not None:
            data = with_table(self.data, Path(tracks))
            return override(dataclasses.replace(self, data=data), overrides)
        # The run's own table describes no other data.
        return override(self, {**overrides, "data.tracks": ""} if moved else overrides)
