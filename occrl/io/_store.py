"""Rows of one shape in a temporary file, so that memory does not grow with the data."""

import tempfile
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike


class Store:
    """Rows are appended, and then read by their numbers, as those of an array are.

    The file has no name, so even a killed process leaves nothing behind. It is read and not
    mapped, since mapped pages count as the process's memory.
    """

    def __init__(self, row_shape: tuple[int, ...], dtype: DTypeLike = np.uint8) -> None:
        self.row_shape, self.dtype = row_shape, np.dtype(dtype)
        self._row_bytes = np.empty(row_shape, dtype).nbytes
        self._count = 0
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self._count

    def append(self, row: np.ndarray) -> None:
        self[self._count] = row

    def __setitem__(self, index: int, row: np.ndarray) -> None:
        rest = memoryview(np.asarray(row, self.dtype).reshape(self.row_shape).tobytes())
        try:
            self._file.seek(index * self._row_bytes)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise OSError(
                f"cannot keep images and results in {tempfile.gettempdir()} ({error.strerror}); "
                "name a larger folder in TMPDIR"
            ) from error
        self._count = max(self._count, index + 1)

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.asarray(rows)
        found = np.empty((rows.size, *self.row_shape), self.dtype)
        for place, row in enumerate(rows.ravel().tolist()):
            self._file.seek(row * self._row_bytes)
            if self._file.readinto(found[place : place + 1].data) != self._row_bytes:
                raise IndexError(f"row {row} of {self._count}")
        return found.reshape(*rows.shape, *self.row_shape)


def stored(batches: Iterable[Mapping[str, np.ndarray]]) -> dict[str, Store]:
    """Gather the rows of each name."""
    stores: dict[str, Store] = {}
    for batch in batches:
        for name, rows in batch.items():
            if name not in stores:
                stores[name] = Store(rows.shape[1:], rows.dtype)
            for row in rows:
                stores[name].append(row)
    return stores


@dataclass(frozen=True, eq=False)
class StoredImages:
    """Some of a store's RGB images, with all their channels or, if they are grey, the first."""

    store: Store
    rows: np.ndarray
    channels: int

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.store[self.rows[rows]][..., : self.channels]


Pixels: TypeAlias = np.ndarray | StoredImages
"""uint8 images `[N, H, W, C]`, in memory or on disk."""
