"""The frames of a TIFF file, through tifffile."""

import bisect
import itertools
import logging
import math
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image, TiffImagePlugin
from tifffile import PHOTOMETRIC

from occrl.io._pictures import Decoded, from_channels, oriented, require_small

# What matters among its complaints is found here too, and raised.
tifffile.logger().addHandler(logging.NullHandler())

_MAX_CHANNELS = 3


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in TiffImagePlugin.PREFIXES


class Stack:
    """Reads one frame at a time. A microscope's channels become red, green and blue."""

    def __init__(self, file: BinaryIO) -> None:
        # An OME-TIFF may name other files, which are left alone.
        self._tiff = tiff = tifffile.TiffFile(file, _multifile=False)
        if len(tiff.pages) == 1 and tiff.is_ome:
            self._tiff = tiff = tifffile.TiffFile(file, offset=0, is_ome=False)
        described = tiff.is_imagej or tiff.is_ome or tiff.is_shaped or tiff.is_stk or tiff.is_lsm
        # Without a description, tifffile would sort pages into series by how each is stored.
        series = tiff.series if described else [tifffile.TiffPageSeries([x]) for x in tiff.pages]
        self._series = [x for x in series if not _is_thumbnail_or_mask(x.keyframe)] or series[:1]
        self._require_whole()
        layouts = [_frames_and_channels(each) for each in self._series]
        if tiff.is_ome and len(layouts) > 1 and max(layouts)[0] > 1:
            raise ValueError(f"it holds {len(layouts)} recordings; save each as a file of its own")
        self._channels = [channels for _, channels in layouts]
        self._starts = [0, *itertools.accumulate(frames for frames, _ in layouts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, number: int) -> Decoded:
        place = bisect.bisect(self._starts, number) - 1
        series, channels = self._series[place], self._channels[place]
        number, page = number - self._starts[place], series.keyframe
        require_small(page.imagewidth, page.imagelength)
        if channels == 1:
            values = self._plane(series, number)
        else:
            # The channels of a frame are together, or else each channel is a film of its own.
            apart = _planes_of(series)[0][0] == "C"
            frames = self._starts[place + 1] - self._starts[place]
            planes = [
                c * frames + number if apart else number * channels + c for c in range(channels)
            ]
            values = np.concatenate([self._plane(series, each) for each in planes], axis=2)
            values = np.pad(values, [(0, 0), (0, 0), (0, _MAX_CHANNELS - channels)])
        return _picture(oriented(values, page.tags.valueof("Orientation", 1)), page, channels)

    @property
    def suits_pillow(self) -> bool:
        """Whether the file is one plain picture of up to 8 bits."""
        page = self._series[0].keyframe
        return self._channels == [1] and page.dtype in (np.uint8, bool) and page.index == 0

    def _plane(self, series: Any, index: int) -> np.ndarray:
        """Return `[H, W, C]`."""
        page = series.keyframe
        if series.is_truncated:
            # Only the first plane has a directory, as in ImageJ's files of over 4 GB.
            self._tiff.filehandle.seek(series.dataoffset + index * page.nbytes)
            values = self._tiff.filehandle.read_array(
                self._tiff.byteorder + page.dtype.char, page.size
            )
        elif series[index] is None:
            raise ValueError("its description lists planes that are not in the file")
        else:
            values = series[index].asarray()
        planar, _, height, width, samples = page.shaped
        values = values.reshape(planar, height, width, samples)
        return values.transpose(1, 2, 0, 3).reshape(height, width, -1)

    def _require_whole(self) -> None:
        """Of a file that is cut off, tifffile offers the planes that it finds, often just one."""
        tiff = self._tiff
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        ending = tiff.filehandle.read(tiff.tiff.offsetsize)
        planes = sum(each.size // each.keyframe.size for each in self._series)
        # Other programs copy ImageJ's description into a frame that they take out of a stack.
        first = tiff.pages.first
        followed = tiff.filehandle.size > first.dataoffsets[0] + 2 * first.nbytes
        stated = (tiff.imagej_metadata or {}).get("images", 1) if followed else 1
        if ending != bytes(tiff.tiff.offsetsize) or planes < stated:
            raise ValueError("it is cut off or damaged, so some of its frames are lost")


def _is_thumbnail_or_mask(page: Any) -> bool:
    return bool(page.is_reduced or page.is_mask)


def _planes_of(series: Any) -> list[tuple[str, int]]:
    """The name and the length of each axis along which the planes follow one another."""
    planes, axes = series.size // series.keyframe.size, list[tuple[str, int]]()
    for name, length in zip(series.axes, series.shape, strict=True):
        if length > 1 and math.prod(each for _, each in axes) < planes:
            axes.append((name, length))
    return axes


def _frames_and_channels(series: Any) -> tuple[int, int]:
    axes = _planes_of(series)
    channels = dict(axes).get("C", 1)
    # Some programs call the one axis of any stack its channels.
    if channels > _MAX_CHANNELS or series.keyframe.samplesperpixel > 1:
        channels = 1
    if len(axes) - (channels > 1) > 1 or series.keyframe.imagedepth > 1:
        shape = " × ".join(f"{n} {a}" for a, n in zip(series.axes, series.shape, strict=True))
        raise ValueError(
            f"it is {shape}, but a recording has only time and up to {_MAX_CHANNELS} channels; "
            "save one slice or channel, or a projection"
        )
    return math.prod(length for _, length in axes) // channels, channels


def _picture(values: np.ndarray, page: Any, channels: int) -> Decoded:
    bits = page.bitspersample
    if page.photometric == PHOTOMETRIC.PALETTE and channels == 1 and bits <= 8:
        return Image.fromarray((page.colormap.T[values[..., 0].astype(int)] >> 8).astype(np.uint8))
    if bits < 8:
        values, bits = values.astype(np.uint8) * np.uint8(255 // (2**bits - 1)), 8
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        values = (2**bits - 1 if values.dtype.kind == "u" else 1) - values
    if page.photometric == PHOTOMETRIC.SEPARATED:
        inks = np.ascontiguousarray(values[..., :4] >> bits - 8, np.uint8)
        return Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes()).convert("RGB")
    alpha = any(page.extrasamples)
    if values.shape[2] == 2 and not alpha:
        values = np.pad(values, [(0, 0), (0, 0), (0, 1)])
    return from_channels(values[..., : 3 + alpha], bits)
