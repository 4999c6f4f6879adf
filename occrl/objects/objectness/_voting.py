"""Groups the cells' votes for their objects' centres. Positions span -1 to 1, as everywhere."""

import torch
from torch import Tensor

_TINY = 1e-6
# Votes are counted in whole numbers, so that the order of a GPU's additions does not matter.
_TICKS = 2.0**16


def squared_distances(votes: Tensor, centres: Tensor) -> Tensor:
    """From votes `[B, 2, N]` and centres `[B, K, 2]` to `[B, K, N]`."""
    x, y = (votes[:, axis, None] - centres[..., axis, None] for axis in range(2))
    return torch.addcmul(x * x, y, y)


def weighted_means(weights: Tensor, values: Tensor) -> Tensor:
    """From weights `[B, K, N]` and values `[B, C, N]` to `[B, K, C]`."""
    return weights @ values.mT / (weights.sum(dim=2, keepdim=True) + _TINY)


@torch.no_grad()
def claims(
    votes: Tensor, weights: Tensor, priority: Tensor | float, width: Tensor, count: int, rounds: int
) -> Tensor:
    """Let `count` slots take turns to claim the densest cluster of votes that is left.

    A later slot gets only what the earlier ones leave, so spare slots do not split an object.

    Args:
        votes: `[B, 2, N]`, from a square grid of cells.
        weights: the cells' shares of foreground, `[B, N]`.
        priority: multiplies the weights in choosing where a slot starts.
        width: the distance within which votes are for one object.
        rounds: of mean shift, from that start.

    Returns:
        The part of each cell's weight that each slot has, `[B, count, N]`.
    """
    side = round(votes.shape[2] ** 0.5)
    line = (torch.arange(side, device=votes.device) + 0.5) * (2 / side) - 1
    blur = (-((line[:, None] - line) / width).square()).clamp(min=-30).exp()
    column, row = ((votes.nan_to_num() + 1) * (side / 2)).clamp(0, side - 1).long().unbind(1)
    bins, votes_in_widths = row * side + column, votes / width
    left, claimed = weights[:, None] + _TINY, []
    for _ in range(count):
        ticks = (left[:, 0] * priority * _TICKS).long()
        tally = torch.zeros_like(ticks).scatter_add_(1, bins, ticks).float().view(-1, side, side)
        peak = (blur @ tally @ blur).flatten(1).argmax(dim=1, keepdim=True)
        centre = torch.stack([line[peak % side], line[peak // side]], dim=2) / width
        for _ in range(rounds):
            # Nearly all of a vote within the width is claimed, and nearly none at twice that.
            claim = left / squared_distances(votes_in_widths, centre).div_(2).pow_(3).add_(1)
            centre = weighted_means(claim, votes_in_widths)
        left = left - claim
        claimed.append(claim)
    return torch.cat(claimed, dim=1)


@torch.no_grad()
def k_means(votes: Tensor, weights: Tensor, wanted: Tensor) -> Tensor:
    """Divide the weights `[B, N]` among the clusters that bool `wanted` `[B, K]` marks.

    The first clusters must be the wanted ones. The result is `[B, K, N]`.
    """
    side = round(votes.shape[2] ** 0.5)
    # A stray cell far from every object must not start a cluster.
    solid = torch.nn.functional.avg_pool2d(weights.view(-1, side, side), 3, 1, 1).flatten(1)
    solid, nearest, starts = (solid * weights)[:, None], torch.ones_like(weights[:, None]), []
    for _ in range(wanted.shape[1]):
        pick = (solid * nearest.sqrt()).argmax(dim=2, keepdim=True)
        starts.append(votes.take_along_dim(pick, dim=2).mT)
        nearest = nearest.minimum(squared_distances(votes, starts[-1]))
    centres, unwanted = torch.cat(starts, dim=1), ~wanted[..., None]
    for _ in range(3):
        distances = squared_distances(votes, centres) + 1e3 * unwanted
        members = (distances == distances.amin(dim=1, keepdim=True)) * ~unwanted * weights[:, None]
        centres = weighted_means(members, votes)
    return members
