"""The settings of the object-centric method. Those marked as additions are not in the paper."""

import math
from dataclasses import dataclass, field
from typing import Literal

from occrl.data import SceneConfig
from occrl.objects._full_size import UPSAMPLING
from occrl.training import TrainConfig
from occrl.training._config import require_between

WITHOUT_ADDITIONS = {
    "model.seeding": False,
    "model.locality": False,
    "model.subtract_background": False,
    "loss.slot_cue": 0,
    "loss.total_offset": 0,
    "loss.still_slots": False,
    "loss.robust_scale": 0,
    "loss.pixel_stride": 1,
}
"""The overrides that switch off everything that is not in the paper."""


@dataclass(frozen=True)
class ModelConfig:
    """The network.

    Attributes:
        architecture: "small" suits a CPU. "paper" is the authors' full-size network, in which
            every pixel is a token; it ignores the patch, encoder and decoder sizes below.
        slots: 0 means one for each object and one for the background.
        width: of the tokens and the slots.
        iterations: rounds of slot attention.
        patch: side, in pixels, of the square that becomes one token.
        patch_channels: width of the encoder's first layer.
        encoder_layers: 3 × 3 convolutions after that one.
        decoder_width: of the decoder's hidden layers.
        decoder_layers: how many of those there are.
        subtract_background: addition. Centre the pixels on the background colour, not on grey.
        seeding: addition. Start the slots at foreground tokens that lie far apart.
        locality: addition. Each slot prefers the pixels around a centre that it predicts.
    """

    architecture: Literal["small", "paper"] = "small"
    slots: int = 0
    width: int = 32
    iterations: int = 3
    patch: int = 4
    patch_channels: int = 16
    encoder_layers: int = 1
    decoder_width: int = 16
    decoder_layers: int = 1
    subtract_background: bool = True
    seeding: bool = True
    locality: bool = True

    def __post_init__(self) -> None:
        require_between(self, 0, 32, "slots")
        require_between(self, 1, 1024, "width", "patch_channels", "decoder_width")
        require_between(self, 1, 16, "iterations", "patch", "encoder_layers", "decoder_layers")

    @property
    def token_size(self) -> int:
        """The side, in pixels, of the square that one token stands for."""
        return 1 if self.architecture == "paper" else self.patch


@dataclass(frozen=True)
class LossConfig:
    """The objective. Latent errors are in units of each property's typical offset.

    Attributes:
        matcher: "hungarian" for equation 6; "lp" or "exact" for equation 7; "minimum" for
            pairs with a single offset, where it matches that one alone and no still slots.
        sign_only: use only the coordinate and the sign of each offset, not its length.
        reconstruction_weight: of the pixels' mean squared error.
        latent_weight: of the latent loss.
        latent_start: steps of reconstruction alone before the latent loss applies.
        pixel_stride: addition. Each step reconstructs every n-th row and column; 1 for all.
        slot_cue: addition. Weight of the slots' change of place in the matching; 0 for none.
        still_slots: addition. Slots that no offset is left for must not change.
        total_offset: addition. Weight, within the latent loss, of `total_offset_loss`.
        robust_scale: addition. Errors beyond this count linearly; 0 squares them all.
    """

    matcher: Literal["exact", "lp", "hungarian", "minimum"] = "exact"
    sign_only: bool = False
    reconstruction_weight: float = 20.0
    latent_weight: float = 0.15
    latent_start: int = 0
    pixel_stride: int = 4
    slot_cue: float = 5.0
    still_slots: bool = True
    total_offset: float = 1.0
    robust_scale: float = 0.15

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, "reconstruction_weight", "latent_weight", "latent_start")
        require_between(self, 0, math.inf, "slot_cue", "total_offset", "robust_scale")
        require_between(self, 1, 16, "pixel_stride")


@dataclass(frozen=True)
class EvalConfig:
    """How many held-out scenes are scored.

    Attributes:
        scenes: for the final scores.
        validation_scenes: for the curves; none of these is among the final ones.
    """

    scenes: int = 1000
    validation_scenes: int = 100

    def __post_init__(self) -> None:
        require_between(self, 8, 1_000_000, "scenes", "validation_scenes")


@dataclass(frozen=True)
class ObjectsConfig:
    """Everything that determines a run."""

    seed: int = 0
    scene: SceneConfig = field(default_factory=SceneConfig)
    model: ModelConfig = field(default_factory=ModelConfig)
    loss: LossConfig = field(default_factory=LossConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    eval: EvalConfig = field(default_factory=EvalConfig)

    def __post_init__(self) -> None:
        require_between(self, 0, 2**63 - 1, "seed")
        if 0 < self.model.slots < self.scene.objects:
            raise ValueError(
                f"model.slots is {self.model.slots}, too few for {self.scene.objects} objects"
            )
        step, cause = self.model.patch, "model.patch"
        if self.model.architecture == "paper":
            step, cause = UPSAMPLING, "the decoder's upsampling"
        if self.scene.image_size % step:
            raise ValueError(
                f"scene.image_size must be a multiple of {cause} ({step}), "
                f"got {self.scene.image_size}"
            )
        if self.loss.matcher == "minimum" and self.scene.offsets_per_pair > 1:
            raise ValueError('loss.matcher "minimum" takes one offset a pair; set scene.moved=1')
