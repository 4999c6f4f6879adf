"""`occrl encode`: from files of images to a file of their latents, a few images at a time."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from occrl.io import MOST_BYTES, ImageReader, Store, counted, images_at, replacing, write_npz
from occrl.runs._runs import load, require_new_output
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
    require_new_output(out, model, images)
    sources = images_at(images)
    export = model.export()
    reader = ImageReader(export.image_size, background=export.background)
    for index, each in enumerate(counted(sources)):
        reader.add(each, f"image {index}")
    size = reader.common_shape if masks and kind == ".npz" else None
    if size:
        needed = 4 * len(sources) * export.masks * math.prod(size)
        if needed > MOST_BYTES:
            raise ValueError(
                f"the masks would take {needed >> 30:,} GiB, over the limit of {MOST_BYTES >> 30}; "
                "pass --no-masks, or fewer images"
            )
    names, batches = _names(images, sources), _batches(export, reader.store, size, seed)
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out) as file:
        (_write_npz if kind == ".npz" else _write_csv)(file, names, export.properties, batches)
    return len(names)


def _names(images: Path, sources: np.ndarray | list[Path]) -> list[str]:
    if isinstance(sources, np.ndarray):
        return [str(row) for row in range(len(sources))]
    root = images if images.is_dir() else images.parent
    return [each.relative_to(root).as_posix() for each in sources]


def _batches(
    export: Export, pixels: Store, mask_size: tuple[int, int] | None, seed: int
) -> Iterator[Columns]:
    # Masks of large images are large.
    count = max(min(_AT_ONCE, 2**22 // math.prod(mask_size or (1,))), 1)
    for start in range(0, len(pixels), count):
        batch = pixels[np.arange(start, min(start + count, len(pixels)))]
        yield export.columns(batch, mask_size, seed)


def _write_npz(
    file: BinaryIO, names: list[str], properties: Sequence[str], batches: Iterator[Columns]
) -> None:
    stores: dict[str, Store] = {}
    for columns in batches:
        for name, rows in columns.items():
            if name not in stores:
                stores[name] = Store(rows.shape[1:], rows.dtype)
            for row in rows:
                stores[name].append(row)
    labels = {"names": names, "properties": properties}
    write_npz(file, {name: np.array(each) for name, each in labels.items() if each} | stores)


def _write_csv(
    file: BinaryIO, names: list[str], properties: Sequence[str], batches: Iterator[Columns]
) -> None:
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="", write_through=True)
    writer = csv.writer(text)
    images = (
        dict(zip(each, values, strict=True))
        for each in batches
        for values in zip(*each.values(), strict=True)
    )
    for index, (name, values) in enumerate(zip(names, images, strict=True)):
        # A spreadsheet would run such a name as a formula. With ./ it is text, and the same path.
        name = f"./{name}" if name.startswith(_FORMULA_STARTS) else name
        rows = _rows(values, properties)
        if index == 0:
            writer.writerow(["image", *rows[0]])
        writer.writerows([name, *row.values()] for row in rows)
    text.detach()


def _rows(values: Columns, properties: Sequence[str]) -> list[dict[str, Any]]:
    """An image has a row for each slot, or else one for its two features."""
    if "latents" not in values:
        return [{f"{name}_{i}": x for name, part in values.items() for i, x in enumerate(part)}]
    return [
        {
            "slot": slot,
            **({"is_object": int(values["is_object"][slot])} if "is_object" in values else {}),
            **{f"latent_{name}": x for name, x in zip(properties, latents, strict=True)},
        }
        for slot, latents in enumerate(values["latents"])
    ]
