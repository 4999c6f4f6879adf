import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from occrl.io import Resizer, open_picture

GREY = np.arange(24, dtype=np.uint8).reshape(4, 6) * 10
TURNED = np.rot90(GREY, -1)


def grey_of(item):
    return np.asarray(Resizer(1).opaque(open_picture(item, "image 0"), "image 0"))[..., 0].tolist()


@pytest.mark.parametrize("mode", ["L", "P", "RGB", "RGBA", "I;16"])
@pytest.mark.parametrize("compression", ["raw", "tiff_lzw"])
def test_a_tiff_is_turned_once_in_every_orientation(tmp_path, mode, compression):
    image = Image.fromarray(GREY * np.uint16(257) if mode == "I;16" else GREY).convert(mode)
    for orientation in range(1, 9):
        expected = Image.fromarray(GREY)
        expected.getexif()[274] = orientation
        expected = np.asarray(ImageOps.exif_transpose(expected)).tolist()
        image.save(tmp_path / "a.tif", tiffinfo={274: orientation}, compression=compression)
        assert grey_of(tmp_path / "a.tif") == expected
        with Image.open(tmp_path / "a.tif") as opened:
            assert grey_of(opened) == grey_of(opened) == expected


@pytest.mark.parametrize(
    "values", [GREY * np.uint16(257), (GREY * np.uint16(256)).astype(">u2"), GREY / np.float32(255)]
)
def test_white_is_zero_at_any_depth(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif", tiffinfo={262: 0})
    assert grey_of(tmp_path / "a.tif") == (255 - GREY).tolist()


def directory(*entries):
    """TIFF's list of tags, which EXIF also uses: each has a number, type, count and value."""
    listed = b"".join(struct.pack("<HHII", *entry) for entry in entries)
    return b"II*\0" + struct.pack("<IH", 8, len(entries)) + listed + bytes(4)


def test_a_12_bit_tiff_reaches_white(tmp_path):
    tags = {256: 2, 257: 1, 258: 12, 262: 1, 273: 86, 279: 3}
    header = directory(*((tag, 3, 1, value) for tag, value in tags.items()))
    (tmp_path / "a.tif").write_bytes(header + b"\xff\xf8\x00")
    assert grey_of(tmp_path / "a.tif") == [[255, 128]]


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(size, depth, colour_type, rows, before=b"", after=b""):
    header = chunk(b"IHDR", struct.pack(">IIBBxxx", *size, depth, colour_type))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + bytes(row) for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "clear", "other"),
    [
        (2, 0, "60", "0001", 170),
        (4, 0, "12", "0001", 34),
        (8, 0, "1020", "0010", 32),
        (16, 0, "1020 1021", "1020", 16),
        (16, 2, "102030405060 203040506070", "102030405060", 32),
    ],
)
def test_a_transparent_colour_at_any_depth(tmp_path, depth, colour_type, row, clear, other):
    key = chunk(b"tRNS", bytes.fromhex(clear))
    (tmp_path / "a.png").write_bytes(png((2, 1), depth, colour_type, [bytes.fromhex(row)], key))
    assert grey_of(tmp_path / "a.png") == [[255, other]]


def test_mode_i_is_read_as_16_bits_or_refused(tmp_path):
    assert grey_of(Image.new("I", (1, 1), 200 * 257)) == [[200]]
    (tmp_path / "dark.pgm").write_bytes(b"P5 1 1 65535 \0\xc8")
    assert grey_of(tmp_path / "dark.pgm") == [[0]]
    for value in (200, -1, 70_000):
        with pytest.raises(ValueError, match=r"image 0 has signed or 32-bit values"):
            grey_of(Image.new("I", (1, 1), value))


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_several_pictures_in_a_file_are_refused_unless_one_is_chosen(tmp_path, name):
    first, second = Image.fromarray(GREY), Image.fromarray(255 - GREY)
    first.save(tmp_path / name, save_all=True, append_images=[second], lossless=True)
    with pytest.raises(ValueError, match=f"{name}: it has several pages or frames"):
        grey_of(tmp_path / name)
    with Image.open(tmp_path / name) as opened:
        opened.seek(1)
        assert grey_of(opened) == (255 - GREY).tolist()


@pytest.mark.parametrize("kind", ["TIFF", "MPO"])
def test_a_thumbnail_is_not_a_second_picture(tmp_path, kind):
    image, thumbnail = Image.new("L", (2, 1), 80), Image.new("L", (1, 1))
    image.save(tmp_path / "a", kind, save_all=True, append_images=[thumbnail], tiffinfo={254: 1})
    assert grey_of(tmp_path / "a") == [[80, 80]]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_an_odd_tag_does_not_hide_the_orientation(tmp_path, name):
    resolution = (282, 2, 3, int.from_bytes(b"72", "little"))
    exif = b"Exif\0\0" + directory((274, 3, 1, 6), resolution, (296, 3, 1, 2))
    Image.fromarray(GREY).save(tmp_path / name, exif=exif, quality=100, lossless=True)
    np.testing.assert_allclose(grey_of(tmp_path / name), TURNED, atol=2)


XMP = b"XML:com.adobe.xmp\0\1\0\0\0%b" % zlib.compress(b'tiff:Orientation="6"')
RAW_EXIF = b"\nexif\n32\n" + (b"Exif\0\0" + directory((274, 3, 1, 6))).hex().encode()
ODD_CHUNKS = {
    "XMP": (chunk(b"iTXt", XMP), TURNED),
    "EXIF as text": (
        chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(RAW_EXIF)),
        TURNED,
    ),
    "damaged EXIF": (chunk(b"eXIf", b"nonsense"), GREY),
}


@pytest.mark.parametrize("place", ["before", "after"])
@pytest.mark.parametrize("name", ODD_CHUNKS)
def test_a_png_with_odd_metadata_is_read(tmp_path, name, place):
    odd, expected = ODD_CHUNKS[name]
    (tmp_path / "a.png").write_bytes(png((6, 4), 8, 0, GREY, **{place: odd}))
    assert grey_of(tmp_path / "a.png") == expected.tolist()


def test_a_file_that_pillow_cannot_read_is_refused_by_name(tmp_path):
    (tmp_path / "a.png").write_bytes(png((6, 4), 8, 0, GREY, chunk(b"pHYs", b"\0")))
    with pytest.raises(ValueError, match=r"a\.png: Truncated pHYs"):
        grey_of(tmp_path / "a.png")
