"""The Sprites of Reed et al. (2015): their `.mat` files, or a palette-coded npz of them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.io

from occrl.io import read_npz, require

_SIDE = 60
_SPLITS = "sprites_splits.mat"


class Sprites(NamedTuple):
    """The characters at hand, numbered from 0. Each is decoded only when it is asked for."""

    characters: list[int]
    poses: Callable[[int], np.ndarray]
    """From a character to its images, uint8 `[poses, 60, 60, 3]`."""
    published: Callable[[], list[np.ndarray]]
    """Gives the training, validation and test characters of Reed et al."""


def open_sprites(path: Path) -> Sprites:
    """Open an npz file, or a folder with `sprites.npz` or with the original files."""
    if path.is_file():
        return _open_npz(path)
    if (path / "sprites.npz").is_file():
        return _open_npz(path / "sprites.npz")
    matches = ((re.fullmatch(r"sprites_(\d+)\.mat", each.name), each) for each in path.iterdir())
    files = {int(match[1]): each for match, each in matches if match}
    if not files:
        raise FileNotFoundError(f"{path} has neither sprites.npz nor files like sprites_0.mat")
    return Sprites(
        sorted(files), lambda character: _read_mat(files[character]), lambda: _read_splits(path)
    )


def _open_npz(path: Path) -> Sprites:
    index, palette = read_npz(path, ("index", "palette")).values()
    if index.ndim != 4 or palette.dtype != np.uint8 or index.max() >= len(palette):
        raise ValueError(f"{path}: index must be [pose, character, H, W], into a uint8 palette")
    colours = np.ascontiguousarray(palette[:, :3])
    return Sprites(
        list(range(index.shape[1])),
        lambda character: colours.take(index[:, character], axis=0),
        lambda: list(read_npz(path, ("train", "val", "test")).values()),
    )


def _read_mat(path: Path) -> np.ndarray:
    h5py = require("h5py", "sprites")
    try:
        with h5py.File(path, "r") as file:
            frames = np.concatenate([file[each][()] for each in file["sprites"][()].flat])
        # MATLAB stores columns first.
        images = frames.reshape(len(frames), 3, _SIDE, _SIDE).transpose(0, 3, 2, 1)
    except (OSError, KeyError, ValueError) as error:
        raise ValueError(f"cannot read the sprites in {path}: {error}") from error
    return np.rint(images * 255).astype(np.uint8)


def _read_splits(folder: Path) -> list[np.ndarray]:
    try:
        table = scipy.io.loadmat(str(folder / _SPLITS))
        return [table[key].ravel().astype(int) - 1 for key in ("trainidx", "validx", "testidx")]
    except (OSError, KeyError, ValueError, scipy.io.matlab.MatReadError) as error:
        raise ValueError(f"cannot read the split in {folder / _SPLITS}: {error}") from error
