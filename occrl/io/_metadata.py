"""Takes out of an image file the metadata for which Pillow would refuse it.

What bears on the picture, such as its orientation and its transparent colour, is returned in the
form of `Image.info`.
"""

import contextlib
import io
import struct
import zlib
from typing import IO, Any

_PNG, _JPEG, _BIG_ENDIAN_TIFF = b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"MM\0*"
_PICTURE_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT", b"IEND", b"acTL", b"fcTL", b"fdAT")
_ORIENTING_TEXTS = ("XML:com.adobe.xmp", "Raw profile type exif")
_MOST_TEXT = 2**24
_GREY, _TRUE_COLOUR = 0, 2
# APP0 and APP14 stay, because they name the colour space.
_METADATA_MARKERS = (*range(0xE1, 0xEE), 0xEF, 0xFE)
_START_OF_SCAN = 0xDA
_EXIF, _XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"
# Entries of a TIFF's directory, each with one short value.
_16_BITS, _WHITE_IS_ZERO, _BLACK_IS_ZERO = (
    struct.pack(">HHIH", tag, 3, 1, value) for tag, value in ((258, 16), (262, 0), (262, 1))
)
_ENTRY = 12


def split_metadata(file: io.BufferedReader) -> tuple[IO[bytes], dict[Any, Any]]:
    """Return the picture alone, and its `info`. Other formats are passed on as they are."""
    start = file.peek(len(_PNG))
    if start.startswith(_PNG):
        return _split_png(file.read())
    if start.startswith(_JPEG):
        return _split_jpeg(file.read())
    if start.startswith(_BIG_ENDIAN_TIFF):
        return _split_tiff(file)
    return file, {}


def _split_png(content: bytes) -> tuple[IO[bytes], dict[str, Any]]:
    picture, at, kind = bytearray(_PNG), len(_PNG), b""
    info: dict[str, Any] = {}
    while kind != b"IEND" and at + 8 <= len(content):
        length, kind = struct.unpack_from(">I4s", content, at)
        chunk = content[at : at + length + 12]
        body, at = chunk[8 : 8 + length], at + len(chunk)
        if kind in _PICTURE_CHUNKS:
            picture += chunk
        if kind == b"tRNS":
            info |= _transparent_colour(body, depth=content[24], colour_type=content[25])
        elif kind == b"eXIf":
            info["exif"] = _EXIF + body
        elif kind in (b"tEXt", b"zTXt", b"iTXt"):
            key, _, text = body.partition(b"\0")
            if (name := key.decode("latin-1")) in _ORIENTING_TEXTS and name not in info:
                info[name] = _text(kind, text)
    return io.BytesIO(picture), info


def _transparent_colour(body: bytes, depth: int, colour_type: int) -> dict[str, Any]:
    """Pillow brings these pixels to 8 bits, but not the colour that it compares them with."""
    if colour_type == _GREY and depth in (2, 4):
        return {"transparency": struct.unpack_from(">H", body)[0] * 255 // (2**depth - 1)}
    if colour_type == _TRUE_COLOUR and depth == 16:
        return {"transparency": tuple(body[0:6:2])}
    return {}


def _text(kind: bytes, body: bytes) -> str:
    """Return the start of a PNG's text, which could inflate to any length."""
    compressed = kind == b"zTXt" or (kind == b"iTXt" and body.startswith(b"\1"))
    if compressed:
        stream = body[1:] if kind == b"zTXt" else body[2:].split(b"\0", 2)[-1]
        with contextlib.suppress(zlib.error):
            body = zlib.decompressobj().decompress(stream, _MOST_TEXT)
    return body.decode("latin-1")


def _split_jpeg(content: bytes) -> tuple[IO[bytes], dict[str, Any]]:
    picture, at = bytearray(content[:2]), 2
    info: dict[str, Any] = {}
    while at + 4 <= len(content):
        lead, marker, length = struct.unpack_from(">BBH", content, at)
        if lead != 0xFF or marker == _START_OF_SCAN or not 0xC0 <= marker < 0xFF:
            break
        segment = content[at : at + length + 2]
        at += len(segment)
        if marker not in _METADATA_MARKERS:
            picture += segment
        elif segment.startswith(_EXIF, 4):
            info.setdefault("exif", segment[4:])
        elif segment.startswith(_XMP, 4):
            info.setdefault("xmp", segment[4:])
    return io.BytesIO(picture + content[at:]), info


def _split_tiff(file: IO[bytes]) -> tuple[IO[bytes], dict[str, Any]]:
    """Pillow opens 16 bits with white at 0 only if they are little-endian."""
    directory = int.from_bytes(file.read(8)[4:])
    file.seek(directory)
    count = int.from_bytes(file.read(2))
    entries = [file.read(_ENTRY)[: len(_16_BITS)] for _ in range(count)]
    file.seek(0)
    if _16_BITS not in entries or _WHITE_IS_ZERO not in entries:
        return file, {}
    picture = io.BytesIO(file.read())
    picture.seek(directory + 2 + _ENTRY * entries.index(_WHITE_IS_ZERO))
    picture.write(_BLACK_IS_ZERO)
    picture.seek(0)
    return picture, {"white_is_zero": True}
