"""Forward and backward through three rounds of slot attention, beside the textbook module."""

import ctypes
import dataclasses
import re
import sys
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from occrl.attention import SlotAttention
from occrl.objects._config import ModelConfig, ObjectsConfig
from occrl.objects._method import ObjectsMethod
from occrl.reference.attention import TextbookSlotAttention
from occrl.training._loop import Step

Call = Callable[[], object]
Compare = Callable[..., Any]

ROUNDS = 3
COMPILED = "textbook, `torch.compile`"
FOLDED = "`fused=False`"

pytestmark = pytest.mark.filterwarnings("ignore:::torch")


@pytest.fixture(params=[2], ids="{} threads".format)
def threads(request: pytest.FixtureRequest) -> Iterator[int]:
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def contenders(shape: tuple[int, ...], device: str, dtype: torch.dtype) -> dict[str, Call]:
    """Each takes the same weights and inputs to the slots, and back to every gradient."""
    items, length, dim, slots = shape
    torch.manual_seed(0)
    torch.compiler.reset()
    ours, folded = (SlotAttention(slots, dim, ROUNDS, fused=fused) for fused in (True, False))
    textbook = TextbookSlotAttention(dim, ROUNDS)
    for module in ours, folded, textbook:
        module.to(device, dtype).load_state_dict(ours.state_dict())
    inputs = torch.randn(items, length, dim, device=device, dtype=dtype, requires_grad=True)
    start = torch.randn(items, slots, dim, device=device, dtype=dtype)

    def textbook_slots(inputs: Tensor, slots: Tensor) -> Tensor:
        return textbook(inputs, slots)[0]

    def both_ways(forward: Callable[..., Tensor], module: nn.Module) -> Call:
        weights = [p for name, p in module.named_parameters() if not name.startswith("slots_")]
        return lambda: torch.autograd.grad(forward(inputs, slots=start).sum(), [inputs, *weights])

    return {
        "occrl": both_ways(ours, ours),
        "textbook": both_ways(textbook_slots, textbook),
        COMPILED: both_ways(torch.compile(textbook_slots, fullgraph=True), textbook),
        FOLDED: both_ways(folded, folded),
    }


def describe(shape: tuple[int, ...]) -> str:
    return "B = {}, N = {}, D = {}, S = {}".format(*shape)


def report(capsys: pytest.CaptureFixture[str], line: str) -> None:
    with capsys.disabled():
        print(f"\n{line}")


@pytest.mark.parametrize(("shape", "target"), [((64, 4096, 64, 5), 4), ((32, 256, 32, 5), 1.3)])
def test_cpu(compare: Compare, threads: int, shape: tuple[int, ...], target: float) -> None:
    calls = contenders(shape, "cpu", torch.float32)
    calls[COMPILED]()
    peers = {name: (call, 1) for name, call in calls.items()}
    table = f"Slot attention, forward and backward, {threads} threads"
    compare(table, describe(shape), peers.pop("occrl"), peers, against=("textbook",), target=target)


@pytest.mark.parametrize("shape", [(64, 4096, 64, 7), (32, 1024, 64, 7), (32, 256, 256, 7)])
def test_lucidrains(compare: Compare, threads: int, shape: tuple[int, ...]) -> None:
    """Beside lucidrains' `slot-attention` package, with its weights and its initial slots."""
    package = pytest.importorskip("slot_attention")
    items, length, dim, slots = shape
    torch.manual_seed(0)
    theirs = package.SlotAttention(slots, dim, ROUNDS)
    ours = SlotAttention.from_state_dict(theirs.state_dict(), slots, ROUNDS)
    inputs = torch.randn(items, length, dim, requires_grad=True)

    def both_ways(module: nn.Module) -> tuple[Tensor, Tensor]:
        torch.default_generator.manual_seed(1)
        result = module(inputs)
        return result, torch.autograd.grad(result.sum(), [inputs, *module.parameters()])[0]

    torch.testing.assert_close(both_ways(ours), both_ways(theirs), rtol=1e-4, atol=1e-4)
    table = f"Slot attention beside lucidrains' package, forward and backward, {threads} threads"
    peers = {"slot-attention": (lambda: both_ways(theirs), 1)}
    compare(table, describe(shape), (lambda: both_ways(ours), 1), peers)


def added_resident_bytes(call: Call) -> int:
    """How far the process's resident memory peaks above where it stood."""

    def status(field: str) -> int:
        found = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
        assert found
        return 1024 * int(found[1])

    call()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    call()
    return status("VmHWM") - before


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_cpu_memory(capsys: pytest.CaptureFixture[str], threads: int) -> None:
    shape = 64, 4096, 64, 5
    calls, inputs = contenders(shape, "cpu", torch.float32), 4 * np.prod(shape[:3])
    ours, textbook = (inputs + added_resident_bytes(calls[name]) for name in ("occrl", "textbook"))
    report(
        capsys,
        f"Peak memory at {describe(shape)}, inputs included: {ours / 2**20:.0f} MiB, beside the "
        f"textbook's {textbook / 2**20:.0f} MiB ({ours / textbook:.2f} of it; the target is 0.5).",
    )


def training_step(model: ModelConfig, attention: str) -> Call:
    """Draws scenes, runs the paper-1 model and its losses both ways, and steps the optimiser."""
    method = ObjectsMethod(ObjectsConfig(model=model))
    module = method.module.attention
    module.fused = attention == "occrl"
    if attention == "textbook":
        module.forward = lambda x, slots, **_: TextbookSlotAttention.forward(module, x, slots)
    optimizers = method.optimizers()

    def update(name: str, loss: Tensor) -> None:
        optimizers[name].zero_grad()
        loss.backward()
        optimizers[name].step()

    step = Step(0, np.random.default_rng(0), torch.device("cpu"), update)
    return lambda: method.step(step)


@pytest.mark.parametrize("threads", [1], indirect=True)
@pytest.mark.parametrize(
    ("case", "changes"),
    [
        ("`balls` (N = 256)", {}),
        ("without the locality prior", {"locality": False}),
        ("the same with N = 4096, D = 64", {"locality": False, "patch": 1, "width": 64}),
    ],
)
def test_training_step(compare: Compare, threads: int, case: str, changes: dict[str, Any]) -> None:
    model = dataclasses.replace(ModelConfig(), **changes)
    # The textbook module has no locality prior.
    names = [FOLDED] if model.locality else ["textbook", FOLDED]
    peers = {name: (training_step(model, name), 1) for name in names}
    ours = training_step(model, "occrl"), 1
    table, rounds = "A whole training step, 1 thread", 3 if model.patch == 1 else 20
    compare(table, case, ours, peers, against=(names[0],), rounds=rounds)


REPLAYS = 20


def graphed(call: Call) -> Call:
    """Replays the call's kernels `REPLAYS` times from a CUDA graph, and waits for them."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    with torch.cuda.graph(graph, stream=stream):
        call()

    def replay() -> None:
        for _ in range(REPLAYS):
            graph.replay()
        torch.cuda.synchronize()

    return replay


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("length", [4096, 16384])
def test_cuda(
    compare: Compare, capsys: pytest.CaptureFixture[str], length: int, dtype: torch.dtype
) -> None:
    shape = 64, length, 64, 7
    calls = contenders(shape, "cuda", dtype)
    timed = {name: (graphed(call), REPLAYS) for name, call in calls.items()}
    case, gpu = f"{describe(shape)}, {dtype}", torch.cuda.get_device_name()
    result = compare(
        f"Slot attention on {gpu}, under CUDA graphs",
        case,
        timed.pop("occrl"),
        timed,
        against=("textbook",),
        target=3,
    )

    source = torch.empty(2**29, dtype=torch.uint8, device="cuda")
    copying = 1e6 * min(timeit.repeat(graphed(source.clone), number=1)) / REPLAYS
    # Each round reads the inputs twice. Their gradient takes one more read, and a write.
    needed = (2 * ROUNDS + 2) * np.prod(shape[:3]) * dtype.itemsize
    share = (needed / result.ours) / (2 * source.numel() / copying)
    report(
        capsys,
        f"{case}: {result.peers[COMPILED] / result.ours:.2f}× `torch.compile` (the target is "
        f"1.5×), at {share:.0%} of the bandwidth that a plain copy reaches.",
    )
