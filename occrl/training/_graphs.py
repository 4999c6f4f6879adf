"""Runs steps on a GPU without waiting for them, as CUDA graphs where it can."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, cuda

from occrl.io import note
from occrl.training._method import Batch

WARM_UP_STEPS = 3
"""Eager steps of each variant, which compile its kernels and make its optimisers' state."""

Result = TypeVar("Result")


class _Graph(NamedTuple):
    graph: cuda.CUDAGraph
    inputs: Mapping[str, Tensor]
    result: Any


def note_eager(cause: str) -> None:
    note(f"training runs without CUDA graphs, so more slowly: {cause}")


class GpuSteps(Generic[Result]):
    """Calls `step` on batches from the host. The next call may overwrite a call's result.

    Each call trains exactly once: the steps that warm up are ordinary ones, and a capture runs
    nothing.

    Args:
        step: from a batch on the device to its result.
        groups: the parameter groups of the optimisers that it uses.
        capture: whether to try graphs at all.
    """

    def __init__(
        self,
        step: Callable[[Batch], Result],
        groups: Sequence[dict[str, Any]],
        device: torch.device,
        *,
        capture: bool,
    ) -> None:
        self._step, self._groups, self._device, self._captures = step, groups, device, capture
        self._graphs: dict[Hashable, _Graph] = {}
        self._calls: Counter[Hashable] = Counter()
        self._side = cuda.Stream(device)
        self._previous: cuda.Event | None = None

    def __call__(self, batch: Batch) -> Result:
        result = self._launch(batch)
        # The host draws the next batch while this step runs. Running further ahead would only
        # pile up pinned memory, and delay the answer to a signal.
        if self._previous is not None:
            self._previous.synchronize()
        self._previous = cuda.current_stream(self._device).record_event()
        return result

    def _launch(self, batch: Batch) -> Result:
        key = batch.variant, *((name, each.shape) for name, each in batch.tensors.items())
        self._calls[key] += 1
        if self._calls[key] <= WARM_UP_STEPS:
            # An eager step cannot use the graphs' memory, and both at once may not fit.
            self._graphs.clear()
        elif self._captures and key not in self._graphs:
            try:
                self._graphs[key] = self._capture(self._on_device(batch))
            except RuntimeError as error:
                note_eager("the capture failed: " + str(error).partition("\n")[0])
                self._captures = False
                self._graphs.clear()
        if found := self._graphs.get(key):
            _send(batch.tensors, found.inputs)
            found.graph.replay()
            return found.result
        sent = self._on_device(batch)
        if not self._captures:
            return self._step(sent)
        with self._on_side_stream():
            return self._step(sent)

    def _on_device(self, batch: Batch) -> Batch:
        room = {
            name: torch.empty_like(each, device=self._device)
            for name, each in batch.tensors.items()
        }
        _send(batch.tensors, room)
        return Batch(room, batch.variant)

    def _capture(self, inputs: Batch) -> _Graph:
        # Collecting an earlier run's graph in the middle of a capture would spoil it.
        gc.collect()
        graph = cuda.CUDAGraph()
        # Graphs may share memory, since none runs beside another or reads what another left.
        pool = next((each.graph.pool() for each in self._graphs.values()), None)
        # `cuda.graph` does not go back to the former stream if the capture fails.
        with (
            self._on_side_stream(),
            _capturable(self._groups),
            cuda.graph(graph, pool, stream=self._side),
            _refusing_to_wait(),
        ):
            result = self._step(inputs)
        return _Graph(graph, inputs.tensors, result)

    @contextmanager
    def _on_side_stream(self) -> Iterator[None]:
        """The default stream cannot be captured. Work on the two never overlaps."""
        main = cuda.current_stream(self._device)
        self._side.wait_stream(main)
        with cuda.stream(self._side):
            yield
        main.wait_stream(self._side)


def _send(tensors: Mapping[str, Tensor], room: Mapping[str, Tensor]) -> None:
    # Torch keeps pinned memory from being reused until its copy is done.
    for name, each in tensors.items():
        room[name].copy_(each.pin_memory(), non_blocking=True)


@contextmanager
def _capturable(groups: Sequence[dict[str, Any]]) -> Iterator[None]:
    """A fused optimiser only checks this flag. Left on, it would warn, and enter checkpoints."""
    for group in groups:
        group["capturable"] = True
    try:
        yield
    finally:
        for group in groups:
            group["capturable"] = False


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    """Have torch refuse a wait for the GPU before CUDA does, so that the capture ends cleanly."""
    previous = cuda.get_sync_debug_mode()
    # Torch warns that the mode does not notice every wait.
    with warnings.catch_warnings(action="ignore"):
        cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        cuda.set_sync_debug_mode(previous)
