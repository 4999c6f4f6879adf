"""The papers' tables and figures, and the runs that they are made of."""

from occrl.experiments._catalogue import EXPERIMENTS
from occrl.experiments._reproduce import reproduce
from occrl.runs import evaluate

__all__ = ["evaluate", "reproduce"]
