"""What `ObjectModel` asks of a network, and the decoding of slots that all such networks share."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from occrl.objects.networks._decoders import Pixels, SpatialPrior
from occrl.objects.networks._geometry import Index, position_basis, select_pixels
from occrl.objects.networks._targets import Target


class Slots(NamedTuple):
    """What a network finds in a batch of images."""

    vectors: Tensor
    """The slots themselves, `[B, S, width]`."""
    latents: Tensor
    """Their projections, `[B, S, d]`, in units of the network's `offset_unit`."""
    footprints: Tensor
    """The centroid and spread of each slot's attention, `[B, S, 3]`, with no gradient."""


class Found(NamedTuple):
    """Slots, with what a model reports of them."""

    slots: Slots
    masks: Tensor
    """`[B, S, H, W]`."""
    presence: Tensor
    """From 0 to 1, `[B, S]`."""
    spreads: Tensor
    """Of the latents, in their units; NaN if the network has none."""


class ObjectFinder(nn.Module, ABC):
    """Finds the objects in square images. Calling it gives their `Slots`.

    Attributes:
        offset_unit: the typical size of each property's offsets, `[d]`; see `calibrate`.
    """

    offset_unit: Tensor
    pixel_basis: Tensor
    decoder: nn.Module
    num_slots: int

    def __init__(self, target: Target, image_size: int, width: int, properties: int) -> None:
        super().__init__()
        self.target, self.image_size, self.width = target, image_size, width
        self.register_buffer("offset_unit", torch.ones(properties))
        self.register_buffer("pixel_basis", position_basis(target.side), persistent=False)

    @abstractmethod
    def find(self, images: Tensor, noise: Tensor | None = None) -> Found:
        """Return the slots of images `[B, 3, H, W]` in [0, 1], with their masks."""

    def infer(self, images: Tensor, noise: Tensor | None = None) -> Slots:
        """Return the slots that `find` does, without their masks."""
        return self(images, noise)

    @abstractmethod
    def level(self, images: Tensor) -> Tensor:
        """Return the images as `decode` should give them."""

    @property
    @abstractmethod
    def spatial_prior(self) -> SpatialPrior: ...

    @property
    def background(self) -> Tensor:
        """What is behind the objects, `[3, H, W]`; see `calibrate`."""
        return self.target.background

    @property
    def gain(self) -> Tensor:
        """What the difference from `background` is multiplied by; see `calibrate`."""
        return self.target.gain

    @torch.no_grad()
    def calibrate(self, images: Tensor, offsets: Tensor) -> None:
        """Set `background`, `gain` and `offset_unit` from images and offsets `[B, m, d]`."""
        self.offset_unit.copy_(typical_offsets(offsets))
        self.target.calibrate(images)

    def decode(
        self, vectors: Tensor, rows: Index = slice(None), columns: Index = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """Return the images `[B, 3, h, w]` and masks `[B, S, h, w]` that slots stand for.

        Only the given rows and columns of pixels are returned; an MLP decoder skips the rest.
        Each is a slice, or an int64 vector of indices on the network's device.
        """
        basis = select_pixels(self.pixel_basis, rows, columns)
        shape, basis, prior = basis.shape[1:], basis.flatten(1), self.spatial_prior
        layers = self.decoder(vectors, Pixels(rows, columns, basis), prior)
        if list(layers.shape) != (
            expected := [self.target.channels + 1, *vectors.shape[:2], basis.shape[1]]
        ):
            raise ValueError(
                f"the decoder gave {list(layers.shape)}, not [C + 1, B, S, N] = {expected}"
            )
        values, (logits,) = layers.split([self.target.channels, 1])
        masks = prior.add_to(logits, vectors, basis).float().softmax(dim=1)
        mixed = (values * masks).sum(dim=2).transpose(0, 1).unflatten(2, shape)
        return self.target.restore(mixed, rows, columns), masks.unflatten(2, shape)

    def _check(self, images: Tensor) -> None:
        expected = [3, self.image_size, self.image_size]
        if list(images.shape[1:]) != expected:
            raise ValueError(f"expected images of shape {expected}, got {list(images.shape[1:])}")


def typical_offsets(offsets: Tensor) -> Tensor:
    """Return the root mean square `[d]` of each property's non-zero offsets, or 1 with none."""
    moves = offsets.count_nonzero(dim=(0, 1))
    # A power of two keeps the squares of any unit in range, and changes no digit.
    scale = offsets.abs().amax(dim=(0, 1)).log2().floor().exp2()
    mean_square = (offsets / scale).square().sum(dim=(0, 1)) / moves
    return (scale * mean_square.sqrt()).where(moves > 0, 1)
