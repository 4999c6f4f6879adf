import ctypes
import hashlib
import importlib.machinery
import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from filelock import FileLock

# `make sanitize` names a folder with another build of the kernels.
if folder := os.environ.get("OCCRL_TEST_CORE"):
    spec = importlib.machinery.PathFinder.find_spec("occrl._core", [folder])
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

from occrl.matching import _cuda
from occrl.matching._backend import core

ROOT = Path(__file__).parents[1]

# Triton reads this when it is first imported.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def uses_a_gpu(item):
    """Whether a test that is not marked `gpu` takes one through a fixture, or skips without one."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return (
        parameters.get("device") == "cuda"
        or ("triton" in item.fixturenames and torch.cuda.is_available())
        or any(
            mark.kwargs.get("reason") == "no CUDA device" for mark in item.iter_markers("skipif")
        )
    )


def pytest_configure(config):
    # Most runs here are far too short to learn.
    config.addinivalue_line("filterwarnings", "ignore::occrl.training.TrainingWarning")


@pytest.fixture
def own_presets():
    """Forgets what a test has registered."""
    from occrl.runs._registry import BUILDERS, PRESETS

    with mock.patch.dict(PRESETS), mock.patch.dict(BUILDERS):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def is_excluded(item):
        marker = item.get_closest_marker("not_on")
        return marker and item.callspec.params["backend"] in marker.args

    items[:] = [item for item in items if not is_excluded(item)]
    for item in items:
        if {"isa", "wide_isa"} & set(item.fixturenames):
            item.add_marker(pytest.mark.kernels)
        if uses_a_gpu(item):
            item.add_marker(pytest.mark.gpu)
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip("needs a CUDA GPU, and torch sees none"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps the receipts of results, and generated views, out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCCRL_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def select_isa():
    """Chooses an instruction set by name, until the test ends."""

    def select(name):
        if not core.supports(core.Isa.__members__[name]):
            pytest.skip(f"this processor has no {name}")
        core.select_isa(core.Isa.__members__[name])
        return name

    previous = core.active_isa()
    yield select
    core.select_isa(previous)


@pytest.fixture(params=list(core.Isa.__members__))
def wide_isa(request, select_isa):
    """As `isa`, for the kernels that have a copy for AVX-512 too."""
    return select_isa(request.param)


@pytest.fixture(params=["scalar", "avx2"])
def isa(request, select_isa):
    """Runs a test on the portable kernels and on the vector ones."""
    return select_isa(request.param)


@pytest.fixture(scope="session")
def compile_emulator():
    """Builds the kernels under a csrc folder as C++. Builds are kept, by their sources' hash."""
    if sys.platform != "linux":
        pytest.skip("the emulator needs Linux")

    def build(csrc, *flags):
        sources = sorted(
            p for part in ("cuda", "common", "detection") for p in csrc.glob(f"{part}/*")
        )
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
        monkeypatch.setattr(
            _cuda, "queue_for", lambda tensor, avoid: _cuda.Queue(kernels, tensor, 0)
        )

    return use


@pytest.fixture
def open_device(request, emulate):
    """Gives the device whose tensors go to the CUDA kernels, for "cuda" or "emulated"."""

    def open_(name):
        if name == "cuda":
            assert _cuda.unsupported_reason(0) == ""
            return torch.device("cuda")
        emulate(request.getfixturevalue("emulator"))
        return torch.device("cpu")

    return open_


@pytest.fixture(
    params=[
        pytest.param("emulated", marks=pytest.mark.kernels),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def device(request, open_device):
    """A device whose tensors go to the CUDA kernels. Arrays still go to the CPU's."""
    return open_device(request.param)


@pytest.fixture(scope="session")
def test_data():
    """The folder of third-party data."""
    if not os.environ.get("OCCRL_TEST_DATA"):
        pytest.skip("OCCRL_TEST_DATA is not set")
    return Path(os.environ["OCCRL_TEST_DATA"])
