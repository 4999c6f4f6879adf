"""What a check is made of: where it runs, and how it learns which code did the work."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from unittest.mock import Mock, patch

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


# Raises one of the errors above unless it passes.
Check = Callable[[Place], None]


def require(condition: object, fault: str) -> None:
    """Unlike `assert`, this survives `python -O`."""
    if not condition:
        raise WrongResultError(fault)


def spy_on(owner: object, name: str) -> AbstractContextManager[Mock]:
    """Records the calls to a function of a module or a class, from any thread."""
    return patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))
