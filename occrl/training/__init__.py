"""What every method shares: the training loop, random streams and run folders."""

from occrl.training._config import RunConfig, TrainConfig
from occrl.training._inference import full_batches, in_batches
from occrl.training._loop import (
    Outcome,
    TrainingDivergedError,
    TrainingInterrupted,
    TrainingWarning,
    fit,
)
from occrl.training._method import Batch, Method, Update
from occrl.training._model import Columns, Encoding, Model
from occrl.training._processes import launch, on_first_process
from occrl.training._random import Stream, seeded_weights, stream
from occrl.training._run import RunFolder

__all__ = [
    "Batch",
    "Method",
    "Model",
    "RunConfig",
    "Stream",
    "TrainConfig",
    "TrainingDivergedError",
    "TrainingInterrupted",
    "TrainingWarning",
    "Update",
    "stream",
]
