"""Rows in a temporary file, so that memory does not grow with the data."""

import functools
import tempfile
import weakref
from collections.abc import Callable, Iterable, Mapping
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
        self._write(index * self._row_bytes, np.asarray(row, self.dtype).reshape(self.row_shape))
        self._count = max(self._count, index + 1)

    def _write(self, start: int, values: np.ndarray) -> None:
        rest = memoryview(values.tobytes())
        try:
            self._file.seek(start)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise OSError(
                f"cannot keep images and results in {tempfile.gettempdir()} ({error.strerror}); "
                "name a larger folder in TMPDIR"
            ) from error

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.asarray(rows)
        found = np.empty((rows.size, *self.row_shape), self.dtype)
        for place, row in enumerate(rows.ravel().tolist()):
            self._read(row, found[place : place + 1])
        return found.reshape(*rows.shape, *self.row_shape)

    def _read(self, row: int, into: np.ndarray) -> None:
        self._file.seek(row * self._row_bytes)
        if self._file.readinto(into.data) != self._row_bytes:
            raise IndexError(f"row {row} of {self._count}")


class _RaggedStore(Store):
    """Rows may differ in length. They are kept as they are, and padded to the longest when read."""

    def __init__(
        self, row_shape: tuple[int, ...], dtype: DTypeLike, pad: Callable[..., np.ndarray]
    ) -> None:
        super().__init__(row_shape, dtype)
        self._pad, self._places, self._end = pad, Store((2,), np.int64), 0

    def __setitem__(self, index: int, row: np.ndarray) -> None:
        row = np.asarray(row, self.dtype)
        self._write(self._end, row)
        self._places[index] = np.array([self._end, len(row)])
        self._end, self._count = self._end + row.nbytes, len(self._places)
        self.row_shape = max(self.row_shape[0], len(row)), *self.row_shape[1:]

    def _read(self, row: int, into: np.ndarray) -> None:
        start, length = self._places[row].tolist()
        self._file.seek(start)
        self._file.readinto(into[:, :length].data)
        into[:] = self._pad(into[:, :length], self.row_shape[0])


def stored(
    batches: Iterable[Mapping[str, np.ndarray]],
    pad: Callable[[str, np.ndarray, int], np.ndarray] | None = None,
) -> dict[str, Store]:
    """Gather the rows of each name. They may differ in length if `pad(name, rows, length)` can."""
    stores: dict[str, Store] = {}
    for batch in batches:
        for name, rows in batch.items():
            if name not in stores:
                kind = rows.shape[1:], rows.dtype
                stores[name] = (
                    _RaggedStore(*kind, functools.partial(pad, name)) if pad else Store(*kind)
                )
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
