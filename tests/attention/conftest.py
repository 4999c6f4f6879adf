from typing import NamedTuple

import pytest
import torch

from occrl.attention import _routing

# The largest error allowed, as a share of the oracle's largest magnitude.
TOLERANCES = {torch.float64: 1e-11, torch.float32: 3e-5, torch.float16: 5e-3, torch.bfloat16: 4e-2}


class Backend(NamedTuple):
    device: str
    dtype: torch.dtype

    def randn(self, *shape):
        return torch.randn(shape).to(self.device, self.dtype).requires_grad_()

    def with_gradients(self, results, leaves):
        """Adds the gradients of a fixed random sum of the results. Both map names to tensors."""
        generator = torch.Generator().manual_seed(1)
        loss = sum(
            (x.cpu().double() * torch.randint(-8, 9, x.shape, generator=generator) / 8).sum()
            for x in results.values()
        )
        gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
        return results | {f"d {name}": x for name, x in zip(leaves, gradients, strict=True)}

    def assert_close(self, actual, expected, slack=1):
        """Both map names to tensors."""
        assert actual.keys() == expected.keys()
        for name, exact in expected.items():
            assert actual[name].shape == exact.shape, name
            error = (actual[name].detach().cpu().double() - exact.detach().cpu()).abs().max()
            # What all slots share has no gradient: it is a sum of terms near 1 that cancel.
            size = largest if (largest := exact.abs().max().item()) > 1e-9 else 1
            assert error <= slack * TOLERANCES[self.dtype] * size, name


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=["float32", "float64"])
def cpp(request, wide_isa):
    return Backend("cpu", getattr(torch, request.param))


@pytest.fixture
def on_threads():
    """Calls a function on a number of threads."""

    def call(threads, function):
        torch.set_num_threads(threads)
        return function()

    before = torch.get_num_threads()
    yield call
    torch.set_num_threads(before)


@pytest.fixture(params=["float32", "float16", "bfloat16"])
def triton(request, monkeypatch):
    """The Triton kernels, on a GPU if there is one and otherwise in the interpreter."""
    pytest.importorskip("triton", minversion=None if torch.cuda.is_available() else "3.7")
    if torch.cuda.is_available():
        return Backend("cuda", getattr(torch, request.param))
    if request.param == "bfloat16":
        pytest.skip("no CUDA device, and Triton's interpreter computes bfloat16 wrongly")
    monkeypatch.setattr(_routing, "TRITON_DEVICES", ("cpu",))
    return Backend("cpu", getattr(torch, request.param))


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return request.param
