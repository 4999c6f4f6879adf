"""Fast batched matchers and slot attention, and object-centric disentanglement built on them."""

import importlib.util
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
    from occrl.runs import evaluate, load, register, train

__all__ = [
    "double_matching",
    "evaluate",
    "hungarian",
    "lapjv",
    "linear_sum_assignment",
    "load",
    "register",
    "relaxed_double_matching",
    "train",
]


def __getattr__(name: str) -> Any:
    # Training needs torch, which users of the matchers alone need not have.
    if name in ("evaluate", "load", "register", "train"):
        return getattr(importlib.import_module("occrl.runs"), name)
    if not name.startswith("_") and importlib.util.find_spec(f"occrl.{name}"):
        return importlib.import_module(f"occrl.{name}")
    raise AttributeError(f"module 'occrl' has no attribute '{name}'")
