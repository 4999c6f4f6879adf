"""TIFF stacks, deep images and the order of files."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

from occrl.io import ImageReader, Recording, Resizer, read_images

SHADES = np.random.default_rng(0).integers(256, size=(6, 8, 8), dtype=np.uint8)
SHADES[:, 0, :2], SHADES[:, 1, :2] = 0, 255
GREY = SHADES.repeat(2, 1).repeat(2, 2)
DIM = GREY.astype(np.uint16) + 500
RGB = np.stack([GREY, GREY[::-1], 255 - GREY], axis=3)


def measured(path):
    reader = ImageReader(16, training=True)
    for each in Recording(path):
        reader.add(each, "a frame")
    reader.finish()
    return reader.store[np.arange(len(reader.store))]


def page_by_page(path, frames):
    with tifffile.TiffWriter(path) as file:
        for each in frames:
            file.write(each)


def by_pillow(path, frames):
    first, *rest = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")


def saver(**options):
    return lambda path, frames: tifffile.imwrite(path, frames, **options)


WRITERS = {
    "plain": saver(),
    "ImageJ": saver(imagej=True),
    "one directory": saver(imagej=True, truncate=True, byteorder=">"),
    "OME": saver(ome=True, metadata={"axes": "TYX"}),
    "BigTIFF in tiles": saver(bigtiff=True, tile=(16, 16), compression="zlib"),
    "page by page": page_by_page,
    "Pillow": by_pillow,
}


@pytest.mark.parametrize(
    "frames", [GREY, DIM, DIM / np.float32(7) - 90], ids=lambda x: x.dtype.name
)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_stack_is_read_whole_and_at_its_depth(writer, frames, tmp_path):
    WRITERS[writer](tmp_path / "a.tif", frames)
    np.testing.assert_array_equal(measured(tmp_path / "a.tif")[..., 0], GREY)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (RGB, {}),
        (RGB.astype(np.int16) - 99, {"photometric": "rgb"}),
        (RGB.transpose(0, 3, 1, 2), {"photometric": "rgb", "planarconfig": "separate"}),
        (RGB.transpose(0, 3, 1, 2), {"imagej": True, "metadata": {"axes": "TCYX"}}),
        (RGB.transpose(3, 0, 1, 2), {"ome": True, "metadata": {"axes": "CTYX"}}),
    ],
)
def test_channels_are_colours_and_not_frames(values, options, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    np.testing.assert_array_equal(measured(tmp_path / "a.tif"), RGB)


def test_a_stack_in_depth_and_time_is_refused(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.stack([GREY] * 2), imagej=True, metadata={"axes": "TZYX"}
    )
    with pytest.raises(ValueError, match=r"2 T × 6 Z.*projection"):
        measured(tmp_path / "a.tif")


@pytest.mark.parametrize("writer", WRITERS)
def test_a_stack_that_is_cut_off_is_refused(writer, tmp_path):
    WRITERS[writer](path := tmp_path / "a.tif", DIM)
    whole = path.read_bytes()
    for share in (0.45, 0.5, 0.6, 0.7):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(ValueError, match=r"a\.tif"):
            measured(path)


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm", "colour.png", "colour.tif"])
def test_dim_files_are_scaled_together(suffix, tmp_path):
    expected = (RGB if "colour" in suffix else GREY[..., None]).copy()
    expected[2] //= 2
    for number, each in enumerate(expected.astype(np.uint16) + 500):
        if suffix == "pgm":
            Image.fromarray(each[..., 0]).save(tmp_path / f"{number}.pgm")
        else:
            imagecodecs.imwrite(tmp_path / f"{number}.{suffix}", each.squeeze())
    assert (measured(tmp_path) == expected).all()


def test_a_hot_pixel_or_a_flash_does_not_set_the_levels(tmp_path):
    film = DIM.copy()
    film[:, 9, 9], film[:, 12, 12], film[5] = 65_535, 0, 40_000
    tifffile.imwrite(tmp_path / "a.tif", film)
    np.testing.assert_array_equal(measured(tmp_path / "a.tif")[:5, :8, :, 0], GREY[:5, :8])


def test_deep_images_that_a_runs_levels_would_blank_are_refused():
    with pytest.raises(ValueError, match="from 500 to 755, and are nearly blank"):
        read_images(DIM, Resizer(16))
    with pytest.raises(ValueError, match="from 530 to 593"):
        read_images(GREY // 4 + np.uint16(530), Resizer(16, levels="full"))
    with pytest.warns(UserWarning, match="nearly blank"):
        assert (read_images(DIM, Resizer(16, levels="full"))[0][..., 0] == DIM >> 8).all()
    with pytest.raises(ValueError, match="levels must be the values of black and white"):
        read_images(DIM, Resizer(16, levels="9,1"))


@pytest.mark.parametrize(
    "names",
    [
        "t0.25 t0.5 t0.75 t1 t1.25 t2.0 t10",
        "2 10 11 100",
        "take1.1 take1.2 take1.9 take1.10 take1.11",
        "a9/7 a10/1 a10/02",
        "s0.05_x s0.1_x s0.15_x",
    ],
)
def test_files_are_in_the_order_of_their_numbers(names, tmp_path):
    files = [tmp_path / f"{name}.png" for name in names.split()]
    for each in files:
        each.parent.mkdir(exist_ok=True)
        each.touch()
    assert Recording(Path(tmp_path)).files == files


def test_pages_that_are_stored_differently_keep_their_order_and_colours(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for number, each in enumerate(GREY):
            page = np.dstack([each] * 3) if number == 4 else each
            file.write(page, metadata=None, compression="zlib" if number % 3 else None)
    np.testing.assert_array_equal(measured(tmp_path / "a.tif")[..., 1], GREY)
    first, *rest = (Image.new("RGB", (4, 4), each).quantize() for each in ("red", "lime", "blue"))
    first.save(tmp_path / "b.tif", save_all=True, append_images=rest)
    np.testing.assert_array_equal(measured(tmp_path / "b.tif")[:, 0, 0], 255 * np.eye(3))


def test_a_clock_in_the_names_skips_no_frame(tmp_path):
    for time in (120057, 120058, 120059, 120100, 120101):
        (tmp_path / f"cam_{time}.png").touch()
    assert Recording(tmp_path).frame_number(4) == 4
