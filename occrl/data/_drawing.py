"""The observation function: object properties to pixels, in batches, on any device."""

import torch
from torch import Tensor

PROPERTIES = ("x", "y", "hue", "size")
"""The columns of an object. `x` runs right and `y` down, both from 0 to 1; `size` is a radius."""


def draw(objects: Tensor, image_size: int) -> Tensor:
    """Paint objects `[B, k, P]` on white, in order, as images `[B, 3, H, W]` in [0, 1]."""
    coverage = _coverage(objects, image_size)
    colours = _colour(objects[..., PROPERTIES.index("hue")])
    images = objects.new_ones(len(objects), 3, image_size, image_size)
    for index in range(objects.shape[1]):
        images.lerp_(colours[:, index, :, None, None], coverage[:, index, None])
    return images


def visible_masks(objects: Tensor, image_size: int) -> Tensor:
    """Return bool `[B, k, H, W]`: the pixels in which each object is the topmost."""
    covers = _coverage(objects, image_size) >= 0.5
    return covers & (covers.flip(1).cumsum(dim=1, dtype=torch.uint8).flip(1) == 1)


def _coverage(objects: Tensor, image_size: int) -> Tensor:
    """The share of each pixel that each object covers, `[B, k, H, W]`."""
    x, y, radius = (objects[..., PROPERTIES.index(name), None] for name in ("x", "y", "size"))
    centres = (torch.arange(image_size, device=objects.device) + 0.5) / image_size
    # Near the edge, (r² − d²) / 2r is the distance to it. Unlike r − d, that splits into a term
    # for each axis, so only the sum and the clamp touch every pixel.
    slope = image_size / (2 * radius)
    rows = 0.5 + slope * (radius.square() - (centres - y).square())
    columns = slope * (centres - x).square()
    return (rows[..., :, None] - columns[..., None, :]).clamp_(0, 1)


def _colour(hue: Tensor) -> Tensor:
    """RGB `[..., 3]` for hues in [0, 1), dark enough that even yellow stands out on white."""
    sector = (6 * hue[..., None] + hue.new_tensor([5, 3, 1])) % 6
    return 0.85 - 0.75 * torch.minimum(sector, 4 - sector).clamp(0, 1)
