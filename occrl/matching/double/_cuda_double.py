"""Runs the CUDA kernels of double matching and its relaxation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from torch import Tensor

from .._backend import core
from .._cuda import Queue, readable
from .._errors import unsolvable
from .._tensors import view

if TYPE_CHECKING:
    from collections.abc import Sequence

    from ..._core import Failure

# Ctrl-C cannot end a kernel, so its search is short whatever max_nodes allows.
MAX_NODES = 100_000


def suits(shape: Sequence[int], exact: bool) -> bool:
    """Whether problems of this shape are matched on the GPU."""
    return not exact or max(shape[-2:], default=0) <= core.CudaKernels.MAX_EXACT_SLOTS


def match_into(
    fields: Sequence[Tensor], queue: Queue, cost: Tensor, exact: bool, max_nodes: int, avoid: bool
) -> bool:
    """Fills the fields of a DoubleMatch. False if the CPU's stronger search must take over."""
    cost, nodes = readable(cost), min(max_nodes, MAX_NODES)
    source, target, total, lower_bound = (field.data_ptr() for field in fields)

    def launch(failure: int | None) -> None:
        outputs = source, target, total, lower_bound
        queue.kernels.double_matching(queue, view(cost), *outputs, exact, nodes, failure)

    return _finished(queue.run(launch, avoid), cost)


def relax_into(fields: Sequence[Tensor], queue: Queue, cost: Tensor, avoid: bool) -> bool:
    """Fills the fields of a Relaxation. False if the simplex reached its pivot limit."""
    cost = readable(cost)
    weights, total = (field.data_ptr() for field in fields)

    def launch(failure: int | None) -> None:
        queue.kernels.relaxed_double_matching(queue, view(cost), weights, total, failure)

    return _finished(queue.run(launch, avoid), cost)


def _finished(failure: Failure | None, cost: Tensor) -> bool:
    if failure and failure[0] != core.Status.out_of_nodes:
        raise unsolvable(*failure, cost.shape[:-3])
    return failure is None
