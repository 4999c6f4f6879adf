"""Targets: what the slots must reconstruct, and how it is told from its background."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from occrl.objects.networks._background import (
    contrast_gain,
    median_colour,
    median_picture,
    own_colours,
)
from occrl.objects.networks._geometry import Index, select_pixels


class Target(nn.Module, ABC):
    """Turns images into the maps `[B, channels, side, side]` that the network reconstructs.

    The other parts are sized from the target, so the maps may as well be features as pixels.
    The encoder and the decoder are centred on the background, or with `on_grey` on mid-grey.
    """

    background: Tensor
    gain: Tensor

    def __init__(self, channels: int, side: int, *, on_grey: bool = False) -> None:
        super().__init__()
        self.channels, self.side, self.on_grey = channels, side, on_grey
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

    @property
    def _origin(self) -> Tensor:
        return torch.full_like(self.background, 0.5) if self.on_grey else self.background

    def normalise(
        self, maps: Tensor, rows: Index = slice(None), columns: Index = slice(None)
    ) -> Tensor:
        """Return some rows and columns of the maps as the encoder and the decoder have them."""
        origin = select_pixels(self._origin, rows, columns)
        return (select_pixels(maps, rows, columns) - origin).mul_(self.gain)

    def restore(self, decoded: Tensor, rows: Index, columns: Index) -> Tensor:
        """Return the rows and columns that the decoder gave, in the maps' own units."""
        return decoded / self.gain + select_pixels(self._origin, rows, columns)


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
