"""Batched matchers for numpy arrays and torch tensors."""

from occrl.matching._double import DoubleMatch, Relaxation, double_matching, relaxed_double_matching
from occrl.matching._duals import assignment_duals, k_best
from occrl.matching._hungarian import hungarian, linear_sum_assignment
from occrl.matching._lapjv import lapjv
from occrl.matching._nearby import match_boxes, match_points
from occrl.matching._offsets import match_offsets
from occrl.matching._pairs import matched_pairs

# Trackers read this from the module that stands in for lap.
__version__ = "0.1.0"
__all__ = [
    "DoubleMatch",
    "Relaxation",
    "assignment_duals",
    "double_matching",
    "hungarian",
    "k_best",
    "lapjv",
    "linear_sum_assignment",
    "match_boxes",
    "match_offsets",
    "match_points",
    "matched_pairs",
    "relaxed_double_matching",
]
