"""Scores for learned representations: arrays in, numbers out."""

from occrl.metrics._disentanglement import linear_disentanglement, mcc

__all__ = ["linear_disentanglement", "mcc"]
