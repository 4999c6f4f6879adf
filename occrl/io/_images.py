"""Images as users hold them, brought to the one form that the networks take."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from occrl.io._decoding import decode_picture, from_floats, upright

Picture: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray
Images: TypeAlias = np.ndarray | Sequence[Picture]

_AT_ONCE = 48


def read_images(
    images: Images, size: int, background: str = "white"
) -> tuple[np.ndarray, tuple[int, int]]:
    """Return RGB uint8 `[N, size, size, 3]`, and the height and width that results should have.

    Those are the images' own if all agree, and otherwise `size`. `background` fills transparency.
    """
    pixels, shapes = read_each(images, size, background)
    return pixels, shared_shape(shapes, size)


def read_each(
    images: Images, size: int, background: str = "white"
) -> tuple[np.ndarray, np.ndarray]:
    """Return the same pixels, and each image's own height and width, `[N, 2]`."""
    check_batch(images)
    pixels, shapes = (
        np.empty((len(images), size, size, 3), np.uint8),
        np.empty((len(images), 2), int),
    )
    for index, item in enumerate(images):
        image = open_image(item, f"image {index}", background)
        pixels[index], shapes[index] = resized(image, size), (image.height, image.width)
    return pixels, shapes


def shared_shape(shapes: np.ndarray, size: int) -> tuple[int, int]:
    if len(shapes) and (shapes == shapes[0]).all():
        return int(shapes[0, 0]), int(shapes[0, 1])
    return size, size


def read_in_batches(
    images: Iterable[Picture], size: int, background: str = "white"
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield what `read_each` returns, for a few images at a time. Only one is held at full size."""
    each = (read_each([image], size, background) for image in images)
    while batch := list(itertools.islice(each, _AT_ONCE)):
        pixels, shapes = map(np.concatenate, zip(*batch, strict=True))
        yield pixels, shapes


def check_batch(images: Images, name: str = "images") -> None:
    """Refuse what is not several images."""
    if isinstance(images, str | os.PathLike | Image.Image):
        raise TypeError("expected several images; put a single one in a list")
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
    if images.dtype != np.uint8:
        raise ValueError(f"{name}: the array is {images.dtype}; expected uint8, from 0 to 255")


def open_image(item: Any, name: str, background: str = "white") -> Image.Image:
    """Return a file, a PIL image, an array or a tensor upright, in RGB. `name` is for errors."""
    if isinstance(item, str | os.PathLike):
        image = _read_file(item)
    elif isinstance(item, Image.Image):
        try:
            image = upright(item)
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot read {name}: {error}") from error
    else:
        image = _from_array(item, name)
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image)
    return image.convert("RGB")


def resized(image: Image.Image, size: int) -> np.ndarray:
    """Return the pixels, stretched to a square."""
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR))


def _read_file(path: str | os.PathLike[str]) -> Image.Image:
    name = f"the image {os.fspath(path)}"
    try:
        with Path(path).open("rb") as file:
            return decode_picture(file, name)
    except FileNotFoundError:
        raise FileNotFoundError(f"{name} does not exist") from None
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error}") from None


def _from_array(item: Any, name: str) -> Image.Image:
    """Take `[H, W]`, `[H, W, C]` or torch's `[C, H, W]`, as uint8 or as floats from 0 to 1."""
    array = as_array(item)
    if array.ndim == 3 and array.shape[0] in (1, 3, 4) and array.shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)) or not array.size:
        raise ValueError(f"{name} has shape {list(array.shape)}, not [H, W, C] or [C, H, W]")
    if array.dtype.kind == "f":
        array = from_floats(array, name)
    if array.dtype != np.uint8:
        raise ValueError(f"{name} is {array.dtype}; expected uint8, or floats from 0 to 1")
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def as_array(values: Any) -> np.ndarray:
    """As `np.asarray`, also for a tensor on any device. Its floats become float32."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if values.is_floating_point() else values).numpy()
    return np.asarray(values)
