"""Fast batched matchers and slot attention, and object-centric disentanglement built on them."""

from occrl.matching import (
    double_matching,
    hungarian,
    linear_sum_assignment,
    relaxed_double_matching,
)

__all__ = [
    "double_matching",
    "hungarian",
    "linear_sum_assignment",
    "relaxed_double_matching",
]
