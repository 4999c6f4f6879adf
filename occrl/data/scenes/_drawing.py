"""The observation function: object properties to pixels, in batches, on any device."""

from collections.abc import Callable

import torch
from torch import Tensor

from occrl.matching.launching import needs_dispatch

PROPERTIES = ("x", "y", "colour", "shape", "size", "angle")
"""The columns of an object.

`x` runs right and `y` down, both from 0 to 1. `colour` is a hue in [0, 1), `shape` an index / 3,
`size` the radius of a circle that holds the object, and `angle` in radians, clockwise.
"""


def _disc(u: Tensor, v: Tensor) -> Tensor:
    return 1 - (u.square() + v.square()).sqrt()


def _oval(u: Tensor, v: Tensor) -> Tensor:
    return 0.8 * _disc(u, v / 0.6)


def _square(u: Tensor, v: Tensor) -> Tensor:
    return 0.5**0.5 - u.abs().maximum(v.abs())


def _triangle(u: Tensor, v: Tensor) -> Tensor:
    return 0.5 - v.maximum(0.75**0.5 * u.abs() - 0.5 * v)


def _cross(u: Tensor, v: Tensor) -> Tensor:
    u, v = u.abs(), v.abs()
    return (0.95 - u.maximum(v)).minimum(0.3 - u.minimum(v))


Outline = Callable[[Tensor, Tensor], Tensor]
"""From a point in an object's own frame to how far inside the object it is, in radii."""

SHAPES: tuple[Outline, ...] = (_disc, _square, _triangle, _cross)
ORIENTED_SHAPES: tuple[Outline, ...] = (_oval, *SHAPES[1:])
"""For scenes with angles, which a disc would hide."""


def disc_coverage(objects: Tensor, image_size: int) -> Tensor:
    """Return the share of each pixel `[B, k, H, W]` that discs `[B, k, P]` cover."""
    x, y, radius = (objects[..., PROPERTIES.index(name), None] for name in ("x", "y", "size"))
    centres = _pixel_centres(image_size, objects.device)
    # Near the edge, (r² − d²) / 2r is the distance to it. Unlike r − d, that splits into a term
    # for each axis, so only the sum and the clamp touch every pixel.
    slope = image_size / (2 * radius)
    rows = 0.5 + slope * (radius.square() - (centres - y).square())
    columns = slope * (centres - x).square()
    return (rows[..., :, None] - columns[..., None, :]).clamp_(0, 1)


def shape_coverage(objects: Tensor, image_size: int, shapes: tuple[Outline, ...]) -> Tensor:
    """Return what `disc_coverage` does, for objects of any shape and angle."""
    kinds = (objects[..., PROPERTIES.index("shape")] * (len(shapes) - 1)).round()
    if objects.is_cpu and not needs_dispatch(objects):
        # Picking out each shape's objects saves work, but needs their kinds on the host.
        depth = objects.new_empty(*objects.shape[:2], image_size, image_size)
        for kind, outline in enumerate(shapes):
            depth[kinds == kind] = outline(*_own_frame(objects[kinds == kind], image_size))
    else:
        frame = _own_frame(objects, image_size)
        depth = shapes[0](*frame)
        for kind, outline in enumerate(shapes[1:], 1):
            depth = outline(*frame).where(kinds[..., None, None] == kind, depth)
    radius = objects[..., PROPERTIES.index("size"), None, None]
    return depth.mul_(radius * image_size).add_(0.5).clamp_(0, 1)


def _own_frame(objects: Tensor, image_size: int) -> tuple[Tensor, Tensor]:
    """Return where each pixel lies in the frame of each object `[..., P]`, twice `[..., H, W]`."""
    centres = _pixel_centres(image_size, objects.device)
    x, y, _, _, radius, angle = objects.movedim(-1, 0)[..., None, None]
    right, down = (centres - x) / radius, (centres[:, None] - y) / radius
    cos, sin = angle.cos(), angle.sin()
    return cos * right + sin * down, cos * down - sin * right


def paint(objects: Tensor, coverage: Tensor, backgrounds: Tensor) -> Tensor:
    """Paint objects in order on backgrounds that broadcast to the result, `[B, 3, H, W]`."""
    colours = _colour(objects[..., PROPERTIES.index("colour")])
    images = backgrounds.expand(len(objects), 3, *coverage.shape[2:]).clone()
    for index in range(objects.shape[1]):
        images.lerp_(colours[:, index, :, None, None], coverage[:, index, None])
    return images


def visible_masks(coverage: Tensor) -> Tensor:
    """Return bool `[B, k, H, W]`: the pixels in which each object is the topmost."""
    covers = coverage >= 0.5
    return covers & (covers.flip(1).cumsum(dim=1, dtype=torch.uint8).flip(1) == 1)


def _pixel_centres(image_size: int, device: torch.device) -> Tensor:
    return (torch.arange(image_size, device=device) + 0.5) / image_size


def _colour(hue: Tensor) -> Tensor:
    """RGB `[..., 3]` for hues in [0, 1), dark enough that even yellow stands out on white."""
    sector = (6 * hue[..., None] + torch.arange(5, 0, -2, device=hue.device)) % 6
    return 0.85 - 0.75 * torch.minimum(sector, 4 - sector).clamp(0, 1)
