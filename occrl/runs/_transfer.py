"""`occrl transfer`: from files of images to a file of transfers."""

import io
from pathlib import Path

import numpy as np

from occrl.io import images_at, write_atomically
from occrl.runs._registry import recipe_of
from occrl.runs._runs import load, require_new_output

_MOST_TILES = 10_000


def transfer_files(run: Path, varying: Path, common: Path, out: Path) -> None:
    """Write every combination as a PNG grid, or the transfers pair by pair as an array."""
    kind = out.suffix.lower()
    if kind not in (".png", ".npy", ".npz"):
        raise ValueError(f"--out must end in .png, for a grid, or in .npy or .npz, got {out}")
    model = load(run)
    transfer_png = recipe_of(model.config).transfer_png
    if transfer_png is None:
        raise ValueError(f"{run} is an object-centric model, which has no factors to transfer")
    require_new_output(out, model, varying, common)
    sources = images_at(varying), images_at(common)
    buffer = io.BytesIO()
    if kind == ".npy":
        np.save(buffer, model.transfer(*sources))
    elif kind == ".npz":
        np.savez_compressed(buffer, images=model.transfer(*sources))
    elif len(sources[0]) * len(sources[1]) > _MOST_TILES:
        raise ValueError(
            f"a grid of {len(sources[0])} by {len(sources[1])} images is too large; give fewer, "
            "or write pairs to an .npy file"
        )
    else:
        buffer.write(transfer_png(model, *sources))
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, buffer.getvalue())
