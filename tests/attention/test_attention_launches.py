"""How much the module asks of a device, and what it does where Triton cannot run."""

import os
import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from occrl.attention import SlotAttention, _cpu, _registration

KERNELS = (
    "measure_inputs",
    "attend",
    "attend_backward",
    "input_gradient",
    "update_slots",
    "update_slots_backward",
    "multiply_tapes",
)


class Operations(TorchDispatchMode):
    """Lists all but views and allocations."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if not op.is_view and "empty" not in op.name() and "_unsafe_view" not in op.name():
            self.names.append(op.name())
        return op(*args, **kwargs or {})


@pytest.fixture
def operations(monkeypatch):
    """It also sees what happens inside our own ops."""
    monkeypatch.setattr(_registration, "must_dispatch", lambda _: False)
    return Operations()


def both_ways(operations, device, autocast=None):
    module = SlotAttention(7, 64).to(device)
    inputs = torch.randn(2, 64, 64, device=device, requires_grad=True)
    grad = torch.ones(2, 7, 64, device=device)
    with operations:
        with torch.autocast(device, autocast, enabled=autocast is not None):
            slots = module(inputs)
        torch.autograd.grad(slots, [inputs, *module.parameters()], grad.type_as(slots))
    return operations.names


def test_the_cpu_takes_at_most_50_operations(operations, monkeypatch):
    for name in KERNELS:
        monkeypatch.setattr(_cpu.core, name, lambda *_, own=name: operations.names.append(own))
    names = both_ways(operations, "cpu")
    assert set(KERNELS) <= set(names)
    assert len(names) <= 50, names


@pytest.mark.parametrize("triton", ["float32"], indirect=True)
@pytest.mark.parametrize("autocast", [None, torch.bfloat16], ids=str)
def test_triton_takes_at_most_50_operations(operations, monkeypatch, triton, autocast):
    SlotAttention(1, 1).to(triton.device)(torch.ones(1, 1, 1, device=triton.device))
    monkeypatch.setattr(
        "occrl.attention._triton._launch", lambda k, *_, **__: operations.names.append(k.__name__)
    )
    names = both_ways(operations, triton.device, autocast)
    assert {"normalize", "update_slots", "forward", "update_slots_backward", "backward"} <= set(
        names
    )
    assert len(names) <= 50, names


WITHOUT_TRITON = """
import sys, warnings, torch
from occrl.attention import SlotAttention, _routing, slot_attention
from occrl.reference.attention import TextbookSlotAttention

device = "cuda" if torch.cuda.is_available() else "cpu"
_routing.TRITON_DEVICES = (device,)
if sys.argv[1] == "missing":
    sys.modules["triton"] = None
else:
    import triton
    triton.backends.backends["nvidia"].driver.is_active = lambda: True

module, textbook = SlotAttention(3, 8).to(device), TextbookSlotAttention(8).to(device)
textbook.load_state_dict(module.state_dict())
inputs, start = (torch.randn(2, n, 8, device=device, requires_grad=True) for n in (9, 3))
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    ours = module(inputs, slots=start), slot_attention(start, inputs, inputs)
both = [(y, *torch.autograd.grad(y.sum(), inputs)) for y in (ours[0], textbook(inputs, start)[0])]
torch.testing.assert_close(*both)
print(*[warning.message for warning in caught], len(caught))
"""


@pytest.mark.parametrize(
    ("lack", "cause"), [("missing", "ModuleNotFoundError"), ("compiler", "find C compiler")]
)
def test_without_triton_it_warns_once_and_works(lack, cause, tmp_path):
    if lack == "compiler":
        pytest.importorskip("triton")
    env = {k: v for k, v in os.environ.items() if k not in ("TRITON_INTERPRET", "CC")}
    env |= dict.fromkeys(["PATH", "TRITON_CACHE_DIR", "TRITON_LIBCUDA_PATH"], str(tmp_path))
    command = sys.executable, "-c", WITHOUT_TRITON, lack
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "occrl.attention uses plain torch" in result.stdout
    assert cause in result.stdout
    assert result.stdout.split()[-1] == "1"
