"""`occrl encode`: from images or a video to a file of their latents, a few images at a time."""

import csv
import io
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from occrl.io import (
    MOST_BYTES,
    ImageReader,
    counted,
    frames_at,
    in_frame_order,
    is_video,
    read_in_batches,
    replacing,
    stored,
    write_npz,
)
from occrl.runs._outputs import require_apart_from_data, sources_apart_from
from occrl.runs._runs import load
from occrl.training import Export

Columns: TypeAlias = dict[str, np.ndarray]

_AT_ONCE = 48
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ")


def encode_files(run: Path, images: Path, out: Path, *, masks: bool, seed: int) -> int:
    """Write an npz or a CSV, and return the number of images."""
    kind = out.suffix.lower()
    if kind not in (".npz", ".csv"):
        raise ValueError(f"--out must end in .npz or .csv, got {out}")
    model = load(run)
    require_apart_from_data(out, model)
    export = model.export()
    masks = masks and kind == ".npz"
    if is_video(images):
        names: Iterable[str] = map(str, itertools.count())
        batches = _video_batches(export, images, masks, seed)
    else:
        sources = sources_apart_from(out, images)
        if export.always_tracked and isinstance(sources, list):
            sources = in_frame_order(sources)
        names, batches = _names(images, sources), _image_batches(export, sources, masks, seed)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as file:
        write = _write_npz if kind == ".npz" else _write_csv
        return write(file, iter(names), export.properties, batches)


def _names(images: Path, sources: np.ndarray | list[Path]) -> list[str]:
    if isinstance(sources, np.ndarray):
        return [str(row) for row in range(len(sources))]
    root = images if images.is_dir() else images.parent
    return [each.relative_to(root).as_posix() for each in sources]


def _video_batches(export: Export, video: Path, masks: bool, seed: int) -> Iterator[Columns]:
    side = export.image_size
    for pixels, shapes in read_in_batches(
        counted(frames_at(video), "Encoding"), side, export.background
    ):
        size = (side, side) if masks else None
        if export.tracked:
            yield export.tracked(pixels, size, seed, shapes)
        else:
            yield export.columns(pixels, size, seed)


def _image_batches(
    export: Export, sources: np.ndarray | list[Path], masks: bool, seed: int
) -> Iterator[Columns]:
    """Read and check every image at once, and return the batches that are still to be encoded."""
    reader = ImageReader(export.image_size, background=export.background)
    shapes = np.empty((len(sources), 2), int)
    for index, each in enumerate(counted(sources)):
        shapes[index] = reader.add(each, f"image {index}")
    size = reader.common_shape if masks else None
    if size and (needed := 4 * len(sources) * export.masks * math.prod(size)) > MOST_BYTES:
        raise ValueError(
            f"the masks would take {needed >> 30:,} GiB, over the limit of {MOST_BYTES >> 30}; "
            "pass --no-masks, or fewer images"
        )
    # Masks of large images are large.
    count = max(min(_AT_ONCE, 2**22 // math.prod(size or (1,))), 1)
    parts = np.split(np.arange(len(sources)), range(count, len(sources), count))
    if export.tracked and export.always_tracked:
        return (export.tracked(reader.store[rows], size, seed, shapes[rows]) for rows in parts)
    return (export.columns(reader.store[rows], size, seed) for rows in parts)


def _write_npz(
    file: BinaryIO, names: Iterator[str], properties: Sequence[str], batches: Iterator[Columns]
) -> int:
    stores = stored(batches)
    count = len(next(iter(stores.values())))
    labels = {"names": list(itertools.islice(names, count)), "properties": properties}
    write_npz(file, {name: np.array(each) for name, each in labels.items() if each} | stores)
    return count


def _write_csv(
    file: BinaryIO, names: Iterator[str], properties: Sequence[str], batches: Iterator[Columns]
) -> int:
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
    writer = csv.writer(text)
    images = (
        dict(zip(each, values, strict=True))
        for each in batches
        for values in zip(*each.values(), strict=True)
    )
    for index, (name, values) in enumerate(zip(names, images, strict=False)):
        # A spreadsheet would run such a name as a formula. With ./ it is text, and the same path.
        name = f"./{name}" if name.startswith(_FORMULA_STARTS) else name
        rows = _rows(values, properties, index)
        if index == 0:
            writer.writerow(["image", *rows[0]])
        writer.writerows([name, *row.values()] for row in rows)
    text.detach()
    return index + 1


def _rows(values: Columns, properties: Sequence[str], frame: int) -> list[dict[str, Any]]:
    """An image has a row for each slot, or else one for its two features."""
    if "latents" not in values:
        return [{f"{name}_{i}": x for name, part in values.items() for i, x in enumerate(part)}]
    return [
        {
            "slot": slot,
            **({"is_object": int(values["is_object"][slot])} if "is_object" in values else {}),
            **{f"latent_{name}": x for name, x in zip(properties, latents, strict=True)},
            **({"frame": frame, **_places(values, slot, properties)} if "track" in values else {}),
        }
        for slot, latents in enumerate(values["latents"])
    ]


def _places(values: Columns, slot: int, properties: Sequence[str]) -> dict[str, Any]:
    names = {
        "centres": ["centre_x", "centre_y"],
        "boxes": ["x1", "y1", "x2", "y2"],
        "spread": [f"spread_{name}" for name in properties],
    }
    cells = {name: values[name][slot] for name in ("track", "presence")}
    for array, columns in names.items():
        cells |= zip(columns, values[array][slot], strict=True)
    return cells
