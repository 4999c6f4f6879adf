"""The settings of the training loop."""

import math
from dataclasses import dataclass
from typing import Literal

from occrl.config import require_between


@dataclass(frozen=True)
class TrainConfig:
    """The settings of the training loop.

    Attributes:
        steps: optimiser steps.
        batch_size: examples in a step, on each process.
        learning_rate: its peak.
        warmup_steps: the rate rises linearly over these.
        decay_fraction: the rate falls linearly to zero over this last share of the steps.
        clip_norm: limit on the norm of each optimiser's gradient; 0 for none.
        log_every: steps between rows of the log, each a mean over its steps.
        validate_every: steps between scorings on validation data; 0 for none.
        checkpoint_every: steps between saves of the resumable state.
        accelerator: "auto" takes a CUDA GPU if there is one.
        precision: "bf16-mixed" runs the networks under autocast.
    """

    steps: int = 1500
    batch_size: int = 16
    learning_rate: float = 3e-3
    warmup_steps: int = 100
    decay_fraction: float = 0.5
    clip_norm: float = 1.0
    log_every: int = 25
    validate_every: int = 100
    checkpoint_every: int = 500
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["32-true", "bf16-mixed"] = "32-true"

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, "steps", "warmup_steps", "validate_every")
        require_between(self, 0, math.inf, "learning_rate", "clip_norm")
        require_between(self, 1, math.inf, "log_every", "checkpoint_every")
        require_between(self, 1, 65536, "batch_size")
        require_between(self, 0, 1, "decay_fraction")
