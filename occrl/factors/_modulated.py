"""Networks in which the two features take different paths, after those of style transfer.

Each stage's mean tells an object's colours and textures wherever its pose has put them, and a gain
and a shift for each channel paint them in any pose. The common feature has those two paths to
itself, so it learns the identity before the varying feature can.
"""

from typing import Any

import torch
from torch import Tensor, nn

from occrl.factors._networks import SLOPE, Decoder, Encoder, flat, stage_widths

_HIDDEN = 256


def _hidden_layer(inputs: int, outputs: int = _HIDDEN) -> list[nn.Module]:
    layer = nn.Linear(inputs, outputs)
    nn.init.kaiming_normal_(layer.weight, SLOPE)
    return [layer, nn.LeakyReLU(SLOPE)]


def _perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(*_hidden_layer(inputs), nn.Linear(_HIDDEN, outputs))


class PoolingEncoder(Encoder):
    """An `Encoder` that adds what it reads in every stage's mean to its outputs."""

    def __init__(self, channels: int, image_size: int, outputs: int, **shape: Any) -> None:
        super().__init__(channels, image_size, outputs, **shape)
        self.of_means = nn.Linear(sum(stage_widths(shape["width"], shape["stages"])), outputs)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.maps(images)
        return self.end(flat(maps[-1])) + self.of_means(_means(maps))


class ModulatedEncoder(Encoder):
    """A perceptron for each feature. The common one also reads every stage's mean.

    Its outputs are the varying feature, the common one, and `further` values beside the varying.
    """

    def __init__(
        self, channels: int, image_size: int, varying: int, common: int, further: int, **shape: Any
    ) -> None:
        super().__init__(channels, image_size, 2 * _HIDDEN, **shape)
        nn.init.kaiming_normal_(self.end.weight, SLOPE)
        self.sizes = varying, further
        self.varying = nn.Linear(_HIDDEN, varying + further)
        self.common = nn.Linear(_HIDDEN, common)
        self.of_means = _perceptron(sum(stage_widths(shape["width"], shape["stages"])), common)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.maps(images)
        hidden = nn.functional.leaky_relu(self.end(flat(maps[-1])), SLOPE).chunk(2, dim=1)
        varying, further = self.varying(hidden[0]).split(self.sizes, dim=1)
        common = self.common(hidden[1]) + self.of_means(_means(maps))
        return torch.cat([varying, common, further], dim=1)


class ModulatedDecoder(Decoder):
    """A perceptron mixes the features, and the common one scales and shifts every stage's maps."""

    def __init__(
        self, varying: int, common: int, channels: int, image_size: int, **shape: Any
    ) -> None:
        super().__init__(_HIDDEN, channels, image_size, **shape)
        self.varying, self.widths = varying, stage_widths(shape["width"], shape["stages"])[::-1]
        self.mixing = nn.Sequential(*_hidden_layer(varying + common))
        self.modulation = nn.Linear(common, 2 * sum(self.widths))
        with torch.no_grad():
            self.modulation.weight.mul_(0.1)
            self.modulation.bias.zero_()

    def forward(self, features: Tensor) -> Tensor:
        both = self.modulation(features[:, self.varying :])[..., None, None].chunk(2, dim=1)
        modulations = zip(*(each.split(self.widths, dim=1) for each in both), strict=True)
        maps = self.first_maps(self.mixing(features))
        for layer in self.stages:
            if isinstance(layer, nn.LeakyReLU):
                gain, shift = next(modulations)
                maps = torch.addcmul(shift, maps, 1 + gain)
            maps = layer(maps)
        return self.finish(maps)


def _means(maps: list[Tensor]) -> Tensor:
    return torch.cat([each.mean(dim=(2, 3)) for each in maps], dim=1)
