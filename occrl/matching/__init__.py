"""Batched matchers for numpy arrays and torch tensors."""

from occrl.matching._hungarian import hungarian, linear_sum_assignment, matched_pairs

__all__ = [
    "hungarian",
    "linear_sum_assignment",
    "matched_pairs",
]
