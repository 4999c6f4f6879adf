"""A trained model, on numpy arrays and image files."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from occrl.factors._config import FactorsConfig
from occrl.factors.networks._autoencoder import SplitAutoencoder, to_tensor
from occrl.io import Images, read_images
from occrl.training import Export, in_batches

_BATCH = 16
_LUMA = (0.299, 0.587, 0.114)


class FactorEncoding(NamedTuple):
    """The two features of N images."""

    varying: np.ndarray
    """float32 `[N, model.varying]`: what differs within a group, such as viewpoint or style."""
    common: np.ndarray
    """float32 `[N, model.common]`: what a group shares, such as identity or class."""


class FactorModel:
    """What `occrl.train` and `occrl.load` return for the method of split features.

    Images are uint8 `[N, H, W, C]`, grey `[N, H, W]`, or a list of paths or PIL images, and are
    resized to the training size. Each image's result depends on that image alone.

    Attributes:
        module: the torch module. Move it to a GPU to work there.
        config: the run's configuration.
    """

    def __init__(self, module: SplitAutoencoder, config: FactorsConfig) -> None:
        self.module, self.config = module, config

    def encode(self, images: Images, *, seed: int = 0) -> FactorEncoding:
        """Return the features. Nothing is random: `seed` is there to match `ObjectModel`."""
        return self._encode(self._read(images)[0])

    def transfer(self, varying_from: Images, common_from: Images) -> np.ndarray:
        """Draw the common factor of each `common_from` with the varying one of `varying_from`.

        They go pair by pair, and a batch of one is repeated. The result is uint8. It has the
        images' size, or the training size if sizes differ, and the layout of an array that was
        given; for files it is `[N, H, W]` from a grey model, and otherwise `[N, H, W, 3]`.
        """
        (first, size), (second, other_size) = self._read(varying_from), self._read(common_from)
        if len(first) != len(second) and 1 not in (len(first), len(second)):
            raise ValueError(
                f"varying_from has {len(first)} images and common_from has {len(second)}; "
                "they must have the same number, or one of them a single image"
            )
        count = len(second) if len(first) == 1 else len(first)
        varying, common = (
            np.broadcast_to(each, (count, each.shape[1]))
            for each in (self._encode(first).varying, self._encode(second).common)
        )
        layouts = [
            each.shape[3:] for each in (varying_from, common_from) if isinstance(each, np.ndarray)
        ]
        layout = max(layouts, default=() if self.module.channels == 1 else (3,))
        size = size if size == other_size else (self.module.image_size,) * 2
        drawn = self._decode(varying, common, size, 1 if layout < (3,) else 3)
        if layout == (4,):
            return np.pad(drawn, [(0, 0), (0, 0), (0, 0), (0, 1)], constant_values=255)
        return drawn if layout else drawn[..., 0]

    def export(self) -> Export:
        """Describe the model to `occrl encode`. This is not part of the public interface."""
        return Export(
            self.module.image_size,
            lambda pixels, *_: self.encode(pixels)._asdict(),
            background=self.config.data.background,
        )

    def _read(self, images: Images) -> tuple[np.ndarray, tuple[int, int]]:
        size = self.module.image_size
        ready = (np.uint8, (size, size, self.module.channels))
        if isinstance(images, np.ndarray) and (images.dtype, images.shape[1:]) == ready:
            return images, (size, size)
        return read_images(images, size, self.config.data.background)

    def _encode(self, pixels: np.ndarray) -> FactorEncoding:
        def both(batch: np.ndarray) -> Tensor:
            images = _with_channels(to_tensor(batch, self._device), self.module.channels)
            return torch.cat(self.module.encode(images), dim=1)

        features = in_batches(both, pixels, _BATCH)
        return FactorEncoding(*np.split(features, [self.config.model.varying], axis=1))

    def _decode(
        self, varying: np.ndarray, common: np.ndarray, size: tuple[int, int], channels: int
    ) -> np.ndarray:
        def draw(batch: np.ndarray) -> Tensor:
            images = self.module.decoder(torch.from_numpy(batch).to(self._device))
            if images.shape[2:] != size:
                images = nn.functional.interpolate(images, size, mode="bilinear", antialias=True)
            return _with_channels(images, channels).mul(255).round().byte().permute(0, 2, 3, 1)

        return in_batches(draw, np.concatenate([varying, common], axis=1), _BATCH)

    @property
    def _device(self) -> torch.device:
        return next(self.module.parameters()).device


def _with_channels(images: Tensor, channels: int) -> Tensor:
    if images.shape[1] <= channels:
        return images.expand(-1, channels, -1, -1)
    return (images * images.new_tensor(_LUMA)[:, None, None]).sum(dim=1, keepdim=True)
