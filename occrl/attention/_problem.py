"""What the passes hand to a backend, and what the backend fills in."""

from typing import NamedTuple

import torch
from torch import Tensor

from occrl.attention._layout import Layout

SCALINGS = 3
"""How often Sinkhorn attention scales its rows and columns."""
TRACE = 1e-6
"""What every slot keeps of every input there, so that one which has lost them all is refilled."""


class Norm(NamedTuple):
    """A layer norm of the keys. Its tensors are contiguous."""

    weight: Tensor
    bias: Tensor
    eps: float
    prepared: Tensor
    """Where `prepare` leaves the work that the passes would otherwise repeat."""


class Inputs(NamedTuple):
    """What the slots attend to. Rows are contiguous, and so is the mask."""

    keys: Tensor
    """`[B, N, D]`."""
    values: Tensor | None
    """`[B, N, E]`, or None where they are the keys."""
    mask: Tensor | None
    """`[B, N]`."""
    norm: Norm | None = None


class Queries(NamedTuple):
    queries: Tensor
    """`[B, S, D]`."""
    scale: float
    eps: float
    logit_bias: Tensor | None
    """`[B, S]`, added to each slot's scaled logits."""
    weigh: Tensor | None = None
    """`[D]`, for Sinkhorn attention. Its product with an input is the logit of its weight."""


class Factors(NamedTuple):
    """A gradient of the inputs, `coefficients.mT @ directions`, before it is multiplied out."""

    coefficients: Tensor
    """`[B, rank, N]`."""
    directions: Tensor
    """`[B, rank, D]`."""


def empty_factors(inputs: Inputs, rank: int, dtype: torch.dtype) -> Factors:
    """S rows of each factor belong to the keys, then any one to `weigh`, and S to the values."""
    items, length, width = inputs.keys.shape
    widest = width if inputs.values is None else max(width, inputs.values.shape[2])
    return Factors(
        inputs.keys.new_empty((items, rank, length), dtype=dtype),
        inputs.keys.new_empty((items, rank, widest), dtype=dtype),
    )


class Slots(NamedTuple):
    """The slots' side of all R rounds. Every tensor but the tape is contiguous."""

    layout: Layout
    weights: Tensor
    matrices: Tensor
    """The weights again, in the dtype that products read."""
    dtype: torch.dtype
    """Whose precision the products need."""
    tape: Tensor
    totals: Tensor
    """`[R, B, S]`. A slot whose total weight is zero has no values, and so none of their bias."""
    scale: float
    query_eps: float
    mlp_eps: float


class SlotGradients(NamedTuple):
    """What the backward pass carries from each round to the one before it."""

    grad_slots: Tensor
    grad_means: Tensor
    grad_queries: Tensor
    grad_logit_bias: Tensor | None
    gradients: Tensor
    """The tape of gradients."""


class Decoding(NamedTuple):
    """It is `Decoding` in csrc/decoder/decoder.h."""

    origins: Tensor
    weights: Tensor
    positions: Tensor
    background: Tensor | None
    channels: int
    layers: int
    bound: float


class DecoderArrays(NamedTuple):
    """What one pass of the decoder reads and writes, as in that header."""

    image: Tensor | None = None
    masks: Tensor | None = None
    target: Tensor | None = None
    error: Tensor | None = None
    grad_image: Tensor | None = None
    grad_masks: Tensor | None = None
    grad_origins: Tensor | None = None
    grad_weights: Tensor | None = None
    grad_background: Tensor | None = None
