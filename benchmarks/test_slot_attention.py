"""The slot kernels on the CPU, forward and backward, beside plain torch."""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import torch
from attention_steps import COMPILED, ROUNDS, Call, contenders, describe
from lightning_fabric import Fabric
from torch import Tensor, nn

from occrl.attention import BroadcastDecoder, SlotAttention
from occrl.config import override
from occrl.objects import ObjectsConfig, SlotMethod
from occrl.training._stepper import Stepper

Compare = Callable[..., Any]

FOLDED = "`fused=False`"

pytestmark = pytest.mark.filterwarnings("ignore:::torch")


@pytest.fixture(params=[2], ids="{} threads".format)
def threads(request: pytest.FixtureRequest) -> Iterator[int]:
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def report(capsys: pytest.CaptureFixture[str], line: str) -> None:
    with capsys.disabled():
        print(f"\n{line}")


@pytest.mark.parametrize(
    ("shape", "targets"),
    [
        ((64, 4096, 64, 5), {"textbook": 4}),
        ((32, 256, 32, 5), {"textbook": 2.5, COMPILED: 1.5}),
        ((64, 256, 256, 7), {"textbook": 1.5}),
        ((32, 1369, 256, 11), {"textbook": 1.5}),
    ],
)
def test_cpu(
    compare: Compare, threads: int, shape: tuple[int, ...], targets: dict[str, float]
) -> None:
    """A shape has a row for each of its targets."""
    calls = contenders(shape, others={FOLDED: partial(SlotAttention, fused=False)})
    calls[COMPILED]()
    peers = {name: (call, 1) for name, call in calls.items()}
    ours = peers.pop("occrl")
    table = f"Slot attention, forward and backward, {threads} threads"
    for peer, target in targets.items():
        case = describe(shape) + ", over the compiled textbook" * (peer == COMPILED)
        compare(table, case, ours, peers, against=(peer,), target=target)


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
    calls, inputs = contenders(shape), 4 * np.prod(shape[:3])
    ours, textbook = (inputs + added_resident_bytes(calls[name]) for name in ("occrl", "textbook"))
    report(
        capsys,
        f"Peak memory at {describe(shape)}, inputs included: {ours / 2**20:.0f} MiB, beside the "
        f"textbook's {textbook / 2**20:.0f} MiB ({ours / textbook:.2f} of it; the target is 0.5).",
    )


@pytest.mark.parametrize("threads", [1], indirect=True)
@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(
    "shape",
    [
        *[(32, 256, 32, 4), (32, 256, 64, 7), (32, 1024, 64, 7), (32, 4096, 64, 7)],
        *[(32, 256, 256, 7), (32, 16, 64, 16), (32, 16, 256, 16)],
    ],
)
def test_sinkhorn(compare: Compare, threads: int, shape: tuple[int, ...], implicit: bool) -> None:
    items, length, dim, slots = shape
    inputs = torch.randn(items, length, dim, requires_grad=True)

    def both_ways(fused: bool) -> Call:
        module = SlotAttention(slots, dim, ROUNDS, implicit=implicit, sinkhorn=True, fused=fused)
        return lambda: torch.autograd.grad(module(inputs).sum(), [inputs, *module.parameters()])

    case, target = describe(shape) + ", implicit" * implicit, 2.5 if length >= 256 else None
    table = "Sinkhorn attention, forward and backward, 1 thread"
    compare(table, case, (both_ways(True), 1), {FOLDED: (both_ways(False), 1)}, target=target)


def decoder_calls(hidden: int, items: int, slots: int, pixels: int) -> dict[str, Call]:
    operands = torch.randn(items, slots, 32, requires_grad=True), torch.rand(pixels, 2)
    target = torch.rand(items, 3, pixels)

    def both_ways(fused: bool, wrap: Callable[..., Any] = lambda call: call) -> Call:
        decoder = BroadcastDecoder(32, 3, hidden, fused=fused)
        error, leaves = wrap(decoder.squared_error), [operands[0], *decoder.parameters()]
        return lambda: torch.autograd.grad(error(*operands, target), leaves)

    torch.compiler.reset()
    compiled = both_ways(False, partial(torch.compile, dynamic=False))
    return {"occrl": both_ways(True), FOLDED: both_ways(False), "`torch.compile`": compiled}


@pytest.mark.parametrize("threads", [1], indirect=True)
@pytest.mark.parametrize(
    "shape",
    [
        *[(32, 32, 4, 4), (32, 32, 4, 16), (32, 32, 4, 256), (32, 32, 4, 1024), (32, 32, 4, 4096)],
        *[(64, 16, 7, 1024), (64, 16, 7, 4096), (128, 8, 7, 1024), (256, 8, 7, 1024)],
    ],
)
def test_decoder(
    compare: Compare, capsys: pytest.CaptureFixture[str], threads: int, shape: tuple[int, ...]
) -> None:
    calls, case = decoder_calls(*shape), "width {}, B = {}, S = {}, N = {}".format(*shape)
    calls["`torch.compile`"]()
    target = 5 if shape[0] <= 64 and shape[3] >= 1024 else None
    peers = {name: (call, 1) for name, call in calls.items()}
    table = "The decoder's `squared_error`, forward and backward, 1 thread"
    compare(table, case, peers.pop("occrl"), peers, target=target)
    if target and sys.platform == "linux":
        peaks = (f"{name} {added_resident_bytes(x) / 2**20:.1f} MiB" for name, x in calls.items())
        report(capsys, f"Memory added at {case}: {', '.join(peaks)}.")


def training_step(overrides: dict[str, Any], fused: bool) -> Call:
    """Draws scenes, runs the model and its losses both ways, and steps the optimiser."""
    config = override(ObjectsConfig(), {"loss.latent_start": 0, **overrides})
    method = SlotMethod(config)
    for module in method.module.modules():
        if isinstance(module, SlotAttention | BroadcastDecoder):
            module.fused = fused
    return partial(Stepper(Fabric(accelerator="cpu"), method, config.train, 0).take, 0)


@pytest.mark.parametrize("threads", [1], indirect=True)
@pytest.mark.parametrize(
    ("case", "overrides"), [("`balls`", {}), ("with every pixel decoded", {"loss.pixel_stride": 1})]
)
def test_training_step(
    compare: Compare, threads: int, case: str, overrides: dict[str, Any]
) -> None:
    ours, plain = ((training_step(overrides, fused), 1) for fused in (True, False))
    compare("A whole training step, 1 thread", case, ours, {FOLDED: plain}, rounds=20)
