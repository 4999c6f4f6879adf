"""What only a real GPU shows: streams, devices, graphs and waits."""

import subprocess
import sys
from contextlib import contextmanager

import pytest
import torch

from occrl import double_matching, hungarian, relaxed_double_matching
from occrl.matching import match_offsets

pytestmark = pytest.mark.gpu
AVOID = {"on_invalid": "avoid"}

# Each takes 3 * 2**14 costs and six counts on the device, and gives one tensor.
CALLS = {
    "tiny": lambda x, _: hungarian(x.view(-1, 4, 4), **AVOID),
    "block": lambda x, _: hungarian(x.view(1, 192, 256), **AVOID),
    "staged over 48 KB": lambda x, _: hungarian(x.view(4, 256, 48), **AVOID),
    "workspace": lambda x, _: hungarian(x.view(2, 6, 4096), **AVOID),
    "device counts": lambda x, n: hungarian(x.view(6, 256, 32), num_cols=n, **AVOID),
    "host counts": lambda x, _: hungarian(x.view(3, 256, 64), num_cols=[5, 0, 64], **AVOID),
    "device limits": lambda x, _: hungarian(x.view(6, 256, 32), cost_limit=x[:6], **AVOID),
    "host limits": lambda x, _: hungarian(x.view(3, 256, 64), cost_limit=[0, 0.01, 1], **AVOID),
    "integers": lambda x, n: hungarian(
        2**60 + (99 * x).long().view(6, 256, 32), num_cols=n, num_rows=9, cost_limit=2**60, **AVOID
    ),
    "exact integers": lambda x, _: double_matching((99 * x).long().view(-1, 3, 4, 4), **AVOID).cost,
    "list": lambda x, _: torch.cat(hungarian([x.view(-1, 64)[:n] for n in range(99)], **AVOID)),
    "exact": lambda x, _: double_matching(x.view(-1, 3, 4, 4), **AVOID).source,
    "exact block": lambda x, _: double_matching(x.view(-1, 8, 8, 8), **AVOID).source,
    "lp": lambda x, _: double_matching(x.view(-1, 3, 4, 4), method="lp", **AVOID).source,
    "relaxed": lambda x, _: relaxed_double_matching(x.view(-1, 16, 16, 16), **AVOID).weights,
    "offsets": lambda x, _: match_offsets(*x.view(3, -1, 4, 2), **AVOID).target,
    "same slots": lambda x, _: match_offsets(*x.view(3, -1, 4, 2), method="hungarian", **AVOID)[0],
}
each_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def inputs(seed, device="cuda"):
    generator = torch.Generator().manual_seed(seed)
    costs = torch.rand(3 * 2**14, generator=generator)
    return costs.to(device), torch.randint(33, (6,), generator=generator).to(device)


@contextmanager
def waits_forbidden():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def keep_busy():
    """Holds up the current stream for about a third of a second."""
    torch.cuda._sleep(500_000_000)


@each_call
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_avoid_never_waits(call):
    """Torch sees its own waits. A stream that is still busy shows that the kernels made none."""
    arguments = inputs(0)
    call(*arguments)
    torch.cuda.synchronize()
    keep_busy()
    with waits_forbidden():
        call(*arguments)
    assert not torch.cuda.current_stream().query()


@each_call
def test_a_side_stream_is_used(call):
    """On any other stream, the kernel would read the costs before they are written."""
    (costs, counts), late = inputs(0), inputs(1)[0]
    expected = call(late, counts)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy()
        result = call(costs.copy_(late), counts)
    torch.cuda.synchronize()
    assert torch.equal(result, expected)


@each_call
def test_a_graph_replays_on_new_costs(call):
    arguments, graph = inputs(0), torch.cuda.CUDAGraph()
    call(*arguments)
    with torch.cuda.graph(graph):
        result = call(*arguments)
    for seed in (1, 2):
        for argument, fresh in zip(arguments, inputs(seed), strict=True):
            argument.copy_(fresh)
        graph.replay()
        assert torch.equal(result, call(*arguments))


@each_call
def test_a_second_gpu_is_used_and_the_current_one_kept(call):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    result = call(*inputs(0, "cuda:1"))
    assert (result.device.index, torch.cuda.current_device()) == (1, 0)
    assert torch.equal(result.cpu(), call(*inputs(0)).cpu())


def test_a_graph_can_capture_the_first_staged_launch():
    """That launch asks for more shared memory, once in a process."""
    script = """if True:
        import torch
        from occrl import hungarian
        cost, graph = torch.rand(4, 256, 48, device="cuda"), torch.cuda.CUDAGraph()
        hungarian(cost[:, :4, :4])
        with torch.cuda.graph(graph):
            cols = hungarian(cost, on_invalid="avoid")
        graph.replay()
        assert torch.equal(cols, hungarian(cost))
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    ("shape", "solve"), [((6, 300, 20), hungarian), ((64, 4, 5, 5), double_matching)]
)
def test_one_launch(shape, solve):
    cost = torch.rand(shape, device="cuda")
    counts = {"num_cols": torch.full((6,), 9, device="cuda")} if solve is hungarian else {}
    torch.cuda.synchronize()
    with torch.profiler.profile(acc_events=True) as profile:
        solve(cost, **counts, **AVOID)
        torch.cuda.synchronize()
    on_gpu = [e for e in profile.events() if e.device_type == torch.autograd.DeviceType.CUDA]
    assert len(on_gpu) == 1
