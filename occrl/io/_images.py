"""Images as users hold them, brought to the one form that the networks take."""

import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from occrl.io._decoding import decode_picture, upright
from occrl.io._levels import FULL_RANGE, DeepImage, from_floats, parse_levels, scaled
from occrl.io._pictures import Decoded, decoding, from_channels

Picture: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray | DeepImage
Images: TypeAlias = np.ndarray | Sequence[Picture]

_AT_ONCE = 48
# Of 255. A camera's 12 bits, taken for 16, reach 15.
_FAINT = 16


class Resizer:
    """Brings images to RGB uint8 `[size, size, 3]`, as a run's training did.

    Args:
        background: fills transparency.
        levels: the run's `data.levels`, which scale images of more than 8 bits.
    """

    def __init__(self, size: int, background: str = "white", levels: str = "") -> None:
        self.size, self.background, self.levels = size, background, levels
        self._deep_range, self._scaled_range = _Range(), _Range()

    def read(self, images: Images) -> tuple[np.ndarray, np.ndarray]:
        """Return `[N, size, size, 3]`, and each image's own height and width, `[N, 2]`."""
        check_batch(images)
        pixels = np.empty((len(images), self.size, self.size, 3), np.uint8)
        shapes = np.empty((len(images), 2), int)
        for index, item in enumerate(images):
            pixels[index], shapes[index] = self._read_one(index, item)
        self.require_visible()
        return pixels, shapes

    def batches(self, images: Iterable[Picture]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the same for a few images at a time. Only one is held at full size."""
        each = itertools.starmap(self._read_one, enumerate(images))
        while batch := list(itertools.islice(each, _AT_ONCE)):
            pixels, shapes = map(np.stack, zip(*batch, strict=True))
            yield pixels, shapes
        self.require_visible()

    def _read_one(self, index: int, item: Picture) -> tuple[np.ndarray, tuple[int, int]]:
        name = os.fspath(item) if isinstance(item, str | os.PathLike) else f"image {index}"
        picture = open_picture(item, name)
        return self.resize(picture, name), picture.size[::-1]

    def resize(self, picture: Decoded, name: str) -> np.ndarray:
        if not isinstance(picture, DeepImage):
            return resized(self.opaque(picture, name), self.size)
        if levels := parse_levels(self.levels):
            pixels = scaled(picture.resized(self.size)[0], *levels)
        else:
            pixels = resized(self.opaque(picture, name), self.size)
        self._deep_range.include(picture.values)
        self._scaled_range.include(pixels)
        return np.broadcast_to(pixels, (self.size, self.size, 3))

    def opaque(self, picture: Decoded, name: str) -> Image.Image:
        """Return the picture in RGB at its own size."""
        if isinstance(picture, DeepImage):
            levels = parse_levels(self.levels)
            values = scaled(picture.values, *levels) if levels else picture.over_full_range(name)
            picture = Image.fromarray(values[..., 0] if values.shape[2] == 1 else values)
        if picture.mode in ("RGBA", "LA"):
            behind = Image.new("RGBA", picture.size, self.background)
            picture = Image.alpha_composite(behind, picture.convert("RGBA"))
        return picture.convert("RGB")

    def require_visible(self) -> None:
        """Refuse deep images if the run's levels have left next to nothing of them."""
        deep, pixels = self._deep_range, self._scaled_range
        if deep.high <= deep.low or pixels.high - pixels.low >= _FAINT:
            return
        # A frame that shows only the background is faint, but lies between the levels.
        levels = parse_levels(self.levels)
        if levels and deep.low < levels[1] and levels[0] < deep.high:
            return
        taken = f"data.levels = {self.levels}" if levels else "their full range"
        message = (
            f"the images run from {deep.low:g} to {deep.high:g}, and are nearly blank when scaled "
            f"by {taken}, as this run does; bring them to the range of its training images"
        )
        if self.levels != FULL_RANGE or pixels.high == pixels.low:
            raise ValueError(message)
        # Such a run may have been trained on images that were as faint, though not on blank ones.
        warnings.warn(message, stacklevel=2)


class _Range:
    low, high = np.inf, -np.inf

    def include(self, values: np.ndarray) -> None:
        self.low = min(self.low, float(np.fmin.reduce(values, axis=None)))
        self.high = max(self.high, float(np.fmax.reduce(values, axis=None)))


def shared_shape(shapes: np.ndarray, size: int) -> tuple[int, int]:
    if len(shapes) and (shapes == shapes[0]).all():
        return int(shapes[0, 0]), int(shapes[0, 1])
    return size, size


def check_batch(images: Images, name: str = "images") -> None:
    """Refuse what is not several images."""
    if isinstance(images, str | os.PathLike | Image.Image):
        raise TypeError("expected several images; put a single one in a list")
    if isinstance(images, Iterator):
        raise TypeError("expected several images; pass list(images) in place of an iterator")
    if not isinstance(images, np.ndarray):
        shape = list(getattr(images, "shape", ()))
        if len(shape) == 3 and {shape[0], shape[2]} & {3, 4}:
            raise ValueError(f"{name} {shape} looks like one colour image; pass image[None]")
        return
    shape = list(images.shape)
    if not (images.ndim == 3 or (images.ndim == 4 and shape[3] in (1, 3, 4))):
        raise ValueError(f"expected {name} [N, H, W, C] or [N, H, W], got {shape}")
    if images.ndim == 3 and shape[2] in (3, 4):
        raise ValueError(f"{name} {shape} looks like one colour image; pass image[None]")
    if not _holds_pixels(images):
        raise ValueError(f"{name}: the array is {images.dtype}; expected uint8 or uint16")


def _holds_pixels(array: np.ndarray) -> bool:
    return array.dtype.kind == "u" and array.itemsize <= 2


def open_picture(item: Any, name: str) -> Decoded:
    """Take a file, a PIL image, an array or a tensor. `name` is for errors."""
    if isinstance(item, DeepImage):
        return item
    if isinstance(item, str | os.PathLike):
        return decode_picture(Path(item))
    if isinstance(item, Image.Image):
        with decoding(name):
            return upright(item)
    return _from_array(item, name)


def resized(image: Image.Image, size: int) -> np.ndarray:
    """Return the pixels, stretched to a square."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def _from_array(item: Any, name: str) -> Decoded:
    """Take `[H, W]`, `[H, W, C]` or torch's `[C, H, W]`, as uint8, uint16 or floats up to 1."""
    array = as_array(item)
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise ValueError(f"{name} has shape {list(array.shape)}, not [H, W, C] or [C, H, W]")
    if array.dtype.kind == "f":
        array = from_floats(array, name)
    if not _holds_pixels(array):
        raise ValueError(f"{name} is {array.dtype}; expected uint8, uint16, or floats from 0 to 1")
    return from_channels(np.atleast_3d(array))


def as_array(values: Any) -> np.ndarray:
    """As `np.asarray`, also for a tensor on any device. Its floats become float32."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)
