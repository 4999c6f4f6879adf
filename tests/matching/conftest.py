"""Runs the tests of arrays on every back end, and checks matchings."""

import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.optimize
import torch

import occrl
from occrl.matching._backend import core
from occrl.matching.assignment import _cuda_hungarian
from occrl.reference import assignment as reference

MOVED = pytest.StashKey()


def suit(device, arrays, rank):
    """Whether torch can hold these costs, and the device can solve them in a moment."""
    if not all(array.dtype.isnative and array.dtype.char in "?bBhHiIlLefd" for array in arrays):
        return False
    cells, problem = sum(a.size for a in arrays), max(math.prod(a.shape[-rank:]) for a in arrays)
    if device == "cuda":
        return cells <= 10**8
    if rank == 2:
        return cells <= 17_000 and problem <= 100 * 100
    return cells <= 8_000 or cells == problem


def to_arrays(result):
    if isinstance(result, torch.Tensor):
        return result.cpu().numpy()
    return getattr(result, "_make", type(result))(map(to_arrays, result))


@pytest.fixture(
    params=[
        *(pytest.param(name, marks=pytest.mark.kernels) for name in core.Isa.__members__),
        pytest.param("emulated", marks=pytest.mark.kernels),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def backend(request, select_isa, open_device, monkeypatch):
    """Runs a test of numpy input on each instruction set, and then on the CUDA kernels.

    For those, the matchers that the test's module imported move their costs to the device. Costs
    that are too large, or that torch cannot hold, stay on the CPU.
    """
    if request.param in core.Isa.__members__:
        return select_isa(request.param)
    monkeypatch.setattr(_cuda_hungarian, "FEW_PROBLEMS", 0)
    device, moved = open_device(request.param), request.node.stash.setdefault(MOVED, [])

    def on_device(solve, rank):
        def call(cost, **options):
            ragged = isinstance(cost, list) and any(getattr(c, "ndim", 0) == 2 for c in cost)
            arrays = list(map(np.asarray, cost if ragged else [cost]))
            if (isinstance(cost, list) and not cost) or not suit(request.param, arrays, rank):
                return solve(cost, **options)
            moved.append(solve)
            tensors = [torch.from_numpy(np.array(array)).to(device) for array in arrays]
            return to_arrays(solve(tensors if ragged else tensors[0], **options))

        return call

    for name, rank in {"hungarian": 2, "double_matching": 3, "relaxed_double_matching": 3}.items():
        solve = on_device(getattr(occrl, name), rank)
        monkeypatch.setattr(request.module, name, solve, raising=False)
    return request.param


@pytest.fixture(scope="session")
def assert_optimal():
    """Checks a matching of the finite cells: as many pairs as can be, or those that beat a limit.

    Small problems go to the oracle. Larger ones go to scipy, which is exact on small integers.
    """

    def check(cost, cols, limit=None, tolerance=0):
        cost, cols = np.asarray(cost), np.asarray(cols)
        assert cols.shape == cost.shape[:1]
        taken = cols[cols >= 0]
        assert len(set(taken)) == len(taken), "a column is used twice"
        values = cost.tolist()
        if max(cost.shape) <= 6:
            best = reference.hungarian(values, limit)
        else:
            finite = np.isfinite(cost)
            penalty = 2.0 * len(cost) * np.abs(cost[finite], dtype=float).max(initial=1)
            bound = penalty if limit is None else limit
            gains = np.where(finite, np.minimum(cost.astype(float) - bound, 0), 0)
            best = np.full(len(cost), -1)
            rows, partners = scipy.optimize.linear_sum_assignment(gains)
            best[rows] = np.where(gains[rows, partners] < 0, partners, -1)
        ours, optimum = (reference.objective(values, list(c), limit) for c in (cols, best))
        assert ours[0] == optimum[0], cost
        assert ours[1] - optimum[1] <= Fraction(tolerance), cost
        assert limit is None or all(values[r][c] <= limit for r, c in enumerate(cols) if c >= 0)

    return check


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A test whose costs all stayed on the CPU has not passed on the device."""
    yield
    if item.stash.get(MOVED, None) == []:
        pytest.skip("none of this test's costs can be given to the device")
