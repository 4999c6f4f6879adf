"""The inputs' side of the module: their norm, keys and values, and attention to them.

Each class is made once for a call of the module.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor, nn

from occrl.attention._layers import is_untouched
from occrl.attention._op import attend
from occrl.attention._rounds import FusedRounds, Norm, PlainRounds
from occrl.attention._routing import is_fusable, is_under_autocast, result_dtype, takes_triton


class Projections(Protocol):
    def attend(self, queries: Tensor, maps: bool) -> tuple[Tensor, Tensor]:
        """Take a round's queries, and give the updates and, if `maps`, the attention."""


class Problem(NamedTuple):
    features: Tensor
    """`[B, N, D]`: the inputs, and then any channels that a subclass appends."""
    appended: int
    """How many those are. The queries end in as many."""
    mask: Tensor | None
    dtype: torch.dtype
    """What the layers compute in, outside autocast."""
    scale: float
    eps: float
    fused: bool


class FoldedProjections:
    """Applies two linear layers on the slots' side, so that keys and values never exist.

    Args:
        slots: how many each round has.
        rounds: how many will be run with gradients enabled.
    """

    def __init__(
        self,
        problem: Problem,
        norm: nn.Module,
        to_k: nn.Linear,
        to_v: nn.Linear,
        slots: int,
        rounds: int,
    ) -> None:
        features, mask = problem.features, problem.mask
        in_kernel = None
        # On a GPU, a norm in every round would take half of its time.
        if (
            problem.fused
            and is_fusable(slots, features, features)
            and not takes_triton(features.device)
        ):
            in_kernel = _norm_for_kernels(norm, problem)
        if in_kernel is None:
            features = _normalized(norm, problem)
            # Appended channels may be positions, which half precision would blur.
            if takes_triton(features.device) and not problem.appended:
                features = features.to(result_dtype(features, features, features))
        self._rounds: FusedRounds | PlainRounds
        if in_kernel is not None or (problem.fused and is_fusable(slots, features, features)):
            self._rounds = FusedRounds(features, in_kernel, mask, problem.eps, slots, rounds)
        else:
            self._rounds = PlainRounds(features, mask, problem.eps)
        # An item with no inputs has no values, and so none of their bias.
        self._is_empty = None
        if to_v.bias is not None and mask is not None:
            self._is_empty = ~mask.any(dim=1)[:, None, None]
        elif features.shape[1] == 0:
            self._is_empty = features.new_ones((), dtype=torch.bool)
        self._problem, self._to_k, self._to_v = problem, to_k, to_v

    def attend(self, queries: Tensor, maps: bool) -> tuple[Tensor, Tensor]:
        weight, bias, scale = self._to_k.weight, self._to_k.bias, self._problem.scale
        # q·(x Wᵀ + b) = (q W)·x + q·b
        logit_bias = None if bias is None else queries[..., : len(bias)] @ bias * scale
        queries = _on_own_channels(lambda q: q @ weight * scale, queries, self._problem.appended)
        means, attention = self._rounds.attend(queries, logit_bias, maps)
        updates = self._to_v(means.to(self._to_v.weight.dtype))
        if self._is_empty is not None:
            updates = updates.masked_fill(self._is_empty, 0)
        return updates, attention


class CalledProjections:
    """Calls each layer once on the inputs, whatever it is, and keeps the keys and values."""

    def __init__(self, problem: Problem, norm: nn.Module, to_k: nn.Module, to_v: nn.Module) -> None:
        features = _normalized(norm, problem)
        self._keys = _on_own_channels(to_k, features, problem.appended)
        self._values = to_v(features)
        self._problem = problem

    def attend(self, queries: Tensor, maps: bool) -> tuple[Tensor, Tensor]:
        problem = self._problem
        queries = _on_own_channels(lambda q: q * problem.scale, queries, problem.appended)
        operands = queries, self._keys, self._values, problem.mask
        return attend(*operands, 1.0, problem.eps, maps, problem.fused)


def _on_own_channels(layer: Callable[[Tensor], Tensor], x: Tensor, appended: int) -> Tensor:
    """Applies `layer` to all but the last `appended` channels."""
    if appended == 0:
        return layer(x)
    own, others = x.split([x.shape[2] - appended, appended], dim=2)
    return torch.cat([layer(own), others], dim=2)


def _normalized(norm: nn.Module, problem: Problem) -> Tensor:
    features = problem.features
    if not is_under_autocast(features.device):
        # The kernels take inputs of any precision, but layers do not.
        features = features.to(problem.dtype)
    if problem.mask is not None:
        # A NaN in the padding would otherwise reach the layers' gradients.
        features = features.where(problem.mask[..., None], 0)
    return _on_own_channels(norm, features, problem.appended)


def _norm_for_kernels(norm: nn.Module, problem: Problem) -> Norm | None:
    """None unless the kernels can stand in for `norm`."""
    features = problem.features
    shape = (features.shape[2] - problem.appended,)
    if not is_untouched(norm, nn.LayerNorm) or norm.normalized_shape != shape:
        return None
    layer = cast(nn.LayerNorm, norm)
    weight = features.new_ones(shape) if layer.weight is None else layer.weight
    bias = features.new_zeros(shape) if layer.bias is None else layer.bias
    # The kernels trust what they are given, where the layer would raise an error.
    if weight.shape == bias.shape == shape and weight.device == bias.device == features.device:
        return Norm(weight, bias, layer.eps)
    return None
