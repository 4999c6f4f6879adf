"""The frames of a video, one at a time, through FFmpeg."""

import contextlib
import io
import struct
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from PIL import Image

from occrl.io._damage import Audit, DamageError, is_short_of_its_header, logged, require_sync_bytes
from occrl.io._extras import require
from occrl.io._levels import DeepImage
from occrl.io._pictures import Decoded, oriented

_SUFFIXES = "3gp asf avi flv h264 m2ts m4v mjpeg mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv y4m"
# The file is handed over open, and may name no other file or address, as a playlist would.
_OPTIONS = {"protocol_whitelist": "none", "no_resync_search": "1"}
# From the signs of a display matrix's a, b, c and d to the orientation of EXIF.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}


def is_video(path: Path) -> bool:
    return path.suffix.lower()[1:] in _SUFFIXES.split() and not path.is_dir()


class _File(io.FileIO):
    def seek(self, offset: int, whence: int = 0) -> int:
        """A damaged index can point anywhere, and FFmpeg expects a number, not an exception."""
        try:
            return super().seek(offset, whence)
        except OSError:
            return -1


class Video:
    """Frames are counted in the order in which they are shown, whatever their times."""

    def __init__(self, path: Path) -> None:
        if not path.stat().st_size:
            raise ValueError(f"the video {path} is empty")
        self._path, self._av = path, require("av", "video")
        self._matrix: tuple[int, ...] | None = None
        self._warned = False
        with self._opened() as (container, _):
            streams = container.streams.video
            if not streams:
                raise ValueError(f"{path} has no pictures, only sound or text")
            self._index = streams[0].index
            if len(streams) > 1:
                # A cover or a thumbnail is a stream of one picture.
                counts = Counter(
                    each.stream.index for each in container.demux(streams) if each.size
                )
                self._index = max(streams, key=lambda each: counts[each.index] > 1).index
            if container.streams[self._index].codec_context is None:
                raise ValueError(f"{path} is damaged, or has a codec that FFmpeg does not know")

    def stated_length(self) -> int:
        """Return the number of frames without decoding any."""
        with self._opened() as (container, _):
            stream = container.streams[self._index]
            return stream.frames or sum(each.size > 0 for each in container.demux(stream))

    def frames(self) -> Iterator[Any]:
        """Yield PyAV's frames. If any was lost before others, this ends with a `ValueError`."""
        stated = self._stated_seconds()
        with self._opened() as (container, complaints):
            audit = Audit(self._av, container, container.streams[self._index], complaints, stated)
            audit.cut_off = container.format.name == "avi" and is_short_of_its_header(self._path)
            try:
                if container.format.name == "mpegts":
                    require_sync_bytes(self._path)
                yield from audit.frames()
            except DamageError as error:
                raise ValueError(
                    f"{self._path} is damaged {error}, so the numbers of its later frames are "
                    "unknown; use an intact copy, or encode the video afresh and track that"
                ) from None
        if not audit.count:
            raise ValueError(f"the video {self._path} has no frames; it may be cut off")
        if audit.cut_off and not self._warned:
            self._warned = True
            message = f"{self._path} is cut off after {audit.count:,} frames; its rest is lost"
            warnings.warn(message, stacklevel=2)

    def picture(self, frame: Any) -> Decoded:
        """Return a frame as FFmpeg shows it, at its full depth."""
        if self._matrix is None:
            stated = frame.side_data.get("DISPLAYMATRIX")
            self._matrix = struct.unpack("2i4x2i16x", bytes(stated)) if stated else (1, 0, 0, 1)
        orientation = _ORIENTATIONS.get(tuple(np.sign(self._matrix).tolist()), 1)
        components = frame.format.components
        if max(each.bits for each in components) > 8:
            values = frame.to_ndarray(format="gray16le" if len(components) < 3 else "rgb48le")
            return DeepImage(oriented(np.atleast_3d(values), orientation))
        image = frame.to_image()
        if all(self._matrix):
            return image.rotate(frame.rotation)
        return (
            image if orientation == 1 else Image.fromarray(oriented(np.asarray(image), orientation))
        )

    def _stated_seconds(self) -> float:
        """Return the length in the file's header, or 0."""
        with self._opened() as (container, _):
            name, seconds = container.format.name, (container.duration or 0) / self._av.time_base
        if name == "asf":
            # FFmpeg drops a length that the file is too short for, unless it cannot see its size.
            with self._opened(seekable=False) as (container, _):
                return (container.duration or 0) / self._av.time_base
        # For most other formats, that is a guess from the last packets or from the bit rate.
        return seconds if name.startswith(("matroska", "flv", "mxf")) else 0

    @contextlib.contextmanager
    def _opened(self, *, seekable: bool = True) -> Iterator[tuple[Any, list[str]]]:
        """Also gives FFmpeg's complaints so far."""
        try:
            with _File(self._path) as file:
                source = file if seekable else SimpleNamespace(read=file.read)
                with logged(self._av, quiet_ones=True) as complaints:
                    container = self._av.open(
                        source, container_options=_OPTIONS, metadata_errors="replace"
                    )
                with container:
                    yield container, complaints
        except self._av.FFmpegError as error:
            raise ValueError(
                f"{self._path} is cut off or damaged, or is no video ({error.strerror})"
            ) from None
