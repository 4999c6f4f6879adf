"""Targets: what the slots must reconstruct, and how it is told from its background."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from occrl.objects.networks._background import (
    contrast_gain,
    median_colour,
    median_picture,
    own_colours,
)
from occrl.objects.networks._geometry import Index, select_pixels


def on_background(background: Tensor) -> Tensor:
    """Return the origin that makes the background zero."""
    return background


def on_grey(background: Tensor) -> Tensor:
    """Return the origin that makes mid-grey zero."""
    return torch.full_like(background, 0.5)


class Target(nn.Module, ABC):
    """Turns images into the maps `[B, channels, side, side]` that the network reads and redraws.

    The other parts are sized from the target, so the maps may as well be features as pixels.
    `origin` gives, from the background, the map on which the encoder and decoder are centred.
    """

    background: Tensor
    gain: Tensor

    def __init__(
        self, channels: int, side: int, origin: Callable[[Tensor], Tensor] = on_background
    ) -> None:
        super().__init__()
        self.channels, self.encoder_channels = channels, channels
        self.side, self.origin = side, origin
        self.register_buffer("background", torch.ones(channels, side, side))
        self.register_buffer("gain", torch.ones(()))

    @abstractmethod
    def forward(self, images: Tensor) -> Tensor:
        """Return the maps of images `[B, 3, H, W]`."""

    @abstractmethod
    def calibrate(self, images: Tensor) -> None:
        """Set `background` and `gain` from a sample of the training images."""

    def contrast(self, maps: Tensor) -> Tensor:
        """Return how much each position stands out from the background, `[B, side, side]`."""
        return (maps - self.background).square_().sum(dim=1)

    def normalise(self, maps: Tensor) -> Tensor:
        """Return the encoder's input, `[B, encoder_channels, side, side]`."""
        return (maps - self.origin(self.background)) * self.gain

    def restore(self, drawn: Tensor, rows: Index, columns: Index) -> Tensor:
        """Return the rows and columns that the decoder drew, in the maps' own units."""
        return drawn / self.gain + select_pixels(self.origin(self.background), rows, columns)


class PlainBackground(Target):
    """The pixels as they are, before one colour."""

    def forward(self, images: Tensor) -> Tensor:
        return images

    def calibrate(self, images: Tensor) -> None:
        self.background.copy_(median_colour(images)[:, None, None])


class FittedBackground(Target):
    """The pixels before a fixed picture, less a colour for each image, at a usual contrast."""

    def forward(self, images: Tensor) -> Tensor:
        return images - own_colours(images - self.background)

    def calibrate(self, images: Tensor) -> None:
        self.background.copy_(median_picture(images))
        self.gain.copy_(contrast_gain(self.contrast(self(images))))
