import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch

# `make sanitize` names a folder with another build of the kernels.
if folder := os.environ.get("OCCRL_TEST_CORE"):
    spec = importlib.machinery.PathFinder.find_spec("occrl._core", [folder])
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

from occrl.matching._backend import core


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    def is_excluded(item):
        marker = item.get_closest_marker("not_on")
        return marker and item.callspec.params["backend"] in marker.args

    items[:] = [item for item in items if not is_excluded(item)]
    for item in items:
        if "isa" in item.fixturenames:
            item.add_marker(pytest.mark.kernels)
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip("needs a CUDA GPU, and torch sees none"))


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
def isa(request, select_isa):
    """Runs a test on the portable kernels and on the vector ones."""
    return select_isa(request.param)


@pytest.fixture(scope="session")
def test_data():
    """The folder of third-party data."""
    if not os.environ.get("OCCRL_TEST_DATA"):
        pytest.skip("OCCRL_TEST_DATA is not set")
    return Path(os.environ["OCCRL_TEST_DATA"])
