"""Fast batched matchers and slot attention, and object-centric disentanglement built on them."""

from typing import TYPE_CHECKING, Any

from occrl.matching import __version__ as __version__
from occrl.matching import (
    double_matching,
    hungarian,
    lapjv,
    linear_sum_assignment,
    relaxed_double_matching,
)

if TYPE_CHECKING:
    from occrl.runs import load, train

__all__ = [
    "double_matching",
    "hungarian",
    "lapjv",
    "linear_sum_assignment",
    "load",
    "relaxed_double_matching",
    "train",
]


def __getattr__(name: str) -> Any:
    # Training needs torch, which users of the matchers alone need not have.
    if name in ("load", "train"):
        from occrl import runs

        return getattr(runs, name)
    raise AttributeError(f"module 'occrl' has no attribute '{name}'")
