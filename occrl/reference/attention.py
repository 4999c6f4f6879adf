"""Slot attention as Locatello et al. (2020) write it: the kernels' oracle, and their peer."""

import torch
from torch import Tensor, nn


def slot_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    scale: float | None = None,
    eps: float = 1e-8,
    mask: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The updates `[B, S, E]` and the attention `[B, S, N]`, in float64, one item at a time.

    Masked inputs are removed before any arithmetic is done.
    """
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    updates, maps = [], []
    for item in range(len(q)):
        present = slice(None) if mask is None else mask[item]
        keys, values = k[item, present].double(), v[item, present].double()
        attention = torch.softmax(scale * q[item].double() @ keys.T, dim=0)
        weights = attention + eps
        totals = weights.sum(dim=1, keepdim=True)
        updates.append(weights @ values / torch.where(totals == 0, 1, totals))
        maps.append(attention.new_zeros(q.shape[1], k.shape[1]))
        maps[-1][:, present] = attention
    return torch.stack(updates), torch.stack(maps)


def sinkhorn_attention(logits: Tensor, weight_logits: Tensor) -> Tensor:
    """The attention `[B, S, N]` for those logits, and the inputs' `[B, N]`. Its rows sum to 1."""
    weights = torch.softmax(weight_logits, dim=1)[:, None]
    plan = (torch.softmax(logits, dim=1) + 1e-6) * weights
    for _ in range(3):
        plan = plan / plan.sum(dim=2, keepdim=True)
        plan = plan * (weights / plan.sum(dim=1, keepdim=True))
    return plan / plan.sum(dim=2, keepdim=True)


class TextbookSlotAttention(nn.Module):
    """Algorithm 1, line by line. It loads the state dict of `occrl.attention.SlotAttention`."""

    def __init__(
        self,
        dim: int,
        iters: int = 3,
        eps: float = 1e-8,
        hidden_dim: int = 128,
        *,
        bias: bool = False,
        sinkhorn: bool = False,
    ) -> None:
        super().__init__()
        self.dim, self.iters, self.eps = dim, iters, eps
        self.slots_mu, self.slots_log_sigma = (nn.Parameter(torch.zeros(dim)) for _ in range(2))
        self.norm_inputs, self.norm_slots = nn.LayerNorm(dim), nn.LayerNorm(dim)
        self.to_q, self.to_k, self.to_v = (nn.Linear(dim, dim, bias=bias) for _ in range(3))
        self.gru = nn.GRUCell(dim, dim)
        self.mlp = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, dim)
        )
        self.sinkhorn = sinkhorn
        if sinkhorn:
            self.weigh = nn.Linear(dim, 1, bias=False)

    def forward(self, inputs: Tensor, slots: Tensor) -> tuple[Tensor, Tensor]:
        """The slots `[B, S, dim]`, and the last round's attention `[B, S, N]`."""
        inputs = self.norm_inputs(inputs)
        k, v = self.to_k(inputs), self.to_v(inputs)
        for _ in range(self.iters):
            q = self.to_q(self.norm_slots(slots)) * self.dim**-0.5
            if self.sinkhorn:
                weights = attention = sinkhorn_attention(q @ k.mT, self.weigh(inputs)[..., 0])
            else:
                attention = torch.softmax(q @ k.mT, dim=1)
                weights = attention + self.eps
            updates = (weights / weights.sum(dim=2, keepdim=True)) @ v
            slots = self.gru(updates.flatten(0, 1), slots.flatten(0, 1)).view(slots.shape)
            slots = slots + self.mlp(slots)
        return slots, attention
