"""Keeps torch's idle threads from spinning on cores that another process needs.

After each operation, the workers of GNU OpenMP spin 300,000 times before they sleep. On a busy
machine, the thread that they are waiting for then has no core, and every operation takes a whole
time slice. On an idle one, waking them for every operation can double the time of a step. No one
number of spins suits both, so they spin less only while they have to wait for cores.
"""

import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

_WATCH_SECONDS = 1.0
# In that time, a thread waits for a third of a second on a busy machine, and a fiftieth otherwise.
_MAX_WAIT = 0.2
# Only spinning again shows whether the machine is still busy.
_RETRY_SECONDS = 30.0
# Torch's own team has a thread for each core, and a core can be two processors.
_SPARE_TEAMS = 3
# Enough elements for torch to share an operation among its threads.
_ELEMENTS = 2**17


@contextmanager
def limited_spinning() -> Iterator[None]:
    """Limit it whenever the machine is busy, unless the user has chosen. Results do not change."""
    chosen = os.environ.get("GOMP_SPINCOUNT") or os.environ.get("OMP_WAIT_POLICY")
    if chosen or sys.platform != "linux" or torch.get_num_threads() == 1:
        yield
        return
    finished = threading.Event()
    watcher = threading.Thread(target=_watch, args=(finished,), name="occrl-spinning")
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


def _watch(finished: threading.Event) -> None:
    before = _waits()
    while not finished.wait(_WATCH_SECONDS):
        now = _waits()
        if any(now[thread] - before[thread] > _MAX_WAIT for thread in now.keys() & before):
            _keep_spare_teams(finished)
            now = _waits()
        before = now


def _waits() -> dict[str, float]:
    """The seconds for which each thread has been ready to run, but has had no core."""
    waits = {}
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # It may have ended.
            waits[thread.name] = int((thread / "schedstat").read_text().split()[1]) / 1e9
    return waits


def _keep_spare_teams(finished: threading.Event) -> None:
    """GNU OpenMP spins only 100 times while it has more threads than there are processors.

    See GOMP_SPINCOUNT in its manual. Each thread that calls torch gets a team of workers that lasts
    as long as it does, so a few such threads, asleep, bring that about.
    """

    def keep_a_team() -> None:
        torch.ones(_ELEMENTS, device="cpu")
        finished.wait(_RETRY_SECONDS)

    with ThreadPoolExecutor(_SPARE_TEAMS, "occrl-spare-team") as pool:
        for _ in range(_SPARE_TEAMS):
            pool.submit(keep_a_team)
