"""Writes a command's result, and keeps it from replacing the user's data."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from occrl.data import cache_folder
from occrl.io import replacing


@contextlib.contextmanager
def writing_result(out: Path, inputs: Iterable[Path], force: bool) -> Iterator[BinaryIO]:
    """Open `out`, which may replace an earlier result, and with `force` any file but an input."""
    if out.is_dir():
        raise IsADirectoryError(f"{out} is a folder; give --out a file's name")
    if out.exists() and any(each.exists() and out.samefile(each) for each in inputs):
        raise ValueError(f"{out} is also an input, or the run's own data; choose another --out")

    def require_replaceable() -> None:
        if out.exists() and out.stat().st_size and not (force or _receipt(out).exists()):
            raise FileExistsError(
                f"{out} exists, and occrl did not write it, or it has been changed since; choose "
                "another --out, or pass --force to replace it"
            )

    def approve(finished: Path) -> None:
        require_replaceable()
        receipt = _receipt(finished)
        # Without a receipt, the next result only needs --force.
        with contextlib.suppress(OSError):
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()

    require_replaceable()
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out, approve) as file:
        yield file


def _receipt(result: Path) -> Path:
    """An empty file, named by the hash of a result.

    No mark within the result would do. MOTChallenge's format has no room for one, and a table that
    the user has corrected would still carry it.
    """
    with result.open("rb") as file:
        return cache_folder() / "results" / hashlib.file_digest(file, "sha256").hexdigest()
