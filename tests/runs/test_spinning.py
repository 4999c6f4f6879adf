"""What limits OpenMP's spinning. benchmarks/busy_machine.py times the effect."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch

import occrl
from occrl.runs import _runs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch has GNU OpenMP on Linux")

COMMAND = """
import os, sys
import occrl.cli
assert os.environ.get("GOMP_SPINCOUNT") == (sys.argv[1] or None)
occrl.cli.app = lambda **_: print("torch" in sys.modules, os.environ.get("GOMP_SPINCOUNT"))
occrl.cli.main()
"""


@pytest.fixture(autouse=True)
def nothing_chosen(monkeypatch):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("chosen", "spins"),
    [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "active"}, None)],
)
def test_the_command_sets_a_limit_before_torch_loads_unless_the_user_chose(chosen, spins):
    command = [sys.executable, "-P", "-c", COMMAND, chosen.get("GOMP_SPINCOUNT", "")]
    printed = subprocess.check_output(command, env=os.environ | chosen, text=True)
    assert printed == f"False {spins}\n"


@pytest.mark.parametrize(("policy", "spare_threads"), [("", 6), ("active", 0)])
def test_training_from_python_keeps_spare_teams_unless_the_user_chose(
    policy, spare_threads, monkeypatch, request
):
    def threads():
        return set(Path("/proc/self/task").iterdir())

    def count(source):
        raise LookupError(len(threads() - before))

    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    monkeypatch.setenv("OMP_WAIT_POLICY", policy)
    monkeypatch.setattr(_runs, "resolve", count)
    before = threads()
    with pytest.raises(LookupError, match=f"^{spare_threads}$"):
        occrl.train("balls")
    assert "GOMP_SPINCOUNT" not in os.environ
