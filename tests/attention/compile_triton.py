"""Compiles the Triton kernels for sm_80 to sm_120 with no GPU, and checks what ptxas reports.

The package's own launchers choose the arguments, so these are the very kernels that a GPU gets.
With `--all` it takes every dtype at widths from 32 to 256. Numbers, such as 86, choose the GPUs.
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

from occrl.attention import BroadcastDecoder, SlotAttention, _routing, slot_attention

# A block's limit on sm_86, sm_89 and sm_120, the least among the GPUs that take these kernels.
SHARED_BYTES = 99 * 1024


BFLOAT16, FLOAT16, FLOAT32 = torch.bfloat16, torch.float16, torch.float32


class Case(NamedTuple):
    dtype: torch.dtype
    slots: int
    width: int
    value_width: int | None = None  # None stands for the module, whose keys are its values
    length: int = 1024
    autocast: bool = False
    everything: bool = False  # a mask, the attention and biases, or a background
    may_spill: bool = True
    sinkhorn: bool = False
    layers: int = 0  # of a decoder, which is then what is compiled

    def __str__(self):
        kind = f"function, {self.width} and {self.value_width}" if self.value_width else None
        kind = f"decoder, {self.layers} × {self.width}" if self.layers else kind
        notes = [name for name in ("autocast", "everything", "sinkhorn") if getattr(self, name)]
        return ", ".join([kind or f"module, {self.width}", f"{self.slots} slots", *notes])


CASES = [
    Case(FLOAT32, 4, 32, may_spill=False),
    Case(BFLOAT16, 7, 64, may_spill=False),
    Case(FLOAT32, 7, 64, may_spill=False),
    Case(BFLOAT16, 11, 256, length=1369, autocast=True),
    Case(FLOAT16, 3, 13, length=1001, everything=True),
    Case(FLOAT32, 32, 256, 256, everything=True),
    Case(FLOAT32, 3, 32, sinkhorn=True),
    Case(FLOAT32, 3, 32, layers=2),
    Case(BFLOAT16, 7, 64, layers=2, everything=True),
    # Triton compiles an integer argument of 1 in as a constant.
    Case(FLOAT16, 1, 1, length=1),
    Case(FLOAT16, 1, 1, length=1, sinkhorn=True),
    Case(FLOAT16, 1, 1, length=1, layers=1),
]
EVERY_WIDTH = [
    case
    for dtype, width in itertools.product(_routing.TRITON_DTYPES, (32, 64, 128, 192, 256))
    for case in (
        Case(dtype, 7, width),
        Case(dtype, 16, width, width, everything=True),
        Case(dtype, 32, width, everything=True),
        Case(dtype, 32, width, width, everything=True),
        Case(dtype, 32, width, everything=True, sinkhorn=True),
        *[Case(dtype, 7, width, everything=True, layers=4 - width // 32)] * (width <= 64),
    )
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


def run_both_ways(case):
    dtype = FLOAT32 if case.autocast else case.dtype

    def empty(*shape):
        return torch.empty(2, *shape, dtype=dtype, requires_grad=True)

    keys = empty(case.length, case.width)
    mask = torch.empty(2, case.length, dtype=torch.bool) if case.everything else None
    options = {"mask": mask, "return_attention": case.everything}
    with torch.autocast("cpu", case.dtype) if case.autocast else contextlib.nullcontext():
        if case.layers:
            decoder = BroadcastDecoder(8, 3, case.width, case.layers, bound=case.everything or None)
            decoder.to(dtype)
            operands = empty(case.slots, 8), torch.empty(case.length, 2)
            flat = {"background": empty(3) if case.everything else None}
            error = decoder.squared_error(*operands, empty(3, case.length).detach(), **flat)
            results = error, *decoder(*operands, **flat)
        elif case.value_width:
            values = empty(case.length, case.value_width)
            results = slot_attention(empty(case.slots, case.width), keys, values, **options)
        else:
            module = SlotAttention(
                case.slots, case.width, bias=case.everything, sinkhorn=case.sinkhorn
            )
            results = module.to(dtype)(keys, **options)
    sum(result.sum() for result in results).backward()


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


def main(capabilities, cases):
    print(f"Triton {triton.__version__}\n")
    print("| GPU | Case | dtype | Kernel | Registers | Spilled bytes | Shared bytes |")
    print("| --- | --- | --- | --- | ---: | ---: | ---: |")
    usages, failures = compile_in_place_of_launching(), []
    for capability, case in itertools.product(capabilities, cases):
        triton.runtime.driver.set_active(AbsentGpu(capability))
        usages.clear()
        run_both_ways(case)
        where = f"sm_{capability} | {case} | {case.dtype}"
        expected = "decode" if case.layers else "plan_backward" if case.sinkhorn else "backward"
        if expected not in {usage.kernel for usage in usages}:
            failures.append(f"{where}: ptxas gave no report")
        for usage in usages:
            print(f"| {where} | {' | '.join(map(str, usage))} |", flush=True)
            if usage.shared > SHARED_BYTES or (usage.spilled and not case.may_spill):
                failures.append(f"{where}: {usage}")
    return "\n".join(failures) or None


if __name__ == "__main__":
    # A kernel from the cache would come without its report.
    with tempfile.TemporaryDirectory() as triton.knobs.cache.dir:
        named = [int(word) for word in sys.argv[1:] if word.isdecimal()]
        sys.exit(main(named or [80, 86, 90, 120], EVERY_WIDTH if "--all" in sys.argv else CASES))
