"""The encoder and the decoder of section 3.4: DCGAN's, with fully connected ends."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from occrl.factors._config import NetworksConfig, Normalization

SLOPE = 0.2
# Of the discriminators.
HIDDEN, EMBEDDING = 128, 64
# Pixels differ from their mean by about a quarter, and the first layer should see about 1.
_CONTRAST = 4.0
_FULL_RATE_INPUTS = 256
_BETAS = (0.7, 0.99)


class Features(NamedTuple):
    """The two parts of the feature of N images, `[N, varying]` and `[N, common]`."""

    varying: Tensor
    common: Tensor


def to_tensor(pixels: np.ndarray, device: torch.device) -> Tensor:
    """From uint8 `[N, H, W, C]` to the networks' form."""
    return from_bytes(torch.from_numpy(pixels.copy()).to(device))


def from_bytes(pixels: Tensor) -> Tensor:
    """The same for a tensor, on its device."""
    return pixels.permute(0, 3, 1, 2) / 255


def stage_widths(width: int, stages: int) -> list[int]:
    return [width * min(2**stage, 8) for stage in range(stages)]


def adam(network: nn.Module, rate: float) -> torch.optim.Adam:
    """Return Adam, with a rate for each wide linear layer that falls with its number of inputs.

    Adam moves every weight equally far, so at a rate that suits the convolutions the output of a
    layer with thousands of inputs would jump about.
    """
    groups: dict[float, list[Tensor]] = {}
    for each in network.parameters():
        factor = min(_FULL_RATE_INPUTS / each.shape[1], 1) if each.ndim == 2 else 1
        groups.setdefault(factor * rate, []).append(each)
    settings = [{"params": members, "lr": lr} for lr, members in groups.items()]
    return torch.optim.Adam(settings, betas=_BETAS, fused=True)


def _normalization(kind: Normalization, channels: int) -> nn.Module:
    if kind == "instance":
        # One group for each channel is instance normalisation, with a channels-last kernel.
        return nn.GroupNorm(channels, channels)
    return nn.BatchNorm2d(channels) if kind == "batch" else nn.Identity()


def _upsampling(before: int, after: int) -> nn.Module:
    """A transposed convolution that starts as bilinear interpolation of mixed channels.

    Random kernels would draw a chequerboard that takes thousands of steps to unlearn.
    """
    layer = nn.ConvTranspose2d(before, after, 4, 2, 1)
    taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
    mixing = torch.randn(before, after, 1, 1) / before**0.5 / 2
    with torch.no_grad():
        layer.weight.copy_(mixing * taps[:, None] * taps)
    return layer


class _Centred(nn.Module):
    """A network that reads or draws the difference from a fixed image, which starts as grey."""

    centre: Tensor

    def __init__(self, channels: int, image_size: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.full((image_size, image_size, channels), 0.5))


def centre_on(module: nn.Module, images: np.ndarray) -> None:
    """Centre the encoders and decoders in `module` on the mean of uint8 images `[N, S, S, C]`.

    Otherwise the background, which all images share, drowns what tells them apart.
    """
    mean = torch.from_numpy(images.mean(axis=0, dtype=np.float32) / 255)
    for each in module.modules():
        if isinstance(each, _Centred):
            each.centre.copy_(mean)


class Encoder(_Centred):
    """Strided convolutions and a linear layer, from images `[N, C, S, S]` to `[N, outputs]`."""

    def __init__(
        self,
        channels: int,
        image_size: int,
        outputs: int,
        *,
        width: int,
        stages: int,
        normalization: Normalization = "none",
    ) -> None:
        super().__init__(channels, image_size)
        side = math.ceil(image_size / 2**stages)
        self.padding = side * 2**stages - image_size
        widths = stage_widths(width, stages)
        # As in DCGAN the first stage is not normalised, so absolute colour gets through it.
        layers = [nn.Conv2d(channels, width, 4, 2, 1), nn.LeakyReLU(SLOPE, inplace=True)]
        for before, after in itertools.pairwise(widths):
            layers += [
                nn.Conv2d(before, after, 4, 2, 1),
                _normalization(normalization, after),
                nn.LeakyReLU(SLOPE, inplace=True),
            ]
        self.stages = nn.Sequential(*layers)
        for layer in layers:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, SLOPE)
        self.end = nn.Linear(widths[-1] * side**2, outputs)

    def forward(self, images: Tensor) -> Tensor:
        centred = _CONTRAST * (images - self.centre.permute(2, 0, 1))
        if self.padding:
            centred = nn.functional.pad(centred, (0, self.padding, 0, self.padding))
        maps = self.stages(centred.contiguous(memory_format=torch.channels_last))
        return self.end(maps.permute(0, 2, 3, 1).flatten(1))


class Decoder(_Centred):
    """A linear layer and transposed convolutions, from `[N, inputs]` to images from 0 to 1."""

    def __init__(
        self,
        inputs: int,
        channels: int,
        image_size: int,
        *,
        width: int,
        stages: int,
        normalization: Normalization = "none",
    ) -> None:
        super().__init__(channels, image_size)
        self.image_size, self.side = image_size, math.ceil(image_size / 2**stages)
        widths = stage_widths(width, stages)[::-1]
        self.start = nn.Linear(inputs, widths[0] * self.side**2)
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise([*widths, channels]):
            layers += [
                _normalization(normalization, before),
                nn.LeakyReLU(SLOPE),
                _upsampling(before, after),
            ]
        self.stages = nn.Sequential(*layers)

    def forward(self, features: Tensor) -> Tensor:
        maps = self.start(features).unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)
        values = self.stages(maps)[..., : self.image_size, : self.image_size].float()
        # The gradient passes the clamp. A sigmoid's vanishes on a plain black or white background,
        # and the decoder then stays at a blank image.
        return _Clamp.apply(values / _CONTRAST + self.centre.permute(2, 0, 1))


class _Clamp(torch.autograd.Function):
    """Clamps to [0, 1], and passes every gradient but those that push a value further out."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        clamped = values.clamp(0, 1)
        ctx.save_for_backward(values - clamped)
        return clamped

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (excess,) = ctx.saved_tensors
        return gradient * (gradient * excess >= 0)


def shape_of(config: NetworksConfig, image_size: int) -> dict[str, Any]:
    """Return the keywords of `Encoder` and `Decoder`."""
    stages = config.stages_for(image_size)
    return {"width": config.width, "stages": stages, "normalization": config.normalization}


def discriminator_trunk(config: NetworksConfig, channels: int, image_size: int) -> nn.Module:
    """From an image to a logit that it is real, followed by an embedding."""
    width, stages = config.discriminator_width, config.stages_for(image_size)
    return nn.Sequential(
        Encoder(channels, image_size, HIDDEN, width=width, stages=stages),
        nn.LeakyReLU(SLOPE),
        nn.Linear(HIDDEN, 1 + EMBEDDING),
    )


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
        total = config.varying + config.common
        shape = shape_of(config, image_size)
        self.encoder = encoder or Encoder(channels, image_size, total, **shape)
        self.decoder = decoder or Decoder(total, channels, image_size, **shape)

    def encode(self, images: Tensor) -> Features:
        """Enc: return each image's varying and common feature."""
        return self.split(self.encoder(images))[0]

    def split(self, outputs: Tensor) -> tuple[Features, Tensor]:
        """Return the features in an encoder's outputs, and whatever follows them."""
        sizes = [self.config.varying, self.config.common]
        varying, common, rest = outputs.float().split(
            [*sizes, outputs.shape[1] - sum(sizes)], dim=1
        )
        return Features(varying, common), rest

    def decode(self, varying: Tensor, common: Tensor) -> Tensor:
        """Dec: return the images that have these features."""
        return self.decoder(torch.cat([varying, common], dim=1))
