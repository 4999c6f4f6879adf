"""Slot attention on the CPU, forward and backward, beside the textbook module."""

import ctypes
import dataclasses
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
from torch import Tensor, nn

from occrl.attention import SlotAttention
from occrl.objects import ModelConfig, ObjectsConfig, SlotMethod
from occrl.reference.attention import TextbookSlotAttention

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


def training_step(model: ModelConfig, attention: str) -> Call:
    """Draws scenes, runs the paper-1 model and its losses both ways, and steps the optimiser."""
    method = SlotMethod(ObjectsConfig(model=model))
    module = method.module.attention
    module.fused = attention == "occrl"
    if attention == "textbook":
        module.forward = lambda x, slots, **_: TextbookSlotAttention.forward(module, x, slots)
    optimizers = method.optimizers()

    def update(name: str, loss: Tensor) -> None:
        optimizers[name].zero_grad()
        loss.backward()
        optimizers[name].step()

    rng = np.random.default_rng(0)
    return lambda: method.step(method.draw(0, rng), update)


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
