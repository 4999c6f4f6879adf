"""The autoencoder whose feature is split, with the networks that a configuration asks for."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from occrl.factors._config import NetworksConfig
from occrl.factors._modulated import ModulatedDecoder, ModulatedEncoder
from occrl.factors._networks import Decoder, Encoder


class Features(NamedTuple):
    """The two parts of the feature of N images, `[N, varying]` and `[N, common]`."""

    varying: Tensor
    common: Tensor


def _shape(config: NetworksConfig, image_size: int) -> dict[str, Any]:
    stages = config.stages_for(image_size)
    return {"width": config.width, "stages": stages, "normalization": config.normalization}


def encoder_for(
    config: NetworksConfig, channels: int, image_size: int, further: int = 0
) -> nn.Module:
    """Return an encoder of the two features, and of `further` values after them."""
    sizes, shape = (config.varying, config.common, further), _shape(config, image_size)
    if config.networks == "modulated":
        return ModulatedEncoder(channels, image_size, *sizes, **shape)
    return Encoder(channels, image_size, sum(sizes), **shape)


def _decoder_for(config: NetworksConfig, channels: int, image_size: int) -> nn.Module:
    sizes, shape = (config.varying, config.common), _shape(config, image_size)
    if config.networks == "modulated":
        return ModulatedDecoder(*sizes, channels, image_size, **shape)
    return Decoder(sum(sizes), channels, image_size, **shape)


class SplitAutoencoder(nn.Module):
    """An autoencoder whose feature has a varying part and a common part.

    Images are floats from 0 to 1, `[N, channels, image_size, image_size]`, of any size.
    `encoder` is your own, from images to `[N, config.varying + config.common]`, and `decoder`
    goes the other way.
    """

    def __init__(
        self,
        config: NetworksConfig,
        *,
        channels: int,
        image_size: int,
        encoder: nn.Module | None = None,
        decoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.config, self.channels, self.image_size = config, channels, image_size
        self.encoder = encoder or encoder_for(config, channels, image_size)
        self.decoder = decoder or _decoder_for(config, channels, image_size)

    def encode(self, images: Tensor) -> Features:
        """Enc: return each image's varying and common feature."""
        return self.split(self.encoder(images))[0]

    def split(self, outputs: Tensor) -> tuple[Features, Tensor]:
        """Return the features in an encoder's outputs, and whatever follows them."""
        sizes = [self.config.varying, self.config.common]
        varying, common, rest = outputs.float().split(
            [*sizes, outputs.shape[1] - sum(sizes)], dim=1
        )
        if self.config.softmax_sum:
            varying = self.config.softmax_sum * varying.softmax(dim=1)
        return Features(varying, common), rest

    def decode(self, varying: Tensor, common: Tensor) -> Tensor:
        """Dec: return the images that have these features."""
        return self.decoder(torch.cat([varying, common], dim=1))
