"""Slot initialisers: where slot attention starts."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

_SEEDED_NOISE = 0.1


class Cues(NamedTuple):
    """What an initialiser is called with. It returns the first slots, `[B, S, width]`."""

    noise: Tensor
    """Standard normal, `[B, S, width]`. An initialiser draws none of its own."""
    sample: Callable[[Tensor], Tensor]
    """Turns such noise into draws from slot attention's learned distribution."""
    features: Tensor
    """The encoder's, `[B, N, width]`."""
    contrast: Tensor
    """The target's, `[B, H, W]`."""


class RandomSlots(nn.Module):
    """Draws every slot from one distribution, as Locatello et al. do."""

    def forward(self, cues: Cues) -> Tensor:
        return cues.sample(cues.noise)


class SeededSlots(nn.Module):
    """Starts `count` slots at tokens that have much contrast and lie far apart."""

    positions: Tensor

    def __init__(self, width: int, count: int, token_size: int, positions: Tensor) -> None:
        super().__init__()
        self.count, self.token_size = count, token_size
        self.register_buffer("positions", positions, persistent=False)
        self.embed_seed = nn.Linear(width + 2, width)
        nn.init.uniform_(self.embed_seed.weight[:, width:], -1.5, 1.5)

    def forward(self, cues: Cues) -> Tensor:
        contrast = nn.functional.avg_pool2d(cues.contrast, self.token_size).flatten(1).sqrt()
        picks = farthest_tokens(contrast, self.positions, self.count)
        features = cues.features.take_along_dim(picks[..., None], dim=1)
        seeds = self.embed_seed(torch.cat([features, self.positions[picks]], dim=-1))
        start = cues.sample(_SEEDED_NOISE * cues.noise)
        # The slots left unseeded are free to take the background.
        return start + nn.functional.pad(seeds, (0, 0, 0, start.shape[1] - self.count))


@torch.no_grad()
def farthest_tokens(contrast: Tensor, positions: Tensor, count: int) -> Tensor:
    """Pick `count` tokens an image, each the highest in contrast times distance to those before.

    Args:
        contrast: how much each token differs from the background, `[B, N]`.
        positions: `[N, 2]`.
        count: how many to pick.

    Returns:
        Their indices, `[B, count]`.
    """
    x, y = positions.T.contiguous()
    picks = [contrast.argmax(dim=1, keepdim=True)]
    distance = torch.full_like(contrast, torch.inf)
    for _ in range(count - 1):
        distance = distance.minimum(((x - x[picks[-1]]) ** 2 + (y - y[picks[-1]]) ** 2).sqrt())
        picks.append((contrast * distance).argmax(dim=1, keepdim=True))
    return torch.cat(picks, dim=1)
