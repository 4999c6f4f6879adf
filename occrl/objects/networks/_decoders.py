"""Decoders, from slots to pixels.

A decoder is called with slots `[B, S, width]`, the N `Pixels` that are wanted, and the slots'
`SpatialPrior`. It returns the target's C channels and then a mask logit, `[C + 1, B, S, N]`.
"""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from occrl.objects.networks._geometry import Index, position_basis, select_pixels
from occrl.objects.networks._layers import keeping_variance

UPSAMPLINGS = 3
"""How often the convolutional decoder doubles its side."""
# An object spans a small part of the image, and the decoder must resolve its inside.
_ZOOM = 10.0


class Pixels(NamedTuple):
    """A grid of N pixels."""

    rows: Index
    columns: Index
    basis: Tensor
    """Their `position_basis`, row by row, `[4, N]`."""


class SpatialPrior(nn.Module):
    """Where the slots are. Here they have no place of their own, and prefer no pixel."""

    def centre(self, slots: Tensor) -> Tensor:
        """Return each slot's x and y, `[B, S, 2]`."""
        return slots.new_zeros(*slots.shape[:2], 2)

    def add_to(self, logits: Tensor, slots: Tensor, basis: Tensor) -> Tensor:
        """Add each slot's preference to its mask logits `[B, S, N]`, at pixels `[4, N]`."""
        return logits


class MlpDecoder(nn.Module):
    """An MLP of a slot and a position. It gives each slot's logits, for a prior to add to."""

    def __init__(self, width: int, channels: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.from_slot = nn.Linear(width, hidden)
        self.from_position = nn.Parameter(0.5 * torch.randn(hidden, 1, 2))
        self.layers = nn.ModuleList(
            nn.Linear(hidden, outputs) for outputs in [hidden] * (layers - 1) + [channels + 1]
        )

    def forward(self, slots: Tensor, pixels: Pixels, prior: SpatialPrior) -> Tensor:
        # The first layer is linear in the basis, so no slot is ever copied to every pixel.
        slopes, constant = self._first_layer(slots, prior)
        weights = torch.cat([slopes, torch.zeros_like(constant), constant], dim=-1)
        # Channels come first: with so few of them, that keeps every inner loop long.
        hidden = weights.flatten(0, 1) @ pixels.basis
        for layer in cast(list[nn.Linear], self.layers):
            hidden = hidden.relu_().view(layer.in_features, -1)
            hidden = torch.addmm(layer.bias[:, None], layer.weight, hidden)
        return hidden.view(len(hidden), *slots.shape[:2], -1)

    def _first_layer(self, slots: Tensor, prior: SpatialPrior) -> tuple[Tensor, Tensor]:
        """Return its slopes in x and y, `[hidden, B·S, 2]`, and its value at the origin."""
        constant = self.from_slot(slots.flatten(0, 1)).T[..., None]
        return self.from_position.expand(-1, constant.shape[1], -1), constant


class CentredDecoder(MlpDecoder):
    """Measures positions from each slot's own centre, so that one shape serves everywhere."""

    def _first_layer(self, slots: Tensor, prior: SpatialPrior) -> tuple[Tensor, Tensor]:
        centres = prior.centre(slots).flatten(0, 1)
        slopes, constant = super()._first_layer(slots, prior)
        slopes = _ZOOM * slopes
        return slopes, constant - (slopes * centres).sum(dim=-1, keepdim=True)


class ConvolutionalDecoder(nn.Module):
    """That of Locatello et al.: copies a slot to every cell of a coarse grid, and upsamples it."""

    grid: Tensor

    def __init__(self, width: int, channels: int, side: int, bound: float | None = None) -> None:
        super().__init__()
        self.bound = bound
        self.register_buffer("grid", position_basis(side // 2**UPSAMPLINGS)[:2], persistent=False)
        self.embed_position = nn.Conv2d(2, width, 1)
        layers: list[nn.Module] = []
        for _ in range(UPSAMPLINGS):
            upsampling = nn.ConvTranspose2d(width, width, 5, 2, 2, output_padding=1)
            layers += [keeping_variance(upsampling), nn.ReLU()]
        self.layers = nn.Sequential(
            *layers,
            keeping_variance(nn.Conv2d(width, width, 5, padding="same")),
            nn.ReLU(),
            keeping_variance(nn.Conv2d(width, channels + 1, 3, padding="same"), scale=0.1),
        )

    def forward(self, slots: Tensor, pixels: Pixels, prior: SpatialPrior) -> Tensor:
        cells = slots.flatten(0, 1)[..., None, None] + self.embed_position(self.grid[None])
        whole = self.layers(cells).unflatten(0, slots.shape[:2]).movedim(2, 0)
        wanted = select_pixels(whole, pixels.rows, pixels.columns).flatten(3)
        if self.bound is None:
            return wanted
        return torch.cat([self.bound * (wanted[:-1] / self.bound).tanh(), wanted[-1:]])
