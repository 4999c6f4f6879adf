"""Compiles the Triton kernels for sm_80 and sm_90 with no GPU, and checks what ptxas reports.

The package's own launchers choose the arguments, so these are the very kernels that a GPU gets.
"""

import contextlib
import io
import itertools
import re
import sys
import tempfile
from typing import NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget

from occrl.attention import _passes, _routing

# A block's limit on sm_86 and sm_89, which have the least of the GPUs that take these kernels.
SHARED_BYTES = 99 * 1024


class Case(NamedTuple):
    name: str
    slots: int
    lengths: tuple[int, ...]
    width: int
    value_width: int | None = None  # None stands for the module, whose keys are its values
    masked_with_maps: bool = False
    biased: bool = False
    may_spill: bool = True
    dtypes: tuple[torch.dtype, ...] = _routing.TRITON_DTYPES


CASES = [
    Case("benchmark", 7, (4096, 16384), 64, may_spill=False),
    Case("biased", 7, (4096,), 64, biased=True, may_spill=False),
    Case("largest", 32, (1024,), 256, 256, masked_with_maps=True),
    Case("odd", 3, (1001,), 13, masked_with_maps=True, dtypes=(torch.bfloat16,)),
    # Triton compiles an integer argument of 1 in as a constant.
    Case("ones", 1, (1,), 1, 1, dtypes=(torch.float16,)),
]


class AbsentGpu:
    """As much of a Triton driver as compiling takes."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, device):
        return None

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def run_passes(case, length, dtype):
    q = torch.empty(64, case.slots, case.width, dtype=dtype)
    k = torch.empty(64, length, case.width, dtype=dtype)
    maps = case.masked_with_maps
    mask = torch.empty(64, length, dtype=torch.bool) if maps else None
    if case.value_width is None:
        v, norm, rounds = None, torch.empty(case.width), 3
    else:
        v, norm, rounds = torch.empty(64, length, case.value_width, dtype=dtype), None, 1
    settings = 1e-5, 1.0, 1e-8
    bias = torch.empty(64, case.slots) if case.biased else None
    updates, attention, totals = _passes.attend(q, k, v, mask, norm, norm, *settings, maps, bias)
    saved, grads = (updates, totals, *settings), (updates, attention if maps else None)
    _, _, *factors = _passes.attend_backward(q, bias, k, v, True, mask, norm, norm, *saved, *grads)
    _passes.input_gradient(k, True, norm, norm, mask, 1e-5, factors * rounds)


class Usage(NamedTuple):
    kernel: str
    registers: int
    spilled: int
    shared: int


def compile_in_place_of_launching():
    """Returns a list, to which each kernel adds its `Usage` when it is first compiled."""
    usages, run = [], triton.JITFunction.run

    def compile_only(kernel, *, warmup, **arguments):
        with contextlib.redirect_stdout(io.StringIO()) as log:
            compiled = run(kernel, warmup=True, **arguments)
        if report := re.search(r"(?s)(\d+) bytes spill stores.*Used (\d+) reg", log.getvalue()):
            spilled, registers = map(int, report.groups())
            usages.append(Usage(compiled.name, registers, spilled, compiled.metadata.shared))

    _routing.TRITON_DEVICES = ("cpu",)
    triton.knobs.nvidia.dump_ptxas_log = True
    triton.JITFunction.run = compile_only
    return usages


def main():
    print(f"Triton {triton.__version__}\n")
    print("| GPU | Case | dtype | Kernel | Registers | Spilled bytes | Shared bytes |")
    print("| --- | --- | --- | --- | ---: | ---: | ---: |")
    usages, failures = compile_in_place_of_launching(), []
    for capability, case in itertools.product((80, 90), CASES):
        triton.runtime.driver.set_active(AbsentGpu(capability))
        for dtype in case.dtypes:
            usages.clear()
            for length in case.lengths:
                run_passes(case, length, dtype)
            where = f"sm_{capability} | {case.name} | {dtype}"
            if not {"forward", "backward"} <= {usage.kernel for usage in usages}:
                failures.append(f"{where}: ptxas gave no report")
            for usage in usages:
                print(f"| {where} | {' | '.join(map(str, usage))} |", flush=True)
                if usage.shared > SHARED_BYTES or (usage.spilled and not case.may_spill):
                    failures.append(f"{where}: {usage}")
    return "\n".join(failures) or None


if __name__ == "__main__":
    # A kernel from the cache would come without its report.
    with tempfile.TemporaryDirectory() as triton.knobs.cache.dir:
        sys.exit(main())
