"""What pairs say of objects: which pixels are theirs, how many there are, and how they changed.

A batch holds the first frames of B pairs, and then their second frames.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from occrl.matching import double_matching, hungarian, slot_pair_cost
from occrl.objects.networks._finder import typical_offsets
from occrl.objects.objectness._network import Candidates, to_cells
from occrl.objects.objectness._voting import k_means, squared_distances, weighted_means

# How well two frames that both show an object explain a pixel that is the same in both.
_STOOD_STILL = 0.75
_CHANGE_WEIGHT = 2.0
# In typical sizes. A slot with less is no object, even if an offset has no better slot.
_EMPTY = 0.02
_FORBIDDEN = 1e4
_DEGREES_OF_FREEDOM = 4
# In typical offsets, the least that counts as a change.
_LARGE = 0.3
# A property that changes in a smaller share of the offsets weighs no more.
_RAREST = 0.005


def matte_loss(logits: Tensor, other: Tensor, changed: Tensor, compared: Tensor) -> Tensor:
    """A pixel that changed shows an object in some frame. Any other shows one in both or none.

    So an object that stood still is no evidence against objects like it.

    Args:
        other: the other frame's logits at the same places of the scene, with no gradient.
    """
    # In logarithms, a matte that is sure and wrong still has a gradient.
    first, second = nn.functional.logsigmoid(logits), nn.functional.logsigmoid(other)
    # That excuse fades as the matte fills half the image, or it would settle on filling all of it.
    filled = (first.detach().exp() + second.exp()).mean(dim=(1, 2), keepdim=True)
    excuse = (_STOOD_STILL * (1 - filled * filled)).clamp(min=1e-6).log()
    explained = torch.logaddexp(
        first + torch.where(changed, 0, second + excuse),
        first - logits + torch.where(changed, second, second - other),
    )
    weights = compared + (_CHANGE_WEIGHT - 1) * changed
    # In proportion to the changed pixels, small objects are learned as quickly as large ones.
    return -(weights * explained).mean() / (changed.float().mean() + 0.01)


def moved_cells(other: Tensor, changed: Tensor, compared: Tensor) -> Tensor:
    """Return how surely each cell's foreground is of an object that changed, `[2B, N]`."""
    # Where both frames show an object, one of them may be a still one that the other hides.
    return to_cells(changed * (1 - 0.75 * other.sigmoid()) + 0.5 * ~compared)


def vote_loss(
    found: Candidates, moved: Tensor, rows: Tensor, cells: Tensor, radius: Tensor
) -> tuple[Tensor, Tensor]:
    """The foreground that changed is as many objects as have offsets, and each must vote as one.

    Args:
        rows: which offsets stand for an object, `[B, m]`; they come first.
        cells: their positions, `[2, N]`.

    Returns:
        The loss, and the typical radius of those objects.
    """
    weights = moved * to_cells(found.logits.detach().sigmoid()).square()
    members = k_means(found.votes, weights, rows.repeat(2, 1))
    scatter = squared_distances(found.votes, weighted_means(members, found.votes))
    loss = (members * (scatter / (0.3 * radius) ** 2).log1p()).sum() / (members.sum() + 1e-3)
    areas, cells = members.sum(dim=2), cells.expand_as(found.votes)
    extents = (members * squared_distances(cells, weighted_means(members, cells))).sum(dim=2)
    logs = (extents / (areas + 1e-6) + 1e-4).log()
    mean = ((areas * logs).sum() + 1e-3 * radius.square().log()) / (areas.sum() + 1e-3)
    return loss, (mean / 2).exp()


class Assignment(NamedTuple):
    """The slots that stand for each pair's changed objects."""

    slots: Tensor
    """The one that each offset starts from, and then the one that it reaches, `[2B, m]`."""
    changed: Tensor
    """The share of every slot's attention that is on changed cells, `[2B, K]`."""


@torch.no_grad()
def assign(
    found: Candidates,
    moved: Tensor,
    offsets: Tensor,
    rows: Tensor,
    known: Tensor,
    matcher: str,
    slot_cue: float,
) -> Assignment:
    """Take the likeliest slots to have changed in each frame, and double-match them to offsets.

    `rows` marks the offsets that stand for an object, and `known` those of them that have values.
    """
    changed = weighted_means(found.attention, moved[:, None])[..., 0]
    score = (found.presence.sigmoid() * found.sizes.clamp(max=1)).sqrt() * (changed + 0.05)
    likeliest = score.topk(offsets.shape[1], dim=1).indices
    before, after = pick(found.latents, likeliest).chunk(2)
    here, there = pick(found.centres, likeliest).chunk(2)
    cue = slot_cue * squared_distances(there.mT, here)
    # The cue matters only while the latents cannot yet tell the objects apart.
    cue = cue * pick(found.spreads, likeliest).square().mean().clamp(max=1)
    apart = _FORBIDDEN * (rows[:, :, None] != rows[:, None])
    if matcher == "hungarian":
        order = hungarian(cue + apart, on_invalid="avoid")
        cue = _FORBIDDEN * (order[..., None] != torch.arange(rows.shape[1], device=order.device))
    cost = slot_pair_cost(before, after, offsets) * known[..., None, None] + cue[:, None]
    cost = cost + apart[..., None] + apart[:, :, None]
    method = "lp" if matcher == "lp" else "exact"
    match = double_matching(cost, method=method, on_invalid="avoid")
    chosen = torch.cat([match.source, match.target]).clamp(min=0)
    return Assignment(likeliest.gather(1, chosen), changed)


def presence_loss(found: Candidates, assignment: Assignment, rows: Tensor, known: Tensor) -> Tensor:
    """A slot with an offset is an object. One that changed with no offset left for it is not.

    A slot that stood still may be either, so it counts for very little.
    """
    blank = torch.zeros_like(assignment.changed)
    taken, sure = (
        blank.scatter(1, assignment.slots, each.repeat(2, 1).float()) for each in (rows, known)
    )
    taken, sure = (each * (found.sizes > _EMPTY) for each in (taken, sure))
    weights = sure + (1 - taken) * (assignment.changed + 0.02)
    errors = nn.functional.binary_cross_entropy_with_logits(
        found.presence, sure, weights, reduction="sum"
    )
    return errors / (2 * known.sum()).clamp_min(1)


class Balance:
    """Weighs offsets like these, `[N, m, d]`, so that a property's changes count as its rests do.

    Student's distribution takes up to a fifth of the errors for outliers. A property that changes
    less often than that would be fitted best by a constant latent with no spread.
    """

    def __init__(self, offsets: Tensor) -> None:
        self._least = _LARGE * typical_offsets(offsets)
        changes = (offsets.abs() > self._least).sum(dim=(0, 1))
        self._shares = (changes / offsets.any(dim=2).sum().clamp_min(1)).clamp(_RAREST, 0.5)

    def __call__(self, offsets: Tensor) -> Tensor:
        return 0.5 / self._shares.where(offsets.abs() > self._least, 1 - self._shares)


def spread_loss(errors: Tensor, spreads: Tensor, balance: Tensor, known: Tensor) -> Tensor:
    """The negative log-likelihood of the offsets' errors `[B, m, d]`, with the frames' spreads.

    The distribution is Student's, so that a wrong match does little harm.
    """
    first, second = spreads.square().chunk(2)
    variance, nu = first + second, _DEGREES_OF_FREEDOM
    each = (variance.log() + (nu + 1) * (errors.square() / (nu * variance)).log1p()) / 2
    # The gradient goes as 1 / spread, so a property learned first would drown out the others.
    typical = (variance.detach().log() / 2 * known[..., None]).sum(dim=(0, 1))
    weights = (typical / known.sum().clamp_min(1)).softmax(dim=0)
    return mean_of((balance * each) @ weights, known)


@torch.no_grad()
def change_moments(centres: Tensor, slots: Tensor, offsets: Tensor, known: Tensor) -> Tensor:
    """Return the summed products of the objects' moves and their offsets, `[2 + d, 2 + d]`."""
    here, there = pick(centres, slots).chunk(2)
    changes = (torch.cat([there - here, offsets], dim=2) * known[..., None]).flatten(0, 1)
    return changes.T @ changes


def anchor_loss(
    found: Candidates, slots: Tensor, cells: Tensor, radius: Tensor, positional: Tensor
) -> Tensor:
    """Each chosen slot's departure from a position that is linear in its centroid, `[2B, m]`.

    Offsets cannot see a constant that depends on an object's looks or on the scene. This keeps
    such constants near zero. A property such as a colour or an angle is all correction, so it
    counts only as far as it is `positional`.
    """
    drift = found.centres - weighted_means(found.attention, cells.expand_as(found.votes))
    drift, corrections = pick(drift, slots) / radius, pick(found.corrections, slots)
    departures = positional.square() * corrections.square().log1p()
    return drift.square().sum(dim=2).log1p() + departures.mean(dim=2)


def placement_loss(placement: Tensor, positional: Tensor) -> Tensor:
    """Keep the centre, by its map `[2, d]`, out of properties that have nothing to do with moves.

    If objects never move, offsets cannot see that either.
    """
    return ((1 - positional).pow(4) * placement.square().sum(dim=0).log1p()).mean()


def pick(values: Tensor, slots: Tensor) -> Tensor:
    return values.take_along_dim(slots[..., None], dim=1)


def mean_of(values: Tensor, counted: Tensor) -> Tensor:
    return (values * counted).sum() / counted.sum().clamp_min(1)
