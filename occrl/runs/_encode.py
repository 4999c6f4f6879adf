"""`occrl encode`: from images or a recording to a file of latents, a few images at a time."""

import csv
import io
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from occrl.io import Recording, note, stored, write_npz
from occrl.objects import ObjectEncoding, ObjectModel
from occrl.runs._outputs import writing_result
from occrl.runs._runs import load
from occrl.runs._settings import data_paths
from occrl.training import Encoding

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n", " ")


def encode_files(
    run: Path, images: Path, out: Path, *, masks: bool, seed: int, force: bool = False
) -> int:
    """Write an npz, a CSV or MOTChallenge's text, and return the number of images."""
    kind = out.suffix.lower()
    if kind not in (".npz", ".csv", ".txt"):
        raise ValueError(f"--out must end in .npz or .csv, or in .txt for MOTChallenge, got {out}")
    model = load(run)
    recording = Recording(images, in_time=model.follows_time)
    note(*recording.notes)
    inputs = [images, *recording.files, *data_paths(model.config).values()]
    with writing_result(out, inputs, force) as file:
        batches = model.export(recording, masks=masks and kind == ".npz", seed=seed)
        if kind == ".npz":
            pad = ObjectEncoding.pad if isinstance(model, ObjectModel) else None
            stores = stored((each.arrays() for each in batches), pad)
            count = len(next(iter(stores.values())))
            names = {"names": list(map(recording.name, range(count)))}
            labels = names | ({"properties": model.property_names} if model.property_names else {})
            write_npz(file, {name: np.array(each) for name, each in labels.items()} | stores)
            return count
        for positions, found in _numbered(batches):
            frames = np.array([recording.frame_number(each) for each in positions])
            if kind == ".csv":
                _write_rows(file, _csv_rows(found, frames, positions, recording), "\r\n")
            elif hasattr(found, "mot_rows"):
                _write_rows(file, found.mot_rows(frames), "\n")
            else:
                raise ValueError(
                    f"{run} finds no boxes for MOTChallenge's format; use .csv or .npz"
                )
        return positions.stop


def _numbered(batches: Iterable[Encoding]) -> Iterator[tuple[range, Encoding]]:
    count = 0
    for found in batches:
        start, count = count, count + len(next(iter(found.arrays().values())))
        yield range(start, count), found


def _csv_rows(
    found: Encoding, frames: np.ndarray, positions: range, images: Recording
) -> Iterator[Iterable[object]]:
    columns = found.table(frames)
    if positions.start == 0:
        yield ["image", *columns]
    for name, *cells in zip(map(images.name, positions), *columns.values(), strict=True):
        # A spreadsheet would run such a name as a formula. With ./ it is text, and the same path.
        name = f"./{name}" if name.startswith(_FORMULA_STARTS) else name
        yield from ([name, *row] for row in zip(*cells, strict=True))


def _write_rows(file: BinaryIO, rows: Iterable[Iterable[object]], ending: str) -> None:
    csv.writer(text := io.StringIO(), lineterminator=ending).writerows(rows)
    file.write(text.getvalue().encode(errors="backslashreplace"))
