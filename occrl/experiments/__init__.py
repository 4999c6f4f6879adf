"""Presets, and training, loading and scoring whole runs."""

from occrl.experiments._runs import evaluate, load, train

__all__ = ["evaluate", "load", "train"]
