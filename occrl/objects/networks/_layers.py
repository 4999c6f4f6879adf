"""Layers that several networks are made of."""

import math

from torch import nn


def mlp(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def keeping_variance(layer: nn.Conv2d | nn.ConvTranspose2d, scale: float = 1.0) -> nn.Module:
    """Initialise a convolution that precedes a ReLU as He et al. do, and return it.

    Torch's default shrinks the variance sixfold in each layer, and the full-size network has nine.
    """
    inputs = layer.in_channels * math.prod(layer.kernel_size)
    if layer.transposed:
        inputs //= math.prod(layer.stride)
    for name, parameter in layer.named_parameters():
        nn.init.normal_(parameter, std=0 if name == "bias" else scale * math.sqrt(2 / inputs))
    return layer
