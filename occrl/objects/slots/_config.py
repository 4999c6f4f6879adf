"""The settings of the paper's method. Those marked as additions are not in the paper."""

import math
from typing import Literal

from pydantic import NonNegativeFloat

from occrl.config import Idle, settings
from occrl.objects._config import (
    Few,
    OffsetLossConfig,
    PairsRunConfig,
    ScenesRunConfig,
    SlotCount,
    Width,
)
from occrl.objects.networks._decoders import UPSAMPLINGS
from occrl.training import TrainConfig


@settings
class ModelConfig:
    """The network.

    Attributes:
        encoder: "patches" suits a CPU. "pixels" is the authors', in which every pixel is a token.
        decoder: "mlp" decodes each pixel by itself. "convolutional" is the authors'.
        head: one network for all properties, or a "separate" one for each, as the authors have.
        slots: 0 means one for each object and one for the background.
        width: of the tokens and the slots.
        iterations: rounds of slot attention.
        patch: side, in pixels, of the square that becomes one token.
        patch_channels: width of the encoder's first layer.
        encoder_layers: 3 × 3 convolutions after that one.
        decoder_width: of the MLP decoder's hidden layers.
        decoder_layers: how many of those there are.
        centred_decoder: addition. The MLP measures positions from each slot's centre, so that one
            shape serves everywhere. It needs `locality`.
        subtract_background: addition. Centre the pixels on the background colour, not on grey.
        fit_background: addition. The background is a fixed picture plus a colour for each image,
            and the objects' contrast with it is normalised. Otherwise it is one colour.
        seeding: addition. Start the slots at foreground tokens that lie far apart.
        locality: addition. Each slot prefers the pixels around a centre that it predicts.
        sinkhorn: slot attention gives each slot an equal share of the tokens, by learned weights.
            It excludes `locality`.
        implicit: differentiate only the last round of slot attention.
        bounded_colours: the convolutional decoder gives no colour far beyond black or white, so
            that a slot needs its mask to show an object.
    """

    encoder: Literal["patches", "pixels"] = "patches"
    decoder: Literal["mlp", "convolutional"] = "mlp"
    head: Literal["shared", "separate"] = "shared"
    slots: SlotCount = 0
    width: Width = 32
    iterations: Few = 3
    patch: Few = 4
    patch_channels: Width = 16
    encoder_layers: Few = 1
    decoder_width: Width = 16
    decoder_layers: Few = 1
    centred_decoder: bool = False
    subtract_background: bool = True
    fit_background: bool = False
    seeding: bool = True
    locality: bool = True
    sinkhorn: bool = False
    implicit: bool = False
    bounded_colours: bool = False

    def __post_init__(self) -> None:
        if self.centred_decoder and not self.locality:
            raise ValueError("centred_decoder needs model.locality; turn both off, or neither")
        if self.sinkhorn and self.locality:
            raise ValueError("sinkhorn cannot be combined with model.locality; turn one off")

    def idle(self) -> Idle:
        if self.encoder != "patches":
            yield "patch patch_channels encoder_layers", "unless model.encoder is patches"
        if self.decoder != "mlp":
            yield "decoder_width decoder_layers centred_decoder", "unless model.decoder is mlp"
        if self.decoder != "convolutional":
            yield "bounded_colours", "unless model.decoder is convolutional"
        if self.iterations == 1:
            yield "implicit", "with one round of attention"

    @property
    def token_size(self) -> int:
        """The side, in pixels, of the square that one token stands for."""
        return self.patch if self.encoder == "patches" else 1

    @property
    def size_step(self) -> int:
        """The images' side must be a multiple of this."""
        return math.lcm(self.token_size, 2**UPSAMPLINGS if self.decoder == "convolutional" else 1)

    def require_fit(self, key: str, size: int) -> None:
        if size % self.size_step:
            cause = "model.patch" if size % self.token_size else "the decoder's upsampling"
            raise ValueError(f"{key} must be a multiple of {cause} ({self.size_step}), got {size}")


@settings
class LossConfig(OffsetLossConfig):
    """The objective.

    Attributes:
        matcher: "hungarian" for equation 6; "lp" or "exact" for equation 7; "minimum" for
            pairs with a single offset, where it matches that one alone and no still slots.
        reconstruction_weight: of the pixels' mean squared error.
        foreground_weight: addition. Of `foreground_loss`, which leaves the background to the last
            slot, so that the others' masks cover whole objects.
        still_slots: addition. Slots that no offset is left for must not change.
    """

    matcher: Literal["exact", "lp", "hungarian", "minimum"] = "exact"
    reconstruction_weight: NonNegativeFloat = 20.0
    foreground_weight: NonNegativeFloat = 0.0
    still_slots: bool = True

    def idle(self) -> Idle:
        if self.matcher == "minimum":
            yield "still_slots", "when loss.matcher is minimum"
        if not (self.reconstruction_weight or self.foreground_weight):
            yield "pixel_stride", "with no loss on pixels"
        if not self.latent_weight:
            keys = "matcher sign_only latent_start slot_cue still_slots total_offset robust_scale"
            yield keys, "when loss.latent_weight is 0"


@settings
class ObjectsConfig(ScenesRunConfig):
    """Slot attention on generated scenes. With no arguments it is the preset `balls`."""

    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model.require_fit("scene.image_size", self.image_size)
        if 0 < self.model.slots < self.objects:
            raise ValueError(
                f"model.slots is {self.model.slots}, too few for {self.objects} objects"
            )
        if self.loss.matcher == "minimum" and self.scene.offsets_per_pair > 1:
            raise ValueError('loss.matcher "minimum" takes one offset a pair; set scene.moved=1')


@settings
class PairsConfig(PairsRunConfig):
    """Slot attention on your own pairs. With no arguments it is the preset `pairs-slots`."""

    model: ModelConfig = ModelConfig(
        encoder_layers=2, decoder_layers=2, centred_decoder=True, fit_background=True
    )
    loss: LossConfig = LossConfig(foreground_weight=2.0)
    train: TrainConfig = TrainConfig(steps=3000, validate_every=250)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model.require_fit("data.image_size", self.image_size)
