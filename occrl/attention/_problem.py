"""What the passes hand to a backend, and what the backend fills in."""

from typing import NamedTuple

import torch
from torch import Tensor

from occrl.attention._layout import Layout


class Inputs(NamedTuple):
    """What the slots attend to. Rows are contiguous, and so are the mask and the norm."""

    keys: Tensor
    """`[B, N, D]`."""
    values: Tensor | None
    """`[B, N, E]`, or None where they are the keys."""
    mask: Tensor | None
    """`[B, N]`."""
    norm_weight: Tensor | None
    """Of a layer norm that is applied to as many of the keys' first channels."""
    norm_bias: Tensor | None
    norm_eps: float
    prepared: Tensor | None = None
    """Where `prepare` leaves the work of the norm that the passes would otherwise repeat."""


class Queries(NamedTuple):
    queries: Tensor
    """`[B, S, D]`."""
    scale: float
    eps: float
    logit_bias: Tensor | None
    """`[B, S]`, added to each slot's scaled logits."""


class Factors(NamedTuple):
    """A gradient of the inputs, `coefficients.mT @ directions`, before it is multiplied out."""

    coefficients: Tensor
    """`[B, rank, N]`."""
    directions: Tensor
    """`[B, rank, D]`."""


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
