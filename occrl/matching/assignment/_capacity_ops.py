"""Registers `hungarian` with capacities as `torch.ops.occrl.hungarian_capacity`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from .._backend import PACKAGE
from .._tensors import needs_dispatch, real_tensor
from . import _capacity
from ._hungarian_host import check_rank
from ._hungarian_ops import count_tensor, limit_tensor, mapped_first
from ._settings import Settings


def solve_tensor(
    cost: Tensor,
    capacity: Any,
    num_rows: Any,
    num_cols: Any,
    settings: Settings,
    threads: int | None,
) -> Tensor:
    given = cost, capacity, num_rows, num_cols, settings.limit
    if not needs_dispatch(*(each for each in given if isinstance(each, Tensor))):
        return _capacity.solve(cost, capacity, num_rows, num_cols, settings, threads)
    cost = real_tensor(cost)
    check_rank(cost.shape)
    if isinstance(capacity, int | torch.SymInt):
        capacity = torch.full((), torch.sym_min(capacity, cost.shape[-2]), dtype=torch.int64)
    elif not isinstance(capacity, Tensor):
        capacity = torch.tensor(capacity, dtype=torch.float64)
    rows, cols = count_tensor("num_rows", num_rows, cost), count_tensor("num_cols", num_cols, cost)
    limits = None if settings.limit is None else limit_tensor(settings.limit, cost.shape[:-2])
    return _op(cost, capacity.detach(), rows, cols, limits, *settings[:2], threads)


@torch.library.custom_op(f"{PACKAGE}::hungarian_capacity", mutates_args=())
def _op(
    cost: Tensor,
    capacity: Tensor,
    num_rows: Tensor | None,
    num_cols: Tensor | None,
    cost_limits: Tensor | None,
    maximize: bool,
    avoid: bool,
    threads: int | None,
) -> Tensor:
    settings = Settings(maximize, avoid, cost_limits)
    return _capacity.solve(cost, capacity, num_rows, num_cols, settings, threads)


@_op.register_fake
def _(cost: Tensor, *_: Any) -> Tensor:
    return cost.new_empty(cost.shape[:-1], dtype=torch.int64)


@_op.register_vmap
def _(info: Any, in_dims: tuple[int | None, ...], cost: Tensor, *rest: Any) -> tuple[Tensor, int]:
    cost = (
        cost.movedim(in_dims[0], 0)
        if in_dims[0] is not None
        else cost.expand(info.batch_size, *cost.shape)
    )
    capacity = mapped_first(rest[0], in_dims[1], cost.ndim - 1)
    others = [mapped_first(rest[k], in_dims[k + 1], cost.ndim - 2) for k in (1, 2, 3)]
    return _op(cost, capacity, *others, *rest[4:]), 0
