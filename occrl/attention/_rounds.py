"""Rounds of attention to one set of inputs, which are layer-normalised as they are read."""

import torch
from torch import Tensor, nn

from occrl.attention import _autograd, _plain
from occrl.attention._routing import as_rows, read_dtype


class FusedRounds:
    """Neither the normalised inputs nor one round's gradient of them ever exists.

    Args:
        inputs: `[B, N, D]`, both keys and values.
        norm: for as many of their first channels as it has.
        mask: `[B, N]`.
        eps: see `slot_attention`.
        slots: how many each round has.
        rounds: how many will be run with gradients enabled.
    """

    def __init__(
        self,
        inputs: Tensor,
        norm: nn.LayerNorm,
        mask: Tensor | None,
        eps: float,
        slots: int,
        rounds: int,
    ) -> None:
        x = as_rows(inputs, read_dtype(inputs.dtype, inputs.device))
        weight, bias = norm.weight, norm.bias
        self._placeholders: list[Tensor] = []
        if torch.is_grad_enabled() and any(t.requires_grad for t in (x, weight, bias)):
            self._placeholders += _autograd.open_rounds(
                x, weight, bias, mask, norm.eps, slots, rounds
            )
        self._operands = x, mask, weight, bias, norm.eps, eps

    def attend(self, queries: Tensor, maps: bool) -> tuple[Tensor, Tensor]:
        """The weighted means of the normalised inputs and, if `maps`, the attention."""
        coefficients = directions = None
        if self._placeholders and torch.is_grad_enabled():
            coefficients, directions, *self._placeholders = self._placeholders
        return _autograd.attend_round(queries, *self._operands, maps, coefficients, directions)[:2]


class PlainRounds:
    """The same in plain torch."""

    def __init__(self, inputs: Tensor, norm: nn.LayerNorm, mask: Tensor | None, eps: float) -> None:
        if mask is not None:
            # A NaN in the padding would otherwise reach the layer norm's gradient.
            inputs = inputs.where(mask[..., None], 0)
        (width,) = norm.normalized_shape
        if width == inputs.shape[2]:
            self._features = norm(inputs)
        else:
            normed, others = inputs.split([width, inputs.shape[2] - width], dim=2)
            self._features = torch.cat([norm(normed), others], dim=2)
        self._mask, self._eps = mask, eps

    def attend(self, queries: Tensor, maps: bool) -> tuple[Tensor, Tensor]:
        return _plain.attend(queries, self._features, self._features, self._mask, 1.0, self._eps)
