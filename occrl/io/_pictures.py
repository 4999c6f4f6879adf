"""What every decoder shares: the limit on size, the errors, and the form of a decoded picture."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from PIL import Image

from occrl.io._levels import DeepImage

Decoded: TypeAlias = Image.Image | DeepImage
"""An upright picture: 8 bits in RGB or RGBA, or deeper."""

MAX_PIXELS = 80_000_000
# Pillow opens more, but some through other programs: EPS, which is code, through Ghostscript.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")


@contextlib.contextmanager
def decoding(name: str) -> Iterator[None]:
    """Whatever goes wrong in the block becomes a `ValueError` that names the file."""
    try:
        # Pillow warns of large images, which are refused, and of metadata that it skips.
        with warnings.catch_warnings(action="ignore"):
            yield
        return
    except FileNotFoundError:
        raise FileNotFoundError(f"{name} does not exist") from None
    except Image.DecompressionBombError:
        cause = f"it has more than {MAX_PIXELS:,} pixels"
    except Image.UnidentifiedImageError:
        cause = f"it is damaged, or is none of {', '.join(FORMATS)} in a form that Pillow knows"
    except Exception as error:  # Each format's parser fails in ways of its own.
        cause = str(error) or type(error).__name__
    raise ValueError(f"cannot read {name}: {cause}")


def require_small(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError


def oriented(values: np.ndarray, orientation: int) -> np.ndarray:
    """Turn `[H, W, ...]` upright, by the orientation of EXIF and TIFF, which is from 1 to 8."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


def from_channels(values: np.ndarray, bits: int | None = None) -> Decoded:
    """Take `[H, W, C]`, as grey or RGB, with or without alpha. `bits` may be under the type's."""
    if values.dtype == np.uint8:
        return Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
    bits = (bits or 8 * values.itemsize) if values.dtype.kind == "u" else 0
    if values.shape[2] in (1, 3):
        return DeepImage(values, bits)
    # A picture with a clear part was drawn, not measured, so it fills its format's range.
    if DeepImage(values[..., -1:], bits).over_full_range("its alpha").min() < 255:
        return from_channels(DeepImage(values, bits).over_full_range("it"))
    return DeepImage(values[..., :-1], bits)
