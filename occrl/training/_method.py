"""What the training loop asks of a method: it draws on the host, and steps on the device."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

Update: TypeAlias = Callable[[str, Tensor], None]
"""`update(name, loss)` takes one step of the named optimiser down `loss`."""


class Batch(NamedTuple):
    """All that differs from one step to the next."""

    tensors: Mapping[str, Tensor]
    variant: Hashable = None
    """Which operations the step takes. Each variant, with each set of shapes, is one CUDA graph."""


class Method(Protocol):
    """A way of learning, as the loop sees it."""

    @property
    def module(self) -> nn.Module:
        """Every network that is trained."""

    def optimizers(self) -> Mapping[str, Optimizer]:
        """Build the optimisers, at their peak learning rates. On a GPU they must be fused."""

    def draw(self, index: int, rng: np.random.Generator) -> Batch:
        """Make every random choice of the step that follows `index` others, on the host.

        It may read the networks, which then waits until they have taken all of those steps.
        """

    def step(self, batch: Batch, update: Update) -> Mapping[str, Tensor]:
        """Call `update` for each optimiser, and return the losses to log.

        The batch is on the networks' device. A graph repeats the operations of one call, so this
        draws nothing, reads no tensor's value, makes no tensor of host data, and keeps no state
        outside `module`.
        """

    def graph_obstacle(self, device: torch.device) -> str:
        """Why `step` cannot be captured on this device; empty if it can."""

    def validate(self) -> Mapping[str, float]:
        """Score the networks quickly on held-out data."""
