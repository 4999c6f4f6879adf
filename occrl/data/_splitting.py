"""Which items are held out."""

from typing import Annotated, Protocol, TypeAlias

import numpy as np

from occrl.config import between

Share: TypeAlias = Annotated[float, between(0, 0.9)]
Seed: TypeAlias = Annotated[int, between(0, 2**32 - 1)]


class Shares(Protocol):
    """The settings that decide a split."""

    @property
    def test_fraction(self) -> float: ...
    @property
    def validation_fraction(self) -> float: ...
    @property
    def split_seed(self) -> int: ...


def divide(
    count: int, shares: Shares, what: str, *, least: int = 2, most: tuple[int, int] | None = None
) -> list[np.ndarray]:
    """Return the training, validation and test members of `range(count)`.

    Test and validation take their shares, but `least` at least, and at most the two of `most`.
    """
    fractions = shares.test_fraction, shares.validation_fraction
    sizes = [
        max(min(round(fraction * count), limit), least)
        for fraction, limit in zip(fractions, most or (count, count), strict=True)
    ]
    if count - sum(sizes) < 2:
        raise ValueError(
            f"{count} {what} are too few: test takes {sizes[0]}, validation {sizes[1]}, and "
            "training needs 2"
        )
    # Unlike Generator, RandomState promises the same numbers in every version of numpy.
    order = np.random.RandomState(shares.split_seed).permutation(count)
    return [np.sort(part) for part in np.split(order, np.cumsum(sizes))][::-1]
