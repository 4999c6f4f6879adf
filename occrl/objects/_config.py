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
        sign_only: use only the coordinate and the sign of each offset, not its length.
        latent_weight: of the latent loss.
        latent_start: steps before the latent loss applies.
        pixel_stride: addition. Each step reconstructs every n-th row and column; 1 for all.
        slot_cue: addition. Weight of the slots' change of place in the matching; 0 for none.
        total_offset: addition. Weight, within the latent loss, of the error in the offsets' sum.
        robust_scale: addition. Errors beyond this count linearly; 0 squares them all.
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
        scenes: for the final scores.
        validation_scenes: for the curves; none of these is among the final ones.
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
