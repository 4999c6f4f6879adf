"""Images of more than 8 bits, and the levels of black and white that bring them to 8."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

FULL_RANGE = "full"
"""The value of `data.levels` that takes black and white from the file's format."""

_ROUNDING = 1e-3
# A flash or a dropped frame must not set the levels of all the others.
_ODD_IMAGES = 0.02


@dataclass(frozen=True, eq=False)
class DeepImage:
    """Grey `[H, W, 1]` or RGB `[H, W, 3]` in the file's own units.

    Attributes:
        bits: how many the format gives to whole numbers from 0; 0 for floats or signed numbers.
    """

    values: np.ndarray
    bits: int = 16

    @property
    def size(self) -> tuple[int, int]:
        """The width and the height, as in Pillow."""
        return self.values.shape[1], self.values.shape[0]

    def over_full_range(self, name: str) -> np.ndarray:
        """Return uint8, with the format's own black and white."""
        if 0 < self.bits <= 16:
            return (self.values >> self.bits - 8).astype(np.uint8)
        if self.values.dtype.kind == "f":
            return from_floats(self.values, name)
        raise ValueError(
            f"{name} has signed or 32-bit values, with no set white, and the run has no "
            "data.levels; save it with 8 or 16 bits"
        )

    def resized(self, size: int) -> tuple[np.ndarray, tuple[float, float]]:
        """Return float32 `[size, size, C]` and the range of values, both without hot pixels."""
        values = self.values.astype(np.float32)
        if not (known := np.isfinite(values)).all():
            values[~known] = values[known].min() if known.any() else 0
        low, high = -_brightest_with_neighbour(-values), _brightest_with_neighbour(values)
        planes = map(Image.fromarray, values.clip(low, high).transpose(2, 0, 1))
        small = [
            np.asarray(each.resize((size, size), Image.Resampling.BILINEAR)) for each in planes
        ]
        return np.stack(small, axis=2), (low, high)


def _brightest_with_neighbour(values: np.ndarray) -> float:
    """The highest value that two touching pixels reach. A hot pixel stands alone."""
    touching = (
        (values[1:], values[:-1]),
        (values[:, 1:], values[:, :-1]),
        (values[1:, 1:], values[:-1, :-1]),
        (values[1:, :-1], values[:-1, 1:]),
    )
    return float(max(np.minimum(*pair).max(initial=values.min()) for pair in touching))


def measured_levels(ranges: Sequence[tuple[float, float]]) -> str:
    """Return the `data.levels` that span these images' ranges."""
    lows, highs = np.transpose(ranges)
    black = np.quantile(lows, _ODD_IMAGES, method="higher")
    white = np.quantile(highs, 1 - _ODD_IMAGES, method="lower")
    if white <= black:
        black, white = lows.min(), max(highs.max(), lows.min() + max(abs(lows.min()), 1))
    return f"{black:.9g},{white:.9g}"


def parse_levels(levels: str) -> tuple[float, float] | None:
    """Return the values of black and white, if `data.levels` states them."""
    if levels in ("", FULL_RANGE):
        return None
    try:
        black, white = map(float, levels.split(","))
    except ValueError:
        black = white = math.nan
    if not -math.inf < black < white < math.inf:
        raise ValueError(
            f"levels must be the values of black and white, as in 500,4095, or {FULL_RANGE}, got "
            f"'{levels}'"
        )
    return black, white


def scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    """Return uint8, in which those two values are 0 and 255."""
    shares = (np.nan_to_num(values.astype(np.float64), nan=black) - black) / (white - black)
    return np.rint(shares.clip(0, 1) * 255).astype(np.uint8)


def from_floats(values: np.ndarray, name: str) -> np.ndarray:
    """Return floats from 0 to 1 as uint8."""
    if not -_ROUNDING <= values.min() <= values.max() <= 1 + _ROUNDING:
        raise ValueError(
            f"{name} runs from {values.min():.3g} to {values.max():.3g}; expected floats from 0 "
            "to 1, not normalised, or uint8"
        )
    return np.rint(values.astype(np.float32) * 255).astype(np.uint8)
