"""The matchers inside a process: imports, threads, forks, signals and memory."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import occrl

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")


def run(program, *flags, **options):
    command = [sys.executable, *flags, "-c", program]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def output(program, **options):
    result = run(program, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_importing_ops_registers_them():
    names = "torch.ops.occrl.hungarian, torch.ops.occrl.double_matching"
    found = output(f"import torch, occrl.matching.ops; print({names})")
    assert found == "occrl.hungarian occrl.double_matching"


def test_matching_imports_nothing_but_numpy():
    program = """
import sys, numpy
before = set(sys.modules)
import occrl
assert occrl.hungarian([[2, 1], [1, 2]]).tolist() == [1, 0]
assert occrl.double_matching([[[2, 1]]]).target.tolist() == [1]
assert occrl.linear_sum_assignment([[2, 1], [1, 2]])[1].tolist() == [1, 0]
added = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*sorted(added - set(sys.stdlib_module_names) - {"numpy"}))
"""
    assert output(program) == "occrl"


def test_a_checkout_without_kernels_names_the_cause(tmp_path):
    ignored = shutil.ignore_patterns("_core*", "__pycache__")
    shutil.copytree(Path(occrl.__file__).parent, tmp_path / "occrl", ignore=ignored)
    path = os.pathsep.join([str(tmp_path), str(Path(np.__file__).parents[1])])
    result = run("import occrl", "-S", cwd=tmp_path, env={**os.environ, "PYTHONPATH": path})
    assert "A source checkout hides the installed package" in result.stderr


def test_the_environment_chooses_instruction_set_and_threads():
    program = "from occrl._diagnostics.facts import active_kernels; print(active_kernels())"
    chosen = output(program, env={**os.environ, "OCCRL_ISA": "scalar", "OMP_NUM_THREADS": "3"})
    assert "'instruction set': 'scalar', 'matcher threads': '3'" in chosen
    assert "OCCRL_ISA=mmx" in run(program, env={**os.environ, "OCCRL_ISA": "mmx"}).stderr


@pytest.mark.kernels
def test_python_threads_share_the_pool():
    costs = np.random.default_rng(0).random((8, 300, 20, 20))
    expected = occrl.hungarian(costs, threads=1)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda k: occrl.hungarian(costs[k % 8], threads=3), range(200)))
    np.testing.assert_array_equal(results, np.tile(expected, (25, 1, 1)))


@posix_only
def test_forked_loader_workers_match_while_the_parent_does():
    program = """
import threading, numpy as np, occrl, torch
costs = np.random.default_rng(0).random((500, 20, 20))
expected, done = occrl.hungarian(costs, threads=4), threading.Event()

def keep_matching():
    while not done.is_set():
        occrl.hungarian(costs, threads=4)

threading.Thread(target=keep_matching).start()
try:
    for _ in range(3):
        loader = torch.utils.data.DataLoader(
            range(4), num_workers=2, multiprocessing_context="fork", timeout=60,
            collate_fn=lambda _: occrl.hungarian(torch.from_numpy(costs), threads=4))
        print(sum((cols.numpy() == expected).all() for cols in loader), end="")
finally:
    done.set()
"""
    assert output(program) == "444"


@posix_only
@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("side", [500, 3000])
def test_ctrl_c_ends_hours_of_work(side, threads):
    program = f"""
import signal, numpy as np, occrl
hard = np.outer(np.arange({side}), np.arange({side} + 1)).astype(float)
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.2)
try:
    occrl.hungarian(np.broadcast_to(hard, (50_000, *hard.shape)), threads={threads})
except KeyboardInterrupt:
    print(occrl.hungarian(np.eye(2)))
"""
    assert output(program) == "[1 0]"


LONG_CALLS = {
    "dense": "hungarian(dense)",
    "sparse": "hungarian([band] * 100, on_invalid='avoid')",
    "points": "match_points(*rng.random((2, 100_000, 40)), max_distance=1)",
    "capacities": "hungarian([dense[:, :700]] * 999, capacity=4)",
    "clouds": "match_points(*np.broadcast_to(rng.random(6000), (2, 6000, 6000)))",
    "duals": "assignment_duals(dense)",
    "k best": "k_best(rng.random((300, 300)), 100_000)",
}


@posix_only
@pytest.mark.parametrize("call", LONG_CALLS)
def test_ctrl_c_ends_one_long_solve_within_a_second_of_work(call):
    """The timer and the clock count this process's own time, so a busy machine changes nothing."""
    program = f"""
import signal, time, numpy as np, scipy.sparse
from occrl.matching import *
rng = np.random.default_rng(0)
rows = np.repeat(np.arange(100_000), 20)
cols = rows + rng.integers(0, 20_000, len(rows))
band = scipy.sparse.csr_array((rows * (cols - 5e4), (rows, cols)))
# It takes 20 s. On a virtual machine, just touching the memory of a larger one can take a second.
dense = np.outer(np.arange(3000.0), np.arange(4500.0))
signal.signal(signal.SIGPROF, signal.default_int_handler)
start = time.process_time()
signal.setitimer(signal.ITIMER_PROF, 1)
try:
    {LONG_CALLS[call]}
except KeyboardInterrupt:
    print(time.process_time() - start < 2, hungarian(np.eye(2)))
"""
    assert output(program, env={**os.environ, "OMP_NUM_THREADS": "1"}) == "True [1 0]"


@pytest.mark.parametrize("options", [{}, {"cost_limit": 0.5}, {"on_invalid": "avoid"}])
def test_a_thin_problem_is_not_padded_to_a_square(options):
    """The square would take 32 terabytes."""
    cost = np.ones((2_000_000, 2))
    cost[123_456, 0] = cost[7, 1] = 0
    assert occrl.hungarian(cost, return_inverse=True, **options)[1].tolist() == [123_456, 7]
