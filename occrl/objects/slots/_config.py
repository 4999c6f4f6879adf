"""The settings of the paper's method. Those marked as additions are not in the paper."""

import math
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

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
        encoder: "patches" suits a CPU. "edges" is the same network, but starts by giving zero where
            the image is flat, and learns slowly. "pixels" is the authors', with a token a pixel.
        decoder: "broadcast" is the fused MLP, in front of one learned colour. "mlp" has no such
            background, and can use `locality`. "convolutional" is the authors'.
        head: one network for all properties, or a "separate" one for each, as the authors have.
        head_gain: multiplies the latents. If they start much smaller than the scene, double
            matching explains the offsets by the differences between objects, and they stay small.
        slots: 0 means one for each object and one for the background.
        width: of the tokens and the slots.
        iterations: rounds of slot attention.
        starts: addition. A trained model tries this many starts of slot attention on each image,
            and keeps the one that reconstructs it best.
        patch: side, in pixels, of the square that becomes one token.
        patch_channels: width of the encoder's first layer.
        encoder_layers: 3 × 3 convolutions after that one.
        decoder_width: of an MLP decoder's hidden layers.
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

    encoder: Literal["edges", "patches", "pixels"] = "edges"
    decoder: Literal["broadcast", "mlp", "convolutional"] = "broadcast"
    head: Literal["shared", "separate"] = "shared"
    head_gain: PositiveFloat = 6.0
    slots: SlotCount = 0
    width: Width = 32
    iterations: Few = 7
    starts: Few = 8
    patch: Few = 4
    patch_channels: Width = 16
    encoder_layers: Few = 1
    decoder_width: Width = 32
    decoder_layers: Few = 2
    centred_decoder: bool = False
    subtract_background: bool = False
    fit_background: bool = False
    seeding: bool = False
    locality: bool = False
    sinkhorn: bool = True
    implicit: bool = True
    bounded_colours: bool = False

    def __post_init__(self) -> None:
        if self.centred_decoder and not self.locality:
            raise ValueError("centred_decoder needs model.locality; turn both off, or neither")
        if self.locality and (self.sinkhorn or self.decoder == "broadcast"):
            other = "sinkhorn" if self.sinkhorn else 'decoder "broadcast"'
            raise ValueError(
                f"{other} cannot be combined with model.locality; start from the preset "
                "balls-seeded, which has locality"
            )
        if self.encoder == "edges" and self.patch == 1:
            raise ValueError('patch is 1, which shows no edge; set model.encoder="patches"')

    def idle(self) -> Idle:
        if self.encoder == "pixels":
            yield "patch patch_channels encoder_layers", "when model.encoder is pixels"
        if self.decoder == "convolutional":
            yield "decoder_width decoder_layers", "when model.decoder is convolutional"
        if self.decoder != "mlp":
            yield "centred_decoder", "unless model.decoder is mlp"
        if self.decoder != "convolutional":
            yield "bounded_colours", "unless model.decoder is convolutional"
        if self.iterations == 1:
            yield "implicit", "with one round of attention"

    @property
    def token_size(self) -> int:
        """The side, in pixels, of the square that one token stands for."""
        return 1 if self.encoder == "pixels" else self.patch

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

    matcher: Literal["exact", "lp", "hungarian", "minimum"] = "lp"
    latent_weight: NonNegativeFloat = 0.05
    latent_start: NonNegativeInt = 1000
    slot_cue: NonNegativeFloat = 0.0
    total_offset: NonNegativeFloat = 0.0
    reconstruction_weight: NonNegativeFloat = 20.0
    foreground_weight: NonNegativeFloat = 0.0
    still_slots: bool = False

    def idle(self) -> Idle:
        if self.matcher == "minimum":
            yield "still_slots", "when loss.matcher is minimum"
        if not (self.reconstruction_weight or self.foreground_weight):
            yield "pixel_stride", "with no loss on pixels"
        if not self.latent_weight:
            keys = "matcher sign_only latent_start slot_cue still_slots total_offset robust_scale"
            yield keys, "when loss.latent_weight is 0"


_TRAIN = TrainConfig(
    steps=4000,
    batch_size=8,
    learning_rate=4e-3,
    warmup_steps=300,
    log_every=50,
    validate_every=500,
    checkpoint_every=1000,
)


def _require_a_background_slot(model: ModelConfig, loss: LossConfig) -> None:
    if loss.foreground_weight and model.decoder == "broadcast":
        raise ValueError(
            'loss.foreground_weight needs a slot that draws the background; set model.decoder="mlp"'
        )


@settings
class ObjectsConfig(ScenesRunConfig):
    """Slot attention on generated scenes. With no arguments it is the preset `balls`."""

    model: ModelConfig = ModelConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = _TRAIN

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model.require_fit("scene.image_size", self.image_size)
        _require_a_background_slot(self.model, self.loss)
        flat = self.model.decoder == "broadcast"
        if 0 < self.model.slots < self.objects + flat:
            raise ValueError(
                f"model.slots is {self.model.slots}, too few for {self.objects} objects"
                + " and the background" * flat
            )
        painted = self.scene.background in ("gradient", "texture")
        if painted and self.model.decoder == "broadcast" and not self.model.fit_background:
            raise ValueError(
                f'scene.background is "{self.scene.background}", but this decoder draws one flat '
                "colour; start from the preset balls-seeded, or set model.fit_background=true"
            )
        if self.loss.matcher == "minimum" and self.scene.offsets_per_pair > 1:
            raise ValueError('loss.matcher "minimum" takes one offset a pair; set scene.moved=1')


@settings
class PairsConfig(PairsRunConfig):
    """Slot attention on your own pairs. With no arguments it is the preset `pairs-slots`."""

    model: ModelConfig = ModelConfig(subtract_background=True, fit_background=True)
    loss: LossConfig = LossConfig()
    train: TrainConfig = _TRAIN

    def __post_init__(self) -> None:
        super().__post_init__()
        self.model.require_fit("data.image_size", self.image_size)
        _require_a_background_slot(self.model, self.loss)
