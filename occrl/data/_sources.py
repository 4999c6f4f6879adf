"""The images that a path on the command line stands for."""

from pathlib import Path

import numpy as np
from PIL import Image

from occrl.data._images import Images
from occrl.data._mnist import read_npz


def images_at(path: Path) -> Images:
    """Take an image, a folder's images in order of name, an npy file, or an npz with `images`."""
    if path.is_dir():
        known = {key for key, name in Image.registered_extensions().items() if name in Image.OPEN}
        files = [each for each in sorted(path.iterdir()) if each.suffix.lower() in known]
        files = [each for each in files if not each.name.startswith(".")]
        if not files:
            raise ValueError(f"{path} holds no images")
        return files
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    if path.suffix.lower() == ".npz":
        return read_npz(path, ("images",))[0]
    if path.suffix.lower() != ".npy":
        return [path]
    try:
        return np.load(path)
    except (ValueError, EOFError) as error:
        raise ValueError(f"cannot read {path} as an array: {error}") from error
