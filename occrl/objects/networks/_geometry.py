"""Where things are in the image, which spans -1 to 1 along both axes."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

Index = slice | Tensor
"""Some rows or columns: a slice, or an int64 vector of indices."""


def select_pixels(maps: Tensor, rows: Index, columns: Index) -> Tensor:
    """Return the grid `[..., h, w]` of these rows and columns of `[..., H, W]`."""
    maps = maps[..., rows, :] if isinstance(rows, slice) else maps.index_select(-2, rows)
    return maps[..., columns] if isinstance(columns, slice) else maps.index_select(-1, columns)


def sample_grid(side: int, stride: int, rng: np.random.Generator) -> dict[str, Tensor]:
    """Choose every n-th row and column. At a random phase, their error is unbiased."""
    if stride == 1:
        return {}
    rows, columns = (torch.arange(phase, side, stride) for phase in rng.integers(stride, size=2))
    return {"rows": rows, "columns": columns}


def grid_of(sampled: Mapping[str, Tensor]) -> tuple[Index, Index]:
    return sampled.get("rows", slice(None)), sampled.get("columns", slice(None))


def position_basis(side: int) -> Tensor:
    """Return `(x, y, x² + y², 1)` for each cell of a square grid, `[4, side, side]`.

    A squared distance to any point is linear in these, so it costs one matrix product.
    """
    centres = (torch.arange(side) + 0.5) * (2 / side) - 1
    y, x = torch.meshgrid(centres, centres, indexing="ij")
    return torch.stack([x, y, x.square() + y.square(), torch.ones_like(x)])


@torch.no_grad()
def footprints(attention: Tensor, basis: Tensor) -> Tensor:
    """Summarise attention `[B, S, N]` over a basis `[N, 4]` as centroid and spread, `[B, S, 3]`."""
    moments = (attention.float()[..., None, :] + 1e-8).mul(basis.T).sum(dim=-1)
    centroid, square = (moments[..., :3] / moments[..., 3:]).split([2, 1], dim=-1)
    spread = (square - centroid.square().sum(dim=-1, keepdim=True)).clamp_min(0).sqrt()
    return torch.cat([centroid, spread], dim=-1)
