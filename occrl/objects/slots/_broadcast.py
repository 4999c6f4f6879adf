"""Slots drawn by the fused decoder, in front of one learned colour."""

from typing import cast

import torch
from torch import Tensor, nn

from occrl.attention import BroadcastDecoder

_ZOOM, _FIRST_LOGIT = 2.0, -4.0
# The cosine of two slots' shapes, from which they are one object.
_SAME_SHAPE = 0.7


class FlatBackgroundDecoder(nn.Module):
    """The background has a mask of its own and no shape, so the slots' masks are the objects'.

    Args:
        bound: on the slots' values, so that none can draw through a faint mask.
    """

    def __init__(self, width: int, channels: int, hidden: int, layers: int, bound: float) -> None:
        super().__init__()
        self.background = nn.Parameter(torch.zeros(channels))
        self.objects = BroadcastDecoder(width, channels, hidden, layers, bound=bound)
        *hidden_layers, last = cast(list[nn.Linear], self.objects.layers)
        with torch.no_grad():
            for layer in hidden_layers:
                layer.weight *= 2
            # Masks that start large are pushed down so hard that they never return.
            last.weight *= 0.4
            last.bias[-1] = _FIRST_LOGIT

    def forward(self, slots: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the maps `[B, C, N]` and a mask for each slot. One is the background's."""
        maps, masks = self.objects(slots, _ZOOM * positions, background=self._behind(slots))
        with torch.autocast(slots.device.type, enabled=False):
            return maps.float(), one_for_each_object(masks.float())

    def squared_error(self, slots: Tensor, positions: Tensor, maps: Tensor) -> Tensor:
        behind = self._behind(slots)
        return self.objects.squared_error(slots, _ZOOM * positions, maps, background=behind)

    def _behind(self, slots: Tensor) -> Tensor:
        return self.background.expand(len(slots), -1)


def one_for_each_object(masks: Tensor) -> Tensor:
    """From the masks of S slots and then the background, `[B, S + 1, N]`, return S masks.

    A spare slot doubles another. The stronger of them takes both masks, and the slot that is left
    with the least takes the background's.
    """
    own, background = masks[:, :-1], masks[:, -1:]
    with torch.no_grad():
        shapes = nn.functional.normalize(own / (own + background + 1e-30), dim=2)
        slots = torch.arange(own.shape[1], device=own.device)
        alike = (shapes @ shapes.mT > _SAME_SHAPE) | (slots == slots[:, None])
        keepers = own.sum(dim=2)[:, None].where(alike, -1).argmax(dim=2)
    merged = (keepers[:, None] == slots[:, None]).to(own.dtype) @ own
    return merged + background * (merged.sum(dim=2).argmin(dim=1)[:, None] == slots)[..., None]
