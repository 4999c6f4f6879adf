"""The experiments that `occrl reproduce` knows."""

from occrl.experiments._experiment import Experiment
from occrl.experiments._factor_experiments import FACTOR_EXPERIMENTS

EXPERIMENTS: dict[str, Experiment] = {**FACTOR_EXPERIMENTS}
