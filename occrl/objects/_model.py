"""A trained model, on numpy arrays and image files."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from occrl.io import Images, read_images
from occrl.objects._config import ObjectsConfig, PairsConfig
from occrl.objects.networks._network import ObjectNetwork, Slots
from occrl.training import Export, Stream, full_batches, stream

_BATCH = 8


class ObjectEncoding(NamedTuple):
    """The objects found in N images, one to a slot, in no particular order."""

    latents: np.ndarray
    """float32 `[N, S, d]`: each slot's properties, in the offsets' units, up to a constant."""
    masks: np.ndarray
    """float32 `[N, S, H, W]`: each slot's share of each pixel; sums to 1 over slots."""
    is_object: np.ndarray
    """bool `[N, S]`: whether the slot's pixels stand out more than the image's do on average."""


class ObjectModel:
    """What `occrl.train` and `occrl.load` return for the object-centric method.

    Images are uint8 `[N, H, W, C]`, grey `[N, H, W]`, or a list of paths or PIL images, and are
    resized to the training size. Each image's result depends on that image and `seed` alone.

    Attributes:
        module: the torch module. Move it to a GPU to encode there.
        config: the run's configuration.
    """

    def __init__(self, module: ObjectNetwork, config: ObjectsConfig | PairsConfig) -> None:
        self.module, self.config = module, config

    def encode(self, images: Images, *, seed: int = 0) -> ObjectEncoding:
        """Find the objects. Masks have the images' size, or the training size if sizes differ."""
        return self._encode(*read_images(images, self.module.image_size), seed)[0]

    def export(self) -> Export:
        """Describe the model to `occrl encode`. This is not part of the public interface."""

        def columns(
            pixels: np.ndarray, size: tuple[int, int] | None, seed: int
        ) -> dict[str, np.ndarray]:
            found = self._encode(pixels, size or (1, 1), seed)[0]._asdict()
            return {name: each for name, each in found.items() if size or name != "masks"}

        return Export(
            self.module.image_size, columns, self.config.property_names, self.module.num_slots
        )

    @torch.no_grad()
    def _encode(
        self, pixels: np.ndarray, size: tuple[int, int], seed: int
    ) -> tuple[ObjectEncoding, np.ndarray]:
        """Return the encoding, and the slots themselves, `[N, S, width]`."""
        shape = (len(pixels), self.module.num_slots)
        found = ObjectEncoding(
            np.empty((*shape, len(self.module.offset_unit)), np.float32),
            np.empty((*shape, *size), np.float32),
            np.empty(shape, bool),
        )
        vectors = np.empty((*shape, self.module.config.width), np.float32)
        for rows, batch, slots in self._batches(pixels, seed):
            _, masks = self.module.decode(slots.vectors)
            parts = (
                slots.latents * self.module.offset_unit,
                _resize(masks, size),
                _stands_out(
                    masks, self.module.contrast(self.module.level(batch)) * self.module.gain**2
                ),
                slots.vectors,
            )
            for whole, part in zip((*found, vectors), parts, strict=True):
                whole[rows] = part[: rows.stop - rows.start].cpu().numpy()
        return found, vectors

    @torch.no_grad()
    def _latents(self, pixels: np.ndarray, seed: int) -> np.ndarray:
        """Return the latents alone, which take a fraction of the time that masks do."""
        latents = torch.cat([slots.latents for _, _, slots in self._batches(pixels, seed)])
        return (latents[: len(pixels)] * self.module.offset_unit).cpu().numpy()

    @torch.no_grad()
    def reconstruct(self, images: Images, *, seed: int = 0) -> np.ndarray:
        """Redraw the images from their slots, as uint8 `[N, H, W, 3]`, sized as masks are."""
        pixels, size = read_images(images, self.module.image_size)
        drawn = np.empty((len(pixels), *size, 3), np.uint8)
        for rows, batch, slots in self._batches(pixels, seed):
            colours = self.module.decode(slots.vectors)[0] + (batch - self.module.level(batch))
            colours = _resize(colours, size)[: rows.stop - rows.start]
            drawn[rows] = colours.clamp(0, 1).mul(255).round().permute(0, 2, 3, 1).cpu().numpy()
        return drawn

    def _batches(self, pixels: np.ndarray, seed: int) -> Iterator[tuple[slice, Tensor, Slots]]:
        device = self.module.background.device
        shape = (self.module.num_slots, self.module.config.width)
        noise = torch.from_numpy(stream(Stream.ENCODING, seed).standard_normal(shape, np.float32))
        for rows, full in full_batches(pixels, _BATCH):
            batch = torch.from_numpy(full).to(device).permute(0, 3, 1, 2).contiguous() / 255
            yield rows, batch, self.module(batch, noise.to(device).expand(_BATCH, -1, -1))


def _resize(maps: Tensor, size: tuple[int, int]) -> Tensor:
    if maps.shape[2:] == size:
        return maps
    return nn.functional.interpolate(maps, size, mode="bilinear", antialias=True)


def _stands_out(masks: Tensor, contrast: Tensor) -> Tensor:
    """Whether the pixels that each slot wins have more contrast than the image's mean."""
    won = masks == masks.amax(dim=1, keepdim=True)
    excess = contrast - contrast.mean(dim=(1, 2), keepdim=True)
    # The margin, a few grey levels, keeps rounding from finding objects in a blank image.
    return (won * (excess[:, None] - 1e-3)).sum(dim=(2, 3)) > 0
