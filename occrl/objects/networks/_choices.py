"""Chooses the network's parts. No other module here reads the configuration's switches."""

import torch
from torch import Tensor, nn

from occrl.objects._config import ModelConfig
from occrl.objects.networks._attention import LocalSlotAttention, PlacedSlotAttention
from occrl.objects.networks._decoders import BroadcastDecoder, CentredDecoder, ConvolutionalDecoder
from occrl.objects.networks._encoders import patch_encoder, pixel_encoder
from occrl.objects.networks._initialisers import RandomSlots, SeededSlots
from occrl.objects.networks._sinkhorn import SinkhornSlotAttention
from occrl.objects.networks._targets import (
    FittedBackground,
    PlainBackground,
    Target,
    on_background,
    on_grey,
)


def target(config: ModelConfig, image_size: int) -> Target:
    if config.architecture == "objectness":
        return PlainBackground(3, image_size)
    kind = FittedBackground if config.fit_background else PlainBackground
    return kind(3, image_size, on_background if config.subtract_background else on_grey)


def encoder(config: ModelConfig, channels: int) -> nn.Module:
    if config.architecture == "paper":
        return pixel_encoder(channels, config.width)
    return patch_encoder(
        channels, config.patch, config.patch_channels, config.width, config.encoder_layers
    )


def initialiser(config: ModelConfig, objects: int, token_basis: Tensor) -> nn.Module:
    if config.seeding:
        return SeededSlots(config.width, objects, config.token_size, token_basis[:, :2])
    return RandomSlots()


def decoder(config: ModelConfig, channels: int, side: int) -> nn.Module:
    if config.architecture == "paper":
        # Black and white must be within reach, from grey or from any background.
        reach = 1.2 if config.subtract_background else 0.6
        bound = reach if config.bounded_colours else None
        return ConvolutionalDecoder(config.width, channels, side, bound)
    kind = CentredDecoder if config.centred_decoder else BroadcastDecoder
    return kind(config.width, channels, config.decoder_width, config.decoder_layers)


def token_mixer(config: ModelConfig) -> nn.Module:
    """Return the layers that mix each token's features with its position."""
    width = config.width
    if config.architecture == "paper":
        return nn.Sequential(nn.LayerNorm(width), *_mlp(width, width, width))
    return nn.Identity()


def attention(config: ModelConfig, slots: int, token_basis: Tensor) -> PlacedSlotAttention:
    sizes = slots, config.width, config.iterations
    kind = SinkhornSlotAttention if config.sinkhorn else PlacedSlotAttention
    module = LocalSlotAttention(*sizes, token_basis) if config.locality else kind(*sizes)
    module.implicit = config.implicit
    return module


def head(config: ModelConfig, properties: int) -> nn.Module:
    """Return the projection of a slot to its latents."""
    if config.architecture == "paper":
        return _PropertyHeads(config.width, properties)
    return _mlp(config.width, 2 * config.width, properties)


class _PropertyHeads(nn.Module):
    def __init__(self, width: int, properties: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(_mlp(width, width, 1) for _ in range(properties))

    def forward(self, slots: Tensor) -> Tensor:
        return torch.cat([each(slots) for each in self.heads], dim=-1)


def _mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))
