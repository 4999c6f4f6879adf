"""Which pixels of a pair have changed, apart from what the camera did.

A batch holds the first frames of B pairs, and then their second frames.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from occrl.objects.objectness._camera import camera_motion, is_moving, warped
from occrl.objects.objectness._regions import largest_regions

# A change counts from this share of the typical one, and from this many times the noise.
_NOTICED, _NOISES = 0.2, 4
_GREY_LEVEL = 1 / 255
# Interpolation may be wrong by this share of an edge's height.
_BLURRED = 0.35
_SAMPLED_SIDE = 32
# A camera that moves in a smaller share of the pairs does too little harm to be looked for.
_SELDOM = 0.05
_OFTEN = 0.25


class Changes(NamedTuple):
    """Each frame, compared with the other one of its pair."""

    warps: Tensor
    """From each frame to the other, `[2B, 3, 3]`."""
    aligned: Tensor
    """bool `[B]`: whether the camera's motion is known."""
    changed: Tensor
    """bool `[2B, H, W]`."""
    compared: Tensor
    """Likewise: whether the other frame says anything of this pixel."""


class Comparison:
    """Compares pairs like these images `[B, 3, H, W]`, in which `objects` `[B]` have changed.

    Attributes:
        moving: the share of those pairs in which the camera moved; 0 if it seldom did.
        travel: how far it moved the image's centre, in all but a tenth of them.
        typical: how far an object changes a pixel's colour.
    """

    def __init__(self, before: Tensor, after: Tensor, objects: Tensor) -> None:
        parts = list(zip(before.split(8), after.split(8), objects.split(8), strict=True))
        warps, aligned = map(torch.cat, zip(*(camera_motion(*x) for x in parts), strict=True))
        self.travel = warps[:, :2, 2].norm(dim=1).where(aligned, 2).quantile(0.9).item()
        moving = is_moving(warps).float().mean().item()
        self.moving = moving if moving >= _SELDOM else 0.0
        each = [_differences(*x[:2], self._warps(*x)[0]) for x in parts]
        sizes, seen, noise = map(torch.cat, zip(*each, strict=True))
        above = seen & (sizes > _NOISES * noise[:, None, None])
        sizes = (sizes * above)[noise <= noise.median()]
        # Weighting each pixel by its own change leaves the still ones out, however many they are.
        typical = sizes.pow(3).sum() / sizes.square().sum().clamp_min(1e-12)
        self.typical = max(
            typical.item(), 2 * _NOISES * noise.quantile(0.25).item(), 2 * _GREY_LEVEL
        )

    @torch.autocast("cpu", enabled=False)
    def __call__(self, before: Tensor, after: Tensor, objects: Tensor) -> Changes:
        warps, aligned = self._warps(before, after, objects)
        sizes, seen, noise = _differences(before, after, warps)
        least = (_NOISES * noise).clamp(min=max(_NOTICED * self.typical, 2 * _GREY_LEVEL))
        # Frames that differ everywhere by as much as an object does show different scenes.
        compared = seen & (least <= self.typical)[:, None, None]
        changed, copies = (sizes > least[:, None, None]) & compared, len(warps) // len(sizes)
        # An object changes the place that it leaves and the one that it reaches. More is clutter.
        changed = largest_regions(changed, 2 * objects.repeat(2 // copies))
        return Changes(warps, aligned, *(each.repeat(copies, 1, 1) for each in (changed, compared)))

    def _warps(self, before: Tensor, after: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
        if not self.moving:
            return torch.eye(3).repeat(2 * len(before), 1, 1), torch.ones(
                len(before), dtype=torch.bool
            )
        forward, aligned = camera_motion(before, after, objects, often=self.moving >= _OFTEN)
        return torch.cat([forward, forward.inverse()]), aligned


def _differences(before: Tensor, after: Tensor, warps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return how far each pixel's colour changed, whether that is known, and each frame's noise.

    If the camera stood still, the second frames' are the first frames', and are left out.
    """
    moving = is_moving(warps)
    if not moving.any():
        seen = torch.ones_like(before[:, :1], dtype=torch.bool)
        sizes = _exposed_alike(before, after, seen)
        return sizes, seen[:, 0], _median(sizes, seen[:, 0])
    own = torch.cat([before, after])
    other, seen = warped(torch.cat([after, before]), warps)
    sizes = _exposed_alike(own, other, seen)
    slack = _BLURRED * _edges(own).minimum(_edges(other)) * moving[:, None, None]
    return (sizes - slack).clamp(min=0), seen[:, 0], _median(sizes, seen[:, 0])


def _exposed_alike(own: Tensor, other: Tensor, seen: Tensor) -> Tensor:
    """Bring `other` to the exposure of `own`, and return the distances between their colours."""
    step = max(own.shape[2] // _SAMPLED_SIDE, 1)
    x, y, whole = (nn.functional.avg_pool2d(x, step).flatten(2) for x in (other, own, seen.float()))
    gain, tint = (each[..., None] for each in _exposure(x, y, whole == 1))
    # What is clipped in one frame is clipped in both.
    low, high = tint.clamp(0, 1), (gain + tint).clamp(0, 1)
    return _lengths(own.clamp(low, high) - torch.addcmul(tint, gain, other).clamp(0, 1))


def _exposure(x: Tensor, y: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    """Fit each channel's `y = gain · x + tint` to most of the colours `[B, 3, N]`."""
    ratio = _median((y + _GREY_LEVEL) / (x + _GREY_LEVEL), seen, 2)[..., None]
    shift = _median(y - x, seen, 2)[..., None]
    # A plain background fits either, so the little else that stood still has to decide.
    by_gain, by_tint = (
        (_lengths(each).clamp(max=0.1) * seen[:, 0]).sum(dim=1)
        for each in (ratio * x - y, x + shift - y)
    )
    scaled = (by_gain < by_tint)[:, None, None]
    first, tint = ratio.where(scaled, 1), shift.where(~scaled, 0)
    gain = first
    for _ in range(3):
        errors = _lengths(gain * x + tint - y)
        scale = 3 * _median(errors, seen[:, 0])[:, None] + _GREY_LEVEL
        # A colour that is clipped in one frame alone is off the line. A white background is on it.
        weights = seen * ((y < 1 - _GREY_LEVEL) == (x < 1 - _GREY_LEVEL)) + 1e-6
        weights = weights / (1 + (errors / scale).square()).square()[:, None]
        weights = weights / weights.sum(dim=2, keepdim=True)
        mean_x, mean_y = ((weights * each).sum(dim=2, keepdim=True) for each in (x, y))
        of_x, of_y = (
            (weights * each.square()).sum(dim=2, keepdim=True) for each in (x - mean_x, y - mean_y)
        )
        gain = ((of_y + (first * _GREY_LEVEL) ** 2) / (of_x + _GREY_LEVEL**2)).sqrt()
        tint = mean_y - gain * mean_x
    return gain, tint


def _lengths(colours: Tensor) -> Tensor:
    return colours.square().sum(dim=1).sqrt()


def _median(values: Tensor, seen: Tensor, start: int = 1) -> Tensor:
    """Of a sample of the seen values, over the dimensions from `start`."""
    values = values.where(seen, torch.nan).flatten(start)
    # Steps of the golden ratio follow no row, column or diagonal.
    sample = (torch.arange(257, dtype=torch.float64) * 0.6180339887 % 1 * values.shape[-1]).long()
    return values[..., sample].nanmedian(dim=-1).values.nan_to_num()


def _edges(images: Tensor) -> Tensor:
    """Return how far the colours around each pixel differ, `[B, H, W]`."""
    padded = nn.functional.pad(images, (1, 1, 1, 1), mode="replicate")
    down = (padded[..., 1:, 1:-1] - padded[..., :-1, 1:-1]).square().sum(dim=1)
    across = (padded[..., 1:-1, 1:] - padded[..., 1:-1, :-1]).square().sum(dim=1)
    return (down[:, 1:].maximum(down[:, :-1]) + across[..., 1:].maximum(across[..., :-1])).sqrt()
