"""Scores for learned representations: arrays in, numbers out."""

from occrl.metrics._disentanglement import (
    explained_variance,
    linear_disentanglement,
    mcc,
    pair_columns,
)
from occrl.metrics._identity import IdentityScores, identity_scores
from occrl.metrics._retrieval import chance_average_precision, mean_average_precision
from occrl.metrics._segmentation import foreground_ari

__all__ = [
    "IdentityScores",
    "chance_average_precision",
    "foreground_ari",
    "identity_scores",
    "linear_disentanglement",
    "mcc",
    "mean_average_precision",
]
