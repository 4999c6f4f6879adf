"""The inputs' side of the module: their keys and values, and attention to them.

Each class is made once for a call of the module.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from occrl.attention import _plain
from occrl.attention._op import attend, cast_and_attend
from occrl.attention._routing import as_rows, read_dtype, result_dtype


class Projections(Protocol):
    def attend(self, queries: Tensor, maps: bool) -> tuple[Tensor, Tensor]:
        """Take a round's queries, and give the updates and, if `maps`, the attention."""


class Problem(NamedTuple):
    features: Tensor
    """`[B, N, D]`: the normalised inputs, and then any channels that a subclass appends."""
    appended: int
    """How many those are. The queries end in as many."""
    mask: Tensor | None
    scale: float
    eps: float
    fused: bool
    weights: Tensor | None
    """`[B, 1, N]`: what Sinkhorn attention shares out."""


class FoldedProjections:
    """Applies two linear layers on the slots' side, so that keys and values never exist."""

    def __init__(self, problem: Problem, to_k: nn.Linear, to_v: nn.Linear) -> None:
        features, mask = problem.features, problem.mask
        # Appended channels may be positions, which half precision would blur.
        dtype = features.dtype if problem.appended else result_dtype(features, features, features)
        self._features = as_rows(features, read_dtype(dtype, features.device))
        self._key_weight = to_k.weight * problem.scale
        # An item with no inputs has no values, and so none of their bias.
        self._is_empty = None
        if to_v.bias is not None and mask is not None:
            self._is_empty = ~mask.any(dim=1)[:, None, None]
        elif features.shape[1] == 0:
            self._is_empty = features.new_ones((), dtype=torch.bool)
        self._problem, self._key_bias, self._to_v = problem, to_k.bias, to_v

    def attend(self, queries: Tensor, maps: bool) -> tuple[Tensor, Tensor]:
        problem, features, bias = self._problem, self._features, self._key_bias
        # q·(x Wᵀ + b) = (q W)·x + q·b
        logit_bias = None if bias is None else queries[..., : len(bias)] @ bias * problem.scale
        queries = _on_own_channels(lambda q: q @ self._key_weight, queries, problem.appended)
        operands = queries, features, features, problem.mask
        if problem.weights is None:
            means, attention = attend(*operands, 1.0, problem.eps, maps, problem.fused, logit_bias)
        else:
            means, attention = _plain.attend(*operands, 1.0, 0.0, logit_bias, problem.weights)
        updates = self._to_v(means.to(self._to_v.weight.dtype))
        if self._is_empty is not None:
            updates = updates.masked_fill(self._is_empty, 0)
        return updates, attention


class CalledProjections:
    """Calls each layer once on the inputs, whatever it is, and keeps the keys and values."""

    def __init__(self, problem: Problem, to_k: nn.Module, to_v: nn.Module) -> None:
        self._keys = _on_own_channels(to_k, problem.features, problem.appended)
        self._values = to_v(problem.features)
        self._problem = problem

    def attend(self, queries: Tensor, maps: bool) -> tuple[Tensor, Tensor]:
        problem = self._problem
        queries = _on_own_channels(lambda q: q * problem.scale, queries, problem.appended)
        operands = queries, self._keys, self._values, problem.mask
        if problem.weights is None:
            return cast_and_attend(*operands, 1.0, problem.eps, maps, problem.fused)
        updates, attention = _plain.attend(*operands, 1.0, 0.0, None, problem.weights)
        return updates.to(result_dtype(*operands[:3])), attention


def _on_own_channels(layer: Callable[[Tensor], Tensor], x: Tensor, appended: int) -> Tensor:
    """Applies `layer` to all but the last `appended` channels."""
    if appended == 0:
        return layer(x)
    own, others = x.split([x.shape[2] - appended, appended], dim=2)
    return torch.cat([layer(own), others], dim=2)
