"""ResNet-18 (He et al. 2016), at any width."""

import torch
from torch import Tensor, nn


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
