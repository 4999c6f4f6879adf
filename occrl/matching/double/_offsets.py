"""Finds which slot each known offset moved (Mansouri et al., appendix B.1)."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._arrays import is_masked, is_tensor, real_array
from ..assignment._hungarian import hungarian
from ._double import DoubleMatch, double_matching, result_dtype


def match_offsets(
    before: Any,
    after: Any,
    offsets: Any,
    *,
    method: str = "exact",
    extra_cost: Any = None,
    max_nodes: int | None = None,
    on_invalid: str = "raise",
    threads: int | None = None,
) -> DoubleMatch:
    """Choose slots so that `before[source] + offsets` is nearest to `after[target]`.

    Leading dimensions broadcast. If any argument is a tensor, so is each field of the result.
    A masked value forbids the cells whose cost it would enter.

    Args:
        before: Latents of the first frame, [..., S, d].
        after: Latents of the second frame, [..., T, d].
        offsets: Each moved object's change of properties, [..., m, d], with m <= min(S, T).
        method: "hungarian" assumes that slots keep their order between the frames (equation 5), so
            `source == target`. "lp" and "exact" do not (equation 8); see `double_matching`.
        extra_cost: Added to the squared errors, and so part of the result's `cost`. It broadcasts
            with [..., m, S] for "hungarian", and with [..., m, S, T] otherwise.
        max_nodes: As for `double_matching`. "hungarian" does not search, and ignores it.
        on_invalid: As for the matcher that `method` names.
        threads: The most threads to use.
    """
    if method not in ("hungarian", "lp", "exact"):
        raise ValueError(f"method must be 'hungarian', 'lp' or 'exact', got {method!r}")
    extra = () if extra_cost is None else (extra_cost,)
    given = [v if is_tensor(v) else real_array(v) for v in (before, after, offsets, *extra)]
    _check_shapes(given[0].shape, given[1].shape, given[2].shape, method)
    if any(map(is_masked, given)):
        given = _unmasked(given, method)
    before, after, offsets, *extras = _common_floats(*given)
    squared_errors = same_slot_cost if method == "hungarian" else slot_pair_cost
    cost = squared_errors(before, after, offsets)
    for term in extras:
        cost = cost + term
    if method == "hungarian":
        return _match_same_slots(cost, on_invalid, threads)
    return double_matching(
        cost, method=method, max_nodes=max_nodes, on_invalid=on_invalid, threads=threads
    )


def same_slot_cost(before: Any, after: Any, offsets: Any) -> Any:
    """Equation 5: cost[i, j] = |before[j] + offsets[i] - after[j]|^2."""
    return _squared_distance(
        before[..., None, :, :] + offsets[..., None, :], after[..., None, :, :]
    )


def slot_pair_cost(before: Any, after: Any, offsets: Any) -> Any:
    """Equation 8, bracketed as 7 is: cost[i, j, k] = |before[j] + offsets[i] - after[k]|^2."""
    moved = before[..., None, :, :] + offsets[..., None, :]
    return _squared_distance(moved[..., None, :], after[..., None, None, :, :])


def _squared_distance(a: Any, b: Any) -> Any:
    difference = a - b
    if is_tensor(difference):
        return (difference * difference).sum(-1)
    return np.einsum("...d,...d->...", difference, difference)


def _unmasked(given: list[Any], method: str) -> list[Any]:
    """The arguments without masks, and an extra cost that forbids the cells of masked values."""
    masks: list[Any] = [
        np.ma.getmaskarray(value) if is_masked(value) else np.zeros(value.shape, bool)
        for value in given
    ]
    before, after, offsets = (mask.any(-1) for mask in masks[:3])
    masked = offsets[..., None] | before[..., None, :]
    if method == "hungarian":
        masked = masked | after[..., None, :]
    else:
        masked = masked[..., None] | after[..., None, None, :]
    penalty = np.where(masked | masks[3] if masks[3:] else masked, np.inf, 0)
    return [*(value.filled(0) if is_masked(value) else value for value in given), penalty]


def _common_floats(*values: Any) -> list[Any]:
    """All as arrays or all as tensors, in a float type in which half precision cannot overflow."""
    tensors = [value for value in values if is_tensor(value)]
    if tensors:
        from ._double_ops import as_float_tensors

        return as_float_tensors(values, tensors[0].device)
    dtype = result_dtype(np.result_type(*values[:3]))
    return [array.astype(dtype, copy=False) for array in values]


def _check_shapes(before: Any, after: Any, offsets: Any, method: str) -> None:
    if min(len(before), len(after), len(offsets)) < 2 or not before[-1] == after[-1] == offsets[-1]:
        problem = "expected before [..., S, d], after [..., T, d] and offsets [..., m, d]"
    elif offsets[-2] > before[-2] or offsets[-2] > after[-2]:
        problem = "each offset needs a slot of its own in both frames"
    elif method == "hungarian" and before[-2] != after[-2]:
        problem = "method='hungarian' needs the same slots in both frames"
    else:
        return
    raise ValueError(f"{problem}, got shapes {tuple(before)}, {tuple(after)} and {tuple(offsets)}")


def _match_same_slots(cost: Any, on_invalid: str, threads: int | None) -> DoubleMatch:
    slots = hungarian(cost, on_invalid=on_invalid, threads=threads)
    if is_tensor(cost):
        chosen = cost.gather(-1, slots.clamp(min=0)[..., None])[..., 0]
        total = chosen.masked_fill(slots < 0, np.inf).sum(-1)
        return DoubleMatch(slots, slots.clone(), total, total.clone())
    entries = np.take_along_axis(cost, slots[..., None], -1)[..., 0]
    sums = np.asarray(np.where(slots < 0, np.inf, entries).sum(-1))
    return DoubleMatch(slots, slots.copy(), sums, sums.copy())
