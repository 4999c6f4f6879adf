"""MNIST, and data in its form such as Fashion-MNIST: IDX files, gzipped or not, or an npz."""

import gzip
import math
import os
import zlib
from pathlib import Path

import numpy as np
import pooch

from occrl.data._cache import cache_folder
from occrl.io import read_npz

_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
_KEYS = ("x_train", "y_train", "x_test", "y_test")
_UNSIGNED_BYTES = b"\0\0\x08"


def download_mnist() -> Path:
    """Return the folder of the four IDX files, fetching those that the cache lacks."""
    mirror = os.environ.get("OCCRL_MNIST_URL", _MIRROR).rstrip("/")
    folder = cache_folder() / "mnist"
    for name, checksum in _CHECKSUMS.items():
        try:
            pooch.retrieve(f"{mirror}/{name}", checksum, name, folder)
        except (OSError, ValueError) as error:
            raise OSError(
                f"cannot download {mirror}/{name}; pass a copy of MNIST with --data ({error})"
            ) from error
    return folder


def read_idx(path: Path) -> np.ndarray:
    """Read an IDX file of bytes. Its content, not its name, says whether it is gzipped."""
    content = path.read_bytes()
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (EOFError, OSError, zlib.error) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if not content.startswith(_UNSIGNED_BYTES) or len(content) < 4 + 4 * sum(content[3:4]):
        raise ValueError(f"{path} is not an IDX file of bytes")
    shape = np.frombuffer(content, ">u4", content[3], offset=4).tolist()
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * len(shape))
    if len(values) != math.prod(shape):
        raise ValueError(f"{path} has {len(values):,} values, but its header promises {shape}")
    return values.reshape(shape)


def read_mnist(path: Path) -> list[np.ndarray]:
    """Return the training images and labels, then the test ones. Images are `[N, H, W]`."""
    arrays = list(read_npz(path, _KEYS).values()) if path.is_file() else _read_folder(path)
    for images, labels in (arrays[:2], arrays[2:]):
        if images.dtype != np.uint8 or images.ndim != 3 or labels.shape != images.shape[:1]:
            raise ValueError(
                f"{path}: expected uint8 images [N, H, W] and labels [N], got {images.dtype} "
                f"{list(images.shape)} and {list(labels.shape)}"
            )
    return arrays


def _read_folder(folder: Path) -> list[np.ndarray]:
    # Archivers and mirrors disagree on the punctuation, and torchvision adds MNIST/raw.
    stems = ["-".join(name.split("-")[:2]) for name in _CHECKSUMS]
    found = [sorted(filter(Path.is_file, folder.rglob(f"{stem}?idx*"))) for stem in stems]
    if not any(found) and len(archives := list(folder.glob("*.npz"))) == 1:
        return list(read_npz(archives[0], _KEYS).values())
    for stem, paths in zip(stems, found, strict=True):
        if not paths:
            raise FileNotFoundError(f"{folder} has neither one npz file nor {stem}-idx*-ubyte")
    return [_read_copies(paths, stem) for stem, paths in zip(stems, found, strict=True)]


def _read_copies(paths: list[Path], stem: str) -> np.ndarray:
    """Kaggle's archive holds each file twice. Copies in different folders must agree."""
    values = read_idx(paths[0])
    for path in paths[1:]:
        if path.parent != paths[0].parent and not np.array_equal(read_idx(path), values):
            raise ValueError(
                f"both {paths[0].parent} and {path.parent} hold {stem}, and they differ; pass one"
            )
    return values
