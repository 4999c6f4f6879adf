"""The spatial broadcast decoder as it is usually written: the kernels' oracle."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


def broadcast_decoder(
    weights: Mapping[str, Tensor],
    slots: Tensor,
    positions: Tensor,
    background: Tensor | None = None,
    bound: float | None = None,
) -> tuple[Tensor, Tensor]:
    """The image `[B, C, N]` and the masks `[B, S, N]`, in float64.

    `weights` are the named parameters of an `occrl.attention.BroadcastDecoder`.
    """
    weights = {name: each.double() for name, each in weights.items()}
    shape = *slots.shape[:2], len(positions), -1
    cells = torch.cat([slots[:, :, None].expand(shape), positions.expand(shape)], dim=3).double()
    first = torch.cat([weights["from_slot.weight"], weights["from_position"]], dim=1)
    cells = nn.functional.linear(cells, first, weights["from_slot.bias"])
    for index in range(sum(name.startswith("layers.") for name in weights) // 2):
        layer = weights[f"layers.{index}.weight"], weights[f"layers.{index}.bias"]
        cells = nn.functional.linear(cells.relu(), *layer)
    if bound is not None:
        cells = torch.cat([bound * torch.tanh(cells[..., :-1] / bound), cells[..., -1:]], dim=3)
    if background is not None:
        flat = nn.functional.pad(background.double(), (0, 1))[:, None, None]
        cells = torch.cat([cells, flat.expand(-1, -1, len(positions), -1)], dim=1)
    masks = torch.softmax(cells[..., -1], dim=1)
    return torch.einsum("bsn,bsnc->bcn", masks, cells[..., :-1]), masks
