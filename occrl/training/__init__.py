"""What every method shares: configuration, the training loop and run folders."""

from occrl.training._loop import Outcome
from occrl.training._loop import Step
from occrl.training._loop import fit
from occrl.training._processes import launch
from occrl.training._processes import on_first_process
from occrl.training._random import Stream
from occrl.training._random import seeded_weights
from occrl.training._random import stream
from occrl.training._run import RunFolder
from occrl.training._config import TrainConfig
from occrl.training._loop import TrainingDivergedError, TrainingInterrupted

__all__ = ["TrainConfig", "TrainingDivergedError", "TrainingInterrupted"]
