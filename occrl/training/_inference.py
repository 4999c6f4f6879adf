"""Running a network on arrays, so that each row's result depends on that row alone."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor


def full_batches(rows: np.ndarray, size: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield places and their batches. Rounding depends on the shape, so the last is filled up."""
    for start in range(0, max(len(rows), 1), size):
        place = slice(start, min(start + size, len(rows)))
        yield place, np.resize(rows[place], (size, *rows.shape[1:]))


@torch.no_grad()
def in_batches(function: Callable[[np.ndarray], Tensor], rows: np.ndarray, size: int) -> np.ndarray:
    """Return the function's results for all the rows."""
    results = [function(batch).cpu().numpy() for _, batch in full_batches(rows, size)]
    return np.concatenate(results)[: len(rows)]
