"""ResNet-18 (He et al. 2016), at any width, on whitened pixels."""

import torch
from torch import Tensor, nn

from occrl.objects.networks._background import median_colour
from occrl.objects.networks._finder import typical_offsets

_LEAST_VARIANCE = 0.02


class ConvNet(nn.Module):
    """Maps images `[B, 3, H, W]` in [0, 1] to `[B, k, d]`, in units of `offset_unit`."""

    background: Tensor
    whitening: Tensor
    offset_unit: Tensor

    def __init__(self, width: int, images: Tensor, offsets: Tensor) -> None:
        super().__init__()
        self.shape = offsets.shape[1:]
        self.resnet = resnet18(width, self.shape.numel())
        self.register_buffer("background", median_colour(images))
        self.register_buffer("whitening", _whitening(images.movedim(1, -1) - self.background))
        self.register_buffer("offset_unit", typical_offsets(offsets))

    def forward(self, images: Tensor) -> Tensor:
        pixels = (images.movedim(1, -1) - self.background).contiguous() @ self.whitening
        return self.resnet(pixels.movedim(-1, 1)).float().unflatten(1, self.shape)


def _whitening(pixels: Tensor) -> Tensor:
    """Return the map `[3, 3]` under which pixels `[..., 3]` vary as much in hue as in darkness.

    Darkness otherwise dominates, and a narrow network can long confuse objects of two colours.
    """
    pixels = pixels.reshape(-1, 3).double()
    variances, axes = torch.linalg.eigh(pixels.T @ pixels)
    # The floor keeps rounding from being magnified when the scenes have a single colour.
    gains = (variances / variances.max()).clamp_min(_LEAST_VARIANCE).rsqrt()
    return (axes * gains @ axes.T).float()


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        first, last = _convolution(inputs, outputs, 3, stride), _convolution(outputs, outputs, 3, 1)
        # Each block starts as its shortcut, which shortens the plateaus of early training.
        nn.init.zeros_(last[1].get_parameter("weight"))
        self.residual = nn.Sequential(first, nn.ReLU(inplace=True), last)
        self.shortcut = nn.Sequential()
        if stride > 1:
            # This equals a strided 1 × 1 convolution. With few channels, stored last, the CPU
            # backward pass of that one corrupts memory in torch 2.13.
            self.shortcut.extend([nn.AvgPool2d(1, stride), _convolution(inputs, outputs, 1, 1)])

    def forward(self, features: Tensor) -> Tensor:
        return (self.residual(features) + self.shortcut(features)).relu_()


def _convolution(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
    )


def resnet18(width: int, outputs: int) -> nn.Sequential:
    """Return a network from `[B, 3, H, W]` to `[B, outputs]`. The published `width` is 64."""
    layers = [_convolution(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, padding=1)]
    channels = width
    for stage in range(4):
        wider = width << stage
        layers += [_Block(channels, wider, 2 if stage else 1), _Block(wider, wider, 1)]
        channels = wider
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, outputs)]
    network = nn.Sequential(*layers)
    return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
