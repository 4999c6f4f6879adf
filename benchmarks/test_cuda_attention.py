"""Slot attention on a GPU, forward and backward, beside the textbook module."""

import math
from collections.abc import Callable

import pytest
import torch
from attention_steps import COMPILED, ROUNDS, Call, contenders, describe

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU"),
    pytest.mark.filterwarnings("ignore:::torch"),
]
each_row = pytest.mark.parametrize(
    ("shape", "precision", "share"),
    [
        ((64, 4096, 64, 7), "bfloat16", None),
        ((64, 4096, 64, 7), "float32", None),
        ((64, 4096, 64, 7), "autocast", None),
        ((64, 16384, 64, 7), "bfloat16", 0.5),
        ((64, 16384, 64, 7), "float32", 0.5),
        ((32, 256, 32, 4), "float32", None),
        ((64, 256, 256, 7), "autocast", None),
        ((32, 1369, 256, 11), "autocast", None),
    ],
    ids=str,
)

# Calls between two waits for the GPU.
REPEATS = 5


def repeated(call: Call) -> tuple[Call, int]:
    def run() -> None:
        for _ in range(REPEATS):
            call()
        torch.cuda.synchronize()

    return run, REPEATS


def graphed(call: Call) -> tuple[Call, int]:
    """Replays the call's kernels from a CUDA graph. Its first runs, here, compile them."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return repeated(graph.replay)


@each_row
def test_contenders_agree(shape: tuple[int, ...], precision: str, share: float | None) -> None:
    """This times nothing, so it may run beside other work, and fill the compilers' caches."""
    calls = contenders(shape, "cuda", precision)
    gradients = {name: call()[0].float() for name, call in calls.items()}
    expected = gradients.pop("textbook")
    for name, gradient in gradients.items():
        error = ((gradient - expected).norm() / expected.norm()).item()
        assert error < (0.01 if precision == "float32" else 0.2), name


@each_row
def test_times(
    compare: Callable[..., object], shape: tuple[int, ...], precision: str, share: float | None
) -> None:
    """`share` is the target for the bandwidth, as a share of a plain copy's."""
    calls = contenders(shape, "cuda", precision)
    title = f"Slot attention on {torch.cuda.get_device_name()}"
    case = f"{describe(shape)}, {precision}"

    graphs = {name: graphed(call) for name, call in calls.items()}
    ours = graphs.pop("occrl")
    table = f"{title}, under CUDA graphs, over the compiled textbook"
    compare(table, case, ours, graphs, against=(COMPILED,), target=1.5, rounds=5)

    eager = {name: repeated(call) for name, call in calls.items()}
    table = f"{title}, without graphs, over the textbook"
    compare(table, case, eager.pop("occrl"), eager, against=("textbook",), target=2, rounds=5)

    if share:
        # Each round reads the inputs twice. Their gradient takes one more read, and a write. A copy
        # of half that many bytes moves as many.
        size = (ROUNDS + 1) * math.prod(shape[:3])
        source = torch.empty(size, dtype=getattr(torch, precision), device="cuda")
        table = f"{title}, under CUDA graphs, where the speed-up is the share of a copy's bandwidth"
        compare(table, case, ours, {"copy": graphed(source.clone)}, target=share, rounds=5)
