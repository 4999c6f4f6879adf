"""`occrl transfer`: from files of images to a file of transfers."""

from pathlib import Path

import numpy as np
from PIL import Image

from occrl.io import Recording, note
from occrl.runs._outputs import writing_result
from occrl.runs._runs import load
from occrl.runs._settings import data_paths

_MAX_TILES = 10_000


def transfer_files(run: Path, varying: Path, common: Path, out: Path, force: bool = False) -> None:
    """Write every combination as a PNG grid, or the transfers pair by pair as an array."""
    kind = out.suffix.lower()
    if kind not in (".png", ".npy", ".npz"):
        raise ValueError(f"--out must end in .png, for a grid, or in .npy or .npz, got {out}")
    model = load(run)
    if not hasattr(model, "transfer"):
        raise ValueError(f"the model in {run} has no factors to transfer")
    left, top = Recording(varying, in_time=False), Recording(common, in_time=False)
    note(*left.notes, *top.notes)
    if kind == ".png" and left.stated_length * top.stated_length > _MAX_TILES:
        raise ValueError(
            f"a grid of {left.stated_length} by {top.stated_length} images is too large; give "
            "fewer, or write pairs to an .npy file"
        )
    inputs = [varying, common, *left.files, *top.files, *data_paths(model.config).values()]
    with writing_result(out, inputs, force) as file:
        sources = left.as_batch(), top.as_batch()
        if kind == ".npy":
            np.save(file, model.transfer(*sources))
        elif kind == ".npz":
            np.savez_compressed(file, images=model.transfer(*sources))
        else:
            Image.fromarray(model.transfer_grid(*sources)).save(file, "PNG", optimize=True)
