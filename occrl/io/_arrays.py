"""npz and npy files. Neither is ever unpickled, so neither can run code."""

import math
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from occrl.io._store import Store

MAX_BYTES = 8 * 2**30


def read_npz(
    path: Path, keys: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Return the arrays named in `keys`, in any letter case, then those of `optional` it has."""
    if not zipfile.is_zipfile(path):
        raise ValueError(f"{path} is not an npz file, or is cut short")
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy").lower(): name for name in archive.namelist()}
            if missing := [key for key in keys if key not in members]:
                raise ValueError(f"{path} lacks {', '.join(missing)}; it has {', '.join(members)}")
            arrays = {}
            for key in filter(members.__contains__, [*keys, *optional]):
                with archive.open(members[key]) as file:
                    arrays[key] = _read(file, f"{key} in {path}")
            return arrays
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def read_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        return _read(file, str(path))


def write_npz(file: IO[bytes], arrays: Mapping[str, np.ndarray | Store]) -> None:
    """As `np.savez`, but a store's rows are never all in memory."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(values, np.ndarray):
                    np.save(member, values)
                    continue
                shape = (len(values), *values.row_shape)
                header = {"descr": values.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                for row in range(len(values)):
                    member.write(values[row].tobytes())


def require_room(count: int, size: tuple[int, int], remedy: str) -> None:
    """Refuse to make so many masks of float32 that their array could not be read back."""
    if (needed := 4 * count * math.prod(size)) > MAX_BYTES:
        raise ValueError(
            f"the masks would take {needed / 2**30:,.1f} GiB, over the limit of "
            f"{MAX_BYTES >> 30}; pass {remedy}, or fewer images"
        )


def _read(file: IO[bytes], name: str) -> np.ndarray:
    npy = np.lib.format
    try:
        old = npy.read_magic(file) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
        if dtype.hasobject:
            raise ValueError(
                "it holds Python objects, which could run code; save numbers, or text made with "
                "astype(str)"
            )
        if math.prod(shape) * dtype.itemsize > MAX_BYTES:
            raise ValueError(
                f"{list(shape)} is over the limit of {MAX_BYTES >> 30} GiB for an array; image "
                "files have no such limit"
            )
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ValueError(f"cannot read {name}: {error}") from error
