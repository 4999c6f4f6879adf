"""Slot attention, with and without a place in the image for each slot."""

import torch
from torch import Tensor, nn

from occrl.attention import SlotAttention
from occrl.objects.networks._decoders import SpatialPrior

_SHARPNESS = 4.0
_MAX_LOG_GAIN = 6.0


class Locality(SpatialPrior):
    """Reads a centre and a sharpness from each slot."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.read = nn.Linear(width, 3)
        # Every slot starts with the same prior, which a softmax over slots cancels.
        nn.init.zeros_(self.read.weight)
        nn.init.zeros_(self.read.bias)

    def centre(self, slots: Tensor) -> Tensor:
        return self.read(slots).float()[..., :2]

    def add_to(self, logits: Tensor, slots: Tensor, basis: Tensor) -> Tensor:
        return logits + self(slots) @ basis

    def forward(self, slots: Tensor) -> Tensor:
        """Return `-sharpness · |position - centre|²` as weights `[..., 4]` on `position_basis`."""
        centre, sharpness = self.read(slots).float().split([2, 1], dim=-1)
        sharpness = _SHARPNESS * sharpness.clamp(max=_MAX_LOG_GAIN).exp()
        constant = centre.square().sum(dim=-1, keepdim=True)
        return sharpness * torch.cat([2 * centre, -torch.ones_like(constant), -constant], dim=-1)


class PlacedSlotAttention(SlotAttention):
    """Slot attention as published, with a `SpatialPrior` that prefers no place."""

    def __init__(self, slots: int, width: int, iterations: int, sinkhorn: bool = False) -> None:
        super().__init__(slots, width, iterations, hidden_dim=2 * width, sinkhorn=sinkhorn)
        self.locality = SpatialPrior()


class LocalSlotAttention(PlacedSlotAttention):
    """Slot attention whose logits fall with distance from each slot's own centre."""

    basis: Tensor

    def __init__(self, slots: int, width: int, iterations: int, basis: Tensor) -> None:
        super().__init__(slots, width, iterations)
        self.register_buffer("basis", basis, persistent=False)
        self.locality = Locality(width)
        # The extra channels are averaged with the rest, and tell a slot where it looked.
        self.to_v = nn.Linear(width + basis.shape[1], width, bias=False)
        nn.init.uniform_(self.to_v.weight[:, width : width + 2], -1, 1)

    def _features(self, inputs: Tensor) -> Tensor:
        return torch.cat([super()._features(inputs), self.basis.expand(len(inputs), -1, -1)], -1)

    def _queries(self, slots: Tensor) -> Tensor:
        return torch.cat([super()._queries(slots), self.locality(slots)], dim=-1)
