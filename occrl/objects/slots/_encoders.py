"""Encoders: any module from maps `[B, C, H, W]` to a grid of features `[B, width, h, w]`."""

import torch
from torch import nn

from occrl.objects.networks._layers import keeping_variance

# Edges must outweigh the position that is added to each token.
_EDGE_GAIN = 12.0


def patch_encoder(channels: int, patch: int, hidden: int, width: int, depth: int) -> nn.Module:
    """Return a convolution that makes each patch a token, and `depth` 3 × 3 ones after it."""
    layers = [nn.Conv2d(channels, hidden, patch, patch), nn.ReLU(True)]
    for inputs in [hidden] + [width] * (depth - 1):
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.ReLU(True)]
    # Channels last is both the faster layout for convolutions and the one that tokens need.
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


@torch.no_grad()
def start_on_edges(encoder: nn.Module) -> nn.Module:
    """Initialise a `patch_encoder` so that it gives zero wherever the image is flat."""
    layers = [each for each in encoder.modules() if isinstance(each, nn.Conv2d)]
    for layer in layers:
        keeping_variance(layer)
    first = layers[0].weight
    first.sub_(first.mean(dim=(2, 3), keepdim=True)).mul_(_EDGE_GAIN)
    return encoder


@torch.no_grad()
def _pointwise_at_first(layer: nn.Conv2d) -> nn.Module:
    """Initialise only the kernel's centre, keeping the variance.

    A token that starts by seeing its neighbours is as informative off an object as on it, and then
    slots divide the image into regions, not objects.
    """
    side = layer.kernel_size[0]
    keeping_variance(layer, scale=side)
    layer.weight *= nn.functional.pad(torch.ones(1, 1), [side // 2] * 4)
    return layer


def pixel_encoder(channels: int, width: int) -> nn.Module:
    """Return the four 5 × 5 convolutions of Locatello et al., which make every pixel a token."""
    layers: list[nn.Module] = []
    for inputs in [channels, width, width, width]:
        layers += [_pointwise_at_first(nn.Conv2d(inputs, width, 5, padding="same")), nn.ReLU(True)]
    return nn.Sequential(*layers)
