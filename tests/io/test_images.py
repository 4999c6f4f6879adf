import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from occrl.io import Resizer, read_images

GREY = np.random.default_rng(0).integers(256, size=(2, 16, 16), dtype=np.uint8)
RGB = np.repeat(GREY[..., None], 3, axis=-1)


def test_every_form_gives_the_same_pixels(tmp_path):
    paths = [tmp_path / "é.PNG", tmp_path / "deep.png"]
    Image.fromarray(RGB[0]).save(paths[0])
    Image.fromarray(GREY[1].astype(np.uint16) * 257).save(paths[1])
    opaque = np.concatenate([RGB, np.full((2, 16, 16, 1), 255, np.uint8)], axis=-1)
    for form in (RGB, GREY, GREY[..., None], opaque, paths, list(map(Image.fromarray, GREY))):
        pixels, size = read_images(form, Resizer(16))
        np.testing.assert_array_equal(pixels, RGB)
        assert size == (16, 16)


def test_transparency_becomes_white():
    assert (read_images(np.zeros((1, 16, 16, 4), np.uint8), Resizer(16))[0] == 255).all()


def test_results_take_the_common_size_or_else_the_training_size():
    wide, tall = Image.new("RGB", (30, 20)), Image.new("RGB", (20, 30))
    assert read_images([wide, wide], Resizer(16))[1] == (20, 30)
    assert read_images([wide, tall], Resizer(16))[1] == (16, 16)


def test_bad_images_are_named(tmp_path):
    (tmp_path / "broken.png").write_text("not a picture")
    with pytest.raises(ValueError, match=r"broken\.png"):
        read_images([tmp_path / "broken.png"], Resizer(16))
    with pytest.raises(ValueError, match="float64; expected uint8"):
        read_images(RGB / 255, Resizer(16))
    with pytest.raises(ValueError, match="one colour image"):
        read_images(RGB[0], Resizer(16))
    with pytest.raises(ValueError, match=r"got \[2, 3, 16, 16\]"):
        read_images(RGB.transpose(0, 3, 1, 2), Resizer(16))


def turned(image, path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif, quality=100)


def with_clear_corner(image, path):
    palette = image.quantize(255)
    palette.putpalette(bytes(palette.getpalette()).ljust(768, b"\0"))
    palette.putpixel((0, 0), 255)
    palette.save(path, transparency=255)


SAVED = {
    "colour.png": lambda image, path: image.save(path),
    "upper.JPG": lambda image, path: image.save(path, quality=100),
    "print.jpeg": lambda image, path: image.convert("CMYK").save(path, quality=100),
    "lossless.webp": lambda image, path: image.save(path, lossless=True),
    "grey.png": lambda image, path: image.convert("L").save(path),
    "palette.png": lambda image, path: image.quantize().save(path),
    "clear.png": with_clear_corner,
    "alpha.png": lambda image, path: image.convert("RGBA").save(path),
    "grey-alpha.png": lambda image, path: image.convert("LA").save(path),
    "deep.png": lambda _, path: Image.fromarray(RAMP.astype(np.uint16) * 257).save(path),
    "float.tif": lambda _, path: Image.fromarray(RAMP / np.float32(255)).save(path),
    "phone.jpg": turned,
    "turned.png": turned,
    "really-png.jpg": lambda image, path: image.save(path, "PNG"),
    "写真 é.bmp": lambda image, path: image.save(path),
}
RAMP = (255 - np.add.outer(np.arange(16) * 12, np.arange(16) * 3)).astype(np.uint8)


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_pixels(tmp_path, name):
    SAVED[name](Image.fromarray(RAMP).convert("RGB"), tmp_path / name)
    pixels, _ = read_images(tmp_path, Resizer(16))
    assert abs(pixels[0].astype(int) - RAMP[..., None]).max() <= 2 * (".jp" in name.lower())


def test_values_with_no_set_white_and_single_tensors_are_refused(tmp_path):
    Image.fromarray(RAMP.astype(np.int32)).save(tmp_path / "counts.tif")
    with pytest.raises(ValueError, match=r"counts\.tif.*no set white"):
        read_images([tmp_path / "counts.tif"], Resizer(16))
    with pytest.raises(ValueError, match="one colour image"):
        read_images(torch.zeros(3, 16, 16), Resizer(16))


def test_a_file_cut_short_is_named(tmp_path):
    Image.fromarray(RGB[0]).save(tmp_path / "cut.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "cut.png").read_bytes()[:200])
    with pytest.raises(ValueError, match=r"cut\.png: .*truncated"):
        read_images([tmp_path / "cut.png"], Resizer(16))


@pytest.mark.parametrize("side", [9_000, 11_000, 900_000])
def test_an_absurd_image_is_refused_by_its_header(tmp_path, side):
    (tmp_path / "huge.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(ValueError, match="more than 80,000,000 pixels"):
        read_images([tmp_path / "huge.pgm"], Resizer(16))


def test_postscript_is_never_handed_to_an_interpreter(tmp_path):
    Image.fromarray(RGB[0]).save(tmp_path / "program.png", "EPS")
    with pytest.raises(ValueError, match="none of PNG"):
        read_images([tmp_path / "program.png"], Resizer(16))
