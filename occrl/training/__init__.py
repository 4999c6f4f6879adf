"""What every method shares: configuration, the training loop and run folders."""

from occrl.training._config import TrainConfig
from occrl.training._loop import TrainingDivergedError, TrainingInterrupted

__all__ = ["TrainConfig", "TrainingDivergedError", "TrainingInterrupted"]
