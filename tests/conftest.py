import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path

import pytest

# `make sanitize` names a folder with another build of the kernels.
if folder := os.environ.get("OCCRL_TEST_CORE"):
    spec = importlib.machinery.PathFinder.find_spec("occrl._core", [folder])
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])

from occrl.matching._backend import core


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "isa" in item.fixturenames:
            item.add_marker(pytest.mark.kernels)


@pytest.fixture(params=list(core.Isa.__members__))
def isa(request):
    """Runs a test on the portable kernels and on the vector ones."""
    chosen, previous = core.Isa.__members__[request.param], core.active_isa()
    if not core.supports(chosen):
        pytest.skip(f"this processor has no {request.param}")
    core.select_isa(chosen)
    yield request.param
    core.select_isa(previous)


@pytest.fixture(scope="session")
def test_data():
    """The folder of third-party data."""
    if not os.environ.get("OCCRL_TEST_DATA"):
        pytest.skip("OCCRL_TEST_DATA is not set")
    return Path(os.environ["OCCRL_TEST_DATA"])
