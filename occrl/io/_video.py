"""The frames of a video or of a folder, one at a time."""

import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from occrl.io._extras import require
from occrl.io._sources import images_at

_SUFFIXES = "3gp asf avi flv h264 m2ts m4v mjpeg mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv y4m"
# The file is handed over open, and may name no other file or address, as a playlist would.
_OPTIONS = {"protocol_whitelist": "none"}
_SLACK_SECONDS = 0.25


def is_video(path: Path) -> bool:
    return path.suffix.lower()[1:] in _SUFFIXES.split() and not path.is_dir()


def in_frame_order(files: Iterable[Path]) -> list[Path]:
    """Sort numbers by their value, so that 2.png comes before 10.png."""

    def key(path: Path) -> list[Any]:
        return [int(x) if i % 2 else x for i, x in enumerate(re.split("([0-9]+)", str(path)))]

    return sorted(files, key=key)


def frames_at(path: Path) -> Iterable[Image.Image | Path]:
    """Return a folder's images in the order of their names, or else a video's frames, upright."""
    return in_frame_order(map(Path, images_at(path))) if path.is_dir() else _decoded(path)


def _decoded(path: Path) -> Iterator[Image.Image]:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if not path.stat().st_size:
        raise ValueError(f"the video {path} is empty")
    av, count = require("av", "video"), 0
    try:
        with path.open("rb") as file, av.open(file, container_options=_OPTIONS) as container:
            if not container.streams.video:
                raise ValueError(f"{path} has no pictures, only sound or text")
            for frame in _frames(av, container, path):
                count += 1
                yield frame.to_image().rotate(frame.rotation, expand=True)
    except av.FFmpegError as error:
        where = f"is damaged after {count:,} frames" if count else "is cut off, or is no video"
        raise ValueError(f"{path} {where} ({error.strerror})") from None
    if not count:
        raise ValueError(f"the video {path} has no frames; it may be cut off")


def _frames(av: Any, container: Any, path: Path) -> Iterator[Any]:
    """A broken last packet ends the video. An earlier one would shift the frames' numbers."""
    video, broken, end = container.streams.video[0], None, 0.0
    for packet in container.demux():
        if packet.pts is not None:
            end = max(end, float((packet.pts + (packet.duration or 0)) * packet.time_base))
        if packet.stream is not video:
            continue
        if broken and packet.size:
            raise broken
        try:
            yield from packet.decode()
        except av.InvalidDataError as error:
            broken = error
    stated = (container.duration or 0) / av.time_base
    if broken or 0 < end < stated - _SLACK_SECONDS:
        print(f"Warning: {path} is cut off after {end:.1f} s; its rest is lost", file=sys.stderr)
