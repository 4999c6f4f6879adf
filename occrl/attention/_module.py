"""The slot-attention module."""

import torch
from torch import Tensor, nn

from occrl.attention._op import slot_attention


class SlotAttention(nn.Module):
    """Algorithm 1 of Locatello et al. (2020), without ever forming keys or values.

    Both projections are linear, so they are applied on the slots' side: `q·(x Wkᵀ) = (q Wk)·x`,
    and a weighted mean of `x Wvᵀ` is the weighted mean of `x` times `Wvᵀ`.

    Args:
        num_slots: how many slots a call draws by default.
        dim: width of the inputs and of the slots.
        iters: rounds of attention.
        eps: see `slot_attention`.
        hidden_dim: width of the residual MLP.
    """

    def __init__(
        self, num_slots: int, dim: int, iters: int = 3, eps: float = 1e-8, hidden_dim: int = 128
    ) -> None:
        super().__init__()
        if min(num_slots, dim, iters, hidden_dim) < 1:
            raise ValueError("num_slots, dim, iters and hidden_dim must each be at least 1")
        self.num_slots, self.dim, self.iters, self.eps = num_slots, dim, iters, eps
        self.slots_mu = nn.Parameter(torch.zeros(dim))
        self.slots_log_sigma = nn.Parameter(torch.zeros(dim))
        self.norm_inputs = nn.LayerNorm(dim)
        self.norm_slots = nn.LayerNorm(dim)
        self.to_q = nn.Linear(dim, dim, bias=False)
        self.to_k = nn.Linear(dim, dim, bias=False)
        self.to_v = nn.Linear(dim, dim, bias=False)
        self.gru = nn.GRUCell(dim, dim)
        self.mlp = nn.Sequential(
            nn.LayerNorm(dim), nn.Linear(dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, dim)
        )

    def initial_slots(self, noise: Tensor) -> Tensor:
        """Turn standard normal noise, `[B, S, dim]`, into draws from the learned distribution."""
        return self.slots_mu + self.slots_log_sigma.exp() * noise

    def forward(
        self,
        inputs: Tensor,
        *,
        slots: Tensor | None = None,
        num_slots: int | None = None,
        mask: Tensor | None = None,
        return_attention: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        """Bind slots to the inputs.

        Args:
            inputs: `[B, N, dim]`.
            slots: where to start, `[B, S, dim]`; drawn at random by default.
            num_slots: how many to draw, in place of the constructor's number.
            mask: `[B, N]`, True where an input is present.
            return_attention: also return the last round's attention, `[B, S, N]`.

        Returns:
            The slots, `[B, S, dim]`.
        """
        if inputs.ndim != 3 or inputs.shape[-1] != self.dim:
            raise ValueError(f"expected inputs [B, N, {self.dim}], got {list(inputs.shape)}")
        if slots is None:
            count = self.num_slots if num_slots is None else num_slots
            slots = self.initial_slots(
                self.slots_mu.new_empty(len(inputs), count, self.dim).normal_()
            )
        if mask is not None:
            # A NaN in the padding would otherwise reach the layer norm's gradient.
            inputs = inputs.where(mask[..., None], 0)
        features = self._features(inputs)
        for _ in range(self.iters):
            means, attention = slot_attention(
                self._queries(slots),
                features,
                features,
                scale=1.0,
                eps=self.eps,
                mask=mask,
                return_attention=True,
            )
            state = self.gru(self.to_v(means).flatten(0, 1), slots.flatten(0, 1)).view(slots.shape)
            slots = state + self.mlp(state)
        return (slots, attention) if return_attention else slots

    # A subclass adds a term to the logits by appending channels to both of these.
    def _features(self, inputs: Tensor) -> Tensor:
        return self.norm_inputs(inputs)

    def _queries(self, slots: Tensor) -> Tensor:
        return self.to_q(self.norm_slots(slots)) @ self.to_k.weight * self.dim**-0.5
