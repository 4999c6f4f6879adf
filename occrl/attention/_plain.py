"""Slot attention in plain torch, for what no kernel takes."""

from contextlib import nullcontext

import torch
from torch import Tensor

from occrl.attention._routing import sum_dtype
from occrl.attention._sinkhorn import transport_plan


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float,
    eps: float,
    logit_bias: Tensor | None = None,
    shared: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The updates and the attention, in float32 at least. `shared` makes it Sinkhorn's."""
    precise = sum_dtype(k.dtype)
    q, k, v = q.to(precise), k.to(precise), v.to(precise)
    # For Sinkhorn attention, the module has already cleared the absent inputs.
    if mask is not None and shared is None:
        k, v = k.where(mask[..., None], 0), v.where(mask[..., None], 0)
    with nullcontext() if q.is_meta else torch.autocast(q.device.type, enabled=False):
        # The TorchScript exporter to ONNX does not know `mT`.
        logits = torch.bmm(q * scale, k.transpose(1, 2))
        if logit_bias is not None:
            logits = logits + logit_bias[..., None].to(precise)
        if shared is not None:
            plan = transport_plan(logits, shared)
            attention = plan / plan.sum(dim=2, keepdim=True)
            attention = attention if mask is None else attention * mask[:, None]
            return torch.bmm(attention, v), attention
        attention = logits.softmax(dim=1)
        weights = attention + eps
        if mask is not None:
            attention, weights = attention.where(mask[:, None], 0), weights * mask[:, None]
        totals = weights.sum(dim=2, keepdim=True)
        return torch.bmm(weights, v) / totals.masked_fill(totals == 0, 1), attention
