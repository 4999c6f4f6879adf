"""Finds how the camera moved between two frames, from the frames alone.

A warp is a homography `[3, 3]` from a place in one frame to the same place of the scene in the
other. Places span -1 to 1.
"""

import functools

import torch
from torch import Tensor, nn

from occrl.objects.objectness._regions import largest_regions

# The sides at which frames are compared.
_COARSE, _FINE = 32, 64
# Detail fainter than this, in an image from 0 to 1, may be noise.
_FAINT = 0.015
# In units of normalised detail: the mismatch at which a pixel's weight is a quarter.
_OUTLIER = 0.4
# What holds back the warp's entries where the frames say little: the shifts hardly, the rest more.
_DAMPING = torch.tensor([0.3, 0.3, 0.02, 0.3, 0.3, 0.02, 1.0, 1.0])
# In squared units of normalised detail.
_MISMATCHED = 0.02
# As shares of the image's side and of its area. Objects that touch may be one region.
_WIDEST_OBJECT, _LARGEST_OBJECTS, _LEAST_AREA = 0.9, 0.45, 0.01
# The least correlation of two aligned frames' detail.
_SAME_SCENE = 0.35


def carry(places: Tensor, warps: Tensor) -> Tensor:
    """Return where places `[B, 2, N]` are in the other frame."""
    moved = torch.baddbmm(warps[..., 2:], warps[..., :2], places.expand(len(warps), -1, -1))
    return moved[:, :2] / moved[:, 2:].clamp(min=0.1)


def warped(maps: Tensor, warps: Tensor) -> tuple[Tensor, Tensor]:
    """Look up the other frames' `[B, C, S, S]` at each pixel's place.

    Returns:
        Those values, and whether the other frame shows that place, `[B, 1, S, S]`.
    """
    side = maps.shape[2]
    grid = carry(_places(side, maps.device), warps).unflatten(2, (side, side))
    values = nn.functional.grid_sample(
        maps, grid.permute(0, 2, 3, 1), padding_mode="border", align_corners=False
    )
    # Beyond the centres of the outermost pixels there is nothing to interpolate between.
    return values, grid.abs().amax(dim=1, keepdim=True) < 1 - 0.5 / side


def is_moving(warps: Tensor) -> Tensor:
    return (warps != torch.eye(3)).flatten(1).any(dim=1)


def _places(side: int, device: torch.device) -> Tensor:
    line = (torch.arange(side, device=device) + 0.5) * (2 / side) - 1
    return torch.stack([line.repeat(side), line[:, None].expand(side, side).flatten()])


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def camera_motion(
    before: Tensor, after: Tensor, objects: Tensor, often: bool = False
) -> tuple[Tensor, Tensor]:
    """Align images `[B, 3, H, W]` with the next ones.

    The camera is taken to be still if the change may be that of `objects` `[B]` objects. If it is
    known to move `often`, one fixture is evidence enough, as long as something else has moved.

    Returns:
        The warps, and whether each is known. It is not if the frames share no background.
    """
    grey = torch.stack([before, after]).mean(dim=2, keepdim=True)
    warps, fine = torch.eye(3).repeat(len(before), 1, 1), _detail(grey, _FINE)
    rows = _beyond_objects(_mismatch(*fine) > _MISMATCHED, 2 * objects * (not often)) > _LEAST_AREA
    known = ~rows
    if rows.any():
        first, second = fine[:, rows]
        coarse = _detail(grey[:, rows], _COARSE)
        found = _refine(coarse[0], coarse[1], _best_shift(first, second), steps=4)
        found = _refine(first, second, found, steps=2)
        moved = _support(first, second, found, objects[rows], often) > _LEAST_AREA
        warps[rows] = found.where(moved[:, None, None], torch.eye(3))
        other, seen = warped(second, warps[rows])
        likeness = torch.cosine_similarity((first * seen).flatten(1), (other * seen).flatten(1))
        known[rows] = likeness > _SAME_SCENE
    return warps, known


def _support(first: Tensor, second: Tensor, warps: Tensor, objects: Tensor, often: bool) -> Tensor:
    """Return the share of the image that only the warp fits, less that which only rest does."""
    other, seen = warped(second, warps)
    moving, still, detail = (_mismatch(first, each) for each in (other, second, torch.zeros(())))
    fitted, spoiled = (
        seen[:, 0] & (one < 0.3 * detail) & (two > 2 * one + _MISMATCHED)
        for one, two in ((moving, still), (still, moving))
    )
    if often:
        left = seen[:, 0] & (moving > 0.5 * detail + _MISMATCHED)
        objects = objects * (left.float().mean(dim=(1, 2)) < _LEAST_AREA)
    return _beyond_objects(fitted, objects) - spoiled.float().mean(dim=(1, 2))


def _mismatch(first: Tensor, second: Tensor) -> Tensor:
    return _smooth((first - second).square(), 1.5)[:, 0]


def _beyond_objects(marked: Tensor, objects: Tensor) -> Tensor:
    """Return the share of each image that is marked, outside of so many compact regions."""
    objects = objects * (marked.float().mean(dim=(1, 2)) < _LARGEST_OBJECTS)
    return (marked & ~largest_regions(marked, objects, _WIDEST_OBJECT)).float().mean(dim=(1, 2))


def _smooth(maps: Tensor, width: float) -> Tensor:
    blur = _gaussian(maps.shape[-1], width)
    return blur @ maps @ blur.T


@functools.cache
def _gaussian(side: int, width: float) -> Tensor:
    line = torch.arange(side) / width
    weights = (-(line[:, None] - line).square() / 2).exp()
    # Numbers too small for a float's full precision are slow to multiply.
    weights *= weights > 1e-6
    return weights / weights.sum(dim=1, keepdim=True)


def _detail(grey: Tensor, side: int) -> Tensor:
    """Normalise the local contrast, so that neither exposure nor a bold object has a say."""
    if grey.shape[-1] != side:
        resized = nn.functional.interpolate(
            grey.flatten(0, 1), side, mode="bilinear", antialias=True
        )
        grey = resized.unflatten(0, grey.shape[:2])
    detail = _smooth(grey, 0.6) - _smooth(grey, 1.8)
    return detail / (_smooth(detail.square(), 1.5) + _FAINT**2).sqrt()


def _best_shift(first: Tensor, second: Tensor) -> Tensor:
    """Return the translations at which the frames correlate best."""
    count, side = len(first), first.shape[-1]
    padded = 3 * side // 2
    spectra = [torch.fft.rfft2(each[:, 0], (padded, padded)) for each in (first, second)]
    overlap = torch.fft.irfft2(spectra[0].conj() * spectra[1], (padded, padded))
    peak = overlap.flatten(1).argmax(dim=1)
    shifts = torch.stack([peak % padded, peak // padded], dim=1)
    warps = torch.eye(3).repeat(count, 1, 1)
    warps[:, :2, 2] = ((shifts + padded // 2) % padded - padded // 2) * (2 / side)
    return warps


def _refine(first: Tensor, second: Tensor, warps: Tensor, steps: int) -> Tensor:
    """Inverse compositional alignment (Baker and Matthews), with objects as outliers."""
    side = first.shape[-1]
    x, y = _places(side, first.device)
    down, across = (each.flatten(1) for each in torch.gradient(first[:, 0], dim=(1, 2)))
    radial = -(across * x + down * y)
    columns = across * x, across * y, across, down * x, down * y, down, radial * x, radial * y
    jacobian = torch.stack(columns, dim=1)
    for _ in range(steps):
        other, seen = warped(second, warps)
        errors = other - first
        weights = seen / (1 + _smooth(errors.square(), 1.0) / _OUTLIER**2).square()
        weighted = jacobian * weights.flatten(2)
        step = torch.linalg.solve(
            weighted @ jacobian.mT + _DAMPING.diag(), weighted @ errors.flatten(1)[..., None]
        )
        change = nn.functional.pad(step[..., 0] * (2 / side), (0, 1)).view(-1, 3, 3)
        warps = warps @ (torch.eye(3) + change).inverse()
    return warps / warps[:, 2:, 2:]
