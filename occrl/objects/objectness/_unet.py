"""A small U-Net that says whether each pixel shows an object, and where that one's centre is."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from occrl.objects.networks._layers import keeping_variance

CELL = 2
"""The side, in pixels, of the square that casts one vote."""
_FIRST_LOGIT = -3.0
# An output of 1 moves a vote by this many cells.
_REACH = 2.0
# Pretrained features have length 1.
_PRETRAINED_GAIN = 5.0


class Maps(NamedTuple):
    """What the U-Net reads from images. Their N cells are in rows."""

    logits: Tensor
    """Of the matte, which is the chance that a pixel shows an object, `[B, H, W]`."""
    shifts: Tensor
    """From each cell to its object's centre, in cells, `[B, 2, N]`."""
    features: Tensor
    """`[B, N, channels]`."""
    context: Tensor
    """Features of the whole image, such as may tell the camera's pose, `[B, 3 · channels]`."""


def _layer(inputs: int, outputs: int, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, padding=dilation, dilation=dilation)
    return nn.Sequential(keeping_variance(convolution), nn.ReLU(True))


def _halving(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(keeping_variance(nn.Conv2d(inputs, outputs, 4, 2, 1)), nn.ReLU(True))


class _Merge(nn.Module):
    """Adds a coarse map to a finer one."""

    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.narrow, self.mix = nn.Conv2d(coarse, fine, 1), _layer(fine, fine)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return self.mix(fine + nn.functional.interpolate(self.narrow(coarse), fine.shape[2:]))


class UNet(nn.Module):
    """It is told no position, so what it learns in one part of the image holds in every other.

    Args:
        pretrained: how many channels a frozen encoder's features have, if it is given any.
    """

    def __init__(self, channels: int, pretrained: int = 0) -> None:
        super().__init__()
        fine, middle, coarse = channels, 2 * channels, 3 * channels
        self.fine = nn.Sequential(_halving(3, fine), _layer(fine, fine))
        self.middle = nn.Sequential(_halving(fine, middle), _layer(middle, middle))
        self.coarse = nn.Sequential(_halving(middle, coarse), _layer(coarse, coarse))
        self.to_middle, self.to_fine = _Merge(coarse, middle), _Merge(middle, fine)
        self.read = nn.Linear(fine, CELL**2 + 2)
        nn.init.normal_(self.read.weight, std=0.02)
        nn.init.zeros_(self.read.bias)
        if pretrained:
            self.adapt = nn.Conv2d(pretrained, middle, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, pretrained: Tensor | None = None) -> Maps:
        fine = self.fine(images.contiguous(memory_format=torch.channels_last))
        middle = self.middle(fine)
        if pretrained is not None:
            added = self.adapt(_PRETRAINED_GAIN * pretrained.float())
            middle = middle + nn.functional.interpolate(added, middle.shape[2:], mode="bilinear")
        coarse = self.coarse(middle)
        features = self.to_fine(self.to_middle(coarse, middle), fine).flatten(2).mT
        logits, shifts = self.read(features).float().mT.contiguous().split([CELL**2, 2], dim=1)
        logits = nn.functional.pixel_shuffle(logits.unflatten(2, fine.shape[2:]), CELL)
        if logits.shape[2:] != images.shape[2:]:
            logits = nn.functional.interpolate(logits, images.shape[2:])
        return Maps(logits[:, 0] + _FIRST_LOGIT, _REACH * shifts, features, coarse.mean(dim=(2, 3)))
