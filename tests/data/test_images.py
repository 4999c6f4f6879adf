import numpy as np
import pytest
from PIL import Image

from occrl.data._images import read_images

GREY = np.random.default_rng(0).integers(256, size=(2, 16, 16), dtype=np.uint8)
RGB = np.repeat(GREY[..., None], 3, axis=-1)


def test_every_form_gives_the_same_pixels(tmp_path):
    paths = [tmp_path / "é.PNG", tmp_path / "deep.png"]
    Image.fromarray(RGB[0]).save(paths[0])
    Image.fromarray(GREY[1].astype(np.uint16) * 257).save(paths[1])
    opaque = np.concatenate([RGB, np.full((2, 16, 16, 1), 255, np.uint8)], axis=-1)
    for form in (RGB, GREY, GREY[..., None], opaque, paths, list(map(Image.fromarray, GREY))):
        pixels, size = read_images(form, 16)
        np.testing.assert_array_equal(pixels, RGB)
        assert size == (16, 16)


def test_transparency_becomes_white():
    assert (read_images(np.zeros((1, 16, 16, 4), np.uint8), 16)[0] == 255).all()


def test_results_take_the_common_size_or_else_the_training_size():
    wide, tall = Image.new("RGB", (30, 20)), Image.new("RGB", (20, 30))
    assert read_images([wide, wide], 16)[1] == (20, 30)
    assert read_images([wide, tall], 16)[1] == (16, 16)


def test_bad_images_are_named(tmp_path):
    (tmp_path / "broken.png").write_text("not a picture")
    with pytest.raises(ValueError, match=r"broken\.png"):
        read_images([tmp_path / "broken.png"], 16)
    with pytest.raises(ValueError, match="float64; expected uint8"):
        read_images(RGB / 255, 16)
    with pytest.raises(ValueError, match="one colour image"):
        read_images(RGB[0], 16)
    with pytest.raises(ValueError, match=r"got \[2, 3, 16, 16\]"):
        read_images(RGB.transpose(0, 3, 1, 2), 16)
