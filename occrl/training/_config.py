"""The settings that every method has."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from occrl.config import Role, between, settings


@settings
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

    steps: Annotated[NonNegativeInt, Role.ADJUSTABLE] = 1500
    batch_size: Annotated[int, between(1, 65536)] = 16
    learning_rate: NonNegativeFloat = 3e-3
    warmup_steps: NonNegativeInt = 100
    decay_fraction: Annotated[float, between(0, 1)] = 0.5
    clip_norm: NonNegativeFloat = 1.0
    log_every: Annotated[PositiveInt, Role.ADJUSTABLE] = 25
    validate_every: Annotated[NonNegativeInt, Role.ADJUSTABLE] = 100
    checkpoint_every: Annotated[PositiveInt, Role.ADJUSTABLE] = 500
    accelerator: Annotated[Literal["auto", "cpu", "cuda"], Role.ADJUSTABLE] = "auto"
    precision: Literal["32-true", "bf16-mixed"] = "32-true"


@settings
class RunConfig:
    """Everything that determines a run. A method's subclass adds sections of its own.

    If they have `data.path`, the method takes data. If they also have `data.signature`, the method
    records a hash of the data there, by which a run knows its own.
    """

    seed: Annotated[int, between(0, 2**63 - 1)] = 0
    train: TrainConfig = TrainConfig()

    def for_scoring(self, moved: bool, tracks: str | None, overrides: Mapping[str, Any]) -> Self:
        """Take the further arguments of `occrl.evaluate`. `moved` says that the data is new."""
        if tracks or overrides:
            raise ValueError("only a run on your own pairs takes tracks, or their settings")
        return self
