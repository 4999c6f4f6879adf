"""Fast batched matchers and slot attention, and object-centric disentanglement built on them."""

from occrl.matching import hungarian, linear_sum_assignment

__all__ = [
    "hungarian",
    "linear_sum_assignment",
]
