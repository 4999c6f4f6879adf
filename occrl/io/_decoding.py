"""From an image file to its pictures, through Pillow."""

import io
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin
from PIL.PngImagePlugin import PngImageFile

from occrl.io._levels import DeepImage
from occrl.io._pictures import FORMATS, Decoded, decoding, from_channels, oriented, require_small
from occrl.io._stacks import Stack, is_tiff


def count_pictures(path: Path) -> int:
    """Return how many frames an image file has: 1, unless it is a stack or an animation."""
    with decoding(f"the image {path}"), path.open("rb") as file:
        if is_tiff(path):
            return len(Stack(file))
        return _frames_in(Image.open(file, formats=FORMATS))


def decode_picture(path: Path) -> Decoded:
    """Return a file's one picture."""
    with decoding(f"the image {path}"), path.open("rb") as file:
        stack = Stack(file) if is_tiff(path) else None
        if stack and len(stack) == 1 and not stack.suits_pillow:
            return stack[0]
        image = None if stack and len(stack) > 1 else _opened(file)
        if image is None or (not stack and _frames_in(image) > 1):
            raise ValueError("it has several pages or frames; give it by itself, as a recording")
        if not _loses_in_pillow(image):
            return upright(image)
        values = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
        return from_channels(oriented(values, _orientation(image)))


def decode_frames(path: Path) -> Iterator[Decoded]:
    """Yield the frames of a TIFF stack, or of an animated GIF, PNG or WebP."""
    with path.open("rb") as file:
        with decoding(str(path)):
            frames = Stack(file) if is_tiff(path) else _Animation(_opened(file))
            count = len(frames)
        for number in range(count):
            with decoding(f"frame {number} of {path}"):
                picture = frames[number]
            yield picture


def decode_texture(content: bytes, name: str) -> np.ndarray:
    """Return RGB uint8 `[H, W, 3]`. As in other renderers, EXIF rotation does not apply."""
    with decoding(name):
        picture = _converted(_opened(io.BytesIO(content)), orientation=1)
        if isinstance(picture, DeepImage):
            return np.repeat(picture.over_full_range("it"), 3, axis=2)
        return np.asarray(picture.convert("RGB"))


def upright(image: Image.Image) -> Decoded:
    """Return a copy of a Pillow image at its current frame, turned as its metadata says."""
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        # Given a name, Pillow maps the file into memory, and a rotated one with its sides swapped.
        name, image.filename = image.filename, ""
        try:
            image.load()
        finally:
            image.filename = name
    return _converted(image, _orientation(image))


class _Animation:
    def __init__(self, image: Image.Image) -> None:
        # An animated PNG may start with a poster that is not one of its frames.
        self._image, self._first = image, int(image.info.get("default_image", False))

    def __len__(self) -> int:
        return _frames_in(self._image)

    def __getitem__(self, number: int) -> Decoded:
        self._image.seek(self._first + number)
        return upright(self._image)


def _opened(file: io.BufferedIOBase) -> Image.Image:
    image = Image.open(file, formats=FORMATS)  # type: ignore[arg-type]
    require_small(*image.size)
    return image


def _loses_in_pillow(image: Image.Image) -> bool:
    """Of a PNG it keeps 8 bits of colour, and misses the clear shade of 2 or 4 bits of grey."""
    stored = str(image.tile[0][3]) if isinstance(image, PngImageFile) else ""
    return stored.endswith(";16B") or (stored in ("L;2", "L;4") and image.has_transparency_data)


def _frames_in(image: Image.Image) -> int:
    # The further frames of a camera's JPEG are previews or depth maps.
    count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    return count - image.info.get("default_image", False)


def _orientation(image: Image.Image) -> int:
    # `ImageOps.exif_transpose` would also write the metadata back, and fail on any odd tag.
    image.load()
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1)
    except Exception:  # Metadata that cannot be parsed says nothing.
        return 1


def _converted(image: Image.Image, orientation: int) -> Decoded:
    if image.mode != "F" and not image.mode.startswith("I"):
        colours = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return (
            colours
            if orientation == 1
            else Image.fromarray(oriented(np.asarray(colours), orientation))
        )
    values = oriented(np.asarray(image), orientation)[..., None]
    # Mode I has no range of its own. Files fill it with 16 bits, and people often with 8.
    sixteen = image.mode.startswith("I;16") or (
        image.mode == "I"
        and 0 <= values.min() <= values.max() < 2**16
        and (image.format in ("PNG", "PPM") or not 0 < values.max() < 2**8)
    )
    return DeepImage(values, 16 if sixteen else 0)
