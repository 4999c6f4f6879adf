"""The encoder and the decoder of section 3.4: DCGAN's, with fully connected ends."""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from occrl.factors._config import Normalization

SLOPE = 0.2
# Pixels differ from their mean by about a quarter, and the first layer should see about 1.
_CONTRAST = 4.0
_FULL_RATE_INPUTS = 256
_BETAS = (0.7, 0.99)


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


class _InstanceNorm(nn.GroupNorm):
    """One group for each channel. Torch's kernel for that is slow on channels-last maps."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels)

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.contiguous()).contiguous(memory_format=torch.channels_last)


def _normalization(kind: Normalization, channels: int) -> nn.Module:
    if kind == "instance":
        return _InstanceNorm(channels)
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
    """Strided convolutions and a linear layer, from images `[N, C, S, S]` to `[N, outputs]`.

    It first averages the images down to half their side, `halvings` times.
    """

    def __init__(
        self,
        channels: int,
        image_size: int,
        outputs: int,
        *,
        width: int,
        stages: int,
        normalization: Normalization = "none",
        halvings: int = 0,
    ) -> None:
        super().__init__(channels, image_size)
        self.halvings, stride = halvings, 2 ** (halvings + stages)
        side = math.ceil(image_size / stride)
        self.padding = side * stride - image_size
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
        return self.end(flat(self.maps(images)[-1]))

    def maps(self, images: Tensor) -> list[Tensor]:
        """Return every stage's result."""
        values = _CONTRAST * (images - self.centre.permute(2, 0, 1))
        if self.padding:
            values = nn.functional.pad(values, (0, self.padding, 0, self.padding))
        values, maps = halved(values, self.halvings), []
        for layer in self.stages:
            values = layer(values)
            if isinstance(layer, nn.LeakyReLU):
                maps.append(values)
        return maps


def halved(images: Tensor, times: int) -> Tensor:
    """Average the images down, and give them the layout in which convolutions are fastest."""
    images = images.contiguous(memory_format=torch.channels_last)
    return nn.functional.avg_pool2d(images, 2**times, ceil_mode=True) if times else images


def flat(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1)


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
        return self.finish(self.stages(self.first_maps(features)))

    def first_maps(self, features: Tensor) -> Tensor:
        return self.start(features).unflatten(1, (self.side, self.side, -1)).permute(0, 3, 1, 2)

    def finish(self, maps: Tensor) -> Tensor:
        """From the last stage's result to images."""
        values = maps[..., : self.image_size, : self.image_size].float()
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
