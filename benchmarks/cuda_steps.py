"""Counts the CUDA assignment kernel's steps on the emulator, for each family of costs.

    python benchmarks/cuda_steps.py

A step reads one row of costs, and ends in at most one reduction. A problem's steps run one after
another, so they measure its latency. The table gives the steps for each row of the problem.
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from families import FAMILIES, Array

from occrl import hungarian
from occrl.matching import _cuda
from occrl.matching._backend import core

# With a limit, this share of the allowed cells is under it.
SHARES = (None, 0.1, 0.7)


def build(csrc: Path) -> core.CudaKernels:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "emulator.so")
        command = [os.environ.get("CXX", "c++"), "-std=c++17", "-O1", "-shared", "-fPIC"]
        command += ["-fcf-protection=none", "-I", csrc, "-o", library, "-x", "c++"]
        subprocess.run([*command, csrc / "cuda/kernels.cu", csrc / "cuda/emulator.cpp"], check=True)
        table = ctypes.CDLL(library).occrl_cuda_kernels
    table.restype = ctypes.c_void_p
    return core.CudaKernels(table())


def steps_per_row(kernels: core.CudaKernels, cost: Array, share: float | None) -> float:
    limit = None if share is None else float(np.quantile(cost[np.isfinite(cost)], share))
    tensor, before = torch.from_numpy(cost), kernels.steps_taken()
    with mock.patch.object(_cuda, "queue_for", return_value=_cuda.Queue(kernels, tensor, 0)):
        hungarian(tensor, cost_limit=limit, on_invalid="avoid")
    return (kernels.steps_taken() - before) / min(cost.shape)


def print_table(kernels: core.CudaKernels, side: int) -> None:
    cases = [(rows, share) for share in SHARES for rows in (side, side - side // 16, side // 4)]
    titles = [f"{rows} × {side}" + (f", {share:.0%}" if share else "") for rows, share in cases]
    print("| Family |", " | ".join(titles), "|\n|" + " --- |" * (len(cases) + 1))
    table = []
    for name, family in FAMILIES.items():
        costs = [family(np.random.default_rng(0), rows, side) for rows, _ in cases]
        pairs = zip(costs, cases, strict=True)
        table.append([steps_per_row(kernels, c.astype("f4"), share) for c, (_, share) in pairs])
        print(f"| {name} |", " | ".join(f"{steps:.1f}" for steps in table[-1]), "|")
    means = np.exp(np.log(table).mean(0))
    print("| Geometric mean |", " | ".join(f"{steps:.1f}" for steps in means), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=128)
    parser.add_argument("--csrc", type=Path, default=Path(__file__).parents[1] / "csrc")
    options = parser.parse_args()
    print_table(build(options.csrc), options.side)
