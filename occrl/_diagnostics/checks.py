"""What a check is made of: where it runs, and how it learns which code did the work."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import torch


class WrongResultError(Exception):
    """A result differs from the oracle's."""


class FallbackError(Exception):
    """Something other than the kernel did the work. The message says what, and why."""


@dataclass(frozen=True)
class Place:
    """A GPU, or the CPU with one instruction set.

    Attributes:
        name: its heading in the report.
        device: where the inputs are put.
        isa: the CPU's instruction set, or None if a GPU's kernels should do the work.
    """

    name: str
    device: torch.device
    isa: str | None = None

    @property
    def is_gpu(self) -> bool:
        return self.isa is None


# Returns the name of the implementation that ran, or raises.
Check = Callable[[Place], str]


def require(condition: object, fault: str) -> None:
    """Unlike `assert`, this survives `python -O`."""
    if not condition:
        raise WrongResultError(fault)


@contextmanager
def calls_to(owner: object, *names: str) -> Iterator[list[str]]:
    """Lists which of these functions of a module or a class are called, from any thread."""
    called: list[str] = []

    def recording(name: str) -> Callable[..., object]:
        function = getattr(owner, name)

        def call(*args: object, **kwargs: object) -> object:
            called.append(name)
            return function(*args, **kwargs)

        return call

    with ExitStack() as stack:
        for name in names:
            stack.enter_context(patch.object(owner, name, recording(name)))
        yield called
