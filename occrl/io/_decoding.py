"""From an image file to its pixels, within the limits on formats and size."""

import contextlib
import io
import warnings
from collections.abc import Iterator

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from occrl.io._metadata import split_metadata

MOST_PIXELS = 80_000_000
# Pillow opens more, but some through other programs: EPS, which is code, through Ghostscript.
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")

_ROUNDING = 1e-3
_UPRIGHTING = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_WHITE_IS_ZERO, _SIGNED = 0, 2
_THUMBNAIL_OR_MASK = 0b101
_MOST_THUMBNAILS = 64


def decode_picture(file: io.BufferedReader, name: str) -> Image.Image:
    """Return a file's one picture, upright and in RGB or RGBA."""
    with _opened(file, name) as image:
        picture = upright(image)
        if _has_more_pictures(image):
            raise ValueError("it has several pages or frames; save each as a file of its own")
        return picture


def decode_texture(content: bytes, name: str) -> np.ndarray:
    """Return RGB uint8 `[H, W, 3]`. As in other renderers, EXIF rotation does not apply."""
    with _opened(io.BufferedReader(io.BytesIO(content)), name) as image:
        return np.asarray(_colours(image).convert("RGB"))


@contextlib.contextmanager
def _opened(file: io.BufferedReader, name: str) -> Iterator[Image.Image]:
    """Whatever goes wrong in the block becomes a `ValueError` that names the file."""
    try:
        picture, info = split_metadata(file)
        # Pillow warns of large images, refused below, and of damaged metadata, which we skip.
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(picture, formats=FORMATS) as image,
        ):
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image.info.update(info)
            yield image
        return
    except Image.DecompressionBombError:
        cause = f"it has more than {MOST_PIXELS:,} pixels"
    except Image.UnidentifiedImageError:
        cause = f"it is damaged, or is none of {', '.join(FORMATS)} in a form that Pillow knows"
    except Exception as error:  # Each format's parser fails in ways of its own.
        cause = str(error) or type(error).__name__
    raise ValueError(f"cannot read {name}: {cause}")


def _has_more_pictures(image: Image.Image) -> bool:
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        # The further frames of a camera's JPEG are previews or depth maps.
        return image.format != "MPO" and getattr(image, "is_animated", False)
    # Pillow has many errors for a page that is not there.
    with contextlib.suppress(Exception):
        for page in range(1, _MOST_THUMBNAILS):
            image.seek(page)
            if not image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & _THUMBNAIL_OR_MASK:
                break
        return True
    return False


def upright(image: Image.Image) -> Image.Image:
    """Return a copy in RGB or RGBA, turned as the metadata says."""
    picture = _colours(image)
    # `ImageOps.exif_transpose` would also write the metadata back, and fail on any odd tag.
    try:
        turn = _UPRIGHTING.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Metadata that cannot be parsed says nothing.
        turn = None
    return picture if turn is None else picture.transpose(turn)


def _colours(image: Image.Image) -> Image.Image:
    bits, inverted = 16, False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        _load_tiff(image)
        bits = image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,))[0]
        meaning = image.tag_v2.get(ExifTags.Base.PhotometricInterpretation)
        inverted = image.info.get("white_is_zero", meaning == _WHITE_IS_ZERO)
    # Pillow's own conversion clips deep grey where it should scale it, and never inverts it.
    if image.mode == "F" or image.mode.startswith("I"):
        image = _from_deep_grey(image, bits, inverted)
    return image.convert("RGBA" if image.has_transparency_data else "RGB")


def _load_tiff(image: TiffImagePlugin.TiffImageFile) -> None:
    if image.mode == "I" or _SIGNED in image.tag_v2.get(ExifTags.Base.SampleFormat, ()):
        raise ValueError("its signed or 32-bit values have no set white; save 8 or 16 bits")
    # Given a name, Pillow maps the file into memory, and a rotated one with its sides swapped.
    name, image.filename = image.filename, ""
    try:
        image.load()
    finally:
        image.filename = name


def _from_deep_grey(image: Image.Image, bits: int, inverted: bool) -> Image.Image:
    values = np.asarray(image)
    # Mode I has no range of its own, but PNG and PPM files fill it with 16 bits.
    if image.mode == "I" and image.format not in ("PNG", "PPM"):
        low, high = values.min(), values.max()
        if low < 0 or 0 < high < 2**8 or high >= 2**16:
            raise ValueError(
                f"its mode I has no set white, and it runs from {low} to {high}; convert it to "
                "'L' if white is 255, or to 'I;16' if white is 65,535"
            )
    grey = from_floats(values, "it") if image.mode == "F" else (values >> bits - 8).astype(np.uint8)
    result = Image.fromarray(255 - grey if inverted else grey)
    if "transparency" in image.info:
        result.putalpha(Image.fromarray(values != image.info["transparency"]))
    return result


def from_floats(values: np.ndarray, name: str) -> np.ndarray:
    """Return floats from 0 to 1 as uint8."""
    if not -_ROUNDING <= values.min() <= values.max() <= 1 + _ROUNDING:
        raise ValueError(
            f"{name} runs from {values.min():.3g} to {values.max():.3g}; expected floats from 0 "
            "to 1, not normalised, or uint8"
        )
    return np.rint(values.astype(np.float32) * 255).astype(np.uint8)
