"""What every method shares: the training loop, random streams and run folders."""

from occrl.training._config import TrainConfig
from occrl.training._inference import full_batches, in_batches
from occrl.training._loop import Outcome, TrainingDivergedError, TrainingInterrupted, fit
from occrl.training._method import Batch, Update
from occrl.training._processes import launch, on_first_process
from occrl.training._random import Stream, seeded_weights, stream
from occrl.training._recipe import Export, Learner, Model, Recipe
from occrl.training._run import RunFolder

__all__ = ["TrainConfig", "TrainingDivergedError", "TrainingInterrupted"]
