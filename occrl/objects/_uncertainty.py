"""Calibrates spreads, and checks the intervals that they give. Arrays end in the d properties."""

import numpy as np

COVERAGE = 0.9
_HALF_WIDTH = 1.6449
"""Of a normal distribution's interval with that coverage, in standard deviations."""


def calibration(offsets: np.ndarray, changes: np.ndarray, spreads: np.ndarray) -> np.ndarray:
    """Return the factor `[d]` with which the intervals cover `COVERAGE` of the non-zero offsets."""
    ratios = (abs(changes - offsets) / spreads)[offsets.any(axis=-1)]
    if not len(ratios):
        return np.ones(offsets.shape[-1])
    # This rule covers that share of new cases on average, however few the old ones are.
    return np.quantile(ratios, COVERAGE, axis=0, method="weibull").clip(min=1e-3) / _HALF_WIDTH


def coverage(errors: np.ndarray, spreads: np.ndarray) -> float:
    """Return the share of the errors that are within their intervals."""
    return float((abs(errors) <= _HALF_WIDTH * spreads).mean())
