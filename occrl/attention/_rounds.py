"""Rounds of attention to one set of inputs, which serve as both keys and values."""

from typing import NamedTuple

import torch
from torch import Tensor

from occrl.attention import _autograd, _plain
from occrl.attention._routing import as_rows, read_dtype


class Norm(NamedTuple):
    """A layer norm of as many of the first channels as it has."""

    weight: Tensor
    bias: Tensor
    eps: float


class FusedRounds:
    """Neither the normalised inputs nor one round's gradient of them ever exists.

    Args:
        inputs: `[B, N, D]`.
        norm: applied to them as they are read.
        mask: `[B, N]`.
        eps: see `slot_attention`.
        slots: how many each round has.
        rounds: how many will be run with gradients enabled.
    """

    def __init__(
        self,
        inputs: Tensor,
        norm: Norm | None,
        mask: Tensor | None,
        eps: float,
        slots: int,
        rounds: int,
    ) -> None:
        x = as_rows(inputs, read_dtype(inputs.dtype, inputs.device))
        weight, bias, norm_eps = (None, None, 0.0) if norm is None else norm
        self._placeholders: list[Tensor] = []
        if torch.is_grad_enabled() and any(
            t is not None and t.requires_grad for t in (x, weight, bias)
        ):
            self._placeholders += _autograd.open_rounds(
                x, weight, bias, mask, norm_eps, slots, rounds
            )
        self._operands = x, mask, weight, bias, norm_eps, eps

    def attend(
        self, queries: Tensor, logit_bias: Tensor | None, maps: bool
    ) -> tuple[Tensor, Tensor]:
        """The weighted means of the normalised inputs and, if `maps`, the attention."""
        coefficients = directions = None
        if self._placeholders and torch.is_grad_enabled():
            coefficients, directions, *self._placeholders = self._placeholders
        return _autograd.attend_round(
            queries, *self._operands, maps, coefficients, directions, logit_bias
        )[:2]


class PlainRounds:
    """The same in plain torch, for inputs that are already normalised."""

    def __init__(self, inputs: Tensor, mask: Tensor | None, eps: float) -> None:
        self._operands = inputs, inputs, mask, 1.0, eps

    def attend(
        self, queries: Tensor, logit_bias: Tensor | None, maps: bool
    ) -> tuple[Tensor, Tensor]:
        return _plain.attend(queries, *self._operands, logit_bias)
