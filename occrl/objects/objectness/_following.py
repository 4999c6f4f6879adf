"""Matches held-out offsets to the objects that a trained model finds."""

from typing import cast

import numpy as np
import torch

from occrl.matching import double_matching, hungarian, slot_pair_cost
from occrl.objects._config import MAX_SLOTS
from occrl.objects._encoding import ObjectEncoding
from occrl.objects._evaluation import Followed, select
from occrl.objects._model import ObjectModel
from occrl.objects._pairs import HeldOut
from occrl.objects.objectness._camera import camera_motion, carry
from occrl.objects.objectness._network import ObjectnessNetwork

# The costs take memory in the square of this.
_MOST_COMPARED = 160


def follow(model: ObjectModel, pairs: HeldOut, first: ObjectEncoding) -> Followed:
    """Give each non-zero offset a slot in each frame, with an object if it can."""
    second, moved = model.find(pairs.after)[0], np.asarray(pairs.offsets.any(axis=2))
    unit = model.module.offset_unit.cpu().numpy()
    lacking, aligned = _camera_part(model, pairs, first.centres)
    starts, moved = first.latents + unit * lacking, moved & aligned
    count = max(first.presence.shape[1], second.presence.shape[1], moved.shape[1])
    here, there = (_likeliest(each, min(count, _MOST_COMPARED)) for each in (first, second))
    before, after = select(starts, here), select(second.latents, there)
    cost = slot_pair_cost(before / unit, after / unit, pairs.offsets / unit)
    # Errors are bounded, so that a slot with no object never wins by fitting better.
    cost = cost / (1 + cost) + 2.0 * ~select(first.is_object, here)[:, None, :, None]
    cost += 2.0 * ~select(second.is_object, there)[:, None, None]
    cost[~moved] = 0
    source, target = map(select, (here, there), _match(cost))
    changes = (select(second.latents, target) - select(starts, source)) * moved[..., None]
    more = {
        "offsets": pairs.offsets * moved[..., None],
        "spreads": np.hypot(select(first.spread, source), select(second.spread, target)),
        "found": select(first.is_object, source) & select(second.is_object, target),
        "counts": np.stack([first.is_object.sum(axis=1), second.is_object.sum(axis=1)], axis=1),
    }
    # There may be spare slots, so an offset of zero does not tell its object's.
    return Followed(source, changes, moved, more)


def _match(cost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """With too many slots for double matching, two offsets may reach the same one."""
    if cost.shape[2] <= MAX_SLOTS:
        match = double_matching(cost, method="lp")
        return match.source, match.target
    source = hungarian(cost.min(axis=3))
    return source, np.take_along_axis(cost.argmin(axis=3), source[..., None], axis=2)[..., 0]


def _likeliest(found: ObjectEncoding, count: int) -> np.ndarray:
    """Return `count` slots of each image. If it has fewer, the background's is repeated."""
    order = np.argsort(-found.presence, axis=1, kind="stable")
    return order[:, np.arange(count).clip(max=order.shape[1] - 1)]


@torch.no_grad()
def _camera_part(
    model: ObjectModel, pairs: HeldOut, centres: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return what the offsets lack of the slots' change, and for which pairs that is known."""
    network = cast(ObjectnessNetwork, model.module)
    if not network.camera_left_out:
        return np.zeros(()), np.ones((), bool)
    before, after = (torch.from_numpy(x).movedim(3, 1) / 255 for x in (pairs.before, pairs.after))
    objects = torch.from_numpy(pairs.offsets).any(dim=2).sum(dim=1)
    warps, aligned = camera_motion(before, after, objects, often=True)
    here = torch.from_numpy(centres) * (2 / model.image_size) - 1
    moves = carry(here.mT, warps).mT - here
    return network.camera_part(moves.to(model.device)).cpu().numpy(), aligned[:, None].numpy()
