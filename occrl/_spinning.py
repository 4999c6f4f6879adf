"""Keeps torch's idle threads from spinning on cores that another process needs.

After each operation, the workers of GNU OpenMP spin 300,000 times before they sleep. On a busy
machine, the thread that they are waiting for then has no core, and every operation takes a whole
time slice. This module imports torch only on use, because one remedy must come before that.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

_SPINS = "1000"
# Torch's own team has a thread for each core, and a core can be two processors.
_SPARE_TEAMS = 3
# Enough elements for torch to share an operation among its threads.
_ELEMENTS = 2**17


def limit_spinning_from_start() -> None:
    """Limit it for the whole process. OpenMP reads the setting when torch is first imported."""
    if not _already_chosen():
        os.environ["GOMP_SPINCOUNT"] = _SPINS


@contextmanager
def limited_spinning() -> Iterator[None]:
    """Limit it for a while, in a process that has already imported torch.

    GNU OpenMP spins only 100 times while it has more threads than there are processors: see
    GOMP_SPINCOUNT in its manual. Each thread that calls torch gets a team of workers that lasts as
    long as it does, so a few such threads, asleep, bring that about. Results do not change.
    """
    import torch

    if _already_chosen() or torch.get_num_threads() == 1:
        yield
        return
    started, finished = threading.Semaphore(0), threading.Event()

    def keep_a_team() -> None:
        try:
            torch.ones(_ELEMENTS, device="cpu")
        finally:
            started.release()
        finished.wait()

    with ThreadPoolExecutor(_SPARE_TEAMS, "occrl-spare-team") as pool:
        try:
            for _ in range(_SPARE_TEAMS):
                pool.submit(keep_a_team)
                started.acquire()
            yield
        finally:
            finished.set()


def _already_chosen() -> bool:
    return bool(os.environ.get("GOMP_SPINCOUNT") or os.environ.get("OMP_WAIT_POLICY"))
