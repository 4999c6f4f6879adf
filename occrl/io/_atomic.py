"""Writes that leave either the old file or the new one."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

_SUFFIX = ".partial"


def write_atomically(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


@contextlib.contextmanager
def replacing(path: Path, approve: Callable[[Path], None] | None = None) -> Iterator[BinaryIO]:
    """Replace `path` in one step, so that a crash or a full disk leaves the old file whole.

    The file keeps its mode, and a link stays a link. Of two writers, the later one wins.

    Args:
        approve: is given the finished file, just before that takes the place of `path`.
    """
    target = path.resolve()
    partial = target.with_name(f".{target.name[:40]}.{secrets.token_hex(4)}{_SUFFIX}")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if approve:
            approve(partial)
        partial.replace(target)
    except OSError as error:
        # A failed write names no file, or the partial one. Other errors have their own causes.
        if error.errno is None or error.filename not in (None, str(partial)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def remove_partial_files(folder: Path) -> None:
    """Clear what killed writers left in a folder, to which no other process may be writing."""
    for each in folder.glob(f".*{_SUFFIX}"):
        each.unlink()
