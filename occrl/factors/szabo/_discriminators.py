"""Discriminators. Each returns logits, whose sigmoid is the paper's Dsc."""

import math

import torch
from torch import Tensor, nn

from occrl.factors._networks import SLOPE, halved, stage_widths
from occrl.factors._trunk import HIDDEN, discriminator_trunk
from occrl.factors.szabo._config import ModelConfig

# Cosines span only -1 to 1, too little for a confident logit.
_SHARPNESS = 8.0


class StackedDiscriminator(nn.Module):
    """The paper's: a simplified VGG on the two images of a pair, stacked along the channels."""

    def __init__(self, config: ModelConfig, *, channels: int, image_size: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        before, self.halvings = 2 * channels, config.discriminator_halvings
        stages = config.discriminator_stages(image_size)
        for width in stage_widths(config.discriminator_width, stages):
            for _ in range(config.discriminator_depth):
                layers += [nn.Conv2d(before, width, 3, padding=1), nn.LeakyReLU(SLOPE, True)]
                before = width
            # The maximum commutes with the activation, which then has a quarter of the values.
            layers.insert(-1, nn.MaxPool2d(2, ceil_mode=True))
        # With torch's default, the images would fade in a few layers, and only the biases remain.
        for layer in layers:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, SLOPE)
                nn.init.zeros_(layer.get_parameter("bias"))
        side = math.ceil(image_size / 2 ** config.stages_for(image_size))
        self.layers = nn.Sequential(
            *layers,
            nn.Flatten(),
            nn.Linear(before * side**2, HIDDEN),
            nn.LeakyReLU(SLOPE),
            nn.Linear(HIDDEN, 1),
        )

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Return `[N]` logits that the pairs are real."""
        stacked = 2 * torch.cat([first, second], dim=1) - 1
        return self.layers(halved(stacked, self.halvings))[:, 0].float()


class MatchingDiscriminator(nn.Module):
    """A pair is real if its second image is, and the two images' embeddings agree.

    Like the paper's, it sees pairs and no labels, so its size does not grow with the groups.
    """

    def __init__(self, config: ModelConfig, *, channels: int, image_size: int) -> None:
        super().__init__()
        self.trunk = discriminator_trunk(config, channels, image_size)

    def embed(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return each image's own logit `[N]`, and an embedding whose products are logits."""
        outputs = self.trunk(images).float()
        return outputs[:, 0], math.sqrt(_SHARPNESS) * nn.functional.normalize(outputs[:, 1:])

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Return `[N]` logits that the pairs are real."""
        return self.pair_logits(self.embed(first)[1], *self.embed(second))

    @staticmethod
    def pair_logits(first: Tensor, realism: Tensor, second: Tensor) -> Tensor:
        """Do the same from the first image's embedding and both results of the second's."""
        return realism + (first * second).sum(dim=-1) - _SHARPNESS / 2
