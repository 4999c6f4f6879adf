"""The latent loss of Mansouri et al., appendix B.1, and the matching that it needs."""

import torch
from torch import Tensor

from occrl.matching import hungarian, match_offsets, same_slot_cost, slot_pair_cost
from occrl.matching.launching import core, cuda


@torch.no_grad()
def match_slots(
    before: Tensor, after: Tensor, offsets: Tensor, matcher: str, cue: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Equations 5 and 8: find the slot that each offset starts from and the one that it reaches.

    Args:
        before: the first frame's latents, `[B, S, d]`.
        after: the second frame's, `[B, S, d]`.
        offsets: `[B, m, d]`.
        matcher: "hungarian", "lp" or "exact"; or "minimum" if m is 1.
        cue: the cost of calling two slots one object, `[B, S, S]`. Double matching adds it to
            its own costs. Hungarian matching, which takes the slots' order as given, has the
            second frame put in the cheapest order first.

    Returns:
        Both slots' indices, each `[B, m]`. Where a pair's latents are not finite, the first are
        -1 and the second mean nothing.
    """
    if matcher == "minimum":
        return _sparse_minimum(before, after, offsets, cue)
    if matcher == "hungarian" and cue is not None:
        order = hungarian(cue, on_invalid="avoid")
        source = hungarian(
            same_slot_cost(before, _select(after, order), offsets), on_invalid="avoid"
        )
        return source, _select(order, source)
    extra_cost = None if cue is None else cue[:, None]
    match = match_offsets(
        before, after, offsets, method=matcher, extra_cost=extra_cost, on_invalid="avoid"
    )
    return match.source, match.target


def cpu_matching_reason(matcher: str, slots: int, device: torch.device) -> str:
    """Why `match_slots` would copy its costs from this device to the host; empty if it does not."""
    if matcher == "exact" and slots > (most := core.CudaKernels.MAX_EXACT_SLOTS):
        return f"exact matching of over {most} slots runs on the CPU; loss.matcher=lp does not"
    if (
        matcher != "minimum"
        and device.type == "cuda"
        and (cause := cuda.unsupported_reason(device.index))
    ):
        return f"slots are matched on the CPU, because {cause}"
    return ""


def _sparse_minimum(
    before: Tensor, after: Tensor, offsets: Tensor, cue: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Section 1: one offset competes with no other, so it takes the cheapest pair of slots."""
    if offsets.shape[1] != 1:
        raise ValueError(f'matcher "minimum" takes one offset a pair, got {offsets.shape[1]}')
    cost = slot_pair_cost(before, after, offsets)
    least, pair = (cost if cue is None else cost + cue[:, None]).flatten(2).min(dim=2)
    return (pair // after.shape[1]).where(least.isfinite(), -1), pair % after.shape[1]


def offset_loss(before: Tensor, after: Tensor, offsets: Tensor) -> Tensor:
    """Equation 1: the mean squared error of `before + offsets = after`, entry by entry."""
    return (before + offsets - after).square().mean()


def latent_loss(
    before: Tensor,
    after: Tensor,
    offsets: Tensor,
    *,
    matcher: str = "exact",
    cue: Tensor | None = None,
    robust_scale: float = 0.0,
) -> Tensor:
    """Equations 4, 6 and 7: the error of `before + offset = after` under the best matching.

    Equation 4 is the loss for any matching. The matcher "hungarian" makes it equation 6, and "lp"
    or "exact" equation 7.

    The arguments are those of `match_slots`. The result is a mean over pairs and offsets, where
    the paper sums, and is NaN if any pair could not be matched. With a positive `robust_scale`,
    errors beyond it count linearly (the pseudo-Huber loss), so a wrong match does less harm.
    """
    source, target = match_slots(before, after, offsets, matcher, cue)
    error = penalty(_select(before, source) + offsets - _select(after, target), robust_scale)
    return error.where(source >= 0, torch.nan).mean()


def total_offset_loss(
    before: Tensor, after: Tensor, offsets: Tensor, *, robust_scale: float = 0.0
) -> Tensor:
    """The error of `sum(before) + sum(offsets) = sum(after)`, per slot. It is not in the paper.

    Sums need no matching. So this loss lacks the local minima, such as a mirrored latent, in
    which wrong latents and a wrong matching support each other.
    """
    residual = before.sum(dim=1) + offsets.sum(dim=1) - after.sum(dim=1)
    return penalty(residual, robust_scale).mean() / before.shape[1]


def penalty(residual: Tensor, robust_scale: float) -> Tensor:
    squared = residual.square().sum(dim=-1)
    if robust_scale == 0:
        return squared
    return 2 * robust_scale * ((squared + robust_scale**2).sqrt() - robust_scale)


def _select(values: Tensor, slots: Tensor) -> Tensor:
    return values[torch.arange(len(slots), device=slots.device)[:, None], slots]
