"""A trained model, on numpy arrays, image files and recordings."""

import dataclasses
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from occrl.io import (
    ImageReader,
    Images,
    Picture,
    Recording,
    Resizer,
    counted,
    read_images,
    require_room,
    shared_shape,
    stored,
)
from occrl.objects._encoding import ObjectEncoding, locate
from occrl.objects._tracking import Tracker
from occrl.objects.networks._finder import ObjectFinder
from occrl.training import Model, Stream, full_batches, stream

_BATCH = 8
_AT_ONCE = 48


class ObjectModel(Model):
    """What `occrl.train` and `occrl.load` return for slot attention and for objectness.

    It takes images as `Model` does. Each image's result depends on that image and `seed` alone.
    """

    module: ObjectFinder
    follows_time = True

    def __init__(self, module: ObjectFinder, config: Any) -> None:
        super().__init__(module, config, module.image_size)
        self.property_names = tuple(config.property_names)

    def resizer(self) -> Resizer:
        return Resizer(self.image_size, levels=self.config.levels)

    def encode(
        self, images: Images | os.PathLike[str], *, seed: int = 0, masks: bool = True
    ) -> ObjectEncoding:
        """Find the objects in images, or in the frames of the recording at a path.

        Masks have the images' size. They have the training size for a path, or if sizes differ.
        With `masks=False` they are None, and take no memory.
        """
        if isinstance(images, str | os.PathLike):
            frames = Recording(Path(images).expanduser())
            size = self._mask_size(frames, masks, "masks=False")
            return self.encode_frames(frames, size, seed)
        pixels, shapes = self.resizer().read(images)
        size = shared_shape(shapes, self.image_size) if masks else None
        return self.find(pixels, size, seed, shapes)[0]

    def track(self, found: ObjectEncoding) -> np.ndarray:
        """Link the objects of consecutive frames, and return their ids, int64 `[N, S]`.

        An object keeps its id while it stays in sight, and through a short absence. Ids count from
        0 in the order of appearance, and a slot with no object has -1.
        """
        if not isinstance(found, ObjectEncoding):
            raise TypeError(f"expected what encode returned, got {type(found).__name__}")
        return Tracker().link(found.centres, found.boxes, found.is_object)

    @torch.no_grad()
    def reconstruct(self, images: Images, *, seed: int = 0) -> np.ndarray:
        """Decode the images from their slots, as uint8 `[N, H, W, 3]`, sized as masks are."""
        pixels, size = read_images(images, self.resizer())
        decoded = np.empty((len(pixels), *size, 3), np.uint8)
        for rows, batch, noise in self._batches(pixels, seed):
            colours = self.module.decode(self.module(batch, noise).vectors)[0]
            colours = _resize(colours + (batch - self.module.level(batch)), size)
            colours = colours[: rows.stop - rows.start]
            decoded[rows] = colours.clamp(0, 1).mul(255).round().permute(0, 2, 3, 1).cpu().numpy()
        return decoded

    def export(self, images: Recording, *, masks: bool, seed: int) -> Iterator[ObjectEncoding]:
        if images.is_film or not masks:
            size = self._mask_size(images, masks, "--no-masks")
            batches = self.resizer().batches(counted(images, "Encoding"))
        else:
            size, batches = self._at_own_size(images)
        tracker = Tracker()
        for pixels, shapes in batches:
            found = self.find(pixels, size, seed, shapes)[0]
            ids = tracker.link(found.centres, found.boxes, found.is_object)
            yield dataclasses.replace(found, track=ids)

    def _mask_size(self, frames: Recording, masks: bool, remedy: str) -> tuple[int, int] | None:
        size = self.image_size, self.image_size
        if masks:
            require_room(frames.stated_length * self.module.num_slots, size, remedy)
        return size if masks else None

    def _at_own_size(
        self, images: Recording
    ) -> tuple[tuple[int, int], Iterator[tuple[np.ndarray, np.ndarray]]]:
        """Read every image first, since their masks have their size if all agree."""
        reader, count = ImageReader(self.image_size, levels=self.config.levels), images.length
        shapes = np.empty((count, 2), int)
        for index, each in enumerate(counted(images)):
            shapes[index] = reader.add(each, f"image {images.name(index)}")
            if index in (0, count - 1):
                require_room(count * self.module.num_slots, reader.common_shape, "--no-masks")
        reader.finish()
        # Masks of large images are large.
        step = max(min(_AT_ONCE, 2**22 // math.prod(reader.common_shape)), 1)
        parts = np.split(np.arange(count), range(step, count, step))
        return reader.common_shape, ((reader.store[rows], shapes[rows]) for rows in parts)

    def encode_frames(
        self, frames: Iterable[Picture], size: tuple[int, int] | None = None, seed: int = 0
    ) -> ObjectEncoding:
        """Encode frames that arrive one at a time, with masks if they are given a size."""
        batches = self.resizer().batches(frames)
        # Joining the parts in memory would hold the results twice.
        stores = stored(self.find(each, size, seed, shapes)[0].arrays() for each, shapes in batches)
        return self._encoding({name: each[np.arange(len(each))] for name, each in stores.items()})

    @torch.no_grad()
    def find(
        self,
        pixels: np.ndarray,
        size: tuple[int, int] | None = None,
        seed: int = 0,
        shapes: np.ndarray | None = None,
    ) -> tuple[ObjectEncoding, np.ndarray]:
        """Return the encoding of resized images, and the slots themselves, `[N, S, width]`.

        Masks have `size`, if there is one. Centres and boxes are for images of `shapes`, or of
        the training size.
        """
        unit, whole = self.module.offset_unit, {}
        for rows, batch, noise in self._batches(pixels, seed):
            found = self.module.find(batch, noise)
            tensors = {
                "latents": found.slots.latents * unit,
                **({"masks": _resize(found.masks, size)} if size else {}),
                "is_object": found.presence > 0.5,
                "presence": found.presence,
                "spread": found.spreads * unit,
                "vectors": found.slots.vectors.float(),
            }
            parts = {name: each.cpu().numpy() for name, each in tensors.items()}
            parts["centres"], parts["boxes"] = locate(found.masks.cpu().numpy())
            for name, part in parts.items():
                if name not in whole:
                    whole[name] = np.empty((len(pixels), *part.shape[1:]), part.dtype)
                whole[name][rows] = part[: rows.stop - rows.start]
        if shapes is not None:
            scales = shapes[:, None, ::-1] / self.image_size
            whole["centres"] *= scales
            whole["boxes"] *= np.tile(scales, 2)
        vectors = whole.pop("vectors")
        return self._encoding(whole), vectors

    @torch.no_grad()
    def latents(self, pixels: np.ndarray) -> np.ndarray:
        """Return the latents of resized images, in a fraction of the time that masks take."""
        batches = self._batches(pixels, seed=0)
        latents = torch.cat([self.module(batch, noise).latents for _, batch, noise in batches])
        return (latents[: len(pixels)] * self.module.offset_unit).cpu().numpy()

    def _encoding(self, arrays: dict[str, Any]) -> ObjectEncoding:
        arrays.setdefault("masks", None)
        return ObjectEncoding(**arrays, properties=self.property_names)

    def _batches(self, pixels: np.ndarray, seed: int) -> Iterator[tuple[slice, Tensor, Tensor]]:
        """Yield rows of the pixels, their images, and the noise that starts their slots."""
        shape = self.module.num_slots, self.module.width
        noise = torch.from_numpy(stream(Stream.ENCODING, seed).standard_normal(shape, np.float32))
        for rows, full in full_batches(pixels, _BATCH):
            batch = torch.from_numpy(full).to(self.device).permute(0, 3, 1, 2).contiguous() / 255
            yield rows, batch, noise.to(self.device).expand(_BATCH, -1, -1)


def _resize(maps: Tensor, size: tuple[int, int]) -> Tensor:
    if maps.shape[2:] == size:
        return maps
    return nn.functional.interpolate(maps, size, mode="bilinear", antialias=True)
