"""Random streams. A draw depends on the seed and on its place in the run, never on earlier draws.

So a checkpoint holds no generator state, and a resumed run repeats an unbroken one.
"""

import enum
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


class Stream(enum.IntEnum):
    """What the numbers are for. Held-out data has streams that training never reads."""

    WEIGHTS = 1
    TRAINING = 2
    VALIDATION = 3
    TEST = 4
    ENCODING = 5
    CALIBRATION = 6
    FIGURES = 7


def stream(purpose: Stream, seed: int = 0, step: int = 0, rank: int = 0) -> np.random.Generator:
    """Return the generator for one purpose, step and process."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, step, rank)))


@contextmanager
def seeded_weights(seed: int) -> Iterator[None]:
    """Build networks from `seed`, and leave the caller's torch generator as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(stream(Stream.WEIGHTS, seed).integers(2**63)))
        yield
