"""Presets, whole runs, and the papers' experiments."""

from occrl.experiments._catalogue import EXPERIMENTS
from occrl.experiments._reproduce import reproduce
from occrl.runs import evaluate, load, train

__all__ = ["evaluate", "load", "reproduce", "train"]
