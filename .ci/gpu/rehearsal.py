"""A pytest plugin that lets the GPU check's commands run without a GPU.

Of the tests, the first of each folder that runs on the emulator, in Triton's interpreter or on the
stand-in for CUDA graphs takes the marker `gpu`. The benchmarks all run on the CPU, with small
shapes and a fake `torch.cuda`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import create_autospec, patch

import pytest
import torch
from torch.overrides import TorchFunctionMode

LARGEST_SIZE = 8
_COMPILE = torch.compile


def _is_benchmark(node: pytest.Item | pytest.Module) -> bool:
    return node.path.parent.name == "benchmarks"


# Between the hook in tests/conftest.py, which skips what has the marker, and that of `-m`.
def pytest_collection_modifyitems(items: list[pytest.Function]) -> None:
    folders = set()
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if _is_benchmark(item):
            for node in item.listchain():
                node.own_markers[:] = [mark for mark in node.own_markers if mark.name != "skipif"]
            if "shape" in parameters:
                parameters["shape"] = tuple(min(n, LARGEST_SIZE) for n in parameters["shape"])
        elif item.path.parent not in folders and (
            "triton" in parameters or any(str(value) == "emulated" for value in parameters.values())
        ):
            folders.add(item.path.parent)
            item.add_marker(pytest.mark.gpu)


class _OnTheCpu(TorchFunctionMode):
    """Leaves on the CPU what is sent to "cuda"."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        def moved(value: Any) -> Any:
            return "cpu" if isinstance(value, str) and value == "cuda" else value

        if function is torch.Tensor.cuda:
            return args[0]
        return function(*map(moved, args), **{k: moved(v) for k, v in (kwargs or {}).items()})


def _pretended_torch() -> ModuleType:
    """Its CUDA functions check their arguments and do nothing. Other modules keep the real ones."""

    def checked(name: str, result: object = None) -> Any:
        return create_autospec(getattr(torch.cuda, name), return_value=result)

    stream = SimpleNamespace(wait_stream=lambda other: None)
    pretended = ModuleType("torch")
    vars(pretended).update(vars(torch))
    pretended.cuda = SimpleNamespace(
        CUDAGraph=lambda: SimpleNamespace(replay=lambda: None),
        Stream=lambda: stream,
        current_stream=checked("current_stream", stream),
        get_device_name=checked("get_device_name", "the CPU, as a rehearsal"),
        graph=checked("graph", nullcontext()),
        stream=checked("stream", nullcontext()),
        synchronize=checked("synchronize"),
    )
    return pretended


def _compile_nothing(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Torch checks the options at once, and would compile at the first call."""
    _COMPILE(function, **options)
    return function


@pytest.fixture(scope="module", autouse=True)
def _pretend(request: pytest.FixtureRequest) -> Iterator[None]:
    if not _is_benchmark(request.node):
        yield
        return
    request.module.torch = _pretended_torch()
    with _OnTheCpu(), patch("torch.compile", _compile_nothing):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Function) -> None:
    """One round of timing is enough."""
    if compare := item.funcargs.get("compare"):
        item.funcargs["compare"] = lambda *args, **kwargs: compare(*args, **kwargs | {"rounds": 1})
