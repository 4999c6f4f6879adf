"""The allocator keeps a step's memory while training lasts, and no longer."""

import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import os
from occrl.training._memory import kept_memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

def step():
    blocks = [b"x" * 2**24 for _ in range(10)]

start = resident()
with kept_memory():
    step()
    print(resident() - start)
print(resident() - start)
step()
print(resident() - start)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it tunes glibc")
@pytest.mark.parametrize("chosen", [{}, {"MALLOC_MMAP_THRESHOLD_": "65536"}])
def test_freed_memory_is_kept_only_within_the_block_and_unless_the_user_has_chosen(chosen):
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | chosen)
    within, *after = map(float, output.split())
    assert (within > 150) == (not chosen)
    assert max(after) < 70
