"""Prints what a `balls-seeded` step costs on two cores, idle and beside one busy process.

The target is that, beside the busy process, training with the defaults takes at most 1.5 times as
long as with one thread. The idle cost is relative to OpenMP's own spinning. It needs Linux, and a
machine with nothing else to do.
"""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack

STEPS, WARMUP = 260, 60
TARGET = 1.5

# Times the steps of a real run, and leaves before it is scored.
TIMED = f"""
import os, sys, time

def time_steps():
    from occrl.objects import SlotMethod

    step, starts = SlotMethod.step, []

    def timed(*arguments):
        starts.append(time.perf_counter())
        if len(starts) > {STEPS}:
            print((starts[-1] - starts[{WARMUP}]) / {STEPS - WARMUP}, flush=True)
            os._exit(0)
        return step(*arguments)

    SlotMethod.step = timed
"""
COMMAND = """
from occrl import cli

app = cli.app
cli.app = lambda **options: (time_steps(), app(["train", "balls-seeded"], **options))
cli.main()
"""
PYTHON = """
import torch
import occrl

time_steps()
occrl.train("balls-seeded")
"""


def seconds_per_step(program: str, **variables: str) -> float:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("OMP_", "GOMP_", "MKL_"))
    }
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(
            [sys.executable, "-c", TIMED + program],
            cwd=folder,
            env=inherited | {"CUDA_VISIBLE_DEVICES": ""} | variables,
            capture_output=True,
            text=True,
        )
    if result.returncode:
        sys.exit(result.stderr)
    return float(result.stdout)


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    ways = {"`occrl train`": COMMAND, "`occrl.train`, after `import torch`": PYTHON}
    spinning = seconds_per_step(COMMAND, GOMP_SPINCOUNT="300000")
    idle = {name: seconds_per_step(program) for name, program in ways.items()}
    with ExitStack() as stack:
        neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while 1: pass"]))
        stack.callback(neighbour.kill)
        one_thread = seconds_per_step(COMMAND, OMP_NUM_THREADS="1")
        busy = {name: seconds_per_step(program) for name, program in ways.items()}
    print(f"Idle, with OpenMP's own spinning: {1000 * spinning:.1f} ms a step")
    print(f"Busy, with one thread: {1000 * one_thread:.1f} ms a step\n")
    print(f"| Started by | Idle, against spinning | Busy, against one thread (target {TARGET}×) |")
    print("| --- | --- | --- |")
    for name in ways:
        print(f"| {name} | {idle[name] / spinning:.2f}× | {busy[name] / one_thread:.2f}× |")


if __name__ == "__main__":
    main()
