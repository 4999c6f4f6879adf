"""The peak memory that a sparse solve adds, on Linux: python benchmarks/sparse_memory.py"""

import ctypes
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from families import near_pairs, scattered

from occrl.matching import hungarian, match_points


def megabytes(field: str) -> float:
    (size,) = re.findall(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return int(size) * 1024 / 1e6


def measure(count: int, from_points: bool) -> str:
    a, b, radius = scattered(np.random.default_rng(0), count, 2)
    solve = partial(match_points, a, b, max_distance=radius)
    if not from_points:
        solve = partial(hungarian, near_pairs(a, b, radius), cost_limit=radius**2)
    # Freed memory that the process still holds would hide what the solve takes.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    solve()
    return f"{solve.func.__name__}, {count:,} points: {megabytes('VmHWM') - before:.1f} MB"


def main() -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for count, from_points in product((100_000, 1_000_000), (False, True)):
            print(fresh.submit(measure, count, from_points).result())


if __name__ == "__main__":
    main()
