"""Runs tests on the CUDA kernels: on a GPU, and compiled for the host with the emulator."""

import ctypes
import hashlib
import math
import os
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import torch
from filelock import FileLock

import occrl
from occrl.matching import _cuda, _cuda_hungarian
from occrl.matching._backend import core
from occrl.reference import assignment as reference

ROOT = Path(__file__).parents[2]
DEVICES = [
    pytest.param("emulated", marks=pytest.mark.kernels),
    pytest.param("cuda", marks=pytest.mark.gpu),
]
MOVED = pytest.StashKey()


@pytest.fixture(scope="session")
def compile_emulator():
    """Builds the kernels under a csrc folder as C++. Builds are kept, by their sources' hash."""
    if sys.platform != "linux":
        pytest.skip("the emulator needs Linux")

    def build(csrc, *flags):
        sources = sorted([*csrc.glob("cuda/*"), *csrc.glob("common/*")])
        digest = hashlib.sha256(repr(flags).encode() + b"".join(map(Path.read_bytes, sources)))
        library = ROOT / "build" / "emulator" / f"{digest.hexdigest()[:16]}.so"
        library.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(library.with_suffix(".lock")):
            if not library.exists():
                command = [os.environ.get("CXX", "c++"), "-std=c++17", "-shared", "-fPIC", *flags]
                command += ["-fvisibility=hidden", "-fcf-protection=none"]
                command += ["-I", csrc, "-o", library, "-x", "c++"]
                command += [csrc / "cuda" / "kernels.cu", csrc / "cuda" / "emulator.cpp"]
                subprocess.run(command, check=True, env={**os.environ, "LD_PRELOAD": ""})
        table = ctypes.CDLL(library).occrl_cuda_kernels
        table.restype = ctypes.c_void_p
        return core.CudaKernels(table())

    return build


@pytest.fixture(scope="session")
def emulator(compile_emulator):
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    sanitized = "OCCRL_TEST_CORE" in os.environ
    return compile_emulator(ROOT / "csrc", "-O1", *(sanitizers if sanitized else []))


@pytest.fixture
def emulate(monkeypatch):
    """Sends CPU tensors down the path of CUDA ones, to these kernels."""

    def use(kernels):
        monkeypatch.setattr(_cuda, "queue_for", lambda tensor, _: _cuda.Queue(kernels, tensor, 0))

    return use


def open_device(request):
    if request.param == "cuda":
        assert _cuda.obstacle(0) == ""
        return torch.device("cuda")
    request.getfixturevalue("emulate")(request.getfixturevalue("emulator"))
    return torch.device("cpu")


@pytest.fixture(params=DEVICES)
def device(request):
    """A device whose tensors go to the CUDA kernels. Arrays still go to the CPU's."""
    return open_device(request)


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
        *DEVICES,
    ]
)
def backend(request, select_isa, monkeypatch):
    """Runs a test of numpy input on each instruction set, and then on the CUDA kernels.

    For those, the matchers that the test's module imported move their costs to the device. Costs
    that are too large, or that torch cannot hold, stay on the CPU.
    """
    if request.param in core.Isa.__members__:
        return select_isa(request.param)
    monkeypatch.setattr(_cuda_hungarian, "FEW_PROBLEMS", 0)
    device, moved = open_device(request), request.node.stash.setdefault(MOVED, [])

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
