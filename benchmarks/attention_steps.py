"""Forward and backward through three rounds of slot attention, by our module and by its peers."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from occrl.attention import SlotAttention
from occrl.reference.attention import TextbookSlotAttention

Call = Callable[[], Any]

ROUNDS = 3
COMPILED = "textbook, `torch.compile`"


def contenders(
    shape: tuple[int, ...],
    device: str = "cpu",
    precision: str = "float32",
    others: Mapping[str, Callable[..., nn.Module]] | None = None,
) -> dict[str, Call]:
    """Each takes the same weights and inputs to the slots, and returns every gradient.

    Args:
        shape: the numbers of items, inputs, channels and slots.
        device: where they run.
        precision: a dtype's name, or "autocast" for float32 under bfloat16 autocast.
        others: further modules, which are built as `SlotAttention` is.
    """
    items, length, dim, slots = shape
    autocast = precision == "autocast"
    dtype = torch.float32 if autocast else getattr(torch, precision)
    torch.manual_seed(0)
    torch.compiler.reset()
    ours, textbook = SlotAttention(slots, dim, ROUNDS), TextbookSlotAttention(dim, ROUNDS)
    further = {name: build(slots, dim, ROUNDS) for name, build in (others or {}).items()}
    for module in ours, textbook, *further.values():
        module.to(device, dtype).load_state_dict(ours.state_dict())
    inputs = torch.randn(items, length, dim, device=device, dtype=dtype, requires_grad=True)
    start = torch.randn(items, slots, dim, device=device, dtype=dtype)

    def textbook_slots(inputs: Tensor, slots: Tensor) -> Tensor:
        return textbook(inputs, slots)[0]

    def both_ways(forward: Callable[..., Tensor], module: nn.Module) -> Call:
        weights = [p for name, p in module.named_parameters() if not name.startswith("slots_")]
        if autocast:
            # A CUDA graph cannot hold autocast's cache.
            lowered = torch.autocast(inputs.device.type, torch.bfloat16, cache_enabled=False)
            forward = lowered(forward)
        return lambda: torch.autograd.grad(forward(inputs, slots=start).sum(), [inputs, *weights])

    # Kernels may come from the cache, but not the choice among them: a busy GPU may have made it.
    options = {"autotune_local_cache": False}
    compiled = torch.compile(textbook_slots, fullgraph=True, options=options)
    return {
        "occrl": both_ways(ours, ours),
        "textbook": both_ways(textbook_slots, textbook),
        COMPILED: both_ways(compiled, textbook),
        **{name: both_ways(module, module) for name, module in further.items()},
    }


def describe(shape: tuple[int, ...]) -> str:
    return "B = {}, N = {}, D = {}, S = {}".format(*shape)
