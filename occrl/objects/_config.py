"""The settings of the object-centric method. Those marked as additions are not in the paper."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from occrl.config import require_between, require_few_pixels
from occrl.data import PairDataConfig, SceneConfig
from occrl.training import TrainConfig

MOST_SLOTS = 32
UPSAMPLINGS = 3
"""How often the full-size decoder doubles its side."""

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
            "objectness" learns from your own pairs what an object is, and ignores every switch.
        slots: 0 means one for each object and one for the background. "objectness" adds more if
            the training images show more objects.
        width: of the tokens and the slots.
        iterations: rounds of slot attention.
        patch: side, in pixels, of the square that becomes one token.
        patch_channels: width of the encoder's first layer.
        encoder_layers: 3 × 3 convolutions after that one.
        decoder_width: of the decoder's hidden layers.
        decoder_layers: how many of those there are.
        centred_decoder: addition. The decoder draws around each slot's centre, so that one shape
            serves everywhere. It needs `locality`.
        subtract_background: addition. Centre the pixels on the background colour, not on grey.
        fit_background: addition. The background is a fixed picture plus a colour for each image,
            and the objects' contrast with it is normalised. Otherwise it is one colour.
        seeding: addition. Start the slots at foreground tokens that lie far apart.
        locality: addition. Each slot prefers the pixels around a centre that it predicts.
        sinkhorn: slot attention gives each slot an equal share of the tokens, by learned weights.
            It excludes `locality`.
        implicit: differentiate only the last round of slot attention.
        bounded_colours: the "paper" decoder draws no colour far beyond black or white, so that a
            slot needs its mask to show an object.
    """

    architecture: Literal["small", "paper", "objectness"] = "small"
    slots: int = 0
    width: int = 32
    iterations: int = 3
    patch: int = 4
    patch_channels: int = 16
    encoder_layers: int = 1
    decoder_width: int = 16
    decoder_layers: int = 1
    centred_decoder: bool = False
    subtract_background: bool = True
    fit_background: bool = False
    seeding: bool = True
    locality: bool = True
    sinkhorn: bool = False
    implicit: bool = False
    bounded_colours: bool = False

    def __post_init__(self) -> None:
        require_between(self, 0, MOST_SLOTS, "slots")
        require_between(self, 1, 1024, "width", "patch_channels", "decoder_width")
        require_between(self, 1, 16, "iterations", "patch", "encoder_layers", "decoder_layers")
        if self.centred_decoder and not self.locality:
            raise ValueError("centred_decoder needs model.locality; turn both off, or neither")
        if self.sinkhorn and self.locality:
            raise ValueError("sinkhorn cannot be combined with model.locality; turn one off")

    @property
    def token_size(self) -> int:
        """The side, in pixels, of the square that one token stands for."""
        return 1 if self.architecture == "paper" else self.patch

    @property
    def size_step(self) -> int:
        """The images' side must be a multiple of this."""
        return 2**UPSAMPLINGS if self.architecture == "paper" else self.patch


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
        foreground_weight: addition. Of `foreground_loss`, which leaves the background to the last
            slot, so that the others' masks cover whole objects.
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
    foreground_weight: float = 0.0
    slot_cue: float = 5.0
    still_slots: bool = True
    total_offset: float = 1.0
    robust_scale: float = 0.15

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, "reconstruction_weight", "latent_weight", "latent_start")
        require_between(self, 0, math.inf, "slot_cue", "total_offset", "robust_scale")
        require_between(self, 0, math.inf, "foreground_weight")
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
        if self.model.architecture == "objectness":
            raise ValueError('model.architecture "objectness" is for the preset pairs only')
        if 0 < self.model.slots < self.scene.objects:
            raise ValueError(
                f"model.slots is {self.model.slots}, too few for {self.scene.objects} objects"
            )
        _check_size("scene.image_size", self.scene.image_size, self.model, self.train)
        if self.loss.matcher == "minimum" and self.scene.offsets_per_pair > 1:
            raise ValueError('loss.matcher "minimum" takes one offset a pair; set scene.moved=1')

    @property
    def property_names(self) -> Sequence[str]:
        """What each latent of a slot stands for."""
        return self.scene.target_names


_PAIRS_MODEL = ModelConfig(
    encoder_layers=2, decoder_layers=2, centred_decoder=True, fit_background=True
)
_PAIRS_LOSS = LossConfig(foreground_weight=2.0)
_PAIRS_TRAIN = TrainConfig(steps=3000, validate_every=250)


@dataclass(frozen=True)
class PairsConfig:
    """Everything that determines a run on your own pairs."""

    seed: int = 0
    data: PairDataConfig = field(default_factory=PairDataConfig)
    model: ModelConfig = _PAIRS_MODEL
    loss: LossConfig = _PAIRS_LOSS
    train: TrainConfig = _PAIRS_TRAIN

    def __post_init__(self) -> None:
        require_between(self, 0, 2**63 - 1, "seed")
        _check_size("data.image_size", self.data.image_size, self.model, self.train)

    @property
    def property_names(self) -> Sequence[str]:
        """What each latent of a slot stands for."""
        return self.data.property_names


def _check_size(key: str, size: int, model: ModelConfig, train: TrainConfig) -> None:
    require_few_pixels("train.batch_size", train.batch_size, size)
    if size % model.size_step:
        cause = "the decoder's upsampling" if model.architecture == "paper" else "model.patch"
        raise ValueError(f"{key} must be a multiple of {cause} ({model.size_step}), got {size}")
