"""Keeps the memory that one step frees for the next.

glibc hands large blocks back to the system, which then has to fault in and clear every page again.
A step on images frees and takes tens of megabytes, and can spend a third of its time on that.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# See mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT_BLOCK = 2**25
_MOST_KEPT = 2**30


@contextmanager
def kept_memory() -> Iterator[None]:
    """Keep it until the block ends, unless the user has tuned glibc's allocator."""
    tuned = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _LARGEST_KEPT_BLOCK)
    libc.mallopt(_TRIM_THRESHOLD, _MOST_KEPT)
    try:
        yield
    finally:
        # These are the thresholds that glibc sets itself once it has freed so large a block.
        libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_KEPT_BLOCK)
        libc.malloc_trim(0)
