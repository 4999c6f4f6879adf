"""What limits OpenMP's spinning. benchmarks/busy_machine.py times the effect."""

import os
import sys
import threading
import time
from pathlib import Path

import pytest
import torch

import occrl
from occrl.runs import _runs, _spinning

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch has GNU OpenMP on Linux")


@pytest.fixture(autouse=True)
def _two_threads_and_nothing_chosen(monkeypatch):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    monkeypatch.setattr(_spinning, "_WATCH_SECONDS", 0.001)
    yield
    torch.set_num_threads(before)


def threads():
    return set(Path("/proc/self/task").iterdir())


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def test_spare_teams_come_when_the_machine_is_busy_and_go_at_the_end(monkeypatch):
    looks, waits, rate = [], {"1": 5.0}, 0.01

    def count():
        looks.append(None)
        waits["1"] += rate
        return dict(waits)

    monkeypatch.setattr(_spinning, "_waits", count)
    before = threads()
    with _spinning.limited_spinning():
        wait_until(lambda: len(looks) > 10)
        assert len(threads() - before) == 1
        rate = 0.5
        wait_until(lambda: len(threads() - before) == 1 + 3 * 2)
    wait_until(lambda: not threads() - before)


@pytest.mark.parametrize(("policy", "watched"), [("", True), ("active", False)])
def test_training_is_watched_unless_the_user_chose(policy, watched, monkeypatch):
    def look(source):
        raise LookupError(any(each.name == "occrl-spinning" for each in threading.enumerate()))

    monkeypatch.setenv("OMP_WAIT_POLICY", policy)
    monkeypatch.setattr(_runs, "resolve", look)
    with pytest.raises(LookupError, match=f"^{watched}$"):
        occrl.train("balls")
    assert "GOMP_SPINCOUNT" not in os.environ
