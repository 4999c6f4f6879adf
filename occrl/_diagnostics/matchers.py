"""Checks of the matchers. Costs are small integers where they can be, so that totals are exact."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from occrl import matching
from occrl._diagnostics.checks import Check, FallbackError, Place, require, spy_on
from occrl.detection import DetrMatcher
from occrl.matching.launching import cuda
from occrl.reference import assignment, detection, double_matching

Array = NDArray[Any]

ON_A_GPU = "CUDA"
# One for each kind of group of CUDA threads. They also span the CPU's solvers.
_SHAPES = [(9, 4, 5), (2, 30, 24), (1, 60, 140), (1, 5, 2100)]


def _integers(*shape: int) -> Array:
    """Every row prefers the same columns, so that augmenting paths are long."""
    rng = np.random.default_rng(0)
    return (rng.integers(100, size=shape) + rng.integers(100, size=shape[-1])).astype(np.float64)


def _run(place: Place, solve: Callable[..., Any], *operands: Any, **options: Any) -> Any:
    """Calls a matcher, which on a GPU must launch a kernel."""
    with spy_on(cuda.Queue, "run") as launch:
        result = solve(*operands, **options)
    if place.is_gpu and not launch.called:
        cause = cuda.unsupported_reason(place.device.index or 0) or "no kernel was launched"
        raise FallbackError(f"the CPU, because {cause}")
    return result


def _tensor(array: Array, place: Place, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.from_numpy(array).to(place.device, dtype)


def _require_optimal(
    cost: Array, cols: Any, limit: float | None = None, tolerance: float = 0
) -> None:
    """The oracle takes exponential time, so scipy stands in for it beyond six columns or rows."""
    values, cols = cost.tolist(), cols.tolist()
    taken = [col for col in cols if col != -1]
    is_matching = len(cols) == len(cost) and len(set(taken) & {*range(cost.shape[1])}) == len(taken)
    require(is_matching, f"the columns for a {cost.shape} matrix are no matching")
    paid = [values[row][col] for row, col in enumerate(cols) if col != -1]
    require(all(map(math.isfinite, paid)), f"a {cost.shape} matrix has a forbidden cell matched")
    if max(cost.shape) <= 6:
        best = assignment.hungarian(values, limit)
    else:
        gains = cost if limit is None else np.minimum(cost - limit, 0)
        best = [-1] * len(cost)
        for row, col in zip(*scipy.optimize.linear_sum_assignment(gains), strict=True):
            best[row] = col if limit is None or gains[row, col] < 0 else -1
    (left, total), (least_left, least) = (
        assignment.objective(values, each, limit) for each in (cols, best)
    )
    require(
        left == least_left and total - least <= tolerance,
        f"a {cost.shape} matrix has a total of {float(total):g} with {left} rows left out, "
        f"where the optimum is {float(least):g} with {least_left}",
    )


def _require_close(what: str, actual: float, expected: float) -> None:
    is_close = math.isclose(actual, expected, rel_tol=1e-5, abs_tol=1e-5)
    require(is_close, f"{what} is {actual:g}, where it should be {expected:g}")


def _dense(place: Place, limit: float | None = None) -> None:
    for shape in _SHAPES:
        costs = _integers(*shape)
        for dtype in torch.float32, torch.float64:
            cols = _run(place, matching.hungarian, _tensor(costs, place, dtype), cost_limit=limit)
            for cost, own in zip(costs, cols, strict=True):
                _require_optimal(cost, own, limit)


def _sparse(place: Place) -> None:
    for size in 5, 60:
        cost = 1 + _integers(size, size + 1)
        stored = cost % 3 > 0
        cols = matching.hungarian(scipy.sparse.csr_array(cost * stored), cost_limit=120)
        _require_optimal(np.where(stored, cost, np.inf), cols, 120)


def _points(place: Place) -> None:
    a, b = np.random.default_rng(0).integers(60, size=(2, 150, 2)).astype(np.float64)
    cost = np.square(a[:, None] - b).sum(-1)
    _require_optimal(cost, matching.match_points(a, b, max_distance=6), 36)


def _boxes(place: Place) -> None:
    rng = np.random.default_rng(0)
    starts, sizes = rng.uniform(0, 8, (2, 80, 2)), rng.uniform(1, 2, (2, 80, 2))
    a, b = np.concatenate([starts, starts + sizes], -1)
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    overlap, areas = sides.clip(0).prod(-1), sizes.prod(-1)
    cost = 1 - overlap / (areas[0][:, None] + areas[1] - overlap)
    _require_optimal(cost, matching.match_boxes(a, b, min_iou=0.25), 0.75, tolerance=1e-9)


def _k_best(place: Place) -> None:
    cost = _integers(4, 5)
    matchings, totals = matching.k_best(cost, 12)
    require(len(np.unique(matchings, axis=0)) == 12, "a matching is repeated")
    ranked = assignment.k_best(cost.tolist(), 12)
    for cols, total, (expected, _) in zip(matchings, totals, ranked, strict=True):
        _require_close("a total", total, float(expected))
        _require_close("a matching's cost", cost[range(4), cols].sum(), total)


def _lapjv(place: Place) -> None:
    for shape, limit in ((5, 5), None), ((40, 50), 60):
        cost = _integers(*shape)
        total, cols, rows = matching.lapjv(cost, True, limit or math.inf)
        _require_optimal(cost, cols, limit)
        _require_optimal(cost.T, rows, limit)
        _require_close("the total", total, cost[cols >= 0, cols[cols >= 0]].sum())


def _double(place: Place, exact: bool) -> None:
    """Under "avoid", a GPU does not hand the CPU a problem that it failed to solve."""
    for shape in (5, 3, 4, 4), (1, 2, 10, 10) if exact else (1, 8, 16, 16):
        costs, options = _integers(*shape), {"method": "exact" if exact else "lp"}
        found = _run(
            place, matching.double_matching, _tensor(costs, place), on_invalid="avoid", **options
        )
        fields = (field.tolist() for field in found)
        for cost, source, target, total, bound in zip(costs, *fields, strict=True):
            slots = {*source} - {-1}, {*target} - {-1}
            require(set(map(len, slots)) == {len(cost)}, "a slot is missing, or used twice")
            _require_close("the cost", total, cost[range(len(cost)), source, target].sum())
            if exact:
                _require_close("the optimum", total, double_matching.double_matching(cost)[0])
            least = total if exact else double_matching.relaxed_double_matching(cost)[0]
            _require_close("the lower bound", bound, least)


def _relaxed(place: Place) -> None:
    for shape in (5, 3, 4, 4), (1, 8, 16, 16):
        costs = _integers(*shape)
        found = _run(
            place, matching.relaxed_double_matching, _tensor(costs, place), on_invalid="avoid"
        )
        mechanisms, slots = double_matching.constraints(shape[1:])
        fields = (field.numpy(force=True) for field in found)
        for cost, weights, total in zip(costs, *fields, strict=True):
            flat = weights.ravel()
            excess = np.concatenate([-flat, abs(mechanisms @ flat - 1), slots @ flat - 1])
            require(excess.max() < 1e-5, "the weights break a constraint")
            _require_close("the optimum", total, double_matching.relaxed_double_matching(cost)[0])
            _require_close("the weights' cost", (weights * cost).sum(), total)


def _detr(place: Place, padded: bool) -> None:
    rng, counts = np.random.default_rng(0), [9, 0, 4]
    logits, labels = 3 * rng.normal(size=(3, 20, 11)), rng.integers(11, size=(3, 9))
    boxes, target_boxes = (rng.uniform(0.1, 0.6, (3, size, 4)) for size in (20, 9))
    outputs = {"logits": _tensor(logits, place), "pred_boxes": _tensor(boxes, place)}
    targets = _tensor(labels, place, torch.int64), _tensor(target_boxes, place)
    for focal in False, True:
        matcher = DetrMatcher(focal=focal)
        if padded:
            found = _run(place, matcher.padded, *outputs.values(), *targets, counts).cpu()
        else:
            listed = [
                {"labels": own_labels[:count], "boxes": own_boxes[:count]}
                for own_labels, own_boxes, count in zip(*targets, counts, strict=True)
            ]
            found = torch.full(logits.shape[:2], -1)
            for image, (queries, own) in enumerate(_run(place, matcher, outputs, listed)):
                found[image, queries] = own
        for image, count in enumerate(counts):
            values = logits[image], boxes[image], labels[image, :count], target_boxes[image, :count]
            lists: list[Any] = [array.tolist() for array in values]
            cost = partial(detection.detr_costs, focal=focal)(*lists)
            _require_optimal(np.array(cost), found[image], tolerance=1e-4)


def checks(place: Place) -> dict[str, Check]:
    """The matchers that have a kernel for this place."""
    cpu_only: dict[str, Check] = {
        "hungarian, sparse": _sparse,
        "match_points": _points,
        "match_boxes": _boxes,
        "k_best": _k_best,
        "lapjv": _lapjv,
    }
    return {
        "hungarian": _dense,
        "hungarian, with a limit": partial(_dense, limit=60),
        **({} if place.is_gpu else cpu_only),
        "double_matching, exact": partial(_double, exact=True),
        "double_matching, lp": partial(_double, exact=False),
        "relaxed_double_matching": _relaxed,
        "DetrMatcher": partial(_detr, padded=False),
        "DetrMatcher.padded": partial(_detr, padded=True),
    }
