"""The latent loss of Mansouri et al., appendix B.1, and the matching that it needs."""

import torch
from torch import Tensor

from occrl.matching import hungarian, match_offsets


@torch.no_grad()
def match_slots(
    before: Tensor, after: Tensor, offsets: Tensor, matcher: str, cue: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Equations 5 and 8: find the slot that each offset starts from and the one that it reaches.

    Args:
        before: the first frame's latents, `[B, S, d]`.
        after: the second frame's, `[B, S, d]`.
        offsets: `[B, m, d]`.
        matcher: "hungarian", "lp" or "exact".
        cue: the cost of calling two slots one object, `[B, S, S]`. Double matching adds it to
            its own costs. Hungarian matching, which takes the slots' order as given, has the
            second frame put in the cheapest order first.

    Returns:
        Both slots' indices, each `[B, m]`; -1 in a pair of frames whose latents are not finite.
    """
    if matcher == "hungarian" and cue is not None:
        order = hungarian(cue, on_invalid="avoid")
        source, _ = match_slots(before, _select(after, order), offsets, matcher)
        return source, order.gather(1, source.clamp_min(0)).where(source >= 0, -1)
    extra_cost = None if cue is None else cue[:, None]
    match = match_offsets(
        before, after, offsets, method=matcher, extra_cost=extra_cost, on_invalid="avoid"
    )
    return match.source, match.target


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

    The arguments are those of `match_slots`. The result is a mean over pairs and offsets, where
    the paper sums, and is NaN if any pair could not be matched. With a positive `robust_scale`,
    errors beyond it count linearly (the pseudo-Huber loss), so a wrong match does less harm.
    """
    source, target = match_slots(before, after, offsets, matcher, cue)
    error = (_select(before, source) + offsets - _select(after, target)).square().sum(dim=-1)
    if robust_scale > 0:
        error = 2 * robust_scale * ((error + robust_scale**2).sqrt() - robust_scale)
    return error.where(source >= 0, torch.nan).mean()


def _select(latents: Tensor, slots: Tensor) -> Tensor:
    return latents.take_along_dim(slots.clamp_min(0)[..., None], dim=1)
