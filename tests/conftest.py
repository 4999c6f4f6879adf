import os
from pathlib import Path

import pytest

from occrl.matching._backend import core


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
