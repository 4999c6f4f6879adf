"""The encoder, decoder and head at the sizes of Locatello et al., which the authors' code keeps."""

import torch
from torch import Tensor, nn

_KERNEL = 5
_ENCODER_LAYERS = 4
_UPSAMPLINGS = 3
UPSAMPLING = 2**_UPSAMPLINGS
"""How many times larger the image is than the grid that a slot is broadcast to."""


def convolutional_encoder(width: int) -> nn.Module:
    """Return four 5 × 5 convolutions, which make every pixel a token."""
    layers: list[nn.Module] = []
    for inputs in [3] + [width] * (_ENCODER_LAYERS - 1):
        layers += [nn.Conv2d(inputs, width, _KERNEL, padding="same"), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def token_mlp(width: int) -> nn.Module:
    """Return the layers that mix each token's features with its position."""
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
    )


class ConvolutionalDecoder(nn.Module):
    """Copies a slot to every cell of a coarse grid, and upsamples it by transposed convolutions."""

    grid: Tensor

    def __init__(self, width: int, grid: Tensor) -> None:
        super().__init__()
        self.register_buffer("grid", grid, persistent=False)
        self.embed_position = nn.Conv2d(2, width, 1)
        layers: list[nn.Module] = []
        for _ in range(_UPSAMPLINGS):
            layers += [nn.ConvTranspose2d(width, width, _KERNEL, 2, 2, output_padding=1), nn.ReLU()]
        self.layers = nn.Sequential(
            *layers,
            nn.Conv2d(width, width, _KERNEL, padding="same"),
            nn.ReLU(),
            nn.Conv2d(width, 4, 3, padding="same"),
        )

    def forward(self, slots: Tensor) -> Tensor:
        """Return a colour and a mask logit for each slot and pixel, `[4, B, S, H, W]`."""
        cells = slots.flatten(0, 1)[..., None, None] + self.embed_position(self.grid[None])
        return self.layers(cells).unflatten(0, slots.shape[:2]).movedim(2, 0)


class PropertyHeads(nn.Module):
    """A small MLP for each property."""

    def __init__(self, width: int, properties: int) -> None:
        super().__init__()
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))
            for _ in range(properties)
        )

    def forward(self, slots: Tensor) -> Tensor:
        return torch.cat([head(slots) for head in self.heads], dim=-1)
