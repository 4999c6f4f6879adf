"""A stand-in for `torch.cuda`, whose graphs record the dispatched ops and replay them."""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import create_autospec, patch

import pytest
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from occrl.training import _graphs, _stepper

aten = torch.ops.aten
FORBIDDEN = {
    torch.Tag.data_dependent_output: "reads a value",
    torch.Tag.dynamic_output_shape: "has a shape that depends on values",
    torch.Tag.nondeterministic_seeded: "draws",
}


def tensors_in(values):
    return [each for each in tree_leaves(values) if isinstance(each, Tensor)]


def check_capturable(op, args):
    if op in (aten.lift_fresh.default, aten.lift_fresh_copy.default):
        raise RuntimeError("the step makes a tensor of host data")
    if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        if any(each.dtype == torch.bool for each in tensors_in(args[1])):
            raise RuntimeError("the step indexes by a mask")
        return
    for tag in FORBIDDEN.keys() & set(op.tags):
        raise RuntimeError(f"{op} {FORBIDDEN[tag]}")


class Tape(TorchDispatchMode):
    """As a CUDA graph, it keeps addresses and numbers, and its capture changes no older tensor.

    It refuses what a capture would refuse or freeze. It does not look inside the `occrl::` ops.
    """

    def __init__(self):
        super().__init__()
        self.calls, self.before, self.in_op, self.replays = [], {}, False, 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        check_capturable(op, args)
        for storage in (each.untyped_storage() for each in tensors_in((args, kwargs))):
            if storage.data_ptr() not in self.before:
                self.before[storage.data_ptr()] = storage, storage.clone()
        self.in_op = True
        result = op(*args, **(kwargs or {}))
        self.in_op = False
        if not (op.is_view or torch.Tag.inplace_view in op.tags or op.namespace == "profiler"):
            # An alias keeps the shape that the tensor has now.
            self.calls.append((op, *tree_map_only(Tensor, Tensor.detach, (args, kwargs, result))))
        return result

    def refusing(self, name):
        original = getattr(Tensor, name)

        def read(*args, **kwargs):
            if not self.in_op:
                raise RuntimeError(f"the step calls {name}")
            return original(*args, **kwargs)

        return patch.object(Tensor, name, read)

    def pool(self):
        return self.memory

    @contextmanager
    def capture(self, pool):
        self.memory = pool or object()
        try:
            with ExitStack() as stack:
                for name in ("numpy", "tolist", "cpu"):
                    stack.enter_context(self.refusing(name))
                stack.enter_context(self)
                yield
        finally:
            for storage, values in self.before.values():
                storage.copy_(values)

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for op, args, kwargs, result in self.calls:
            again = op(*args, **(kwargs or {}))
            for old, new in zip(tensors_in(result), tensors_in(again), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.untyped_storage().copy_(new.untyped_storage())


def pretended_cuda(graphs):
    def checked(function, result=None):
        return create_autospec(function, return_value=result)

    def new_graph():
        graphs.append(Tape())
        return graphs[-1]

    real = torch.cuda
    stream = create_autospec(real.Stream, instance=True)
    stream.record_event.return_value = create_autospec(real.Event, instance=True)
    return SimpleNamespace(
        CUDAGraph=new_graph,
        Stream=lambda device: stream,
        current_stream=checked(real.current_stream, stream),
        get_sync_debug_mode=checked(real.get_sync_debug_mode, 0),
        graph=lambda graph, pool, stream: graph.capture(pool),
        set_sync_debug_mode=checked(real.set_sync_debug_mode),
        stream=checked(real.stream, nullcontext()),
    )


@pytest.fixture(params=["emulated", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request, monkeypatch):
    """The `accelerator` on which training takes the GPU's path, and the `graphs` that it makes."""
    graphs = []
    if request.param == "emulated":
        monkeypatch.setattr(_graphs, "cuda", pretended_cuda(graphs))
        monkeypatch.setattr(_graphs, "gc", SimpleNamespace(collect=lambda: 0))
        monkeypatch.setattr(_stepper, "_is_gpu", lambda device: True)
        monkeypatch.setattr(Tensor, "pin_memory", Tensor.clone)
        return SimpleNamespace(accelerator="cpu", graphs=graphs)

    class Counted(torch.cuda.CUDAGraph):
        replays = 0

        def replay(self):
            if not self.replays:
                graphs.append(self)
            self.replays += 1
            super().replay()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Counted)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return SimpleNamespace(accelerator="cuda", graphs=graphs)
