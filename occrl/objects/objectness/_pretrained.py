"""A frozen encoder of images, from the Hugging Face hub or a folder, and its cache on disk."""

import hashlib
import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from occrl.data import cache_folder
from occrl.io import counted, note, replacing, require

_SIDE = 224
_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


class FrozenEncoder:
    """Gives each patch of an image a feature. It is no module, so a run does not copy its weights.

    Args:
        name: on the hub, or a folder that `save_pretrained` wrote.
        revision: the one that the weights must have; empty for the newest.

    Attributes:
        name: the same, with a folder's path made absolute.
        revision: a commit of the hub, or a hash of the folder's files.
        shape: of an image's features, `[C, h, w]`.
    """

    def __init__(self, name: str, revision: str = "") -> None:
        transformers = require("transformers", "pretrained")
        self.name, self.revision, folder = _locate(name, revision)
        self._cache = cache_folder() / "features" / self.revision
        try:
            network = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, dtype=torch.float32
            )
            self._network = getattr(network, "vision_model", network).eval()
            self._mean, self._deviation = _normalisation(folder)
            first, again = (self._compute(torch.linspace(0, 1, 48).view(3, 4, 4)) for _ in range(2))
        except Exception as error:
            raise ValueError(
                f"model.encoder must be an encoder of images that transformers can load, with "
                f"safetensors weights; {name} is not: {error}"
            ) from error
        if not np.array_equal(first, again):
            raise ValueError(f"model.encoder must not hide or shuffle patches, as {name} does")
        self.shape = first.shape

    def __call__(self, images: Tensor) -> Tensor:
        """From images `[B, 3, H, W]` in [0, 1] to float16 features `[B, C, h, w]`."""
        paths = map(self._path, images)
        features = [
            np.load(path) if path.exists() else self._compute(image)
            for path, image in zip(paths, images, strict=True)
        ]
        return torch.from_numpy(np.stack(features)).to(images.device)

    def keep(self, images: Iterable[Tensor], count: int) -> None:
        """Put the features of `count` images `[3, H, W]` in the cache, unless they are there."""
        self._cache.mkdir(parents=True, exist_ok=True)
        size = count * 2 * math.prod(self.shape) / 1e6
        note(f"the features of {count:,} images are kept in {self._cache}, in {size:,.0f} MB")
        for _, image in zip(counted(range(count), "Encoding"), images, strict=True):
            if not (path := self._path(image)).exists():
                with replacing(path) as file:
                    np.save(file, self._compute(image))

    def _path(self, image: Tensor) -> Path:
        # Devices divide by 255 with different roundings.
        levels = (image.detach().cpu() * 65535).round().int().contiguous().numpy()
        return self._cache / f"{hashlib.sha256(levels.data).hexdigest()[:32]}.npy"

    @torch.no_grad()
    def _compute(self, image: Tensor) -> np.ndarray:
        """Take one image at a time, so that its features do not depend on any other."""
        with torch.autocast(image.device.type, enabled=False):
            pixels = nn.functional.interpolate(
                image[None].contiguous(), _SIDE, mode="bicubic", antialias=True
            )
            pixels = (pixels - self._mean.to(image)) / self._deviation.to(image)
            found = self._network.to(image.device)(pixel_values=pixels).last_hidden_state[0]
        if found.ndim == 2:
            # A transformer's class token and registers come before its patches.
            side = math.isqrt(len(found))
            found = found[-side * side :].T.unflatten(1, (side, side))
        return nn.functional.normalize(found, dim=0).half().contiguous().cpu().numpy()


def _locate(name: str, revision: str) -> tuple[str, str, Path]:
    """Return the name and the revision to record, and the folder that has the weights."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        digest = hashlib.sha256()
        for path in sorted(each for pattern in _FILES for each in folder.glob(pattern)):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        found = digest.hexdigest()[:40]
        if revision not in ("", found):
            raise ValueError(
                f"the weights in {name} have the hash {found}, but model.encoder_revision is "
                f"{revision}; a run needs the weights that it was trained with"
            )
        return str(folder.resolve()), found, folder
    hub: Any = require("huggingface_hub", "pretrained")
    try:
        folder = Path(hub.snapshot_download(name, revision=revision or None, allow_patterns=_FILES))
    except Exception as error:
        remedy = (
            f"run `hf download {name} --revision {revision}` elsewhere, and copy the hub's cache"
            if revision
            else f"run `hf download {name} --local-dir FOLDER` elsewhere, and name that folder"
        )
        cause = str(error).partition("\n")[0]
        raise ValueError(
            f"model.encoder: {name} is no folder, and could not be fetched from the hub ({cause}). "
            f"Check the name. With no network, {remedy}"
        ) from error
    return name, folder.name, folder


def _normalisation(folder: Path) -> list[Tensor]:
    """Return the mean and the standard deviation of the pixels, each `[3, 1, 1]`."""
    path = folder / "preprocessor_config.json"
    stated = json.loads(path.read_bytes()) if path.exists() else {}
    return [torch.tensor(stated.get(key) or x).view(-1, 1, 1) for key, x in _IMAGENET.items()]
