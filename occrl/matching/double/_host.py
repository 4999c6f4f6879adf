"""Runs the CPU's kernels of double matching, for arrays and tensors alike."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._backend import core
from .._errors import unsolvable, which_problem

if TYPE_CHECKING:
    from ..._core import Source, Target

MAX_SLOTS = core.MAX_SLOTS


def check_shape(shape: Sequence[int]) -> None:
    """Refuses what the kernels cannot take."""
    if len(shape) < 3:
        raise ValueError(
            f"expected costs of shape [..., mechanisms, sources, targets], got {tuple(shape)}"
        )
    mechanisms, sources, targets = shape[-3:]
    if sources > MAX_SLOTS or targets > MAX_SLOTS:
        raise ValueError(
            f"double matching takes at most {MAX_SLOTS} slots in each frame, "
            f"got {sources} and {targets}"
        )
    if mechanisms > sources or mechanisms > targets:
        raise ValueError(
            f"each mechanism needs a slot of its own in both frames, got {mechanisms} mechanisms "
            f"for {sources} and {targets} slots"
        )


def match_into(
    outputs: Sequence[Target],
    cost: Source,
    shape: Sequence[int],
    wide: bool,
    exact: bool,
    max_nodes: int,
    avoid: bool,
    threads: int,
) -> None:
    """Fills the fields of a DoubleMatch, whose floats are float64 if `wide`."""
    source, target, total, lower_bound = outputs
    failure, unproved = core.double_matching(
        cost, wide, source, target, total, lower_bound, exact, max_nodes, avoid, threads
    )
    if failure is not None:
        status, index = failure
        if status != core.Status.out_of_nodes:
            raise unsolvable(status, index, shape[:-3])
        raise RuntimeError(
            f"no matching of finite cost was found within max_nodes={max_nodes}"
            f"{which_problem(index, shape[:-3])}; raise max_nodes, or forbid fewer cells"
        )
    if unproved and not avoid:
        warnings.warn(
            f"max_nodes={max_nodes} ran out before optimality was proved for {unproved} "
            "problem(s); each has the best matching found, and its lower_bound",
            RuntimeWarning,
            stacklevel=3,
        )


def relax_into(
    outputs: Sequence[Target],
    cost: Source,
    shape: Sequence[int],
    wide: bool,
    avoid: bool,
    threads: int,
) -> None:
    """Fills the fields of a Relaxation, which are float64 if `wide`."""
    weights, total = outputs
    failure = core.relaxed_double_matching(cost, wide, weights, total, avoid, threads)
    if failure is not None:
        status, index = failure
        if status != core.Status.out_of_nodes:
            raise unsolvable(status, index, shape[:-3])
        raise RuntimeError(f"the simplex reached its pivot limit{which_problem(index, shape[:-3])}")
