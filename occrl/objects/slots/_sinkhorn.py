"""Slot attention that gives every slot an equal share of the tokens (Zhang et al. 2023).

Under a plain softmax, two slots often settle on one object and leave another to the background.
A transport plan makes that rare, since every token's weight must go to some slot.
"""

from typing import NamedTuple

from torch import Tensor, nn

from occrl.attention import Projections
from occrl.objects.slots._attention import PlacedSlotAttention

_ROUNDS = 3
# Every slot keeps a trace of every token, so that one which has lost them all can be refilled.
_TRACE = 1e-6


def transport_plan(logits: Tensor, weights: Tensor, rounds: int = _ROUNDS) -> Tensor:
    """Share out the tokens' `weights` `[B, 1, N]` by Sinkhorn's scaling of logits `[B, S, N]`.

    Each token's column of the result sums to its weight, and the slots' rows tend to equal sums.
    """
    kernel = logits.softmax(dim=1) + _TRACE
    slots, for_tokens = logits.shape[1], weights
    for _ in range(rounds):
        scaled = kernel / (slots * (kernel * for_tokens).sum(dim=2, keepdim=True))
        for_tokens = weights / scaled.sum(dim=1, keepdim=True)
    return scaled * for_tokens


class SinkhornSlotAttention(PlacedSlotAttention):
    """It learns each token's weight too, so that the background need not count."""

    def __init__(self, slots: int, width: int, iterations: int) -> None:
        super().__init__(slots, width, iterations)
        self.weigh = nn.Linear(width, 1, bias=False)
        self.fused = False

    def _projections(self, inputs: Tensor, mask: Tensor | None, slots: Tensor) -> Projections:
        tokens = self.norm_inputs(inputs)
        return _Transport(self, tokens, self.weigh(tokens).float().mT.softmax(dim=2))


class _Transport(NamedTuple):
    module: SinkhornSlotAttention
    tokens: Tensor
    weights: Tensor

    def attend(self, queries: Tensor, maps: bool) -> tuple[Tensor, Tensor]:
        # Both projections are applied on the slots' side, so keys and values are never formed.
        queries = queries @ self.module.to_k.weight * self.module.dim**-0.5
        plan = transport_plan((queries @ self.tokens.mT).float(), self.weights)
        attention = plan / plan.sum(dim=2, keepdim=True)
        return self.module.to_v(attention @ self.tokens), attention
