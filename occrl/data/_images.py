"""Images as users hold them, brought to the one form that the networks take."""

import os
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps

Picture: TypeAlias = str | os.PathLike[str] | Image.Image | np.ndarray
Images: TypeAlias = np.ndarray | Sequence[Picture]


def read_images(
    images: Images, size: int, background: str = "white"
) -> tuple[np.ndarray, tuple[int, int]]:
    """Return RGB uint8 `[N, size, size, 3]`, and the height and width that results should have.

    Those are the images' own if all agree, and otherwise `size`. `background` fills transparency.
    """
    if isinstance(images, str | os.PathLike | Image.Image):
        raise TypeError("expected several images; put a single one in a list")
    if isinstance(images, np.ndarray) and not (
        images.ndim == 3 or (images.ndim == 4 and images.shape[3] in (1, 3, 4))
    ):
        raise ValueError(f"expected images [N, H, W, C] or [N, H, W], got {list(images.shape)}")
    if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (3, 4):
        raise ValueError(f"{list(images.shape)} looks like one colour image; pass image[None]")
    pixels = np.empty((len(images), size, size, 3), np.uint8)
    shapes = set()
    for index, item in enumerate(images):
        image = _open(item, index)
        shapes.add((image.height, image.width))
        resized = _rgb(image, background).resize((size, size), Image.Resampling.BILINEAR)
        pixels[index] = np.asarray(resized)
    return pixels, shapes.pop() if len(shapes) == 1 else (size, size)


def _open(item: Picture, index: int) -> Image.Image:
    if isinstance(item, Image.Image):
        return ImageOps.exif_transpose(item)
    if isinstance(item, str | os.PathLike):
        try:
            with Image.open(item) as image:
                return ImageOps.exif_transpose(image)
        except FileNotFoundError:
            raise
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"cannot read the image {os.fspath(item)}: {error}") from error
    array = np.asarray(item)
    if array.dtype != np.uint8:
        raise ValueError(f"image {index} is {array.dtype}; expected uint8, from 0 to 255")
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _rgb(image: Image.Image, background: str) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey where it should scale it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        behind = Image.new("RGBA", image.size, background)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return image.convert("RGB")
