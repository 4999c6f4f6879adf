"""The experiments that `occrl reproduce` knows."""

from occrl.experiments._experiment import Experiment

EXPERIMENTS: dict[str, Experiment] = {}
