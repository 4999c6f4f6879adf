"""Keeps a command's result from replacing the user's data."""

import os
from pathlib import Path

import numpy as np

from occrl.config import settings_of
from occrl.io import images_at
from occrl.training import Model


def sources_apart_from(out: Path, images: Path) -> np.ndarray | list[Path]:
    """Return the images at a path, unless writing `out` would replace one of their files."""
    sources = images_at(images)
    files = sources if isinstance(sources, list) else [images]
    if out.exists() and any(each.exists() and out.samefile(each) for each in files):
        raise ValueError(f"{out} is also an input; choose another --out")
    return sources


def require_apart_from_data(out: Path, model: Model) -> None:
    """Refuse to replace the model's training data, or a file in the folder that holds it."""
    data, tracks = map(settings_of(model.config).get, ("data.path", "data.tracks"))
    if tracks and Path(tracks).exists() and out.exists() and out.samefile(tracks):
        raise ValueError(f"{out} is the run's table of tracks; choose another --out")
    if not (data and Path(data).exists() and out.exists()):
        return
    if out.samefile(data):
        raise ValueError(f"{out} is also an input, as the run's data; choose another --out")
    # A link can lead into the folder or out of it.
    folders = (*out.resolve().parents, *Path(os.path.normpath(out.absolute())).parents)
    # No preset reads a table from a folder, so a CSV there is an earlier result.
    if out.suffix.lower() != ".csv" and any(each.samefile(data) for each in folders):
        raise ValueError(f"{out} exists among the run's data; remove it, or choose another --out")
